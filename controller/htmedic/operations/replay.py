"""Runs a candidate policy over the stored history, and lists where it decides otherwise than htmedic did.

Each occasion, such as one hold, is judged on its own, with the journal as it really stood. So the answer is what the
candidate would have done at each point that the pool did reach, and never where the pool would have gone from there.
"""

import json
import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

import classad2

from htmedic.operations.unjudged import Occasion, unjudged
from htmedic.policy.case import Case
from htmedic.policy.decisions import ASIDES, EDITS, Change, Decision, Inspection, Kind, Outcome
from htmedic.policy.model import Policy
from htmedic.policy.rules import decide
from htmedic.policy.seen import Seen
from htmedic.pool.jobs import State
from htmedic.schedd.ads import inspection
from htmedic.store.database import Database
from htmedic.store.journal import AUTOMATIC, NOT_IN_THE_AD, Journal, ad_text
from htmedic.views.source import Source
from htmedic.views.wording import VERBS
from htmedic_protocol.units import format_duration

CAVEAT = (
    "htmedic cannot know what the jobs would have done after another decision. Each one here is judged against the"
    " history as it really was, without rate limits, the breaker or a pause."
)
_OCCASIONS = """
    SELECT id, time, schedd, cluster, proc, submitted, lineage, occasion, rule, kind, outcome, reason, attribute, before,
        after, seen, ad
    FROM journal WHERE who = ? AND (schedd, cluster, proc, submitted, occasion) IN (
        SELECT schedd, cluster, proc, submitted, occasion FROM journal WHERE time >= ?
    ) ORDER BY schedd, cluster, proc, submitted, occasion, id
"""
_LEFT_THE_STATE = """
    SELECT min(time) FROM facts WHERE time > :after AND job IN (
        SELECT serial FROM jobs WHERE cluster = :cluster AND proc = :proc AND schedd = :schedd
    ) AND (json_extract(news, '$.code') IN (1, 4, 5, 9, 13) OR json_extract(news, '$.state') != :state)
"""
_SAME_TIME_S = 60
_MOST_WAITS = 8
_PAUSED = " (htmedic is paused)"
_BY_THE_GATE = ("over the limit of", "the breaker is open", "the outcome of an earlier action", "the last try failed")


class _Choice(NamedTuple):
    """What a policy does on one occasion."""

    decisions: list[Decision]  # those that do something
    why_not: str | None = None
    time: float | None = None  # of the last of them; None where the policy did not choose it

    def differs_from(self, other: "_Choice") -> bool:
        if self._essence() != other._essence():
            return True
        return bool(self.time and other.time and abs(self.time - other.time) > _SAME_TIME_S)

    def _essence(self) -> set[tuple[Kind, bool, int | None]]:
        return {
            (each.kind, each.outcome is Outcome.ADVISED, each.change and each.change.after) for each in self.decisions
        }

    def shown(self, began: float, beside: "_Choice") -> dict[str, Any]:
        """The summary speaks of amounts, or of the time, only where nothing else tells the two apart."""
        ours, theirs = self._essence(), beside._essence()
        summary = ", and ".join(
            f"{'advise to ' * (each.outcome is Outcome.ADVISED)}{VERBS[each.kind][0]} (rule {each.rule})"
            for each in self.decisions
        )
        if ours != theirs and {each[:2] for each in ours} == {each[:2] for each in theirs}:
            more = sum(each[2] or 0 for each in ours) > sum(each[2] or 0 for each in theirs)
            summary += ", with more" if more else ", with less"
        elif ours == theirs and self.time:
            summary += f" after {format_duration(round(self.time - began, -1))}"
        actions = [
            {"kind": each.kind, "rule": each.rule, "acts": each.outcome is not Outcome.ADVISED, "reason": each.reason}
            | {"change": each.change and each.change._asdict()}
            for each in self.decisions
        ]
        reason = "; ".join(each.reason for each in self.decisions) or self.why_not or "no rule applies"
        return {"summary": summary or "nothing", "reason": reason, "actions": actions}


def replay(source: Source, policy: Policy, since: float, limit: int = 100) -> dict[str, Any]:
    """`groups` count all the differences; `differences` lists the first `limit`."""
    now, judged = time.time(), 0
    differences: list[dict[str, Any]] = []
    groups: Counter[tuple[str, str]] = Counter()
    for occasion, taken, candidate in _choices(source, policy, since, now):
        judged += 1
        if taken.differs_from(candidate):
            ad, began = occasion.job.ad, occasion.job.ad.entered or occasion.time
            was, would = taken.shown(began, candidate), candidate.shown(began, taken)
            groups[was["summary"], would["summary"]] += 1
            if len(differences) < limit:
                about = {"job": f"{occasion.schedd}#{ad.cluster}.{ad.proc}", "owner": ad.owner, "state": ad.state}
                differences.append(about | {"time": occasion.time, "taken": was, "candidate": would})
    return {
        "since": since,
        "occasions": judged,
        "different": groups.total(),
        "groups": [{"taken": was, "candidate": would, "count": count} for (was, would), count in groups.most_common()],
        "differences": sorted(differences, key=lambda difference: difference["time"]),
        "caveats": [CAVEAT, *_blind_spots(source.policy, policy)],
    }


