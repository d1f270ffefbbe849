"""`/metrics`. Labels come from closed lists, or name a schedd or a rule: never a job, an owner, a batch or a node."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.security import HTTPAuthorizationCredentials
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from htmedic.console.access import bearer, caller, visitor
from htmedic.policy.agenda import Wait
from htmedic.policy.decisions import UNSETTLED, Outcome
from htmedic.pool.holds import Cause
from htmedic.pool.jobs import State
from htmedic.views.actions import decided_since
from htmedic.views.answers.pool import Status
from htmedic.views.census import census
from htmedic.views.nodes import fleet
from htmedic.views.overview import latest_survey
from htmedic.views.reading import Reader, open_reader
from htmedic.views.slot_use import SlotTotals
from htmedic.views.status import status
from htmedic.views.suspects import suspects

_BY_HAND = "(by hand)"  # no rule can have this name

router = APIRouter(tags=["Monitoring"])


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def metrics(request: Request, credentials: Annotated[HTTPAuthorizationCredentials | None, Depends(bearer)]) -> Response:
    """For Prometheus. Once `console_url` is set, it needs a token that is not limited to an owner."""
    token = caller(request, credentials) if request.app.state.settings.console_url else visitor(request)
    if token and token.owner:
        raise HTTPException(403, "metrics are of the whole pool, and this token is limited to one owner's jobs")

    def totals() -> tuple[SlotTotals, float]:
        with open_reader(request.app.state.state_dir) as reader:
            running = census(reader)
        return running.slots(), running.time

    slots, summed = request.app.state.kept.get("slot totals", totals).value
    with open_reader(request.app.state.state_dir) as reader:
        return Response(generate_latest(_Pool(reader, slots, summed)), media_type="text/plain; version=0.0.4")


def _family(name: str, text: str, values: Any, *labels: str) -> Metric:
    """`values` is a number, or with `labels` a mapping from their values."""
    family = (CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily)(
        f"htmedic_{name}", text, labels=labels
    )
    for key, value in values.items() if isinstance(values, Mapping) else [((), values)]:
        if value is not None:
            family.add_metric(key if isinstance(key, tuple) else [key], value)
    return family


class _Pool(Collector):
    def __init__(self, reader: Reader, slots: SlotTotals, summed: float) -> None:
        self._reader, self._slots, self._summed = reader, slots, summed

    def collect(self) -> Iterable[Metric]:
        pool = status(self._reader)
        return [*self._controller(pool), *self._jobs(pool), *self._gpus_and_disk(), *self._nodes(), *self._decisions()]

    def _controller(self, pool: Status) -> Iterator[Metric]:
        modes = {mode: pool.mode == mode for mode in ("advising", "acting", "paused")}
        yield _family("build_info", "The controller's version.", {pool.version: 1}, "version")
        yield _family("mode", "1 for the mode that the controller is in.", modes, "mode")
        yield _family("breaker_open", "1 while destructive rules are stopped.", pool.breaker_open)
        yield _family("problems", "Faults that the controller reports about itself.", len(pool.problems))
        yield _family("start_time_seconds", "When the controller started.", pool.started)
        yield _family("last_update_timestamp_seconds", "When the controller last wrote its store.", pool.updated)
        yield _family(
            "messages_total", "Agents' messages, accepted or dropped.", {"accepted": 0} | pool.messages, "result"
        )
        for name, text in (
            ("samples", "Samples of jobs received."),
            ("events", "Job events received."),
            ("unreadable_events", "Job events that could not be parsed."),
            ("event_gaps", "Places where events were lost from an event log."),
            ("ended_connections", "Agents' connections that ended, as one does after an oversize frame."),
        ):
            yield _family(f"{name}_total", text, pool.received.get(name, 0))

    def _jobs(self, pool: Status) -> Iterator[Metric]:
        schedds, survey = {each.name: each for each in pool.schedds}, latest_survey(self._reader)
        usage, summed = survey.usage, min(self._summed, survey.usage_time or survey.time)
        jobs = {(name, state): each.jobs.get(state, 0) for name, each in schedds.items() for state in State}
        yield _family("jobs", "Jobs in the store. Finished ones stay until they expire.", jobs, "schedd", "state")
        yield _family("held_jobs", "Held jobs.", {cause: pool.holds.get(cause, 0) for cause in Cause}, "cause")
        for name, key, text in (
            ("schedd_in_sync", "in_sync", "1 while htmedic's picture of the queue is current."),
            ("schedd_events", "events", "1 while an agent sends the schedd's event log."),
            ("schedd_last_answer_timestamp_seconds", "answered", "When the schedd last answered."),
        ):
            yield _family(name, text, {schedd: getattr(each, key) for schedd, each in schedds.items()}, "schedd")
        due = {(name, each.waits_for): each for name, schedd in schedds.items() for each in schedd.due}
        waits = [(name, wait.value) for name in schedds for wait in Wait]
        for name, key, text in (
            ("due_jobs", "jobs", "Jobs that are due to be judged or acted on."),
            ("oldest_due_seconds", "oldest_s", "For how long the oldest of them has been due."),
        ):
            values = {wait: getattr(due[wait], key) if wait in due else 0 for wait in waits}
            yield _family(name, text, values, "schedd", "waits_for")
        charged = {name: each.charged_s for name, each in schedds.items()}
        yield _family(
            "schedd_charged_seconds_total", "The schedd's time that its budget was charged.", charged, "schedd"
        )
        yield _family("usage_timestamp_seconds", "When the use of measured jobs was summed.", summed)
        yield _family("measured_jobs", "Running jobs that have a fresh sample.", usage.measured_jobs)
        yield _family("memory_reserved_bytes", "Memory in the slots of measured jobs.", usage.reserved_mb * 2**20)
        yield _family("memory_used_bytes", "Memory that measured jobs use, without page cache.", usage.used_mb * 2**20)
        yield _family("cpu_reserved_cores", "Cores that measured jobs asked for.", usage.reserved_cores)
        yield _family("cpu_used_cores", "Cores that measured jobs use.", usage.used_cores)

    def _gpus_and_disk(self) -> Iterator[Metric]:
        slots = self._slots
        yield _family("gpus_reserved", "GPUs in the slots of measured jobs.", slots.gpus)
        yield _family("gpus_measured", "Those of them whose use is known.", slots.measured_gpus)
        yield _family("gpus_busy", "How many of those are busy, as a sum of shares.", slots.gpus_busy)
        yield _family("disk_reserved_bytes", "Disk in the slots whose use of it is known.", slots.disk_limit_kib * 1024)
        yield _family("disk_used_bytes", "Scratch disk in use in those slots.", slots.disk_kib * 1024)

    def _nodes(self) -> Iterator[Metric]:
        found = Counter(node.state for node in fleet(self._reader))
        states = {state.replace(" ", "_"): found[state] for state in ("reporting", "silent", "never seen", "revoked")}
        yield _family("nodes", "Nodes, by the state of their agents.", states, "state")
        current = sum(each.state != "expired" for each in suspects(self._reader).suspects)
        yield _family("suspect_nodes", "Nodes that fail jobs which do well elsewhere, or are short of memory.", current)
        lost = self._reader.db.execute("SELECT total(missing_batches) FROM nodes").fetchone()[0]
        yield _family("lost_messages_total", "Messages that agents dropped from a full spool.", lost)

    def _decisions(self) -> Iterator[Metric]:
        found = Counter[tuple[str, str]]()
        for rule, kind, outcome, count in decided_since(self._reader, 0):
            if rule or kind != "none":
                found[rule or _BY_HAND, outcome] += count
        names = [_BY_HAND, *(rule.name for rule in self._reader.policy.rule)]
        settled = {
            (name, outcome): found[name, outcome] for name in names for outcome in Outcome if outcome not in UNSETTLED
        }
        yield _family(
            "decisions_total", "Decisions of the rules in force, and people's actions.", settled, "rule", "outcome"
        )
        unknown = sum(count for (_, outcome), count in found.items() if outcome == Outcome.UNKNOWN)
        yield _family("unknown_outcomes", "Actions that got no answer, and are yet to be settled.", unknown)
