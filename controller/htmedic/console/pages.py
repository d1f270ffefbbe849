"""The pages. Each shows what a route of the API returns, and its address holds all that it depends on."""

import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import RedirectResponse

from htmedic.console import queries
from htmedic.console.access import Caller, Store
from htmedic.console.kept import KeptAnswer
from htmedic.console.rendering import address, job_path, render
from htmedic.policy.decisions import Kind, Outcome
from htmedic.pool.jobs import State
from htmedic.views import (
    Ambiguous,
    NotFound,
    action_groups,
    actions,
    batch,
    holds,
    jobs,
    overview,
    rules,
    status,
    timeline,
    waste,
    why,
)
from htmedic.views.answers.jobs import Timeline
from htmedic.views.answers.pool import Status
from htmedic.views.job_ids import job_id
from htmedic.views.reading import Reader, open_reader
from htmedic.views.selection import Selection, literal
from htmedic.views.wording.peaks import range_text
from htmedic.views.wording.why import laid_out
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.jobid import parse_job_id
from htmedic_protocol.text import shorten

_ROWS, _GROUPS = 50, 20
_AGE_WORTH_TELLING_S = 15
_CHARTED = ("time", "memory_mb", "cache_mb", "cpu_s", "processes", "gpus_busy", "disk_mb")

router = APIRouter(include_in_schema=False)


class _Page:
    def __init__(self, request: Request, reader: Store, token: Caller) -> None:
        self.request, self.reader, self.token = request, reader, token
        self._kept_ages_s: list[float] = []

    def show(self, name: str, pool: Status | None = None, **values: Any) -> Response:
        if (age_s := max(self._kept_ages_s, default=0)) > _AGE_WORTH_TELLING_S:
            values["kept_since"] = time.time() - age_s
        return render(self.request, f"{name}.html", token=self.token, pool=pool or status.status(self.reader), **values)

    def kept(self, key: Hashable, view: Callable[[Reader], object]) -> KeptAnswer:
        """It may be worked out after this request has ended, so it has a reader of its own."""
        state, owner = self.request.app.state, self.token.owner

        def work() -> object:
            with open_reader(state.state_dir, owner) as reader:
                return view(reader)

        answer: KeptAnswer = state.kept.get((key, owner), work)
        return answer

    def kept_value(self, key: Hashable, view: Callable[[Reader], object]) -> Any:
        """The page tells its age."""
        answer = self.kept(key, view)
        self._kept_ages_s.append(time.time() - answer.made)
        return answer.value

    def go_to_job(self, job_id: str) -> Response:
        prefix = self.request.app.state.settings.console_prefix
        view = {name: self.request.query_params.get(name) for name in ("at", "zoom")}
        return RedirectResponse(address(prefix, job_path(job_id), **view), 303)


Page = Annotated[_Page, Depends()]


@router.get("/")
def overview_page(page: Page, hours: queries.Hours = 6) -> Response:
    answer = overview.overview(page.reader, hours, page.kept_value("problems", overview.job_problems), page.kept_value)
    answer.survey.flagged = page.kept_value("flagged", overview.flagged_jobs)  # as fresh as the lists that they open
    return page.show("overview", answer.status, hours=hours, **vars(answer))


@router.get("/holds")
def holds_page(page: Page, query: Annotated[queries.HoldGroupsQuery, Query()]) -> Response:
    filters = query.given("limit", "offset")
    answer = holds.hold_groups(page.reader, query.selection(), _GROUPS, query.offset, keep=page.kept_value)
    return page.show("holds", filters=filters, offset=query.offset, rows=_GROUPS, selection=filters, **vars(answer))


@router.get("/jobs")
def jobs_page(page: Page, query: Annotated[queries.JobsQuery, Query()]) -> Response:
    filters = query.given("limit", "offset")
    answer = jobs.jobs(
        page.reader,
        query.selection(),
        query.search,
        query.sort,
        _ROWS,
        query.offset,
        query.flagged,
        query.notice,
        kept_order=True,
    )
    if answer.total == 1 and answer.jobs and filters.keys() == {"search"} and _is_job_id(filters["search"]):
        return page.go_to_job(answer.jobs[0].id)
    selection = _to_act_on(page.reader, query, answer.total)
    return page.show(
        "jobs", filters=filters, selection=selection, states=[*State], offset=query.offset, rows=_ROWS, **vars(answer)
    )


def _to_act_on(reader: Reader, query: queries.JobsQuery, listed: int) -> dict[str, object] | None:
    """For the buttons that act on all of a list. None where an action with these filters would mean other jobs."""
    if query.search or query.flagged or query.notice:
        return None
    selection = queries.Parameters.selection(query)
    is_the_same = selection == query.selection() or jobs.jobs(reader, selection, limit=0).total == listed
    return selection.given() if is_the_same else None


