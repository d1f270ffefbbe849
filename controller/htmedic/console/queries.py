"""The query parameters that the API and the pages share."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from fastapi import Query
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from htmedic.policy.by_hand import WishedAction
from htmedic.policy.decisions import Outcome
from htmedic.pool.fates import Fate
from htmedic.pool.holds import Cause
from htmedic.pool.jobs import State
from htmedic.store.trends import KEEP_TRENDS_S
from htmedic.views.jobs import SORTS
from htmedic.views.selection import Cluster, EndedSince, NamePattern, Problem, Range, Selection, Since, Text
from htmedic.views.waste import Ranking
from htmedic_protocol.units import parse_request_mb


def _sort(text: str) -> str:
    if text.removeprefix("-") not in SORTS:
        raise ValueError(f"write one of {', '.join(SORTS)}, after a minus sign for the largest first")
    return text


Limit = Annotated[int, Field(ge=1, le=100_000)]
ActionId = Annotated[int, Field(ge=1, le=1 << 62)]
Offset = Annotated[int, Field(ge=0, le=1 << 40)]
Hours = Annotated[float, Query(gt=0, le=KEEP_TRENDS_S / 3600, description="How far back the trends reach.")]
Moment = Annotated[float | None, Query(ge=0, le=1e11, description="Chooses the process tree; seconds since 1970.")]
Points = Annotated[int, Query(ge=0, le=100_000, description="The most samples for each attempt. Maxima are kept.")]


class Parameters(BaseModel):
    """A misspelt filter is refused, as ignoring it would answer another question. An empty one counts as not given."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, given: dict[str, object]) -> dict[str, object]:
        return {name: value for name, value in given.items() if value not in ("", [""])}

    def given(self, *without: str) -> Mapping[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True, exclude=set(without))

    def selection(self) -> Selection:
        return Selection(**{name: value for name, value in self.given().items() if name in Selection.model_fields})


class HoldFilter(Parameters):
    owner: NamePattern = None
    batch: NamePattern = None
    schedd: NamePattern = None
    cause: Cause | None = None


class HoldGroupsQuery(HoldFilter):
    group: Text = None
    limit: Annotated[int, Field(ge=1, le=200)] = 30
    offset: Offset = 0


class JobFilter(HoldFilter):
    search: Annotated[Text, Field(description="An id, or part of an owner, batch, node or hold reason.")] = None
    state: list[State] = []
    node: Annotated[NamePattern, Field(description="Has run there; with a `state`, runs or last ran there.")] = None
    ran_on: Annotated[NamePattern, Field(description="Where any of its attempts ran.")] = None
    failed_on: Annotated[NamePattern, Field(description="Where any of its attempts went wrong.")] = None
    flagged: Annotated[Text, Field(description="A rule that has flagged its present run.")] = None
    notice: Annotated[
        str | None, Field(pattern=r"^[0-9]{1,15}-[0-9]{1,15}$", description="From the link in an operator's notice.")
    ] = None
    victim_of: Annotated[NamePattern, Field(description="A node that ran short of memory under it.")] = None
    ended_since: EndedSince = None
    since: Since = None
    range: Range = None
    problem: Problem = None
    group: Annotated[Text, Field(description="A key from `/hold-groups`.")] = None
    cluster: Cluster = None
    dag: Annotated[Cluster, Field(description="The cluster of a DAGMan job.")] = None
    sort: Annotated[
        str, AfterValidator(_sort), Field(description=f"One of {', '.join(SORTS)}; a leading minus reverses it.")
    ] = "-submitted"

    def selection(self) -> Selection:
        return super().selection().for_a_list()


class JobsQuery(JobFilter):
    limit: Limit = 100
    offset: Offset = 0


class ProblemsQuery(Parameters):
    owner: NamePattern = None
    batch: NamePattern = None
    schedd: NamePattern = None
    node: NamePattern = None
    problem: Problem = None
    cluster: Cluster = None
    dag: Annotated[Cluster, Field(description="The cluster of a DAGMan job.")] = None
    since: Annotated[
        float | None,
        Field(le=1e11, description="Of finished jobs, count only those that failed after this; seconds since 1970."),
    ] = None

    def selection(self) -> Selection:
        return Selection(**self.given("since"))


class BatchQuery(Parameters):
    name: Annotated[Text, Field(description="A JobBatchName, exactly.")] = None
    owner: Text = None
    schedd: Text = None
    cluster: Cluster = None
    dag: Annotated[Cluster, Field(description="The cluster of a DAGMan job.")] = None


class AdviceQuery(Parameters):
    job: Annotated[Text, Field(description="The id of a job, or of a cluster.")] = None
    batch: Annotated[Text, Field(description="A JobBatchName, exactly.")] = None
    owner: Text = None
    schedd: Text = None


class ActionsQuery(Parameters):
    job: Text = None
    action: Annotated[ActionId | None, Field(description="Only the entries of this action by hand.")] = None
    owner: NamePattern = None
    rule: NamePattern = None
    who: Annotated[NamePattern, Field(description="A token's name, `user@local`, or `htmedic` for a rule.")] = None
    outcome: Outcome | None = None
    since: Annotated[float | None, Field(description="Seconds since 1970.")] = None
    until: Annotated[float | None, Field(description="Only before this time.")] = None
    repairs: Annotated[bool, Field(description="Only the repairs.")] = False
    fate: Annotated[Fate | None, Field(description="Only the repairs of which this came.")] = None
    by_hand: Annotated[bool, Field(description="Only what a person asked for, and no rule advised.")] = False
    everything: Annotated[bool, Field(description="Include the decisions to do nothing.")] = False
    limit: Limit = 100
    offset: Offset = 0


class WasteFilter(Parameters):
    owner: NamePattern = None
    schedd: NamePattern = None
    order: Annotated[Ranking, Field(description="The resource to rank by.")] = "memory"
    limit: Limit = 20
    offset: Offset = 0


class WasteQuery(WasteFilter):
    since: Annotated[float | None, Field(ge=0, le=1e11, description="Seconds since 1970. Default: a week ago.")] = None


class WastePageQuery(WasteFilter):
    days: Annotated[int, Field(ge=1, le=3650)] = 7


class PreviewRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")
    action: Annotated[WishedAction | Literal["undo"], Field(description="`advice` does what the rules advise.")]
    selection: Annotated[Selection, Field(description="For every action but `undo`.")] = Selection()
    undo: Annotated[ActionId | None, Field(description="The action to undo. Default: this token's last.")] = None
    reason: Text = None
    memory_mb: Annotated[int, Field(ge=1, le=1 << 30), BeforeValidator(parse_request_mb)] | None = None

    @model_validator(mode="after")
    def _fits_its_action(self) -> "PreviewRequest":
        if self.action == "undo" and (self.selection.given() or self.memory_mb):
            raise ValueError("an undo takes back a whole action, and takes no selection or memory_mb")
        if self.action != "undo" and (self.undo or "selection" not in self.model_fields_set):
            raise ValueError(f"{self.action} takes a selection, and no undo")
        return self
