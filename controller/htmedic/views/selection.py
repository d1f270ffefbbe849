"""A selection of jobs. It means the same jobs in a list, a preview, an action and a link."""

import glob
import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from htmedic.diagnosis.evictions import FAULT_CODES
from htmedic.diagnosis.harms import HELD_BY_A_PERSON, was_a_victim, went_wrong
from htmedic.diagnosis.hold_groups import group_key
from htmedic.diagnosis.kills import Verdict
from htmedic.diagnosis.problems import PROBLEMS
from htmedic.pool.ads import JobAd
from htmedic.pool.holds import Cause, Diagnosis, Hold
from htmedic.pool.jobs import Attempt, Ending, LocalId, State
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.jobid import JobId, host_of, parse_job_id

Text = Annotated[str | None, Field(max_length=2000)]
NamePattern = Annotated[Text, Field(description="A name, or a pattern with * and ?.")]
Cluster = Annotated[int | None, Field(ge=0, le=1 << 40)]
_States = Annotated[
    tuple[State, ...],
    BeforeValidator(lambda given: [given] if isinstance(given, str) else given or (), State | list[State] | None),
]


_CODES = tuple(dict.fromkeys(code for codes in (*PROBLEMS.values(), ["blocked"]) for code in codes))


def _problem(code: str | None) -> str | None:
    if code is not None and code not in _CODES:
        raise ValueError(f"write one of {', '.join(_CODES)}")
    return code


Problem = Annotated[str | None, AfterValidator(_problem), Field(description=f"One of {', '.join(_CODES)}.")]


NodePattern = Annotated[NamePattern, AfterValidator(lambda name: name and name.lower())]
Since = Annotated[
    float | None, Field(ge=0, le=1e11, description="In its state since then or later; seconds since 1970.")
]
EndedSince = Annotated[
    Since, Field(description="Only attempts that ended since then count for `ran_on`, `failed_on` and `victim_of`.")
]


def _ends(text: str) -> tuple[LocalId, LocalId]:
    if not (match := re.fullmatch(r"(\d{1,12})\.(\d{1,12})-(\d{1,12})\.(\d{1,12})", text, re.ASCII)):
        raise ValueError("write the first id and the last, such as 12.0-12.9")
    cluster, proc, last_cluster, last_proc = map(int, match.groups())
    return (cluster, proc), (last_cluster, last_proc)


def _range(text: str | None) -> str | None:
    if text is not None:
        _ends(text)
    return text


Range = Annotated[Text, AfterValidator(_range), Field(description="The first id and the last, such as 12.0-12.9.")]

# `was_a_victim` and `went_wrong`, of a row of `attempts`.
_WAS_A_VICTIM = f"(+verdict = '{Verdict.VICTIM}' AND ending != '{Ending.COMPLETED}')"
WENT_WRONG = (
    f"(ending IN ('{Ending.FAILED}', '{Ending.LOST}') OR {_WAS_A_VICTIM}"
    f" OR (ending = '{Ending.EVICTED}' AND attempts.hold_code IN {FAULT_CODES})"
    f" OR (ending = '{Ending.HELD}' AND attempts.hold_code IS NOT {HELD_BY_A_PERSON})"
    f" OR (ending = '{Ending.EVICTED}' AND (attempts.exit_code != 0 OR attempts.signal IS NOT NULL)))"
)


class _AttemptTest(NamedTuple):
    node: str  # a pattern
    sql: str
    holds_for: Callable[[Attempt], bool]


def is_pattern(text: str) -> bool:
    """Brackets alone are part of a name, as in `scan[1]`. `[[]` is how a pattern spells one."""
    return "*" in text or "?" in text or "[[]" in text


def literal(name: str) -> str:
    """The pattern that matches just this name."""
    return glob.escape(name) if is_pattern(name) else name


def name_matches(name: str | None, pattern: str | None) -> bool:
    if pattern is None or name is None:
        return pattern is None
    return fnmatchcase(name, pattern) if is_pattern(pattern) else name == pattern


def name_term(column: str, pattern: str) -> str:
    """`name_matches` in SQL, with the pattern as its parameter. GLOB is quicker, and reads only brackets otherwise."""
    if not is_pattern(pattern):
        return f"{column} = ?"
    return f"fnmatch({column}, ?)" if "[" in pattern else f"{column} GLOB ?"


