"""The policy: what a policy file may say."""

import math
import re
from contextlib import suppress
from enum import StrEnum
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

import classad2
from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, StrictInt, model_validator

from htmedic.diagnosis.criteria import Criteria
from htmedic.diagnosis.detectors import DETECTORS, Detector
from htmedic.diagnosis.detectors.stalled import Stalled
from htmedic.diagnosis.expressions.subjects import is_sites_own
from htmedic.diagnosis.expressions.syntax import reference
from htmedic.diagnosis.holds import classify
from htmedic.diagnosis.problems import PASSING, PROBLEMS
from htmedic.diagnosis.thresholds import Thresholds
from htmedic.pool.ads import JobAd
from htmedic.pool.holds import Cause, Diagnosis, Hold
from htmedic.pool.jobs import State
from htmedic.toml_model import DurationS, Section, SizeMb, one_or_many


class Mode(StrEnum):
    OFF = "off"
    ADVISE = "advise"
    ACT = "act"


class Action(StrEnum):
    RAISE = "raise"
    RELEASE = "release"
    RESUBMIT = "resubmit"
    REMOVE = "remove"
    HOLD = "hold"
    VACATE = "vacate"
    INHERIT = "inherit"
    SIZE = "size"
    AVOID = "avoid"
    NOTIFY = "notify"
    LEAVE = "leave"


_STATES_OF = {
    Action.RAISE: ("held",),
    Action.RELEASE: ("held",),
    Action.RESUBMIT: ("held", "failed"),
    Action.REMOVE: ("held", "idle", "running"),
    Action.HOLD: ("running", "idle"),
    Action.VACATE: ("running",),
    Action.INHERIT: ("idle",),
    Action.SIZE: ("idle",),
    Action.AVOID: ("idle",),  # and the held and running jobs that may start again
    Action.NOTIFY: ("held", "failed", "idle", "running"),
    Action.LEAVE: ("held", "failed", "idle", "running"),
}  # the first is the default
RETRIES = (Action.RAISE, Action.RELEASE, Action.RESUBMIT)
_MOST_SERVICES = 10
_USUAL_REACH_S = 30 * 86400
_MAY_START = (State.IDLE, State.HELD, State.RUNNING)
_STOPS = (Action.REMOVE, Action.HOLD, Action.VACATE, Action.RESUBMIT)
_IN_STDERR = "only the job's stderr shows it, and the controller never reads that; such a job's is program_error"
_BEYOND_RULES = {"gpu_memory": _IN_STDERR, "missing_file": _IN_STDERR, "blocked": "rules leave DAGMan's own job alone"}
_PROBLEMS = [*{code: None for codes in PROBLEMS.values() for code in codes if code not in _BEYOND_RULES}]


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _rule_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", text):
        raise ValueError(f'"{text}" cannot name a rule; use up to 64 letters, digits, . _ and -, as in "big-jobs"')
    return text


def _finding_code(text: str) -> str:
    if text not in DETECTORS:
        raise ValueError(f'"{text}" is not a finding; write one of {", ".join(DETECTORS)}')
    return text


def _problem_code(text: str) -> str:
    if text in _BEYOND_RULES:
        raise ValueError(f'no rule can match the problem "{text}", as {_BEYOND_RULES[text]}')
    if text not in _PROBLEMS:
        raise ValueError(f'"{text}" is not a problem; write one of {", ".join(_PROBLEMS)}')
    return text


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f'"{text}" is not a regular expression: {error}') from None
    return text


def _expression(text: str) -> str:
    try:
        return str(classad2.ExprTree(text))
    except (classad2.ClassAdException, ValueError):
        raise ValueError(f"`{text}` is not a ClassAd expression; try it with condor_q -constraint") from None


def _sites_attribute(text: str) -> str:
    name = text.strip().removeprefix("+").removeprefix("MY.")
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,63}", name) or reference(name) is None:
        raise ValueError(f'"{text}" is not the name of an attribute; write one such as "MaxRuntime"')
    if not is_sites_own(name):
        raise ValueError(f"{name} is not a site's own attribute; without this key, a rule raises the job's request")
    return name


def _web_address(text: str) -> str:
    with suppress(ValueError):  # its words would quote the address
        parts = urlsplit(text)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return text
    raise ValueError("must start with https:// or http:// and name a host; a service's own URL goes in apprise")


def _service_address(given: object) -> str:
    if not isinstance(given, str) or not re.fullmatch(r"[A-Za-z0-9]{2,32}://[^\x00-\x1f]{0,4096}", given.strip()):
        raise ValueError('takes URLs in quotes, such as "mmosts://chat.example.org/TOKEN"')
    return given.strip()


