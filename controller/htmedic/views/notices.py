"""Operators' notices: what each is about, which are alike, and the message that tells of several."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import urlencode

from htmedic.policy.decisions import Kind, Reason
from htmedic.policy.orders import Alert
from htmedic.pool.inspections import NODE_NAME
from htmedic.store.journal import Entry, Journal
from htmedic.views.wording import notices as words
from htmedic.views.wording.findings import reason_text, suspicion

Record = dict[str, str | float | None]  # an element of the webhook's `notices`

_MOST_LINES = 10
# The serials of the jobs that a line told of, given its last entry and its first. It means by alike what `Like` does.
TOLD_OF = """
    SELECT job.serial FROM journal AS first CROSS JOIN journal AS told ON told.id BETWEEN first.id AND ?
        CROSS JOIN jobs AS job ON (job.cluster, job.proc, job.schedd) = (told.cluster, told.proc, told.schedd)
    WHERE first.id = ? AND +job.submitted = told.submitted
        AND (+told.rule, +told.kind, +told.schedd) = (first.rule, first.kind, first.schedd)
        AND coalesce(told.user, told.owner) IS coalesce(first.user, first.owner)
        AND json_extract(told.reason_codes, '$[0]') = json_extract(first.reason_codes, '$[0]')
        AND CASE told.kind WHEN 'notify' THEN told.outcome != 'advised' ELSE told.notify AND told.outcome = 'done' END
"""


class Like(NamedTuple):
    """What the notices of one line have in common."""

    rule: str
    kind: str
    place: str  # the jobs' schedd, or the suspect node
    user: str | None = None
    cause: str | None = None

    @property
    def is_about_a_node(self) -> bool:
        return self.cause is None


@dataclass(frozen=True, eq=False)
class OperatorNotice:
    like: Like
    records: list[Record]  # one for a job; for a node, one for each example of the jobs that failed there
    entry: int | None = None  # in the journal, which has none for a node
    reason: Reason = ()
    said: str = ""  # the whole line, for a node


class Message(NamedTuple):
    rule: str
    title: str
    lines: list[str]
    records: list[Record]

    def as_json(self) -> dict[str, object]:
        text = f"htmedic rule {self.rule}: " + "\n".join(self.lines)
        return {"text": text, "rule": self.rule, "notices": self.records}


def of_entries(journal: Journal, ids: Sequence[int]) -> list[OperatorNotice]:
    where, given = "id IN (SELECT value FROM json_each(?))", [json.dumps(ids)]
    users = dict(journal.db.execute(f"SELECT id, coalesce(user, owner) FROM journal WHERE {where}", given))
    return [_of_entry(entry, users[entry.id]) for entry in journal.entries(where, given)]


def _of_entry(entry: Entry, user: str | None) -> OperatorNotice:
    decision = entry.decision
    record: Record = {"id": entry.id, "time": entry.time, "job": entry.job, "owner": entry.owner, "rule": decision.rule}
    record |= {"kind": decision.kind.value, "reason": reason_text(decision.reason), "detail": entry.detail}
    like = Like(decision.rule or "", decision.kind.value, entry.schedd, user, json.dumps(decision.reason[0]))
    return OperatorNotice(like, [record], entry.id, decision.reason)


def of_alert(alert: Alert) -> OperatorNotice:
    suspect, steered, _, rule = alert
    reason = suspicion(suspect.kind, suspect.streak, suspect.successes)
    about: Record = {"time": suspect.since, "rule": rule, "kind": suspect.kind, "node": suspect.node}
    about |= {"reason": reason, "avoided_until": suspect.until if steered else None}
    said = words.of_a_node(suspect.node, steered, reason, sorted({family.owner for family in suspect.families}))
    records = [about | {"job": job} for job in suspect.examples]
    return OperatorNotice(Like(rule or "", suspect.kind, suspect.node), records, said=said)


def message(notices: Sequence[OperatorNotice], console_url: str | None) -> Message:
    """They are of one rule, and in the journal's order."""
    by_like: dict[Like, list[OperatorNotice]] = defaultdict(list)
    for notice in notices:
        by_like[notice.like].append(notice)
    groups, like = sorted(by_like.values(), key=len, reverse=True), notices[0].like
    lines, rest = list(map(_line, groups[:_MOST_LINES])), [each for group in groups[_MOST_LINES:] for each in group]
    count, noun = (_count(notices), "suspect node" if like.is_about_a_node else "job")
    if rest:
        since = int(min(float(each.records[0]["time"] or 0) for each in rest if each.records))
        path = "/nodes" if like.is_about_a_node else "/actions?" + urlencode({"rule": like.rule, "since": since})
        lines.append((words.of_the_rest(_count(rest), noun, len({each.like.user for each in rest} - {None})), path))
    base = console_url and console_url.rstrip("/")
    return Message(
        like.rule,
        words.title(like.rule, count, noun),
        [f"{text} {base}{path}" if base else text for text, path in lines],
        [record for notice in notices for record in notice.records],
    )


def _count(notices: Sequence[OperatorNotice]) -> int:
    return len({each.like.place if each.like.is_about_a_node else each.records[0]["job"] for each in notices})


def _line(group: Sequence[OperatorNotice]) -> tuple[str, str]:
    """Its words, and the path of its page."""
    first, like = group[0], group[0].like
    if like.is_about_a_node:
        return group[-1].said, f"/nodes/{like.place}" if NODE_NAME.fullmatch(like.place) else "/nodes"
    jobs = list(dict.fromkeys(str(each.records[0]["job"]) for each in group))
    shared = tuple(clause for clause in first.reason if all(clause in each.reason for each in group))
    text = words.of_jobs(jobs, str(first.records[0]["owner"] or ""), shared, Kind(like.kind))
    return text, f"/jobs?notice={first.entry}-{group[-1].entry}"


def trial_message(who: str, console_url: str | None) -> Message:
    line = f"this is a test that {words.inert(who)} asked for, and no job is concerned."
    return Message("test", "htmedic: a test notice", [f"{line} {console_url}" if console_url else line], [])
