"""Advice for a job, a batch or a submit file. Every figure comes from `diagnosis/needs.py`; this only gathers them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Annotated, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from htmedic.diagnosis.kills import Verdict
from htmedic.diagnosis.needs import Need, Requests
from htmedic.policy.decisions import Kind, Outcome
from htmedic.policy.sizing import after_a_kill
from htmedic.pool.counters import is_dagman
from htmedic.pool.inspections import MEMORY
from htmedic.store.database import Row
from htmedic.views import NotFound
from htmedic.views.answers.advice import Advice, KindAdvice, Resources
from htmedic.views.job_ids import job_id
from htmedic.views.jobs import find_job
from htmedic.views.jobs import jobs as list_jobs
from htmedic.views.needs import Submitter, need_of_job, need_of_jobs
from htmedic.views.owners import owner_meant
from htmedic.views.reading import Reader
from htmedic.views.selection import Selection, Text, literal
from htmedic.views.wording import advice as wording
from htmedic.views.wording.needs import need_words
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.jobid import parse_job_id

MOST_PLANNED = 300
_KINDS_SHOWN = 20
_OUTGREW = f"attempts.verdict IN ('{Verdict.OWN_LIMIT}', '{Verdict.UNKNOWN}')"
_WITHIN_THE_MARGIN = 1.1
_WORTH_A_LADDER = 0.6  # with a first step of this share of the safe request, or less
_Amount = Annotated[int | None, Field(ge=0, le=10**15)]
_LongText = Annotated[str, Field(max_length=8192)]


class PlannedJobs(BaseModel):
    """Equal jobs of a submit file."""

    model_config = ConfigDict(extra="forbid")

    executable: Annotated[_LongText, Field(description="As the job's ad will have it: as a rule, a full path.")]
    arguments: _LongText = ""
    batch: _LongText | None = None
    request_memory_mb: _Amount = None
    request_disk_mb: _Amount = None
    request_cpus: _Amount = None
    request_gpus: _Amount = None
    count: Annotated[int, Field(ge=1, le=10**15)] = 1


class PlannedSubmission(BaseModel):
    model_config = ConfigDict(extra="forbid")

    jobs: Annotated[list[PlannedJobs], Field(min_length=1, max_length=MOST_PLANNED)]
    owner: Annotated[Text, Field(description="Whose earlier jobs to go by.")] = None
    caller: Annotated[Text, Field(description="The owner, if neither `owner` nor the token names one.")] = None


class _Kind(NamedTuple):
    need: Need
    asked: Requests
    jobs: int
    owner: str | None
    command: str | None
    example: str
    schedd: str | None = None


def advise(
    reader: Reader,
    job: str | None = None,
    batch: str | None = None,
    owner: str | None = None,
    schedd: str | None = None,
) -> Advice:
    """`job` is the id of a job or of a cluster. Names are exact. With neither, an owner's reader means all their jobs."""
    if (job is None) == (batch is None) and (job is not None or reader.owner is None):
        raise HtmedicError("give either the id of a job or a cluster, or a batch's name")
    owner = owner_meant(reader, owner)
    names = {"batch": batch, "owner": owner, "schedd": schedd}
    selection = Selection.model_validate({key: literal(name) for key, name in names.items() if name is not None})
    if job is not None:
        row = _job_or_first_of_cluster(reader, job, schedd)
        if owner not in (None, row["owner"], row["user"]):
            raise NotFound(f"{job_id(row)} is not a job of {owner}")
        if is_dagman(row["command"]):
            nodes = advice_for_jobs(reader, selection.but(schedd=literal(row["schedd"]), dag=row["cluster"]))
            return nodes or advice_for_job(reader, row)
        if parse_job_id(job).proc is not None:
            return advice_for_job(reader, row)
        selection = selection.but(schedd=literal(row["schedd"]), cluster=row["cluster"])
    if advice := advice_for_jobs(reader, selection):
        return advice if job is None else _covering_its_largest(reader, selection, advice)
    whose = "of yours" if job is None and batch is None else "of that batch"
    raise NotFound(f"no job {whose} is known; finished jobs are kept for as long as keep_jobs says")


def _covering_its_largest(reader: Reader, cluster: Selection, advice: Advice) -> Advice:
    """Later submissions under its batch's name may have done other work."""
    (largest,) = list_jobs(reader, cluster, sort="-memory", limit=1).jobs
    if advice.request_memory_mb is None or (largest.peak_memory_mb or 0) <= advice.request_memory_mb:
        return advice
    return advice_for_job(reader, find_job(reader, largest.id))


def _job_or_first_of_cluster(reader: Reader, text: str, schedd: str | None) -> Row:
    """The first that is still kept, which in a long-lived cluster is not proc 0."""
    try:
        wanted = parse_job_id(text)
    except ValueError as error:
        raise HtmedicError(str(error)) from None
    wanted = wanted._replace(schedd=wanted.schedd or schedd)
    if wanted.proc is None:
        first = "SELECT min(proc) FROM jobs WHERE cluster = ?1 AND coalesce(schedd = ?2, true)"
        wanted = wanted._replace(proc=reader.db.execute(first, (wanted.cluster, wanted.schedd)).fetchone()[0])
    return find_job(reader, str(wanted))