@router.get("/jobs/{id}")
def bare_job_page(page: Page, id: str) -> Response:
    """A page has buttons, so it asks even where only one of the jobs with this id is still in a queue."""
    choices = []
    for each in actions.jobs_called(page.reader, id):
        with suppress(NotFound):  # it is only in the journal
            choices.append(jobs.listed_job(jobs.find_job(page.reader, each)))
    if len(choices) < 2:
        return page.go_to_job(job_id(jobs.find_job(page.reader, id)))
    response = page.show("error", code_shown=409, detail=f"{id} is on more than one schedd", choices=choices)
    response.status_code = 409
    return response


@router.get("/jobs/{schedd:path}/{local_id}")
def job_page(page: Page, schedd: str, local_id: str, at: queries.Moment = None) -> Response:
    job_id = f"{schedd}#{local_id}"
    answer = timeline.timeline(page.reader, job_id, at=at)
    job, explained = answer.job, why.why(page.reader, job_id)
    last = [mark.entry for mark in answer.marks if mark.entry and mark.job == job.id][-1:]
    return page.show(
        "job",
        why=explained,
        told=laid_out(explained),
        chart=_job_chart(answer, at),
        moments=[moment for attempt in answer.attempts for moment in attempt.tree_times],
        at=at,
        is_dag=job.proc == 0
        and jobs.jobs(page.reader, Selection(dag=job.cluster, schedd=literal(schedd)), limit=0).total,
        advised=any(
            entry.outcome == Outcome.ADVISED and entry.kind != Kind.NOTIFY and entry.time >= job.since - 1
            for entry in last
        ),
        **vars(answer),
    )


def _job_chart(answer: Timeline, at: float | None) -> dict[str, object]:
    attempts = [
        {
            "started": attempt.started,
            "ended": attempt.ended,
            "limit_mb": attempt.limit_mb or attempt.slot_memory_mb,
            "request_cpus": attempt.request_cpus or 1,
            "gpus": len(attempt.gpu_ids or ()) or None,
            "disk_limit_mb": attempt.disk_limit_mb,
            "killed_at_mb": attempt.oom_kills and attempt.peak_memory_mb,
            "samples": [[getattr(sample, name) for name in _CHARTED] for sample in attempt.samples],
        }
        for attempt in answer.attempts
    ]
    marks = [
        {"time": mark.time, "what": "action" if done else mark.what, "text": shorten(mark.text, 400)}
        for mark in answer.marks
        for done in [mark.entry and mark.entry.outcome == Outcome.DONE]
    ]
    return {"attempts": attempts, "marks": marks, "at": at}


@router.get("/batch")
def batch_page(page: Page, query: Annotated[queries.BatchQuery, Query()]) -> Response:
    answer = batch.batch(page.reader, **query.given(), with_problems=False)
    selection = Selection.model_validate(answer.filters)
    answer.problems = page.kept_value(selection, lambda reader: batch.batch_problems(reader, selection))
    dag = None
    if query.dag is not None and len(answer.schedds) == 1:
        with suppress(NotFound):
            dag = why.why(page.reader, f"{answer.schedds[0]}#{query.dag}.0")
    told = laid_out(dag) if dag and dag.problem else None
    return page.show("batch", dag=told, query=query, selection=answer.filters, range_text=range_text, **vars(answer))


@router.get("/waste")
def waste_page(page: Page, query: Annotated[queries.WastePageQuery, Query()]) -> Response:
    answer = page.kept(
        ("waste", query.model_dump_json()),
        lambda reader: waste.waste(reader, time.time() - query.days * 86400, **query.given("days")),
    )
    units = {resource: key for resource, (_, key, _) in waste.UNITS.items()}
    return page.show("waste", query=query, filters=query.given("offset"), units=units, **vars(answer.value))


@router.get("/actions")
def actions_page(page: Page, query: Annotated[queries.ActionsQuery, Query()]) -> Response:
    filters = query.given("limit", "offset")
    values: dict[str, object] = {"filters": filters, "offset": query.offset, "rows": _ROWS, "outcomes": [*Outcome]}
    values |= {
        "pauses": actions.pauses(page.reader).pauses,
        "problem": None,
        "groups": [],
        "entries": [],
        "more": False,
    }
    try:
        if query.action or query.fate or query.repairs:
            its_jobs = actions.actions(page.reader, _ROWS, query.offset, **filters)
            groups = action_groups.action_groups(page.reader, **filters).groups if query.action else []
            return page.show(
                "actions", None, **values | {"groups": groups, "entries": its_jobs.actions, "more": its_jobs.more}
            )
        answer = action_groups.action_groups(page.reader, _ROWS, query.offset, **filters)
        return page.show("actions", None, **values | vars(answer))
    except HtmedicError as error:  # the filters stay, to be corrected
        choices = actions.jobs_called(page.reader, query.job) if query.job and isinstance(error, Ambiguous) else []
        response = page.show("actions", None, **values | {"problem": str(error), "choices": choices})
        response.status_code = 409 if choices else 404 if isinstance(error, NotFound) else 400
        return response


@router.get("/policy")
def policy_page(page: Page) -> Response:
    return page.show("policy", **vars(rules.rules(page.reader)))


def _is_job_id(text: str) -> bool:
    try:
        return bool(parse_job_id(text))
    except ValueError:
        return False