Pattern = Annotated[str, AfterValidator(_pattern)]
_ABOUT_GPUS = [code for code, detector in DETECTORS.items() if detector.needs_gpus]

Globs = Annotated[tuple[str, ...], one_or_many()]
Codes = Annotated[tuple[StrictInt, ...], one_or_many()]
FindingCode = Annotated[str, AfterValidator(_finding_code), Field(json_schema_extra={"enum": [*DETECTORS]})]
ProblemCode = Annotated[str, AfterValidator(_problem_code), Field(json_schema_extra={"enum": [*_PROBLEMS]})]
Count = Annotated[StrictInt, Field(ge=0)]


def any_glob(globs: tuple[str, ...], name: str | None) -> bool:
    return not globs or any(fnmatchcase(name or "", glob) for glob in globs)


def any_owner(globs: tuple[str, ...], ad: JobAd) -> bool:
    """`alice` means any user of that name, and `alice@example.org` the one in that domain."""
    return not globs or any(any_glob(globs, name) for name in (ad.owner, ad.person, ad.person.partition("@")[0]))


class HoldSelector(Section):
    code: Codes = ()
    subcode: Codes = ()
    reason: Pattern | None = None

    def selects(self, hold: Hold) -> bool:
        return (
            (not self.code or hold.code in self.code)
            and (not self.subcode or hold.subcode in self.subcode)
            and (self.reason is None or re.search(self.reason, (hold.reason or "")[:4096], re.IGNORECASE) is not None)
        )


class SiteHold(HoldSelector):
    """A hold of the site's own, and what it means."""

    cause: Annotated[Cause, BeforeValidator(_lower)]
    remedy: str | None = None

    @model_validator(mode="after")
    def _names_a_hold(self) -> Self:
        if not (self.code or self.subcode or self.reason):
            raise ValueError("needs a code, a subcode or a reason, or it would match every hold")
        return self


