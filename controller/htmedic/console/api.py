"""`/api/v1`. Every route needs a token, and the docstrings are its OpenAPI description."""

from typing import Annotated, Any

import classad2
from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from pydantic import BaseModel

from htmedic.console import mailing, node_api, pausing, queries
from htmedic.console.access import (
    OWNERS_MAY_NOT_ACT,
    Ask,
    Caller,
    Operator,
    OperatorOrResearcher,
    Store,
    called,
    caller,
)
from htmedic.console.export import jobs_csv
from htmedic.console.tokens import Token
from htmedic.policy.by_hand import Wish
from htmedic.policy.model import Policy
from htmedic.views import (
    action_groups,
    actions,
    advice,
    batch,
    holds,
    job,
    jobs,
    nodes,
    overview,
    problems,
    rules,
    status,
    suspects,
    timeline,
    waste,
    why,
)
from htmedic.views.answers.acting import ActionGroups, Actions, Applied, Pauses, PauseState, Preview, Rules
from htmedic.views.answers.advice import Advice
from htmedic.views.answers.batches import BatchSummary, Waste
from htmedic.views.answers.holds import HoldGroups, Holds
from htmedic.views.answers.jobs import JobDetail, Jobs, Timeline, WholeAd
from htmedic.views.answers.nodes import NodeDetail, Nodes, SuspectNodes
from htmedic.views.answers.pool import Me, Overview, Status
from htmedic.views.answers.problems import Problems
from htmedic.views.answers.why import Why
from htmedic.views.own_commands import what_to_run
from htmedic.views.own_policy import policy_shown
from htmedic.views.owners import is_the_readers_owner, with_owner_meant
from htmedic.views.selection import literal


class Refusal(BaseModel):
    detail: str


def _refusals(descriptions: dict[int, str]) -> dict[int | str, Any]:
    return {code: {"model": Refusal, "description": text} for code, text in descriptions.items()}


_UNKNOWN = _refusals({404: "Not known, or not this token's to see."})
_ONE_JOB = _UNKNOWN | _refusals({409: "Several schedds have this id."})
router = APIRouter(
    prefix="/api/v1",
    dependencies=[Depends(caller)],
    responses=_refusals({400: "`detail` says why.", 401: "No valid token.", 403: "Not allowed for this token."}),
    generate_unique_id_function=lambda route: route.name,
)
router.include_router(node_api.router)
router.include_router(mailing.router)


@router.get("/me", tags=["Pool"])
def get_me(token: Caller) -> Me:
    """The token's `name`, its `role`, and the `owner` that it is limited to."""
    return Me(name=token.name, role=token.role, owner=token.owner)


@router.get("/status", tags=["Pool"])
def get_status(reader: Store) -> Status:
    """The `mode`, `breaker_open`, `problems`, `jobs` by state, `holds` by cause, `schedds` and `nodes`."""
    return status.status(reader)


@router.get("/overview", tags=["Pool"])
def get_overview(reader: Store, hours: queries.Hours = 6) -> Overview:
    """What needs `attention`, the largest groups of `holds`, the latest `survey` of usage and repairs, and `trends`."""
    return overview.overview(reader, hours)


@router.get("/nodes", tags=["Pool"])
def get_nodes(reader: Store) -> Nodes:
    """`nodes`: each that is enrolled or has reported, with its `state`, when it was `seen`, and its gaps."""
    return nodes.nodes(reader)


@router.get("/nodes/{name}", tags=["Pool"], responses=_UNKNOWN)
def get_node(reader: Store, name: str) -> NodeDetail:
    """One node, with the jobs in its `slots`, the `recent` ones that left it, the jobs that it `harmed`, and its `suspects`."""
    return nodes.node(reader, name)


@router.get("/suspects", tags=["Pool"])
def get_suspects(reader: Store) -> SuspectNodes:
    """The last day's `suspects`: black holes, and nodes short of memory. `victims` counts each node's innocent kills."""
    return suspects.suspects(reader)


@router.get("/waste", tags=["Pool"])
def get_waste(reader: Store, query: Annotated[queries.WasteQuery, Query()]) -> Waste:
    """`owners` and `batches`, ranked by what they left unused or lost to kills, each with its `submit_lines`."""
    return waste.waste(reader, **query.given())


