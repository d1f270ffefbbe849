"""Lists of jobs, and finding one by its id."""

import json
import re
from array import array
from collections.abc import Iterator
from contextlib import suppress

from htmedic.diagnosis.detectors.stalled import Stalled
from htmedic.pool.jobs import ACTIVE, ON_A_NODE, State
from htmedic.pool.peaks import PEAK_COLUMNS, peak_from
from htmedic.store.database import Row, select
from htmedic.views import Ambiguous, NotFound
from htmedic.views.answers.jobs import Jobs, ListedJob
from htmedic.views.census import leaders
from htmedic.views.job_ids import job_id
from htmedic.views.notices import TOLD_OF
from htmedic.views.owners import distinct, with_owner_meant
from htmedic.views.peaks import is_out_of_sight, memory_peak
from htmedic.views.reading import Reader, mb
from htmedic.views.selection import EVERY_JOB, Selection
from htmedic.views.slot_use import gpus_and_disk
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.jobid import parse_job_id
from htmedic_protocol.slot_use import SlotUse

SORTS = {
    "submitted": ("serial",),  # the order in which htmedic learned of them
    "id": ("cluster", "proc"),
    "owner": ("owner",),
    "state": ("state", "since"),
    "since": ("since",),
    "attempts": ("attempts",),
    "request": ("request_memory_mb",),
    "memory": ("known_kib",),
}
OWN_RUN = "runs.node = jobs.node AND runs.key = jobs.run"
# The serials of the running jobs that a rule has flagged. A stall is over once the job has moved again.
FLAGGED = f"""
    SELECT job.serial FROM journal CROSS JOIN jobs AS job USING (cluster, proc, schedd)
        LEFT JOIN runs ON runs.node = job.node AND runs.key = job.run
    WHERE rule = ? AND +job.state = 'running' AND journal.time >= job.since
        AND NOT (json_extract(reason_codes, '$[0][0]') = '{Stalled.code}' AND coalesce(progressed, 0) > journal.time)
"""
_OFTEN_UNKNOWN = ("request_memory_mb", "known_kib")
_MANY = 20_000  # matches, above which sorting them all takes too long
_EXTREME, _ROWS_AT_ONCE = 2000, 2000
_AMONG_KEPT = f"""
    SELECT serial FROM json_each(?) AS kept CROSS JOIN jobs ON serial = kept.value LEFT JOIN runs ON {OWN_RUN}
    WHERE {{}} ORDER BY {{}} LIMIT ? OFFSET ?
"""
_SELECT = f"""
    SELECT jobs.*, runs.demand_kib, runs.peak_kib, runs.cores, runs.sampled, runs.ended AS run_ended,
        nodes.seen AS node_seen, nodes.interval_s, {", ".join(f"runs.{name}" for name in PEAK_COLUMNS)},
        {", ".join(f"runs.{name}" for name in SlotUse._fields)}
    FROM jobs LEFT JOIN runs ON {OWN_RUN} LEFT JOIN nodes ON nodes.name = jobs.node
"""


def listed_job(row: Row) -> ListedJob:
    live = row["state"] in ON_A_NODE
    over = not live or row["run_ended"] is not None or is_out_of_sight(row["node_seen"], row["interval_s"])
    peak = peak_from(*(row[name] for name in PEAK_COLUMNS), over=over)  # type: ignore[misc]
    return ListedJob.of(
        row,
        **vars(memory_peak(peak, row["approximate"])),
        **vars(gpus_and_disk(SlotUse._make(row[-len(SlotUse._fields) :]), live, None if over else row["sampled"])),
        id=job_id(row),
        cores=round(row["cores"], 2) if live and row["cores"] is not None else None,
        memory_mb=mb(row["demand_kib"]) if live else None,
        kernel_peak_mb=mb(row["peak_kib"]),
        htcondor_memory_mb=row["usage_mb"],
        htcondor_memory_time=row["usage_time"],
        htcondor_disk_kb=row["disk_usage_kb"],
    )


