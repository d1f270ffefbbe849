"""Brings each job's steering into line with what people have decided about nodes.

A choice stands until its end, so its orders come as jobs do, and no rule, mode, pause or rate limit has a say in them.
"""

import math
from collections.abc import Mapping

from htmedic.diagnosis.findings import finding
from htmedic.policy.case import Case
from htmedic.policy.decisions import STEERS, Decision, Kind, Outcome, wait
from htmedic.policy.model import Policy, any_glob, any_owner
from htmedic.policy.orders import Order
from htmedic.pool.ads import HELD, RUNNING, SUSPENDED, WAITING, status_in
from htmedic.pool.families import Suspect
from htmedic.pool.inspections import AVOID, UNMATCHED_UNIVERSES, Avoid
from htmedic.pool.jobs import ACTIVE, ON_A_NODE
from htmedic.pool.node_choices import NodeChoice, NodeChoices, avoided_by_hand
from htmedic_protocol.jobid import host_of

OPTED_OUT = 'member(toLower(string(HTMedic ?: true)), {"false", "0", "no", "off"}) =?= true'
_FIRST_RETRY_S, _MOST_TRIES = 30, 10


class Steering:
    """What the choices ask of jobs at one moment."""

    def __init__(self, choices: NodeChoices, suspects: Mapping[str, Suspect], now: float) -> None:
        self._choices = {node: each for node, each in choices.items() if each.matters_until > now}
        self._wanted, self._now = avoided_by_hand(choices, now), now
        # For each node, the ends that a job may carry. Any other has been taken back.
        self._ends = {node: [each.until] if each.until else [] for node, each in self._choices.items()}
        for node, ends in self._ends.items():
            if (suspect := suspects.get(node)) and suspect.until > now:
                ends.append(suspect.until)

    def lacking(self) -> str:
        """A constraint for the jobs that could start on an avoided node, or start there again."""
        if not self._wanted:
            return "false"
        terms = ".*".join(f"{_term(node)}{until:d}" for node, until in self._wanted)
        hosts = "|".join(_spelt(node) for node, _ in self._wanted)
        there = f'({status_in((RUNNING, SUSPENDED))}) && regexp("(^|@)({hosts})$", RemoteHost, "i")'
        matched = " && ".join(f"JobUniverse =!= {universe}" for universe in UNMATCHED_UNIVERSES)
        # An edit of Requirements leaves the attribute in place, with nothing to consult it.
        steered = f'regexp("{terms}", unparse({AVOID})) && regexp("{AVOID}", unparse(Requirements))'
        return f"({status_in((*WAITING, HELD))} || {there}) && {matched} && ({steered}) =!= true"

    def search(self) -> str | None:
        """A constraint for all the jobs that are not in line. None if no choice matters now."""
        if not self._choices:
            return None
        taken_back = "|".join(
            _term(node) + "".join(f"(?!{end:d})" for end in ends) for node, ends in self._ends.items()
        )
        carrying = f'({status_in((*WAITING, HELD, RUNNING, SUSPENDED))}) && regexp("{taken_back}", unparse({AVOID}))'
        return f"((({self.lacking()}) && !({OPTED_OUT})) =?= true || ({carrying}) =?= true)"

    def order(self, policy: Policy, case: Case) -> Order | None:
        """It may be one to wait. None if the job is in line, or must be left."""
        job = case.job
        if not self._choices or not job.in_queue or job.unreadable or job.ad.state not in ACTIVE:
            return None
        taken_back = [(node, end) for node, end in job.avoids if end not in self._ends.get(node, [end])]
        wanted = self._wanted if _may_be_steered(policy, case) else ()
        missing = [pair for pair in wanted if pair not in job.avoids]
        if job.ad.state in ON_A_NODE and not taken_back:  # elsewhere, it is steered if it ever waits again
            missing = [(node, end) for node, end in missing if node == host_of(job.ad.slot or "")]
        if not (missing or taken_back):
            return None
        choice = max((self._choices[node] for node, _ in (*missing, *taken_back)), key=lambda each: each.time)
        if (retry := self._next_try(case, choice)) > self._now:
            return None if retry == math.inf else _order(case, choice, wait(finding("will_retry"), None, retry))
        others = (pair for pair in job.avoids if pair not in (*taken_back, *wanted) and pair[1] > self._now)
        return _order(case, choice, _decision(choice, (*others, *wanted)))

    def _next_try(self, case: Case, choice: NodeChoice) -> float:
        if any(entry.own for entry in case.unsettled):
            return self._now + 1
        own = (entry for entry in case.past if entry.own and entry.kind in STEERS and entry.rule is None)
        tries = [entry for entry in own if entry.time >= choice.time]
        failures = [entry.time for entry in tries if entry.outcome is Outcome.FAILED]
        if len(tries) >= _MOST_TRIES:
            return math.inf
        return failures[-1] + _FIRST_RETRY_S * 2 ** (len(failures) - 1) if failures else 0.0


def _may_be_steered(policy: Policy, case: Case) -> bool:
    in_scope = any_glob(policy.scope.schedds, case.schedd) and any_owner(policy.scope.owners, case.job.ad)
    return in_scope and not case.job.opted_out and case.job.needs_a_slot


def _order(case: Case, choice: NodeChoice, decision: Decision) -> Order:
    job, evidence = case.job, case.evidence
    return Order(case.schedd, job, case.lineage, decision, evidence, choice.who, automatic=False, token=choice.token)


def _decision(choice: NodeChoice, avoid: Avoid) -> Decision:
    kind, code = (Kind.AVOID, "node_avoided") if choice.until else (Kind.CLEAR, "node_cleared")
    reason = finding(code, node=choice.node, reason=choice.reason)
    return Decision(kind, Outcome.PENDING, (reason,), free=True, avoid=avoid)


def _term(node: str) -> str:
    """A pattern for a node's term in the attribute, up to its end."""
    return f"== .{_spelt(node)}. && time.. < "


def _spelt(node: str) -> str:
    return node.replace(".", "[.]")
