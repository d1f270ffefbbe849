"""The query parameters that the API and the pages share."""

from typing import Annotated, Any, Literal

from fastapi import Query
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from htmedic.diagnosis.holds import Cause
from htmedic.policy.decisions import Outcome
from htmedic.pool.jobs import State
from htmedic.store.trends import KEEP_TRENDS_S
from htmedic.views.jobs import SORTS
from htmedic.views.waste import Order


def _sort(text: str) -> str:
    if text.removeprefix("-") not in SORTS:
        raise ValueError(f"write one of {', '.join(SORTS)}, after a minus sign for the largest first")
    return text


Text = Annotated[str | None, Field(max_length=2000)]
Pattern = Annotated[Text, Field(description="A name, or a pattern with * and ?.")]
Cluster = Annotated[int | None, Field(ge=0, le=1 << 40)]
Limit = Annotated[int, Field(ge=1, le=100_000)]
Offset = Annotated[int, Field(ge=0, le=1 << 40)]
Hours = Annotated[float, Query(gt=0, le=KEEP_TRENDS_S / 3600, description="How far back the trends reach.")]
Moment = Annotated[float | None, Query(ge=0, le=1e11, description="Chooses the process tree; seconds since 1970.")]
Points = Annotated[int, Query(ge=0, le=100_000, description="The most samples for each attempt. Maxima are kept.")]


class Parameters(BaseModel):
    """A misspelt filter is refused, as ignoring it would answer another question. An empty one counts as not given."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in given.items() if value not in ("", [""])}

    def given(self, *without: str) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True, exclude=set(without))


class HoldFilter(Parameters):
    owner: Pattern = None
    batch: Pattern = None
    schedd: Pattern = None
    cause: Cause | None = None


class HoldGroupsQuery(HoldFilter):
    group: Text = None
    limit: Annotated[int, Field(ge=1, le=200)] = 30
    offset: Offset = 0


class JobFilter(HoldFilter):
    search: Annotated[Text, Field(description="An id, or part of an owner, batch, node or hold reason.")] = None
    state: list[State] = []
    node: Pattern = None
    group: Annotated[Text, Field(description="A key from `/hold-groups`.")] = None
    cluster: Cluster = None
    dag: Annotated[Cluster, Field(description="The cluster of a DAGMan job.")] = None
    sort: Annotated[
        str, AfterValidator(_sort), Field(description=f"One of {', '.join(SORTS)}; a leading minus reverses it.")
    ] = "-submitted"


class JobsQuery(JobFilter):
    limit: Limit = 100
    offset: Offset = 0


class BatchQuery(Parameters):
    name: Annotated[Text, Field(description="A JobBatchName, exactly.")] = None
    owner: Text = None
    schedd: Text = None
    cluster: Cluster = None
    dag: Annotated[Cluster, Field(description="The cluster of a DAGMan job.")] = None


class ActionsQuery(Parameters):
    job: Text = None
    owner: Pattern = None
    rule: Pattern = None
    who: Annotated[Pattern, Field(description="A token's name, `user@local`, or `htmedic` for a rule.")] = None
    outcome: Outcome | None = None
    since: Annotated[float | None, Field(description="Seconds since 1970.")] = None
    everything: Annotated[bool, Field(description="Include the decisions to do nothing.")] = False
    limit: Limit = 100
    offset: Offset = 0


class WasteFilter(Parameters):
    owner: Pattern = None
    schedd: Pattern = None
    order: Annotated[Order, Field(description="Rank by GB-hours or by core-hours.")] = "memory"
    limit: Limit = 20


class WasteQuery(WasteFilter):
    since: Annotated[float | None, Field(ge=0, le=1e11, description="Seconds since 1970. Default: a week ago.")] = None


class WastePageQuery(WasteFilter):
    days: Annotated[int, Field(ge=1, le=3650)] = 7


class Selection(BaseModel):
    """Everything that is given must match."""

    model_config = ConfigDict(extra="forbid")
    ids: list[str] = []
    owner: Pattern = None
    batch: Pattern = None
    schedd: Pattern = None
    node: Text = None
    state: State | None = None
    cause: Cause | None = None
    group: Text = None
    constraint: Annotated[str | None, Field(description="A ClassAd expression, as for condor_q.")] = None


class PreviewRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")
    action: Annotated[
        Literal["release", "hold", "remove", "resubmit", "advice"],
        Field(description="`advice` does what the rules advise."),
    ]
    selection: Selection
    reason: Text = None
    memory_mb: Annotated[int, Field(ge=1, le=1 << 30)] | None = None