def jobs(
    reader: Reader,
    selection: Selection = EVERY_JOB,
    search: str | None = None,
    sort: str = "-submitted",
    limit: int = 100,
    offset: int = 0,
    flagged: str | None = None,
    notice: str | None = None,
    kept_order: bool = False,
) -> Jobs:
    """`sort` is a key of SORTS, after a minus sign for the largest first.

    With `kept_order`, many jobs may be ranked among those that led at the last census.
    """
    where, parameters = _where(reader, selection, search, flagged, notice)
    summed = not (search or flagged or notice) and selection.given().keys() <= {"state", "schedd", "cause"}
    counting = "total(jobs.jobs) FROM totals AS jobs" if summed else "count(*) FROM jobs"
    total = int(reader.db.execute(f"SELECT {counting} WHERE {where}", parameters).fetchone()[0])
    serials: list[int] = []
    wanted, ranked = max(0, min(limit, total - offset)), None
    if wanted and kept_order and total > 2 * _MANY and (kept := leaders(reader, sort)):
        query = _AMONG_KEPT.format(_unindexed(where), _order(sort))
        serials = [serial for (serial,) in reader.db.execute(query, [kept.serials, *parameters, wanted, offset])]
        ranked = kept.time if len(serials) == wanted else None
    if wanted and not ranked:
        for query in _ways_to_page(where, sort, total):
            serials = [serial for (serial,) in reader.db.execute(query, [*parameters, wanted, offset])]
            if len(serials) == wanted:
                break
    rows = select(reader.db, f"{_SELECT} WHERE serial IN (SELECT value FROM json_each(?))", (json.dumps(serials),))
    by_serial = {row["serial"]: row for row in rows}
    return Jobs(total=total, jobs=[listed_job(by_serial[serial]) for serial in serials], ranked=ranked)


def every_job(
    reader: Reader,
    selection: Selection,
    search: str | None,
    sort: str,
    flagged: str | None = None,
    notice: str | None = None,
) -> Iterator[ListedJob]:
    """Many are read in parts, each of its own moment. No job comes twice, and one that has ceased to match is left out."""
    where, parameters = _where(reader, selection, search, flagged, notice)
    some = f"SELECT count(*) FROM (SELECT 1 FROM jobs WHERE {where} LIMIT {_MANY + 1})"
    if reader.db.execute(some, parameters).fetchone()[0] <= _MANY:
        return map(listed_job, select(reader.db, f"{_SELECT} WHERE {where} ORDER BY {_order(sort)}", parameters))
    return _in_parts(reader, _unindexed(where), parameters, sort)


def _in_parts(reader: Reader, where: str, parameters: list[object], sort: str) -> Iterator[ListedJob]:
    db, columns = reader.db, ", ".join(dict.fromkeys(["serial", *SORTS[sort.lstrip("-")]]))
    picking = f"SELECT {columns} FROM jobs LEFT JOIN runs ON {OWN_RUN} WHERE {where} AND serial BETWEEN ? AND ?"
    ((first, last),) = db.execute("SELECT (SELECT min(serial) FROM main.jobs), (SELECT max(serial) FROM main.jobs)")
    db.execute("DROP TABLE IF EXISTS temp.picked")
    db.execute(f"CREATE TEMP TABLE picked ({columns})")
    for start in range(first, last + 1, _MANY):
        db.execute(f"INSERT INTO picked {picking}", [*parameters, start, start + _MANY - 1])
        reader.move_on()
    serials = array("q", (serial for (serial,) in db.execute(f"SELECT serial FROM picked ORDER BY {_order(sort)}")))
    query = f"{_SELECT} WHERE {where} AND serial IN (SELECT value FROM json_each(?))"
    for start in range(0, len(serials), _ROWS_AT_ONCE):
        part = serials[start : start + _ROWS_AT_ONCE].tolist()
        rows = {row["serial"]: row for row in select(db, query, [*parameters, json.dumps(part)])}
        reader.move_on()
        yield from (listed_job(rows[serial]) for serial in part if serial in rows)


def _order(sort: str) -> str:
    direction = "DESC" if sort.startswith("-") else "ASC"
    columns = dict.fromkeys([*SORTS[sort.lstrip("-")], "serial"])
    return ", ".join(f"{column} {direction}" + " NULLS LAST" * (column in _OFTEN_UNKNOWN) for column in columns)


def _unindexed(where: str) -> str:
    return re.sub(r"\bjobs\.", "+jobs.", where)


