"""`/api/v1`. Every route needs a token, and the docstrings are its OpenAPI description."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Query, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from htmedic.console import queries
from htmedic.console.access import Ask, Caller, Operator, Store, caller
from htmedic.console.export import jobs_csv
from htmedic.console.tokens import Token
from htmedic.views import actions, batch, findings, holds, job, jobs, overview, rules, status, timeline, waste, why


class Refusal(BaseModel):
    detail: str


def _refusals(descriptions: dict[int, str]) -> dict[int | str, dict[str, Any]]:
    return {code: {"model": Refusal, "description": text} for code, text in descriptions.items()}


_UNKNOWN = _refusals({404: "Not known, or not this token's to see."})
_ONE_JOB = _UNKNOWN | _refusals({409: "Several schedds have this id."})
router = APIRouter(
    prefix="/api/v1",
    dependencies=[Depends(caller)],
    responses=_refusals({400: "`detail` says why.", 401: "No valid token.", 403: "Not allowed for this token."}),
    generate_unique_id_function=lambda route: route.name,
)


@router.get("/me", tags=["Pool"])
def get_me(token: Caller) -> JSONResponse:
    """The token's `name`, its `role`, and the `owner` that it is limited to."""
    return JSONResponse({"name": token.name, "role": token.role, "owner": token.owner})


@router.get("/status", tags=["Pool"])
def get_status(source: Store) -> JSONResponse:
    """The `mode`, `breaker_open`, `problems`, `jobs` by state, `holds` by cause, `schedds` and `nodes`."""
    return JSONResponse(status.status(source))


@router.get("/overview", tags=["Pool"])
def get_overview(source: Store, hours: queries.Hours = 6) -> JSONResponse:
    """What needs `attention`, the largest groups of `holds`, the latest `survey` of usage and repairs, and `trends`."""
    return JSONResponse(overview.overview(source, hours))


@router.get("/nodes", tags=["Pool"])
def get_nodes(source: Store) -> JSONResponse:
    """`nodes`: each that is enrolled or has reported, with its `state`, when it was `seen`, and its gaps."""
    return JSONResponse(status.nodes(source))


@router.get("/nodes/{name}", tags=["Pool"], responses=_UNKNOWN)
def get_node(source: Store, name: str) -> JSONResponse:
    """One node, with the jobs in its `slots`, the `recent` ones that left it, and its `suspects` and `victims`."""
    return JSONResponse(status.node(source, name))


@router.get("/suspects", tags=["Pool"])
def get_suspects(source: Store) -> JSONResponse:
    """The last day's `suspects`: black holes, and nodes short of memory. `victims` counts each node's innocent kills."""
    return JSONResponse(findings.suspect_nodes(source))


@router.get("/waste", tags=["Pool"])
def get_waste(source: Store, query: Annotated[queries.WasteQuery, Query()]) -> JSONResponse:
    """`owners` and `batches`, ranked by what they left unused or lost to kills, each with its `submit_lines`."""
    return JSONResponse(waste.waste(source, **query.given()))


@router.get("/policy", tags=["Pool"])
def get_policy(source: Store) -> JSONResponse:
    """The policy in force, with the keys of a policy file. `notify` is left out, as a webhook's address is a secret."""
    return JSONResponse(source.policy.model_dump(mode="json", exclude={"notify"}))


@router.get("/rules", tags=["Pool"])
def get_rules(source: Store) -> JSONResponse:
    """`rules`: each one's `mode`, and its decisions by outcome in the `last_day` and `ever`."""
    return JSONResponse(rules.rules(source))


@router.get("/jobs", tags=["Jobs"])
def get_jobs(source: Store, query: Annotated[queries.JobsQuery, Query()]) -> JSONResponse:
    """One page of `jobs`, and the `total` that match."""
    return JSONResponse(jobs.jobs(source, **query.given()))


@router.get("/jobs.csv", tags=["Jobs"], response_class=Response, responses={200: {"content": {"text/csv": {}}}})
def get_jobs_csv(source: Store, query: Annotated[queries.JobFilter, Query()]) -> Response:
    """Every job that matches. Text that a spreadsheet would take for a formula gets a leading apostrophe."""
    return jobs_csv(jobs.every_job(source, **query.given()))


@router.get("/jobs/{id}", tags=["Jobs"], responses=_ONE_JOB)
def get_job(source: Store, id: str, points: queries.Points = 1000, at: queries.Moment = None) -> JSONResponse:
    """A job's `state`, `attempts` with their `samples` and `processes`, `events`, `actions` and `decisions`.

    `id` is `12.0`, or `schedd%2312.0` to name the schedd.
    """
    return JSONResponse(job.job(source, id, points, at))