class Selection(BaseModel):
    """Everything that is given must match."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    owner: NamePattern = None
    batch: NamePattern = None
    schedd: NamePattern = None
    node: Annotated[NodePattern, Field(description="Where it runs, or last ran.")] = None
    ran_on: Annotated[NodePattern, Field(description="Where any of its attempts ran.")] = None
    failed_on: Annotated[NodePattern, Field(description="Where any of its attempts went wrong.")] = None
    victim_of: Annotated[NodePattern, Field(description="A node that ran short of memory under it.")] = None
    ended_since: EndedSince = None
    since: Since = None
    range: Range = None
    state: _States = ()
    cause: Cause | None = None
    problem: Problem = None
    group: Annotated[Text, Field(description="A key from `/hold-groups`.")] = None
    cluster: Cluster = None
    dag: Annotated[Cluster, Field(description="The cluster of a DAGMan job.")] = None
    # These two are put to the schedds, so no list of stored jobs takes them.
    ids: tuple[str, ...] = ()
    constraint: Annotated[str | None, Field(description="A ClassAd expression, as for condor_q.")] = None

    def given(self) -> dict[str, object]:
        """As the parameters of a link, or the `selection` of a preview."""
        return self.model_dump(mode="json", exclude_defaults=True)

    def but(self, **changes: object) -> "Selection":
        return Selection.model_validate(self.given() | changes)

    def for_a_list(self) -> "Selection":
        """Asked only about a node, a list has all that have run there. No action is widened so."""
        if self.node is None or self.state or self.cause or self.group or self.problem or self.ran_on:
            return self
        return self.but(node=None, ran_on=self.node)

    def require_narrowing(self) -> None:
        """Before acting. A shell variable that is not set must not come to mean every job."""
        if any(isinstance(value, str) and not value.strip() for value in self.given().values()):
            raise HtmedicError("a filter is empty; leave it out, or give it a value")
        if not self.given():
            raise HtmedicError("no jobs were named; give ids or a filter")

    def job_ids(self) -> list[JobId]:
        try:
            return [parse_job_id(text) for text in self.ids]
        except ValueError as error:
            raise HtmedicError(str(error)) from None

    @property
    def _names_a_user(self) -> bool:
        return "@" in (self.owner or "")

    def of_attempts(self) -> list[_AttemptTest]:
        """Some attempt of a job must pass each."""
        keys = (
            (self.ran_on, "1", bool), (self.failed_on, WENT_WRONG, went_wrong), (self.victim_of, _WAS_A_VICTIM, was_a_victim),
        )  # fmt: skip
        tests = [_AttemptTest(node, sql, holds_for) for node, sql, holds_for in keys if node is not None]
        if self.ended_since is not None and not tests:
            raise HtmedicError("ended_since goes with ran_on, failed_on or victim_of")
        return tests

    def matches(
        self,
        ad: JobAd,
        hold: Hold | None,
        diagnosis: Diagnosis | None,
        problem: str | None = None,
        attempts: Sequence[Attempt] = (),
    ) -> bool:
        """For an ad of a schedd that `schedd` matches, and that was found by `ids` and `constraint`."""
        if self.cause or self.group:
            if hold is None or diagnosis is None or self.cause not in (None, diagnosis.cause):
                return False
            if self.group not in (None, group_key(diagnosis.cause, hold.reason)):
                return False
        if self.range and not (ends := _ends(self.range))[0] <= ad.local_id <= ends[1]:
            return False
        attempts = [each for each in attempts if (each.ended or 0) >= (self.ended_since or 0)]
        for test in self.of_attempts():
            if not any(name_matches(each.node, test.node) and test.holds_for(each) for each in attempts):
                return False
        return (
            (self.since is None or (ad.entered or 0) >= int(self.since))
            and (not self.state or ad.state in self.state)
            and self.problem in (None, problem)
            and self.cluster in (None, ad.cluster)
            and self.dag in (None, ad.dag_id)
            and name_matches(ad.person if self._names_a_user else ad.owner, self.owner)
            and name_matches(ad.batch, self.batch)
            and name_matches(ad.slot and host_of(ad.slot), self.node)
        )

    def sql(self) -> tuple[str, list[object]]:
        """The same test of a row of `jobs`, and its parameters."""
        owner = "coalesce(jobs.user, jobs.owner)" if self._names_a_user else "jobs.owner"
        names = {owner: self.owner, "jobs.batch": self.batch, "jobs.schedd": self.schedd, "jobs.node": self.node}
        exact = {"cause": self.cause, "hold_group": self.group, "cluster": self.cluster, "dag_id": self.dag}
        exact["problem"] = self.problem
        terms = [name_term(column, value) for column, value in names.items() if value is not None]
        terms += [f"jobs.{column} = ?" for column, value in exact.items() if value is not None]
        if self.cause:
            terms.append(f"jobs.state = '{State.HELD}'")
        if self.state:
            by_owner = "+" if self.owner and is_pattern(self.owner) else ""  # that index has the state too
            terms.append(f"{by_owner}jobs.state IN ({', '.join('?' * len(self.state))})")
        values = [value for value in (*names.values(), *exact.values()) if value is not None]
        parameters: list[object] = [*values, *self.state]
        lately = [self.ended_since] if self.ended_since else []
        for test in self.of_attempts():
            there = " AND ".join([name_term("attempts.node", test.node), test.sql, *["ended >= ?"] * len(lately)])
            terms.append(f"jobs.serial IN (SELECT job FROM main.attempts WHERE {there})")
            parameters += [test.node, *lately]
        if self.since is not None:
            terms.append("jobs.since >= ?")
            parameters.append(int(self.since))  # a schedd counts whole seconds
        if self.range:
            terms.append("(jobs.cluster, jobs.proc) BETWEEN (?, ?) AND (?, ?)")
            parameters += [number for end in _ends(self.range) for number in end]
        return " AND ".join(terms) or "1", parameters


EVERY_JOB = Selection()
