"""Nodes in words: what went wrong on one, and what avoiding or clearing it does."""

from htmedic.diagnosis.kills import Verdict
from htmedic.diagnosis.suspects import BLACK_HOLE
from htmedic.pool.families import Suspect
from htmedic.pool.jobs import Ending
from htmedic.store.database import Row
from htmedic.views.answers.nodes import ChosenNode, NodeChange
from htmedic.views.wording.findings import suspicion
from htmedic_protocol.text import counted, shorten
from htmedic_protocol.units import format_duration

NO_CONTROLLER = "No controller is running, so jobs that come later are not steered until one is."


def suspicion_today(suspect: Suspect, harmed: int, of_all: bool) -> str:
    """`harmed` counts jobs up to now, `of_all` owners or of one. It lacks those that stalled, which the streak has."""
    if not of_all:
        return _without_counts(suspect) + f", {harmed:,} of them yours" * bool(harmed)
    retried = suspect.failures > harmed >= suspect.streak
    if suspect.kind == BLACK_HOLE and (harmed > suspect.streak or retried):
        attempts = f" in {counted(suspect.failures, 'attempt')}" * retried
        return f"{counted(harmed, 'job')} have failed there{attempts}, while siblings did well elsewhere"
    return suspicion(suspect.kind, max(harmed, suspect.streak), suspect.successes)


def is_suspect(suspect: Suspect, harmed: int, of_all: bool) -> str:
    return f"Node {suspect.node} is suspect: {suspicion_today(suspect, harmed, of_all)}."


def _without_counts(suspect: Suspect) -> str:
    if suspect.kind == BLACK_HOLE:
        return "jobs whose siblings did well elsewhere have failed there"
    return "it ran out of memory under jobs that had not reached their own limits"


def was_suspect(suspect: Suspect, of_all: bool) -> str:
    reason = suspicion(suspect.kind, suspect.streak, suspect.successes) if of_all else _without_counts(suspect)
    return f"Node {suspect.node} was suspect, and has been cleared since: {reason}."


def what_went_wrong(attempt: Row) -> str:
    if attempt["verdict"] == Verdict.VICTIM:
        return "the node ran short of memory"
    if attempt["signal"] is not None:
        return f"signal {attempt['signal']}"
    if attempt["exit_code"]:
        return f"exit code {attempt['exit_code']}"
    ending = "lost touch with the node" if attempt["ending"] == Ending.LOST else attempt["ending"]
    return f"{ending}: {shorten(attempt['reason'], 300)}" if attempt["reason"] else str(ending)


def avoidance_text(choice: ChosenNode, now: float) -> str:
    left = format_duration((choice.until or now) - now)
    return f"Avoided by {choice.who} for another {left}" + (f": {choice.reason}" if choice.reason else ".")


def not_for_undo(node: str, avoided: bool) -> str:
    did, opposite = ("avoided", "clear") if avoided else ("cleared", "avoid")
    return f"that action {did} a node; to take it back, run htmedic nodes {opposite} {node}"


def would_avoid(node: str, for_s: float, count: int, earlier_s: float | None) -> list[str]:
    """`earlier_s` is what is left of an avoidance that this one replaces."""
    return [
        f"Jobs will be kept off {node} for {format_duration(for_s)}: {counted(count, 'job')} now, and those that come.",
        *([f"This replaces the avoidance that has {format_duration(earlier_s)} left."] if earlier_s else []),
        "No running job is stopped, and a new one may start there before htmedic has steered it.",
    ]


def would_clear(node: str, count: int, avoided: bool, suspect: bool) -> list[str]:
    was = " or ".join(word for word, is_so in (("avoided", avoided), ("suspect", suspect)) if is_so)
    return [
        f"{node} will no longer be {was}." if was else f"{node} is neither avoided nor suspect.",
        f"Its steering will be taken back from {counted(count, 'job')}."
        if count
        else "No job is steered away from it.",
        "Its failures so far will not count against it; new ones will.",
    ]


def what_was_done(change: NodeChange, for_s: float | None, controller: bool) -> list[str]:
    done, rest = counted(change.done, "job"), counted(change.count - change.done, "job")
    if for_s is None:
        told = [f"{change.node} is cleared, and its steering was taken back from {done}."]
    else:
        told = [f"{change.node} is avoided for {format_duration(for_s)}; htmedic has steered {done} away so far."]
    if change.count > change.done:
        when = "as the schedd has time" if controller else "once it runs"
        told.append(f"The controller will see to the other {rest} {when}; htmedic actions shows each.")
    return told
