"""Runs a candidate policy over the stored history, and lists where it decides otherwise than htmedic did.

Each occasion, such as one hold, is judged on its own, with the journal as it really stood. So the answer is what the
candidate would have done at each point that the pool did reach, and never where the pool would have gone from there.
"""

import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import classad2

from htmedic.operations.unjudged import Occasion, unjudged
from htmedic.policy.case import Case
from htmedic.policy.decisions import ASIDES, EDITS, UNSETTLED, Decision, Kind, Outcome
from htmedic.policy.gate import IN_LINE
from htmedic.policy.model import Policy
from htmedic.policy.orders import CONTROLLER
from htmedic.policy.parsing import parse_policy
from htmedic.policy.rules import decide
from htmedic.policy.trial import WAITS_FOR_A_TRIAL
from htmedic.pool.ads import HELD
from htmedic.pool.jobs import State
from htmedic.pool.queue_fold import job_from
from htmedic.schedd.ads import inspection
from htmedic.store.database import Database
from htmedic.store.journal import Entry, Journal
from htmedic.views.answers.replay import Difference, DifferenceGroup, Replay, ReplayedAction, ReplayedChoice
from htmedic.views.reading import Reader
from htmedic.views.wording.entries import VERBS
from htmedic.views.wording.findings import reason_text
from htmedic_protocol.units import format_duration