@router.get("/jobs/{id}/timeline", tags=["Jobs"], responses=_ONE_JOB)
def get_timeline(source: Store, id: str, points: queries.Points = 400, at: queries.Moment = None) -> JSONResponse:
    """The `attempts` of the job and its `family` of resubmissions, events and decisions as `marks`, and one `tree`."""
    return JSONResponse(timeline.timeline(source, id, points, at))


@router.get("/jobs/{id}/why", tags=["Jobs"], responses=_ONE_JOB)
def get_why(source: Store, id: str) -> JSONResponse:
    """The explanation as `sentences`, and the `submit_line` to change."""
    return JSONResponse(why.why(source, id))


@router.get("/jobs/{id}/ad", tags=["Jobs"], responses=_ONE_JOB)
def get_ad(source: Store, ask: Ask, id: str) -> JSONResponse:
    """The job's `ad`, fresh from the schedd or its history, or null if neither has it."""
    row = jobs.find_job(source, id)
    ad = ask("ad", schedd=row["schedd"], cluster=row["cluster"], proc=row["proc"])
    if ad and source.owner and {name.lower(): value for name, value in ad.items()}.get("owner") != f'"{source.owner}"':
        ad = None  # the id has passed to someone else's job
    return JSONResponse({"ad": ad})


@router.get("/batch", tags=["Jobs"], responses=_UNKNOWN)
def get_batch(source: Store, query: Annotated[queries.BatchQuery, Query()]) -> JSONResponse:
    """A batch, cluster or DAG: its `states` with index `ranges`, and the spread of peak `memory` against the request."""
    return JSONResponse(batch.batch(source, **query.given()))


@router.get("/holds", tags=["Jobs"])
def get_holds(source: Store, query: Annotated[queries.HoldFilter, Query()]) -> JSONResponse:
    """All held `jobs`, each with its `cause`, `remedy` and `plan`, and their `groups`."""
    return JSONResponse(holds.holds(source, **query.given()))


@router.get("/hold-groups", tags=["Jobs"])
def get_hold_groups(source: Store, query: Annotated[queries.HoldGroupsQuery, Query()]) -> JSONResponse:
    """The `groups` alone, quick for any number of holds. `plans` and `advised` count each one's `sampled` oldest jobs."""
    return JSONResponse(holds.hold_groups(source, **query.given()))


@router.get("/actions", tags=["Acting"], responses=_ONE_JOB)
def get_actions(source: Store, query: Annotated[queries.ActionsQuery, Query()]) -> JSONResponse:
    """The journal's `actions`, newest first: `who`, `rule`, `kind`, `outcome`, `reason`, `change` and `evidence`."""
    return JSONResponse(actions.actions(source, **query.given()))


@router.get("/pauses", tags=["Acting"])
def get_pauses(source: Store) -> JSONResponse:
    """The latest `pauses` and resumptions, newest first: `time`, `who` and `paused`."""
    return JSONResponse(actions.pauses(source))


@router.post("/previews", tags=["Acting"])
def post_preview(ask: Ask, token: Operator, body: queries.PreviewRequest) -> JSONResponse:
    """Changes nothing. Gives the `count`, the `jobs`, those `skipped` and why, and a `preview` key for ten minutes."""
    selection = body.selection
    if any(isinstance(value, str) and not value.strip() for value in selection.model_dump().values()):
        raise HTTPException(400, "a filter is empty; leave it out, or give it a value")
    if selection == queries.Selection():
        raise HTTPException(400, "no jobs were named; give ids or a filter")
    if token.owner:
        if selection.owner not in (None, token.owner):
            raise HTTPException(403, f"the token {token.name} is limited to the jobs of {token.owner}")
        selection.owner = token.owner
    return JSONResponse(ask("preview", who=token.name, **body.model_dump(mode="json")))


@router.post("/previews/{preview}/apply", tags=["Acting"])
def post_apply(ask: Ask, token: Operator, preview: str) -> JSONResponse:
    """Acts once, on the previewed jobs that have not changed since, for the token that asked. Gives `results`."""
    return JSONResponse(ask("apply", preview=preview, who=token.name))


@router.post("/pause", tags=["Acting"])
def post_pause(ask: Ask, token: Operator) -> JSONResponse:
    """Stops all automatic actions, across restarts too."""
    return JSONResponse(ask("pause", paused=True, who=_pauser(token)))


@router.post("/resume", tags=["Acting"])
def post_resume(ask: Ask, token: Operator) -> JSONResponse:
    """Lets the rules act again."""
    return JSONResponse(ask("pause", paused=False, who=_pauser(token)))


def _pauser(token: Token) -> str:
    if not token.may_pause:
        raise HTTPException(
            403, f"the token {token.name} is limited to one owner's jobs, and a pause is for everyone's"
        )
    return token.name
