"""An undo in plain words: what it will do, what it leaves and why, and what it cannot restore."""

from collections import Counter
from collections.abc import Sequence

from htmedic.diagnosis.findings import finding
from htmedic.policy.decisions import OF_FACTORIES, Kind, Outcome
from htmedic.policy.orders import Order
from htmedic.policy.reversals import Reversal
from htmedic.pool.ads import RUNNING
from htmedic.store.journal import Entry
from htmedic.views.answers.acting import SkippedJob
from htmedic.views.wording.by_hand import what_is_left, what_will_happen
from htmedic.views.wording.findings import words
from htmedic.views.wording.requests import amount, command
from htmedic_protocol.text import counted, shorten

UNSETTLED = "the outcome of an action on it is not known yet; undo again once it is"
UNREADABLE = "its ad cannot be read, so it cannot be compared with what it was"
RELEASED_SINCE = "it has been released since"
HELD_SINCE = "it has been held anew since"
EDITED_SINCE = "its request has been changed again since"
CHANGED_NOTHING = "the action did not change its request"

_DEEDS = {
    Kind.RAISE_AND_RELEASE: "raised and released",
    Kind.RELEASE: "released",
    Kind.RAISE: "raised the request of",
    Kind.LOWER: "lowered the request of",
    Kind.SIZE_FACTORY: "sized the factory of",
    Kind.HOLD_FACTORY: "held",
    Kind.RELEASE_FACTORY: "released",
    Kind.REMOVE_FACTORY: "removed",
    Kind.AVOID: "steered",
    Kind.RESUBMIT: "resubmitted",
    Kind.REMOVE: "removed",
    Kind.HOLD: "held",
    Kind.VACATE: "vacated",
    Kind.NOTIFY: "sent a notice about",
}
_MOST_STEPS = 6


def ended(state: str | None) -> str:
    return f"it is {state} now" if state else "it has left the queue"


def had_no_effect(entry: Entry) -> str:
    return f"the action did nothing to it ({entry.detail or entry.decision.outcome})"


def not_taken_back(entry: Entry) -> str:
    if entry.decision.kind is Kind.RESUBMIT:
        return f"a resubmit is not undone, as its copy is the job now; htmedic remove {entry.new_job} removes that"
    if entry.decision.kind is Kind.REMOVE_FACTORY:
        return "a factory cannot be brought back"
    if entry.decision.kind is Kind.AVOID:
        return "steering ends by itself, or with htmedic nodes clear"
    return f"it is beyond undo that htmedic {_DEEDS.get(entry.decision.kind, 'changed')} it"


def undone_already(copy: str | None) -> str:
    return f"it is back already, as {copy}" if copy else "that has been undone already"


def cannot_return(kind: str) -> str:
    return words(finding("cannot_return", kind=kind))


def step(order: Order) -> str:
    """What will happen to the job, to follow `will be`."""
    reversal = order.reversal or Reversal()
    former = reversal.former_hold
    if order.decision.kind is Kind.RESUBMIT:
        return "brought back " + ("held as before, with the same reason" if former else "idle")
    if order.decision.kind in OF_FACTORIES:
        return _DEEDS[order.decision.kind]
    steps = ["released"] * reversal.release
    if reversal.hold:
        steps.append("held again, with the same reason" if former else "held again, by hand, out of the rules' reach")
    elif former:
        steps.append("put back on the former hold")
    if reversal.request:
        attribute, source = reversal.sources[-1]
        was = amount(attribute, int(source)) if source.isdecimal() else shorten(source, 120)
        steps.append(f"given {command(attribute)} = {was} again")
    return ", and ".join(steps)


def warning(order: Order) -> str | None:
    stops = order.reversal and order.reversal.hold and order.job.ad.status == RUNNING
    return "it is running, and loses its progress" if stops else None


def summary(entries: Sequence[Entry], orders: Sequence[Order], left: Sequence[SkippedJob]) -> list[str]:
    first = entries[0]
    done = Counter(entry.decision.kind for entry in entries if entry.decision.outcome is Outcome.DONE)
    deeds = " and ".join(_deed(kind, count) for kind, count in done.items())
    sentences = [
        f"In action {first.action_id}, {first.who} {deeds or 'asked for a change that is not known to have been made'}."
    ]
    steps = Counter(step(order) for order in orders if order.decision.kind not in OF_FACTORIES).most_common()
    sentences += [f"{counted(count, 'job')} will be {what}." for what, count in steps[:_MOST_STEPS]]
    if others := sum(count for _, count in steps[_MOST_STEPS:]):
        sentences.append(f"{counted(others, 'other job')} will be put back likewise.")
    returning = [order for order in orders if order.decision.kind is Kind.RESUBMIT]
    if len(returning) > 1:
        clusters = len({(order.schedd, order.job.ad.cluster) for order in returning})
        sentences.append(f"They return in {counted(clusters, 'new cluster')}, with their owner and batch.")
    sentences += what_will_happen([order for order in orders if order.decision.kind in OF_FACTORIES])
    sentences += what_is_left(left)
    return sentences if orders or not left else [*sentences, "Undo can do nothing here."]


def _deed(kind: Kind, count: int) -> str:
    things = f"the factory of {counted(count, 'cluster')}" if kind in OF_FACTORIES else counted(count, "job")
    return f"{_DEEDS.get(kind, 'changed')} {things}"


def not_restored(entries: Sequence[Entry], orders: Sequence[Order]) -> list[str]:
    sentences = [
        f"The jobs that the factory of cluster {entry.job} never made cannot come back; submit them anew."
        for entry in entries
        if (entry.decision.kind, entry.decision.outcome) == (Kind.REMOVE_FACTORY, Outcome.DONE)
    ]
    if any(order.decision.kind is Kind.RESUBMIT for order in orders):
        sentences.append(
            "Jobs that come back get new ids and start from the beginning: their progress, checkpoints and place in"
            " the queue are not restored."
        )
    if any(order.reversal and order.reversal.release for order in orders):
        sentences.append("The progress of a job that the hold stopped is not restored.")
    if stopped := sum(map(bool, map(warning, orders))):
        sentences.append(f"This stops {counted(stopped, 'running job')}, whose progress is lost.")
    return sentences
