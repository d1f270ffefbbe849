"""Journal entries in plain words."""

from htmedic.policy.decisions import Decision, Kind, Outcome
from htmedic.policy.orders import CONTROLLER
from htmedic.store.journal import Entry
from htmedic.views.wording.findings import reason_text

# To do, and done.
VERBS = {
    Kind.RAISE_AND_RELEASE: ("raise its request and release it", "raised its request and released it"),
    Kind.RELEASE: ("release it", "released it"),
    Kind.RAISE: ("raise its request", "raised its request"),
    Kind.LOWER: ("lower its request", "lowered its request"),
    Kind.SIZE_FACTORY: ("size its cluster's later jobs", "sized its cluster's later jobs"),
    Kind.HOLD_FACTORY: ("hold its factory", "held its factory"),
    Kind.RELEASE_FACTORY: ("release its factory", "released its factory"),
    Kind.REMOVE_FACTORY: ("remove its factory", "removed its factory"),
    Kind.AVOID: ("steer it away", "steered it away"),
    Kind.CLEAR: ("take back its steering", "took back its steering"),
    Kind.RESUBMIT: ("resubmit it", "resubmitted it"),
    Kind.REMOVE: ("remove it", "removed it"),
    Kind.HOLD: ("hold it", "held it"),
    Kind.VACATE: ("vacate it", "vacated it"),
    Kind.UNDO: ("put it back as it was", "put it back as it was"),
    Kind.NOTIFY: ("send a notice", "sent a notice"),
}

_FOR_THE_OWNER = {
    Kind.RAISE_AND_RELEASE: "released",
    Kind.RELEASE: "released",
    Kind.RAISE: "edited",
    Kind.LOWER: "edited",
    Kind.SIZE_FACTORY: "edited",
    Kind.HOLD_FACTORY: "held",
    Kind.RELEASE_FACTORY: "released",
    Kind.REMOVE_FACTORY: "removed",
    Kind.AVOID: "steered",
    Kind.CLEAR: "steering taken back",
    Kind.RESUBMIT: "resubmitted",
    Kind.REMOVE: "removed",
    Kind.HOLD: "held",
    Kind.VACATE: "vacated",
    Kind.UNDO: "put back",
}


def note(decision: Decision, who: str) -> str:
    """For the job's owner, in the job's ad and log."""
    if decision.kind not in _FOR_THE_OWNER:
        return ""
    actor = who if decision.rule is None else f"rule {decision.rule}"
    return f"{_FOR_THE_OWNER[decision.kind]} by {actor}: {reason_text(decision.reason)}"


def sentence(entry: Entry, capital: bool = False) -> str:
    """Without a full stop. A capital never changes a name."""
    decision, who = entry.decision, entry.who
    outcome, reason = decision.outcome, reason_text(decision.reason)
    if decision.kind is Kind.NONE:
        return f"htmedic {'is waiting' if outcome is Outcome.WAITING else 'leaves it alone'}: {reason}"
    if decision.rule is not None:
        who = f"{'Rule' if capital else 'rule'} {decision.rule}" + ("" if who == CONTROLLER else f", for {who},")
    to_do, done = VERBS[decision.kind]
    if outcome is Outcome.DONE:
        return f"{who} {done}{' as ' + entry.new_job if entry.new_job else ''}: {reason}"
    if outcome is Outcome.ADVISED:
        return f"{who} would {to_do}, but only advises: {reason}"
    if outcome in (Outcome.PENDING, Outcome.UNKNOWN):
        return f"{who} set out to {to_do}, and the outcome is not known yet: {reason}"
    return f"{who} tried to {to_do}, but {entry.detail}"


def plan(decision: Decision | None, detail: str | None) -> str:
    """What htmedic will do about a hold, short enough to be the same for many jobs."""
    if decision is None:
        return "not judged yet"
    if decision.kind is Kind.NONE:
        return f"{'wait' if decision.outcome is Outcome.WAITING else 'nothing'}: {reason_text(decision.reason)}"
    what = VERBS[decision.kind][0] + (f" (rule {decision.rule})" if decision.rule else "")
    if decision.outcome in (Outcome.FAILED, Outcome.SUPERSEDED):
        return f"tried to {what}, but {detail}"
    return f"advises: {what}" if decision.outcome is Outcome.ADVISED else what