class Rule(HoldSelector):
    name: Annotated[str, AfterValidator(_rule_name)]
    action: Annotated[Action, BeforeValidator(_lower)]
    mode: Annotated[Mode | None, BeforeValidator(_lower)] = None

    state: Annotated[Literal["held", "idle", "running", "failed"] | None, BeforeValidator(_lower)] = None
    cause: Annotated[tuple[Cause, ...], one_or_many(_lower)] = ()
    finding: Annotated[tuple[FindingCode, ...], one_or_many(_lower)] = ()
    problem: Annotated[tuple[ProblemCode, ...], one_or_many(_lower)] = ()
    gpus: StrictBool = False  # a finding counts for jobs with GPUs too
    schedd: Globs = ()
    owner: Globs = ()
    batch: Globs = ()
    when: Annotated[str, AfterValidator(_expression)] | None = None
    after: DurationS = 0
    max_age: DurationS | None = None  # of a hold; an older one gets advice
    exhausted: StrictBool = False
    over_ceiling: StrictBool = False  # an earlier rule has given up because the request would pass its ceiling
    self_managed: StrictBool = False

    max_attempts: Count = 3
    backoff: DurationS = 0
    max_backoff: DurationS = 6 * 3600
    trial: StrictBool = True  # of like holds, release one first
    per_minute: Annotated[StrictInt, Field(ge=1)] | None = None
    factor: Annotated[float, Field(gt=1, le=100)] = 2
    memory: SizeMb | None = None
    follow_growth: StrictBool = True  # the growth before the kill may make the step larger or smaller
    try_ceiling: StrictBool = True  # when the next request would pass the ceiling, ask for the ceiling itself
    max_memory: SizeMb = 32 * 1024
    max_disk: SizeMb = 200 * 1024
    max_runtime: DurationS = 7 * 86400
    attribute: Annotated[str, AfterValidator(_sites_attribute)] | None = None  # raised in place of a request
    ceiling: Annotated[StrictInt, Field(ge=1, lt=10**15)] | None = None  # for that attribute, in its own unit
    default: Annotated[StrictInt, Field(ge=1, lt=10**15)] | None = None  # the limit of a job that lacks it
    raise_leaks: StrictBool = False
    lower: StrictBool = False
    notify: StrictBool = False

    @property
    def is_about_holds(self) -> bool:
        return bool(self.cause or self.code or self.subcode or self.reason or self.exhausted or self.over_ceiling)

    @property
    def job_states(self) -> tuple[State, ...]:
        """More than one only if its problems are found in more."""
        if self.state or self.finding:
            return (State(self.state or "running"),)
        states = [State(name) for name in _STATES_OF[self.action]]
        with_problem = tuple(state for state in states if set(self.problem) & set(PROBLEMS[state]))
        return with_problem if with_problem and not self.is_about_holds else (states[0],)

    @property
    def job_state(self) -> State:
        return self.job_states[0]

    @property
    def causes(self) -> tuple[str, ...]:
        """The causes of holds that it names, by either key."""
        return (*self.cause, *(code for code in self.problem if code in PROBLEMS[State.HELD]))

    @property
    def reach_s(self) -> float:
        """The age of the oldest hold that it acts on."""
        if self.max_age is not None:
            return self.max_age
        return self.after + _USUAL_REACH_S if self.action in RETRIES else math.inf

    @model_validator(mode="before")
    @classmethod
    def _findings_imply_gpus(cls, keys: object) -> object:
        if isinstance(keys, dict):
            named = keys.get("finding")
            codes = named if isinstance(named, list | tuple) else [named]
            if codes and all(_lower(code) in _ABOUT_GPUS for code in codes):
                return {"gpus": True} | keys
        return keys

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        where = f'rule "{self.name}"'
        if self.finding and (self.job_state is not State.RUNNING or "running" not in _STATES_OF[self.action]):
            raise ValueError(f"{where} has a finding, which is about a running job; use notify, vacate or hold")
        if self.finding and self.after < 1:
            raise ValueError(f'{where} must say for how long its finding has to last; add after = "1h"')
        if not self.gpus and any(code in _ABOUT_GPUS for code in self.finding):
            raise ValueError(f"{where} looks at GPUs, but leaves out jobs that have any; set gpus = true")
        if self.lower and self.action is not Action.SIZE:
            raise ValueError(f'{where} cannot lower a request; only a rule with action = "size" can')
        if self.action in (Action.SIZE, Action.AVOID) and self.after:
            raise ValueError(f"{where} acts before a job starts, and cannot wait; remove after")
        if self.job_state not in _STATES_OF[self.action]:
            states = " or ".join(_STATES_OF[self.action])
            raise ValueError(f"{where} cannot {self.action} a job that is {self.state}; set state to {states}")
        for code in self.problem:
            if not any(code in PROBLEMS[state] for state in self.job_states):
                states = " or ".join(state for state, codes in PROBLEMS.items() if code in codes)
                raise ValueError(
                    f"{where} would never match {code}, a problem of {states} jobs; change action or state"
                )
            if code in PASSING and self.action in _STOPS and not self.after:
                raise ValueError(f'{where} would {self.action} jobs that only wait their turn; add after = "7d"')
        if self.max_age is not None and (self.job_state is not State.HELD or self.max_age <= self.after):
            raise ValueError(f"{where} would never act: max_age is for held jobs, and must be longer than after")
        about_holds = self.is_about_holds
        if self.job_state is not State.HELD and about_holds:
            raise ValueError(f"{where} is for {self.job_state} jobs, which have no cause, code or reason; use `when`")
        if (self.attribute or self.ceiling or self.default) and not (self.attribute and self.ceiling):
            raise ValueError(
                f'{where} needs both attribute and ceiling, as in attribute = "MaxRuntime", ceiling = 86400'
            )
        if self.attribute and (self.action is not Action.RAISE or not about_holds or self.memory):
            raise ValueError(f'{where} has an attribute, so it needs action = "raise", a code or cause, and no memory')
        raises_request = self.action is Action.RAISE and not self.attribute
        if raises_request and set(self.causes) - {Cause.MEMORY, Cause.DISK, Cause.RUNTIME}:
            raise ValueError(f"{where} can raise only for the causes memory, disk and runtime; use release")
        selective = about_holds or self.problem or self.when or self.after or self.owner or self.batch
        if self.action in _STOPS and not selective:
            raise ValueError(f"{where} would {self.action} every {self.job_state} job; add cause, when or after")
        return self


class Scope(Section):
    schedds: Globs = ()
    owners: Globs = ()


class Limits(Section):
    max_attempts: Count = 12
    per_minute: Count = 1200  # 0 lifts the limit, here and below
    per_minute_per_schedd: Count = 600
    per_minute_per_owner: Count = 300
    check_slots: StrictBool = True
    breaker_jobs: Annotated[StrictInt, Field(ge=1)] = 100
    breaker_share: Annotated[float, Field(gt=0, le=1)] = 0.25
    breaker_window: DurationS = 600