def _choices(source: Source, policy: Policy, since: float, now: float) -> Iterator[tuple[Occasion, _Choice, _Choice]]:
    db, journal = source.db, Journal(source.db)
    cursor = db.execute(_OCCASIONS, (AUTOMATIC, since))
    names = [column[0] for column in cursor.description]
    for _, group in groupby((dict(zip(names, row, strict=True)) for row in cursor), _occasion_of):
        rows = list(group)
        taken, firsts = _taken(rows)
        if occasions := [each for row in firsts if (each := _stored(row))]:
            cut_short = any(row["outcome"] == Outcome.DONE and row["kind"] not in ASIDES for row in rows)
            until = math.inf if cut_short else _left_the_state(db, occasions[0], rows[-1]["time"]) or now
            choices = [_candidate(policy, journal, occasion, until) for occasion in occasions]
            # The same kind of action is decided once, whichever of the occasion's entries it is tried at.
            decisions = {each.kind: each for choice in reversed(choices) for each in choice.decisions}
            chosen = next((choice.time for choice in choices if choice.time), None)
            yield occasions[0], taken, _Choice(list(decisions.values()), choices[0].why_not, chosen)
    for occasion in unjudged(db, policy, since, now):
        yield occasion, _Choice([]), _candidate(policy, journal, occasion, occasion.time)


def _occasion_of(row: dict[str, Any]) -> tuple[Any, ...]:
    return tuple(row[name] for name in ("schedd", "cluster", "proc", "submitted", "occasion"))


def _taken(rows: Sequence[dict[str, Any]]) -> tuple[_Choice, list[dict[str, Any]]]:
    """The first decision of each kind, and the entries at which the candidate is asked. Acting outranks advice."""
    firsts: dict[str, dict[str, Any]] = {}
    for row in sorted(rows, key=lambda row: row["outcome"] == Outcome.ADVISED):
        if row["kind"] != Kind.NONE:
            firsts.setdefault(row["kind"], row)
    decisions = [
        Decision(
            Kind(row["kind"]),
            Outcome.ADVISED if row["outcome"] == Outcome.ADVISED and _PAUSED not in row["reason"] else Outcome.PENDING,
            row["reason"],
            row["rule"],
            Change(row["attribute"], row["before"], row["after"]) if row["attribute"] else None,
        )
        for row in firsts.values()
    ]
    main = [row for row in firsts.values() if row["kind"] not in ASIDES]
    waits = [row for row in rows if row["outcome"] == Outcome.WAITING]
    by_the_gate = any(row["reason"].startswith(_BY_THE_GATE) for row in waits)
    asked = [
        # Its figures are those of the decision, and its clock starts when the occasion was first judged.
        row | {"time": rows[0]["time"]}
        if waits and row in main and not by_the_gate and row["occasion"][0] == "5"
        else row
        for row in firsts.values()
    ]
    timed = main and not by_the_gate and main[0]["occasion"][0] == "5" and (waits or main[0] is rows[0])
    choice = _Choice(decisions, rows[-1]["reason"], main[0]["time"] if timed else None)
    return choice, asked if main else [*asked, rows[-1]]


def _stored(row: dict[str, Any]) -> Occasion | None:
    job = inspection(classad2.ClassAd(ad_text(row["ad"])))
    if job is None:
        return None
    beside = json.loads(row["seen"] or "{}")
    job = job._replace(**{name: beside[name] for name in NOT_IN_THE_AD if name in beside})
    seen = Seen(**{name: _tuples(value) for name, value in beside.items() if name in Seen._fields})
    return Occasion(row["schedd"], job, row["time"], seen, beside.get("last_error"), row["lineage"], row["id"])


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _left_the_state(db: Database, occasion: Occasion, after: float) -> float | None:
    ad = occasion.job.ad
    names: dict[str, object] = {"cluster": ad.cluster, "proc": ad.proc, "schedd": occasion.schedd, "state": ad.state}
    names["after"] = max(after - 1, ad.entered or 0) + 1
    left: float | None = db.execute(_LEFT_THE_STATE, names).fetchone()[0]
    return left


def _candidate(policy: Policy, journal: Journal, occasion: Occasion, until: float) -> _Choice:
    """Sits out the candidate's own waits, for as long as the job stayed as it was."""
    job: Inspection = occasion.job
    lineage = occasion.lineage or journal.lineage_of(occasion.schedd, job.ad)
    past = [
        entry._replace(outcome=Outcome.DONE) if entry.outcome in (Outcome.PENDING, Outcome.UNKNOWN) else entry
        for entry in journal.past(lineage, job.ad, occasion.entry, occasion.time)
        if not (entry.own and entry.occasion == job.occasion) or (entry.kind in EDITS and entry.outcome is Outcome.DONE)
    ]
    case = Case(occasion.schedd, job, past, occasion.time, occasion.last_error, occasion.seen)
    for _ in range(_MOST_WAITS):
        decisions = decide(policy, case)
        last = decisions[-1] if decisions else None
        if last is None or last.kind is not Kind.NONE or not last.look_again or last.look_again > until:
            break
        case = replace(case, now=last.look_again)
    acted = last is not None and last.kind not in (Kind.NONE, *ASIDES)
    doing = [each for each in decisions if each.kind is not Kind.NONE]
    return _Choice(doing, last.reason if last else None, case.now if acted else None)


def _blind_spots(in_force: Policy, candidate: Policy) -> Iterator[str]:
    if candidate.detect != in_force.detect:
        yield "Verdicts on kills and suspect nodes are the recorded ones; of [detect], only the core shares are replayed."
    rules = [rule for state in State for rule in candidate.rules_by_state[state] if rule not in in_force.rule]
    for name in dict.fromkeys(rule.name for rule in rules if rule.when):
        yield f"Rule {name} sees only the attributes that were stored; any other in its `when` is undefined."
    for name in dict.fromkeys(rule.name for rule in rules if rule.job_state is State.IDLE):
        yield f"Rule {name} is replayed only for the idle jobs that htmedic made some decision about."