@router.get("/policy", tags=["Pool"], response_model_exclude={"notify"})
def get_policy(reader: Store) -> Policy:
    """The policy in force, with the keys of a policy file. `notify` is left out, as a webhook's address is a secret."""
    return policy_shown(reader)


@router.get("/rules", tags=["Pool"])
def get_rules(reader: Store) -> Rules:
    """`rules`: each one's `mode`, and its decisions by outcome in the `last_day` and `ever`."""
    return rules.rules(reader)


@router.get("/jobs", tags=["Jobs"])
def get_jobs(reader: Store, query: Annotated[queries.JobsQuery, Query()]) -> Jobs:
    """One page of `jobs`, and the `total` that match."""
    return jobs.jobs(
        reader, query.selection(), query.search, query.sort, query.limit, query.offset, query.flagged, query.notice
    )


@router.get("/jobs.csv", tags=["Jobs"], response_class=Response, responses={200: {"content": {"text/csv": {}}}})
def get_jobs_csv(reader: Store, query: Annotated[queries.JobFilter, Query()]) -> Response:
    """Every job that matches. Text that a spreadsheet would take for a formula gets a leading apostrophe."""
    return jobs_csv(jobs.every_job(reader, query.selection(), query.search, query.sort, query.flagged, query.notice))


@router.get("/jobs/{id}", tags=["Jobs"], responses=_ONE_JOB)
def get_job(reader: Store, id: str, points: queries.Points = 1000, at: queries.Moment = None) -> JobDetail:
    """A job's `state`, `attempts` with their `samples` and `processes`, `events`, `actions` and `decisions`.

    `id` is `12.0`, or `schedd%2312.0` to name the schedd.
    """
    return job.job(reader, id, points, at)


@router.get("/jobs/{id}/timeline", tags=["Jobs"], responses=_ONE_JOB)
def get_timeline(reader: Store, id: str, points: queries.Points = 400, at: queries.Moment = None) -> Timeline:
    """The `attempts` of the job and its `family` of resubmissions, events and decisions as `marks`, and one `tree`."""
    return timeline.timeline(reader, id, points, at)


@router.get("/jobs/{id}/why", tags=["Jobs"], responses=_ONE_JOB)
def get_why(reader: Store, id: str) -> Why:
    """The job's `problem`, its `explanation`, all of it as `sentences`, and the `submit_line` to change."""
    return why.why(reader, id)


@router.get("/jobs/{id}/ad", tags=["Jobs"], responses=_ONE_JOB)
def get_ad(reader: Store, ask: Ask, id: str) -> WholeAd:
    """The job's `ad`, fresh from the schedd or its history, or null if neither has it."""
    row = jobs.find_job(reader, id)
    # Until the queue has described it, no ad is surely its own.
    submitted = row["submitted"] if row["queue_time"] else 0
    ad = ask("ad", schedd=row["schedd"], cluster=row["cluster"], proc=row["proc"], submitted=submitted)
    # An owner can edit a submit time, and so pass for a later job with the same id.
    is_anothers = reader.owner and ad and row["user"] and ad.get("User") != classad2.quote(row["user"])
    return WholeAd(ad=None if is_anothers else ad)


@router.get("/problems", tags=["Jobs"])
def get_problems(reader: Store, query: Annotated[queries.ProblemsQuery, Query()]) -> Problems:
    """The jobs' `groups` by problem, worst first, each with its `count`, an example's `cause` and a fix for all."""
    return problems.problems(reader, query.selection(), query.since)


@router.get("/batch", tags=["Jobs"], responses=_UNKNOWN)
def get_batch(reader: Store, query: Annotated[queries.BatchQuery, Query()]) -> BatchSummary:
    """A batch, cluster or DAG: its `states` with index `ranges`, and the spread of peak `memory` against the request."""
    return batch.batch(reader, **query.given())


@router.get("/advice", tags=["Jobs"], responses=_ONE_JOB)
def get_advice(reader: Store, query: Annotated[queries.AdviceQuery, Query()]) -> Advice:
    """The requests that are safe for a `job`, cluster or `batch`, as figures and `lines`, with their `evidence`."""
    return advice.advise(reader, **query.given())


@router.post("/advice", tags=["Jobs"])
def post_advice(reader: Store, token: Caller, body: advice.PlannedSubmission) -> Advice:
    """The same for jobs that have yet to be submitted. It changes nothing, so a viewer may ask.

    It is a POST as arguments may hold secrets, which do not belong in an address.
    """
    if token.owner and not is_the_readers_owner(reader, body.owner):
        raise HTTPException(403, f"{called(token)} is limited to the jobs of {token.owner}")
    return advice.advice_for_submission(reader, body)


