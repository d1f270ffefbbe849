"""One shape's finding. What would stop it for good comes first, then what it waits for, then limits, then the crowd."""

from functools import cached_property

from htmedic.diagnosis.expressions.syntax import all_of, is_true, literal, number, references
from htmedic.diagnosis.findings import Figure, Finding, finding
from htmedic.diagnosis.idle import (
    IdleCode,
    concurrency_limit,
    largest_users,
    own_wait,
    share_limit,
    users_ahead,
    wanted_limits,
)
from htmedic.pool.inspections import AVOID
from htmedic.schedd.idle import faults
from htmedic.schedd.idle.access_point import LOCAL_UNIVERSE, SCHEDULER_UNIVERSE, on_access_point, schedd_limit
from htmedic.schedd.idle.mends import brief, is_generated
from htmedic.schedd.idle.refusals import node_of, refusal
from htmedic.schedd.idle.seen import SETTLES_AFTER_S, Seen
from htmedic.schedd.idle.shapes import Applicant, Shape
from htmedic.schedd.idle.slots import Matched, Offers
from htmedic.schedd.idle.surroundings import Surroundings
from htmedic.schedd.idle.table import Clause, Rows, indexes_of
from htmedic.schedd.steering import avoided_nodes

GRID_UNIVERSE, PARALLEL_UNIVERSE = 9, 11
_DEDICATED = "TARGET.DedicatedScheduler =?= MY.Scheduler"
_UPDATE_INTERVAL_S = 300
_STARTED_TOGETHER_S = 5
_OUTRANKED = ("submitter limit exceeded", "insufficient priority")


class ShapeJudge:
    """`seen` includes this look. `offers` is None if the collector did not answer."""

    def __init__(self, offers: Offers | None, around: Surroundings, seen: Seen, counts: bool) -> None:
        self._offers, self._around, self._seen, self._counts = offers, around, seen, counts

    def finding(self, shape: Shape) -> Finding:
        job, applicant, offers = shape.job, shape.applicant, self._offers
        waits = own_wait(job, self._seen.time)
        if waits and waits.figures["reason"] not in ("cool_down", "deferred", "receding", "cron"):
            return waits
        if job.universe == GRID_UNIVERSE:
            return waits or finding(IdleCode.UNSETTLED.value, reason="grid")
        if job.universe in (LOCAL_UNIVERSE, SCHEDULER_UNIVERSE):
            return waits or on_access_point(job, applicant, self._around)
        if offers is None:
            return waits or finding(IdleCode.UNSETTLED.value, reason="collector")
        if job.universe == PARALLEL_UNIVERSE:
            applicant = applicant.edited({"Requirements": all_of([*applicant.clauses, _DEDICATED])})
        if figures := faults.overdue(offers, applicant):
            return Finding(IdleCode.NEVER_MATCHES.value, figures)
        matched = offers.match(applicant)
        if _may_be_impossible(offers, applicant, matched) and (figures := faults.impossibility(offers, applicant)):
            if self._has_router:
                return waits or Finding(IdleCode.UNSETTLED.value, figures | {"doubt": "router"})
            return Finding(IdleCode.NEVER_MATCHES.value, figures)
        if not matched.both & (offers.present | offers.free):
            found = self._unmatched(offers, shape, applicant, matched)
            return waits if waits and found.code not in (IdleCode.NEVER_MATCHES, IdleCode.REFUSED) else found
        return waits or self._limit(shape) or self._in_line(offers, shape, applicant, matched)

    def _unmatched(self, offers: Offers, shape: Shape, job: Applicant, matched: Matched) -> Finding:
        if asleep := matched.both & offers.asleep:
            return finding(IdleCode.WAITING.value, reason="offline", node=_node(offers, asleep))
        if not offers.present:
            return finding(IdleCode.UNSETTLED.value, reason="no_slots")
        if fitting := matched.fits & offers.present:
            code, figures = IdleCode.REFUSED, refusal(offers, job, fitting)
        else:
            code, figures = IdleCode.NEVER_MATCHES, faults.misfit(offers, job, self._seen.spellings)
        if doubt := self._doubt(offers, shape, matched.both):
            return Finding(IdleCode.UNSETTLED.value, figures | doubt)
        return Finding(code.value, figures)

    def _doubt(self, offers: Offers, shape: Shape, matching: Rows) -> dict[str, Figure] | None:
        """Why the slots that are here now may not be all that the job will be offered."""
        seen, settings = self._seen, self._around.schedd_settings
        if away := offers.latest(matching):
            return {"doubt": "away", "where": node_of(away.row), "left": away.last_seen, "changed": away.changed}
        if settings is None:
            return {"doubt": "settings"}
        if self._has_router:
            return {"doubt": "router"}
        own = literal(shape.applicant.sources.get("flockto", ""))
        if pools := own or settings["FLOCK_TO"] or settings["FLOCK_COLLECTOR_HOSTS"]:
            return {"doubt": "flocking", "where": brief(str(pools))}
        if self._collector_is_filling:
            return {"doubt": "collector_restarted"}
        names = ["name", *(each.name for each in references(shape.applicant.sources.get("requirements", "")))]
        if seen.time - max(seen.slot_names.get(name, 0) for name in names) < SETTLES_AFTER_S:
            if offers.has_glideins:
                return {"doubt": "glideins"}
            if gone := shape.last_nodes - offers.nodes:
                return {"doubt": "last_node", "where": brief(min(gone))}
        return None

    @property
    def _has_router(self) -> bool:
        """Jobs that are meant for it often match nothing on purpose."""
        return any(map((self._around.schedd_settings or {}).get, ("JOB_ROUTER_ROUTE_NAMES", "JOB_ROUTER_ENTRIES")))

    @cached_property
    def _collector_is_filling(self) -> bool:
        """It started after its nodes, and they have not all had the time to report again."""
        started, interval = self._around.collector_started, self._around.schedd_number("UPDATE_INTERVAL")
        if not (self._offers and started) or self._seen.time - started > 2 * (interval or _UPDATE_INTERVAL_S):
            return False
        nodes_started = self._offers.table.values("daemonstarttime", self._offers.present)
        return any((number(each) or started) < started - _STARTED_TOGETHER_S for each in nodes_started)

    def _limit(self, shape: Shape) -> Finding | None:
        job, around = shape.job, self._around
        concurrency_limits = around.concurrency_limits if wanted_limits(job.concurrency_limits) else {}
        found = (
            schedd_limit(job, around) or concurrency_limit(job, concurrency_limits) or share_limit(job, around.accounts)
        )
        if found and self._counts:
            name = str(found.figures.get("name")).lower()
            if record := (concurrency_limits if found.figures["reason"] == "concurrency" else around.accounts).get(
                name
            ):
                found.figures["used"] = record.used
        return found

    def _in_line(self, offers: Offers, shape: Shape, job: Applicant, matched: Matched) -> Finding:
        around, suitable = self._around, matched.both & offers.present
        if steered := _steered_from(offers, job, suitable, self._seen.time):
            return steered
        if not matched.both & offers.free and (opaque := offers.opaque(job, suitable)):
            return finding(IdleCode.UNSETTLED.value, reason="opaque", clause=brief(opaque.source))
        if clause := next(
            (each for each in job.clauses if AVOID not in each and _is_false_for_now(offers, job, each)), None
        ):
            return finding(IdleCode.WAITING.value, reason="own_clause", clause=brief(clause))
        if shape.job.universe == PARALLEL_UNIVERSE:
            return finding(IdleCode.UNSETTLED.value, reason="parallel")
        if matched.both & offers.free and shape.job.rejection not in _OUTRANKED:
            if not around.has_negotiator:
                return finding(IdleCode.WAITING.value, reason="no_negotiator")
            return finding(IdleCode.WAITING.value, reason="next_cycle", cycle_s=around.negotiator_interval_s)
        figures: dict[str, Figure] = {"reason": "fair_share" if matched.both & offers.free else "full"}
        if suitable and not suitable & ~offers.draining:
            figures["reason"] = "draining"
        elif closed := offers.failing(offers.policies, job, matched.fits & offers.free):
            passing = [each for each in closed if _may_change(offers, job, each)]
            if passing and figures["reason"] == "full":
                figures["reason"] = "not_now"
            figures["clause"] = brief((passing or list(closed))[0].source)
        figures["ahead"] = users_ahead(shape.job, around.accounts, around.with_idle_jobs)
        if self._counts:
            figures["slots"] = suitable.bit_count()
            figures["users"] = [f"{each.name} ({each.used:g})" for each in largest_users(around.accounts)]
            figures["short_of"] = _short_of(offers, job, suitable)
        return Finding(IdleCode.POOL_BUSY.value, figures)


