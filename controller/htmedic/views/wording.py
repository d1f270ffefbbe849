"""Journal entries in plain words."""

from typing import Any

from htmedic.policy.decisions import Kind, Outcome

# To do, and done.
VERBS = {
    Kind.RAISE_AND_RELEASE: ("raise its request and release it", "raised its request and released it"),
    Kind.RELEASE: ("release it", "released it"),
    Kind.RAISE: ("raise its request", "raised its request"),
    Kind.LOWER: ("lower its request", "lowered its request"),
    Kind.AVOID: ("steer it away", "steered it away"),
    Kind.RESUBMIT: ("resubmit it", "resubmitted it"),
    Kind.REMOVE: ("remove it", "removed it"),
    Kind.HOLD: ("hold it", "held it"),
    Kind.VACATE: ("vacate it", "vacated it"),
    Kind.NOTIFY: ("send a notice", "sent a notice"),
}


def actor(entry: dict[str, Any]) -> str:
    if entry["rule"] is None:
        return str(entry["who"])
    return f"rule {entry['rule']}" + ("" if entry["who"] == "htmedic" else f", for {entry['who']},")


def sentence(entry: dict[str, Any]) -> str:
    """Without a capital or a full stop."""
    outcome, reason, who = entry["outcome"], entry["reason"], actor(entry)
    if entry["kind"] == Kind.NONE:
        return f"htmedic {'is waiting' if outcome == Outcome.WAITING else 'leaves it alone'}: {reason}"
    to_do, done = VERBS[entry["kind"]]
    if outcome == Outcome.DONE:
        return f"{who} {done}{' as ' + entry['new_job'] if entry.get('new_job') else ''}: {reason}"
    if outcome == Outcome.ADVISED:
        return f"{who} would {to_do}, but only advises: {reason}"
    if outcome in (Outcome.PENDING, Outcome.UNKNOWN):
        return f"{who} set out to {to_do}, and the outcome is not known yet: {reason}"
    return f"{who} tried to {to_do}, but {entry['detail']}"


def plan(entry: dict[str, Any] | None) -> str:
    """What htmedic will do about a hold, short enough to be the same for many jobs."""
    if entry is None:
        return "not judged yet"
    if entry["kind"] == Kind.NONE:
        return f"{'wait' if entry['outcome'] == Outcome.WAITING else 'nothing'}: {entry['reason']}"
    what = f"{VERBS[entry['kind']][0]} (rule {entry['rule']})" if entry["rule"] else VERBS[entry["kind"]][0]
    if entry["outcome"] in (Outcome.FAILED, Outcome.SUPERSEDED):
        return f"tried to {what}, but {entry['detail']}"
    return f"advises: {what}" if entry["outcome"] == Outcome.ADVISED else what