@router.get("/holds", tags=["Jobs"])
def get_holds(reader: Store, query: Annotated[queries.HoldFilter, Query()]) -> Holds:
    """All held `jobs`, each with its `cause`, `remedy` and `plan`, and their `groups`."""
    return holds.holds(reader, query.selection())


@router.get("/hold-groups", tags=["Jobs"])
def get_hold_groups(reader: Store, query: Annotated[queries.HoldGroupsQuery, Query()]) -> HoldGroups:
    """One page of the `groups` alone, of `group_count`. `plans` and `advised` count all the jobs of each."""
    return holds.hold_groups(reader, query.selection(), query.limit, query.offset)


@router.get("/actions", tags=["Acting"], responses=_ONE_JOB)
def get_actions(reader: Store, query: Annotated[queries.ActionsQuery, Query()]) -> Actions:
    """The journal's `actions`, newest first: `who`, `rule`, `kind`, `outcome`, `reason`, `change` and `evidence`."""
    return actions.actions(reader, **query.given())


@router.get("/action-groups", tags=["Acting"], responses=_ONE_JOB)
def get_action_groups(reader: Store, query: Annotated[queries.ActionsQuery, Query()]) -> ActionGroups:
    """The same as `groups`: one for each action by hand, with its `count`, `jobs` and `outcomes`, and `can_undo`."""
    return action_groups.action_groups(reader, **query.given())


@router.get("/pauses", tags=["Acting"])
def get_pauses(reader: Store) -> Pauses:
    """The latest `pauses` and resumptions, newest first: `time`, `who` and `paused`."""
    return actions.pauses(reader)


@router.post("/previews", tags=["Acting"])
def post_preview(reader: Store, ask: Ask, token: OperatorOrResearcher, body: queries.PreviewRequest) -> Preview:
    """Changes nothing. Gives the `count`, the `jobs`, those `skipped` and why, and a `preview` key for ten minutes."""
    if not token.may_act:
        instead = what_to_run(reader, body.action, body.selection, body.memory_mb)
        raise HTTPException(403, f"{OWNERS_MAY_NOT_ACT}; with your own rights in HTCondor, {instead}")
    if body.action == "undo":
        entry = actions.action_to_undo(reader, body.undo, token.name)
        if token.owner and entry.who != token.name:
            raise HTTPException(403, f"{called(token)} can undo only its own actions, and that is {entry.who}'s")
        answer = ask("undo", token=entry.token, who=token.name, owner=token.owner, reason=body.reason)
        return Preview.model_validate(answer)
    selection = body.selection
    selection.require_narrowing()
    if token.owner:
        if not is_the_readers_owner(reader, selection.owner):
            raise HTTPException(403, f"{called(token)} is limited to the jobs of {token.owner}")
        selection = selection.but(owner=literal(token.owner))
    else:
        selection = with_owner_meant(reader, selection)
    wish = Wish(body.action, token.name, body.reason, body.memory_mb, as_owner=token.owner is not None)
    return Preview.model_validate(ask("preview", wish=wish, selection=selection))


@router.post("/previews/{preview}/apply", tags=["Acting"])
def post_apply(ask: Ask, token: Operator, preview: str, again: bool = False) -> Applied:
    """Acts once, on the previewed jobs that have not changed since, for the token that asked. Gives `results`.

    If the answer is lost, ask with `again`: a key that has been applied then gives its first answer, and acts no more.
    """
    return Applied.model_validate(ask("apply", preview=preview, who=token.name, again=again))


@router.post("/pause", tags=["Acting"])
def post_pause(request: Request, token: Operator) -> PauseState:
    """Stops all automatic actions, across restarts too, and also while the controller does not answer."""
    return pausing.pause(request.app.state.state_dir, request.app.state.ask_controller, _pauser(token))


@router.post("/resume", tags=["Acting"])
def post_resume(ask: Ask, token: Operator) -> PauseState:
    """Lets the rules act again."""
    return PauseState.model_validate(ask("pause", paused=False, who=_pauser(token)))


def _pauser(token: Token) -> str:
    if not token.may_pause:
        raise HTTPException(403, f"{called(token)} is limited to one owner's jobs, and a pause is for everyone's")
    return token.name