class Notify(Section):
    url: Annotated[str, AfterValidator(_web_address)] | None = Field(default=None, repr=False)
    apprise: Annotated[tuple[Annotated[str, BeforeValidator(_service_address)], ...], one_or_many()] = Field(
        default=(), repr=False
    )
    gather: Annotated[DurationS, Field(ge=0, le=3600)] = 30
    timeout: Annotated[DurationS, Field(gt=0, le=60)] = 5

    @property
    def has_receivers(self) -> bool:
        return bool(self.url or self.apprise)

    @model_validator(mode="after")
    def _is_bounded(self) -> Self:
        if len(self.apprise) > _MOST_SERVICES:
            raise ValueError(f"takes up to {_MOST_SERVICES} apprise URLs; one of them can name several recipients")
        return self


class Policy(Section):
    act: StrictBool = False
    scope: Scope = Scope()
    limits: Limits = Limits()
    detect: Thresholds = Thresholds()
    notify: Notify = Notify()
    hold: tuple[SiteHold, ...] = ()
    rule: tuple[Rule, ...] = ()

    def changed(self, **changes: object) -> Self:
        """Unlike `model_copy` and `dict`, it leaves behind what was cached."""
        return self.model_validate({name: getattr(self, name) for name in type(self).model_fields} | changes)

    def mode_of(self, rule: Rule) -> Mode:
        """`act` turns on only the rules that release held jobs. Any other acts when its own mode says so."""
        return rule.mode or (Mode.ACT if self.act and rule.action in (Action.RAISE, Action.RELEASE) else Mode.ADVISE)

    @cached_property
    def rules_by_state(self) -> dict[State, tuple[Rule, ...]]:
        """Those that are not off."""
        rules = [rule for rule in self.rule if self.mode_of(rule) is not Mode.OFF]

        def is_for(rule: Rule, state: State) -> bool:
            if rule.action is Action.LEAVE and not (rule.state or rule.is_about_holds or rule.finding or rule.problem):
                return state is State.HELD or any(state in other.job_states for other in rules)
            return state in rule.job_states or (rule.action is Action.AVOID and state in _MAY_START)

        return {state: tuple(rule for rule in rules if is_for(rule, state)) for state in State}

    @cached_property
    def rules_by_name(self) -> dict[str, Rule]:
        return {rule.name: rule for rule in reversed(self.rule)}

    @cached_property
    def conditions(self) -> tuple[str, ...]:
        """The `when` of each rule that is not off."""
        return tuple({rule.when: None for rules in self.rules_by_state.values() for rule in rules if rule.when})

    @cached_property
    def attributes(self) -> tuple[str, ...]:
        """The site's own, which rules raise."""
        return tuple({rule.attribute: None for rule in self.rules_by_state[State.HELD] if rule.attribute})

    def rules_that(self, action: Action) -> list[Rule]:
        """Of the rules for idle jobs, those that are not off."""
        return [rule for rule in self.rules_by_state[State.IDLE] if rule.action is action]

    @property
    def acts(self) -> bool:
        return any(self.mode_of(rule) is Mode.ACT for rule in self.rule)

    def acts_by(self, action: Action) -> bool:
        return any(self.mode_of(rule) is Mode.ACT for rule in self.rules_that(action))

    @property
    def stops_stalled_jobs(self) -> bool:
        rules = (rule for rule in self.rules_by_state[State.RUNNING] if Stalled.code in (*rule.finding, *rule.problem))
        return any(
            self.mode_of(rule) is Mode.ACT and rule.action not in (Action.NOTIFY, Action.LEAVE) for rule in rules
        )

    def classify(self, hold: Hold) -> Diagnosis:
        """No site can redefine a person's hold."""
        built_in = classify(hold)
        for own in self.hold if built_in.cause not in (Cause.USER, Cause.SPOOLING) else ():
            if own.selects(hold):
                unknown = own.cause is Cause.UNKNOWN
                taught = Diagnosis(own.cause, f"site_{own.cause}", unknown, built_in.code, own.remedy)
                return taught._replace(stage=built_in.stage, of_a_node=built_in.of_a_node)
        return built_in

    def detectors_of(self, rule: Rule) -> list[Detector]:
        return [DETECTORS[code](rule.after, self.detect) for code in rule.finding]

    @cached_property
    def criteria(self) -> Criteria:
        found = [(each, rule.gpus) for rule in self.rules_by_state[State.RUNNING] for each in self.detectors_of(rule)]
        return Criteria(
            self.detect,
            self.classify,
            detectors=tuple(each for each, _ in found if not each.needs_gpus),
            gpu_detectors=tuple(each for each, gpus in found if gpus),
            blames_nodes=bool(self.rules_that(Action.AVOID)),
            sizes_siblings=self.acts_by(Action.SIZE),
        )