CAVEAT = (
    "htmedic cannot know what the jobs would have done after another decision. Each one here is judged against the"
    " history as it really was, without rate limits, the breaker or a pause."
)
_OCCASIONS = """
    who = ? AND (schedd, cluster, proc, submitted, occasion) IN (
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
_BY_THE_GATE = (*IN_LINE, "breaker_open", "unsettled", "will_retry", *WAITS_FOR_A_TRIAL)


class _Choice(NamedTuple):
    """What a policy does on one occasion."""

    decisions: list[Decision]  # those that do something
    why_not: str = ""
    time: float | None = None  # of the last of them; None where the policy did not choose it

    def differs_from(self, other: "_Choice") -> bool:
        if self._essence() != other._essence():
            return True
        return bool(self.time and other.time and abs(self.time - other.time) > _SAME_TIME_S)

    def _essence(self) -> set[tuple[Kind, bool, int | None]]:
        return {
            (each.kind, each.outcome is Outcome.ADVISED, each.change and each.change.after) for each in self.decisions
        }

    def shown(self, began: float, beside: "_Choice") -> ReplayedChoice:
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
            ReplayedAction(
                kind=each.kind,
                rule=each.rule,
                acts=each.outcome is not Outcome.ADVISED,
                reason=reason_text(each.reason),
                change=each.change and each.change._asdict(),
            )
            for each in self.decisions
        ]
        reason = "; ".join(each.reason for each in actions) or self.why_not or "no rule applies"
        return ReplayedChoice(summary=summary or "nothing", reason=reason, actions=actions)


def replay(reader: Reader, policy: Policy, since: float, limit: int = 100) -> Replay:
    """`groups` count all the differences; `differences` lists the first `limit`."""
    now, judged = time.time(), 0
    differences: list[Difference] = []
    groups: Counter[tuple[str, str]] = Counter()
    for occasion, taken, candidate in _choices(reader.db, policy, since, now):
        judged += 1
        if taken.differs_from(candidate):
            ad, began = occasion.job.ad, occasion.job.ad.entered or occasion.time
            was, would = taken.shown(began, candidate), candidate.shown(began, taken)
            groups[was.summary, would.summary] += 1
            if len(differences) < limit:
                job = f"{occasion.schedd}#{ad.cluster}.{ad.proc}"
                differences.append(
                    Difference(job=job, owner=ad.owner, state=ad.state, time=occasion.time, taken=was, candidate=would)
                )
    return Replay(
        since=since,
        occasions=judged,
        different=groups.total(),
        groups=[
            DifferenceGroup(taken=was, candidate=would, count=count) for (was, would), count in groups.most_common()
        ],
        differences=sorted(differences, key=lambda difference: difference.time),
        caveats=[CAVEAT, *_blind_spots(reader.policy, policy)],
    )


def _choices(db: Database, policy: Policy, since: float, now: float) -> Iterator[tuple[Occasion, _Choice, _Choice]]:
    journal = Journal(db)
    for _, group in groupby(journal.entries(_OCCASIONS, (CONTROLLER, since)), _occasion_of):
        entries = list(group)
        taken, firsts = _taken(entries)
        if occasions := [each for entry in firsts if (each := _stored(policy, journal, entry))]:
            cut_short = any(
                each.decision.outcome is Outcome.DONE and each.decision.kind not in ASIDES for each in entries
            )
            until = math.inf if cut_short else _left_the_state(db, occasions[0], entries[-1].time) or now
            choices = [_candidate(policy, journal, occasion, until) for occasion in occasions]
            # The same kind of action is decided once, whichever of the occasion's entries it is tried at.
            decisions = {each.kind: each for choice in reversed(choices) for each in choice.decisions}
            if Kind.RELEASE in decisions and _never_had_its_turn(policy, entries, decisions[Kind.RELEASE]):
                del decisions[Kind.RELEASE]
            chosen = next((choice.time for choice in choices if choice.time), None)
            yield occasions[0], taken, _Choice(list(decisions.values()), choices[0].why_not, chosen)
    for occasion in unjudged(db, policy, since, now):
        yield occasion, _Choice([]), _candidate(policy, journal, occasion, occasion.time)


def _never_had_its_turn(policy: Policy, entries: Sequence[Entry], release: Decision) -> bool:
    """Whether it waited for a trial to the end, as it would have under the candidate."""
    waited = any(each.decision.reason[0].code in WAITS_FOR_A_TRIAL for each in entries)
    if not waited or any(each.decision.kind is Kind.RELEASE for each in entries):
        return False
    return release.outcome is Outcome.PENDING and policy.rules_by_name[release.rule or ""].trial


def _occasion_of(entry: Entry) -> object:
    return entry.job, entry.submitted, entry.occasion


def _taken(entries: Sequence[Entry]) -> tuple[_Choice, list[Entry]]:
    """The first decision of each kind, and the entries at which the candidate is asked. Acting outranks advice."""
    firsts: dict[Kind, Entry] = {}
    for entry in sorted(entries, key=lambda entry: entry.decision.outcome is Outcome.ADVISED):
        if entry.decision.kind is not Kind.NONE:
            firsts.setdefault(entry.decision.kind, entry)
    decisions = [
        replace(each, outcome=Outcome.PENDING) if each.reason[-1].code == "paused" else each
        for each in (entry.decision for entry in firsts.values())
    ]
    main = [entry for kind, entry in firsts.items() if kind not in ASIDES]
    waits = [entry.decision for entry in entries if entry.decision.outcome is Outcome.WAITING]
    own_timing = entries[0].occasion.startswith(f"{HELD}/") and not any(
        each.reason[0].code in _BY_THE_GATE for each in waits
    )
    asked = [
        # Its figures are those of the decision, and its clock starts when the occasion was first judged.
        entry._replace(time=entries[0].time) if waits and own_timing and entry in main else entry
        for entry in firsts.values()
    ]
    timed = main and own_timing and (waits or main[0] is entries[0])
    choice = _Choice(decisions, reason_text(entries[-1].decision.reason), main[0].time if timed else None)
    return choice, asked if main else [*asked, entries[-1]]


def _stored(policy: Policy, journal: Journal, entry: Entry) -> Occasion | None:
    order = journal.order_of(entry)
    job = inspection(
        classad2.ClassAd(order.job.text), order.job.in_queue, policy.conditions, attributes=policy.attributes
    )
    if job is None:
        return None
    job = job._replace(
        dag_held=order.job.dag_held, largest_slot=order.job.largest_slot, site_largest=order.job.site_largest
    )
    job = job._replace(
        ad=job.ad._replace(clues=order.job.ad.clues or job.ad.clues), release=order.job.release or job.release
    )
    return Occasion(entry.schedd, job, entry.time, order.evidence, entry.lineage, entry.id)


def _left_the_state(db: Database, occasion: Occasion, after: float) -> float | None:
    ad = occasion.job.ad
    names: dict[str, object] = {"cluster": ad.cluster, "proc": ad.proc, "schedd": occasion.schedd, "state": ad.state}
    names["after"] = max(after - 1, ad.entered or 0) + 1
    left: float | None = db.execute(_LEFT_THE_STATE, names).fetchone()[0]
    return left


def _candidate(policy: Policy, journal: Journal, occasion: Occasion, until: float) -> _Choice:
    """Sits out the candidate's own waits, for as long as the job stayed as it was."""
    job, evidence = occasion.job, occasion.evidence
    lineage = occasion.lineage or journal.lineage_of(occasion.schedd, job)
    past = [
        entry._replace(outcome=Outcome.DONE) if entry.outcome in UNSETTLED else entry
        for entry in journal.past(lineage, job.ad, occasion.entry, occasion.time)
        if not (entry.own and entry.occasion == job.occasion) or (entry.kind in EDITS and entry.outcome is Outcome.DONE)
    ]
    hold = job.ad.hold(evidence.last_error)
    known, diagnosis = job_from(occasion.schedd, job.ad), hold and policy.classify(hold)
    evidence.just_analysed = True
    case = Case(job, known, diagnosis, evidence, lineage, past, occasion.time)
    for _ in range(_MOST_WAITS):
        decisions = decide(policy, case)
        last = decisions[-1] if decisions else None
        if last is None or last.kind is not Kind.NONE or not last.look_again or last.look_again > until:
            break
        case = replace(case, now=last.look_again)
    acted = last is not None and last.kind not in (Kind.NONE, *ASIDES)
    doing = [each for each in decisions if each.kind is not Kind.NONE]
    return _Choice(doing, reason_text(last.reason) if last else "", case.now if acted else None)


def _blind_spots(in_force: Policy, candidate: Policy) -> Iterator[str]:
    if candidate.detect != in_force.detect:
        yield "Verdicts on kills and suspect nodes are the recorded ones; of [detect], only the core shares are replayed."
    known = [
        *in_force.rule,
        *(rule for rule in parse_policy().rule if rule.problem),
    ]  # an older store has none of these
    rules = [rule for state in State for rule in candidate.rules_by_state[state] if rule not in known]
    for name in dict.fromkeys(rule.name for rule in rules if rule.when):
        yield f"Rule {name} sees only the attributes that were stored; any other in its `when` is undefined."
    for name in dict.fromkeys(rule.name for rule in rules if State.IDLE in rule.job_states):
        yield f"Rule {name} is replayed only for the idle jobs that htmedic made some decision about."