def _ways_to_page(where: str, sort: str, total: int) -> Iterator[str]:
    """Queries for a page's serials, quickest first. Any that fills the page has found the right one."""
    page, key, falling = f"ORDER BY {_order(sort)} LIMIT ? OFFSET ?", sort.lstrip("-"), sort.startswith("-")
    unindexed = _unindexed(where)
    many = total > _MANY
    if key == "memory" and total > 3 * _MANY:  # among the extreme runs, which spares a look-up for every job
        top = f"SELECT node, key, known_kib FROM runs WHERE known_kib NOT NULL ORDER BY 3 {'DESC' * falling}"
        beyond = "> (SELECT min" if falling else "< (SELECT max"  # the last of them, whose ties may have been cut off
        yield (
            f"WITH top AS ({top} LIMIT {_EXTREME}) SELECT serial FROM top AS runs CROSS JOIN jobs ON {OWN_RUN}"
            f" WHERE known_kib {beyond}(known_kib) FROM top) AND {unindexed} {page}"
        )
    elif many and key in ("submitted", "id", "owner", "state"):
        # Walk in order until the page is full, and sort next to nothing.
        yield f"SELECT serial FROM jobs WHERE {unindexed} {page}"
    elif many and key == "since":  # each state's stretch of the index is in order, and is left once it cannot win
        states = re.search(r"jobs\.state IN \(\?", where)
        every = ", ".join(f"'{state}'" for state in State)
        walk = (
            re.sub(r"\++jobs\.state IN", "jobs.state IN", unindexed)
            if states
            else f"state IN ({every}) AND {unindexed}"
        )
        yield f"SELECT serial FROM jobs WHERE {walk} {page}"
    elif many and key != "memory":  # a sorter that meets the winners early can drop the rest at a glance
        walk = f"SELECT serial, {SORTS[key][0]} FROM jobs WHERE {unindexed} ORDER BY serial {'DESC' * falling} LIMIT -1"
        yield f"SELECT serial FROM ({walk}) {page}"
    yield f"SELECT serial FROM jobs LEFT JOIN runs ON {OWN_RUN} WHERE {where} {page}"


def _where(
    reader: Reader, selection: Selection, search: str | None, flagged: str | None, notice: str | None
) -> tuple[str, list[object]]:
    where, parameters = with_owner_meant(reader, selection).sql()
    if flagged:
        where, parameters = f"{where} AND jobs.serial IN ({FLAGGED})", [*parameters, flagged]
    if notice:
        first, last = map(int, notice.split("-"))
        where, parameters = f"{where} AND jobs.serial IN ({TOLD_OF})", [*parameters, last, first]
    if search and search.strip():
        term, more = _search(reader, search.strip())
        return f"{where} AND {term}", [*parameters, *more]
    return where, parameters


def _search(reader: Reader, text: str) -> tuple[str, list[object]]:
    """An id, or a part of an owner's, batch's or node's name or of a hold's reason, in any case."""
    with suppress(ValueError):
        wanted = parse_job_id(text)
        parts = {name: value for name, value in wanted._asdict().items() if value is not None and name != "submitted"}
        term = " AND ".join(f"jobs.{name} = ?" for name in parts)
        if reader.db.execute(f"SELECT 1 FROM jobs WHERE {term}", [*parts.values()]).fetchone():
            return term, [*parts.values()]
    terms, parameters = [], list[object]()
    for column in ("owner", "batch", "node"):
        if found := [name for name in distinct(reader, column) if text.casefold() in name.casefold()]:
            terms.append(f"jobs.{column} IN (SELECT value FROM json_each(?))")
            parameters.append(json.dumps(found))
    pattern = "%" + re.sub(r"([%_\\])", r"\\\1", text) + "%"
    terms.append(f"(jobs.state = '{State.HELD}' AND jobs.reason LIKE ? ESCAPE '\\')")
    return f"({' OR '.join(terms)})", [*parameters, pattern]


def find_job(reader: Reader, text: str) -> Row:
    """A bare id means the job that is in a queue, if only one schedd has one; a bare cluster means its first job."""
    try:
        wanted = parse_job_id(text)
    except ValueError as error:
        raise HtmedicError(str(error)) from None
    query = f"{_SELECT} WHERE cluster = ? AND proc = ? ORDER BY serial"
    rows = [
        row
        for row in select(reader.db, query, (wanted.cluster, wanted.proc or 0))
        if wanted.schedd in (None, row["schedd"])
    ]
    if wanted.submitted:
        rows = [row for row in rows if row["submitted"] == wanted.submitted] or rows
    newest = list({row["schedd"]: row for row in rows}.values())
    if not newest:
        raise NotFound(f"no job {wanted} is known; htmedic jobs lists those that are")
    queued = [row for row in newest if State(row["state"]) in ACTIVE]
    if len(queued) != 1 and len(newest) > 1:
        raise Ambiguous(f"{wanted} is on more than one schedd; write " + " or ".join(map(job_id, queued or newest)))
    return (queued or newest)[0]