def advice_for_job(reader: Reader, row: Row) -> Advice:
    disk_mb = row["request_disk_kb"] and -(-row["request_disk_kb"] // 1024)
    memory_mb = row["first_request_mb"] or row["request_memory_mb"]
    asked = Requests(memory_mb, disk_mb, row["request_cpus"], row["request_gpus"])
    need = need_of_job(reader, row)
    if need.guess_memory_mb:
        query = f"SELECT max(slot_memory_mb) FROM attempts WHERE job = ? AND {_OUTGREW}"
        (outgrown_mb,) = reader.db.execute(query, (row["serial"],)).fetchone()
        need = replace(need, guess_memory_mb=_next_try_mb(reader, row) or _beyond(need.guess_memory_mb, outgrown_mb))
    return _advice([_Kind(need, asked, 1, row["owner"], row["command"], job_id(row), row["schedd"])])


def _beyond(guess_mb: int, outgrown_mb: int | None) -> int:
    """A lesson's guess leaves out the few jobs that were killed in far larger slots than the rest."""
    return after_a_kill(outgrown_mb, factor=2) if outgrown_mb and outgrown_mb >= guess_mb else guess_mb


def _next_try_mb(reader: Reader, row: Row) -> int | None:
    """What a rule gives this job after its last kill. It has seen how the job grew, so its guess is the one to name."""
    query = """
        SELECT after FROM journal WHERE (cluster, proc, schedd) = (:cluster, :proc, :schedd)
            AND submitted IS :submitted AND attribute = :memory AND +outcome != :superseded AND kind != :factory
            AND +rule IS NOT NULL AND before IS NOT after
            AND after > (SELECT max(slot_memory_mb) FROM attempts WHERE job = :serial AND verdict IS NOT NULL)
        ORDER BY id DESC
    """
    names = {name: row[name] for name in ("cluster", "proc", "schedd", "submitted", "serial")}
    found = reader.db.execute(
        query, names | {"memory": MEMORY, "superseded": Outcome.SUPERSEDED, "factory": Kind.SIZE_FACTORY}
    ).fetchone()
    return found[0] if found else None


def advice_for_jobs(reader: Reader, selection: Selection) -> Advice | None:
    """None if the queue has described no such job."""
    kinds, needs = list[_Kind](), need_of_jobs(reader, selection)
    outgrown = _outgrown_mb(reader, selection) if any(each.need.guess_memory_mb for each in needs) else {}
    for need, jobs, job, asked in needs:
        outgrown_mb = outgrown.get((job.schedd, job.owner, job.command, job.program, job.batch, job.first_request_mb))
        guess_mb = need.guess_memory_mb and _beyond(need.guess_memory_mb, outgrown_mb)
        kinds.append(
            _Kind(replace(need, guess_memory_mb=guess_mb), asked, jobs, job.owner, job.command, job.id, job.schedd)
        )
    nodes = [kind for kind in kinds if not is_dagman(kind.command)]  # which shares their name
    return _advice(nodes or kinds) if kinds else None


def _outgrown_mb(reader: Reader, selection: Selection) -> dict[tuple[object, ...], int | None]:
    """The largest slot that a job of each kind has outgrown."""
    where, parameters = selection.sql()
    kind = "schedd, owner, command, program, batch, first_request_mb"
    slot = f"SELECT max(slot_memory_mb) FROM attempts WHERE job = jobs.serial AND {_OUTGREW}"
    query = f"SELECT {kind}, max(({slot})) FROM jobs WHERE {where} GROUP BY {kind}"
    return {tuple(key): slot_mb for *key, slot_mb in reader.db.execute(query, parameters)}


def advice_for_submission(reader: Reader, submission: PlannedSubmission) -> Advice:
    owner, assumed = owner_meant(reader, submission.owner) or reader.owner or submission.caller, False
    known = owner is not None and _has_jobs(reader, owner)
    others = [] if known else _owners_who_ran(reader, submission.jobs[0].executable)
    if owner is None and len(others) == 1:
        owner, known, assumed = others[0], True, True
    submitter = Submitter(reader, owner or "")
    counts, examples = Counter[object](), dict[object, _Kind]()
    for each in submission.jobs:
        asked = Requests(each.request_memory_mb, each.request_disk_mb, each.request_cpus, each.request_gpus)
        need = submitter.need(each.executable, each.arguments, each.batch, asked)
        key = (each.executable, asked, repr(need))
        examples.setdefault(key, _Kind(need, asked, 0, owner, each.executable, each.arguments))
        counts[key] += each.count
    advice = _advice([examples[key]._replace(jobs=count) for key, count in counts.most_common()])
    if not known:
        advice.missing = [wording.no_jobs_of(owner or "root", others)]
    elif assumed:
        advice.evidence.insert(0, wording.owner_assumed(others[0]))
    return advice


def _has_jobs(reader: Reader, owner: str) -> bool:
    query = "SELECT 1 FROM jobs WHERE owner IN (?1, ?2) AND ?1 IN (owner, user)"
    return reader.db.execute(query, (owner, owner.partition("@")[0])).fetchone() is not None


def _owners_who_ran(reader: Reader, executable: str) -> list[str]:
    query = "SELECT DISTINCT +owner FROM jobs WHERE command = ? AND owner IS NOT NULL ORDER BY 1"
    return [owner for (owner,) in reader.db.execute(query, (executable,))]


def _advice(kinds: Sequence[_Kind]) -> Advice:
    advised, jobs = _for_all(kinds), sum(kind.jobs for kind in kinds)
    lines = _lines(advised)
    asked = {name: _mean_asked(kinds, name) for name in lines}
    savings = [
        wording.saving(name, mean, advised[name], jobs, len({getattr(kind.asked, name) for kind in kinds}) > 1)
        for name, mean in asked.items()
        if mean and (advised[name] < mean or any(_is_short_of(kind, name) for kind in kinds))
    ]
    ladder = []
    if first_mb := _first_step_mb(kinds, advised.get("memory_mb")):
        ladder = [*wording.ladder_lines(first_mb, advised["memory_mb"]), *[*lines.values()][1:]]
        savings.append(wording.ladder_saving(first_mb, advised["memory_mb"]))
    shown = [_kind_advice(kind) for kind in kinds[:_KINDS_SHOWN]]
    missing = list(dict.fromkeys(need_words(each) for kind in kinds for each in kind.need.missing))
    if 0 < (unknown := sum(kind.need.memory_mb is None for kind in kinds)) < len(kinds):
        missing.insert(0, wording.kinds_unknown(unknown, len(kinds)))
    return Advice.model_validate(
        _figures(kinds)
        | {
            "ladder": ladder,
            "saves": {name: round(mean - advised[name]) for name, mean in asked.items() if mean is not None},
            "savings": savings,
            "evidence": [*shown[0].evidence] if len(kinds) == 1 else [wording.several_kinds(len(kinds))],
            "missing": missing,
            "owners": sorted({kind.owner for kind in kinds if kind.owner}),
            "schedds": sorted({kind.schedd for kind in kinds if kind.schedd}),
            "kinds": shown,
            "kind_count": len(kinds),
        }
    )


def _kind_advice(kind: _Kind) -> KindAdvice:
    words = {name: list(map(need_words, getattr(kind.need, name))) for name in ("evidence", "missing")}
    return KindAdvice.model_validate(kind._asdict() | _figures([kind]) | words)


def _figures(kinds: Sequence[_Kind]) -> dict[str, object]:
    """The fields of `Advised`."""
    advised = _for_all(kinds)
    return {f"request_{name}": advised.get(name) for name in Requests._fields} | {
        "guess_memory_mb": _guess_mb(kinds),
        "lines": list(_lines(advised).values()),
        "jobs": sum(kind.jobs for kind in kinds),
        "asked": Resources(
            **{name: _largest(getattr(kind.asked, name) for kind in kinds) for name in Requests._fields}
        ),
    }


def _guess_mb(kinds: Sequence[_Kind]) -> int | None:
    """None if a kind of which nothing is known asks for more. That request may be needed, or may fit no slot."""
    to_try = [kind.need.memory_mb or kind.need.guess_memory_mb for kind in kinds]
    untried = _largest(kind.asked.memory_mb for kind, amount in zip(kinds, to_try, strict=True) if not amount)
    guess_mb = _largest(to_try) if any(kind.need.guess_memory_mb for kind in kinds) else None
    return guess_mb if (guess_mb or 0) >= (untried or 0) else None


def _for_all(kinds: Sequence[_Kind]) -> dict[str, int]:
    """By resource, and only those that are known for every kind. A line for GPUs would give some to every kind."""
    needs = {name: [getattr(kind.need, name) for kind in kinds] for name in Requests._fields}
    return {name: max(amounts) for name, amounts in needs.items() if None not in amounts}


def _lines(advised: dict[str, int]) -> dict[str, str]:
    return {name: wording.request_line(name, amount) for name, amount in advised.items()}


def _largest(amounts: Iterable[int | None]) -> int | None:
    return max((amount for amount in amounts if amount is not None), default=None)


def _mean_asked(kinds: Sequence[_Kind], resource: str) -> float | None:
    amounts = [getattr(kind.asked, resource) for kind in kinds]
    if None in amounts:
        return None
    total: int = sum(amount * kind.jobs for amount, kind in zip(amounts, kinds, strict=True))
    return total / sum(kind.jobs for kind in kinds)


def _is_short_of(kind: _Kind, resource: str) -> bool:
    step = kind.need.step_mb if resource == "memory_mb" else 1  # a slot has the request rounded up
    return bool(getattr(kind.need, resource) > _WITHIN_THE_MARGIN * -(-getattr(kind.asked, resource) // step) * step)


def _first_step_mb(kinds: Sequence[_Kind], safe_mb: int | None) -> int | None:
    """Of a ladder, if one is worth having."""
    first_mb = max(kind.need.first_memory_mb or 0 for kind in kinds)
    return first_mb if safe_mb and first_mb <= _WORTH_A_LADDER * safe_mb else None