def _may_be_impossible(offers: Offers, job: Applicant, matched: Matched) -> bool:
    """`Cpus > 16 && Cpus < 8` seems to fit, as each half is true of a large slot at some time."""
    if matched.fits & offers.free:
        return False
    return not matched.fits & offers.present or any(offers.table.hangs_on_use(Clause(n), job) for n in job.clauses)


def _steered_from(offers: Offers, job: Applicant, suitable: Rows, now: float) -> Finding | None:
    """If htmedic keeps it off every node that suits it."""
    avoided = {node: until for node, until in sorted(avoided_nodes(job.ad)) if until > now}
    nodes = {node_of(offers.table.rows[index]).lower() for index in indexes_of(suitable)} if avoided else set()
    if not nodes or not nodes <= avoided.keys():
        return None
    until, node = min((avoided[node], node) for node in nodes)
    return finding(IdleCode.WAITING.value, reason="steered", node=node, until=until)


def _may_change(offers: Offers, job: Applicant, clause: Clause) -> bool:
    return offers.table.reach(clause, job).passing or offers.table.hangs_on_use(clause, job)


def _is_false_for_now(offers: Offers, job: Applicant, clause: str) -> bool:
    reach = offers.table.reach(Clause(clause), job)
    if is_generated(clause) or not _may_change(offers, job, Clause(clause)):
        return False
    if not reach.slot:
        return not is_true(clause, job.ad)
    return bool(offers.free) and not offers.table.satisfying(Clause(clause), job) & offers.free


def _node(offers: Offers, rows: Rows) -> str:
    return node_of(offers.table.rows[next(indexes_of(rows))])


def _short_of(offers: Offers, job: Applicant, suitable: Rows) -> list[str]:
    """The resources that every suitable slot with anything free has too little of."""
    rows = offers.table.rows
    names = {rows[index].get("name") for index in indexes_of(suitable)}
    free = sum(1 << index for index in indexes_of(offers.free) if rows[index].get("name") in names)
    resources = (name.removeprefix("request") for name in job.sources if name.startswith("request"))
    clauses = {each: Clause(f"TARGET.{each} < MY.Request{each}") for each in resources if each}
    return sorted(each for each, clause in clauses.items() if free and not free & ~offers.table.satisfying(clause, job))
