"""Why a job failed, from how it ended, the kernel's counters and how other jobs fared."""

from signal import Signals

from htmedic.diagnosis.failures import Failure, failure_of, on_a_bad_node
from htmedic.diagnosis.findings import Finding
from htmedic.diagnosis.peers import Fared, Kin, Peer, how_they_fared
from htmedic.diagnosis.suspects import BLACK_HOLE
from htmedic.pool.families import Suspect
from htmedic.pool.inspections import NODE_NAME
from htmedic.pool.jobs import State
from htmedic.store.learning import read_suspects
from htmedic.store.state import StateStore
from htmedic.views.advice import advice_for_job
from htmedic.views.answers.advice import Advice
from htmedic.views.answers.jobs import JobDetail
from htmedic.views.answers.why import Explanation
from htmedic.views.jobs import find_job
from htmedic.views.peers import jobs_like, others_on
from htmedic.views.reading import Reader
from htmedic.views.suspects import suspicion_text
from htmedic.views.wording import failures as wording
from htmedic.views.wording.advice import request_line

_NOT_THE_REQUEST = ("inner_limit", "java_heap", "java_start", "quota", "file_size", "signal")
_IN_STDERR = ("exit_code", "not_found", "cannot_run")  # what would settle these


def explain(reader: Reader, job: JobDetail) -> Explanation | None:
    store = StateStore(reader.db)
    if job.state is not State.FAILED or not (stored := store.job(job.schedd, (job.cluster, job.proc))):
        return None
    last, own, fared = stored.attempts[-1] if stored.attempts else None, last_exit(job), Fared()
    if own and own.node:
        fared = how_they_fared(own, [*jobs_like(reader, stored), *others_on(reader, stored, own.node, own.ended)])
    suspect = _suspect(reader, own)
    run = store.run(last.node, last.run) if last and last.node and last.run is not None else None
    failure = failure_of(stored, run, on_suspect_node=False)
    if failure is None:
        return None
    if fared.blames_node or (suspect and not fared.clears_node):
        failure = on_a_bad_node(failure, sure=fared.completed_elsewhere > 0)
    evidence = [
        *how_it_ended(job, failure),
        *wording.company(fared, job.node, failure),
        *([suspicion_text(reader, suspect)] if suspect else []),
    ]
    found = explanation(job, failure, evidence, advice_for_job(reader, find_job(reader, job.id)))
    return (
        found.model_copy(update={"look_at": wording.READ_STDERR}) if failure.figures["basis"] in _IN_STDERR else found
    )


def last_exit(job: JobDetail) -> Peer | None:
    if not job.attempts:
        return None
    last = job.attempts[-1]
    name = (job.schedd, job.cluster, job.proc)
    return Peer(name, Kin.SIBLING, last.node, True, last.started, last.ended or job.since, last.cpu_s)


def _suspect(reader: Reader, own: Peer | None) -> Suspect | None:
    suspect = read_suspects(reader.db).get(own.node or "") if own else None
    at_the_time = own and suspect and suspect.kind == BLACK_HOLE and suspect.first_failure <= own.ended <= suspect.until
    return suspect if at_the_time else None


def how_it_ended(job: JobDetail, failure: Finding) -> list[str]:
    last = job.attempts[-1] if job.attempts else None
    told = [wording.ending(job.exit_code, job.signal)]
    about_memory = failure.code == Failure.MEMORY or failure.figures.get("signal") == Signals.SIGKILL
    if last and about_memory and (memory := wording.memory_at_the_end(last, job.htcondor_memory_mb)):
        told.append(memory)
    return told


def explanation(job: JobDetail, failure: Finding, evidence: list[str], advice: Advice | None) -> Explanation:
    cause, look_at = wording.cause_and_look(failure)
    basis, lines = failure.figures["basis"], []
    if advice and basis not in _NOT_THE_REQUEST:
        lines = _larger_request(job, failure, advice)
        if failure.code == Failure.MEMORY and not lines and advice.guess_memory_mb and basis != "allocation":
            lines, look_at = [request_line("memory_mb", advice.guess_memory_mb)], wording.A_GUESS
    if failure.code == Failure.NODE and basis != "victim" and NODE_NAME.fullmatch(job.node or ""):
        lines = [wording.requirement(f'Machine != "{job.node}"')]
    return Explanation(problem=failure.code, cause=cause, evidence=evidence, submit_lines=lines, look_at=look_at)


def _larger_request(job: JobDetail, failure: Finding, advice: Advice) -> list[str]:
    had_mb = max(job.request_memory_mb or 0, (job.attempts[-1].slot_memory_mb or 0) if job.attempts else 0)
    if failure.code == Failure.MEMORY and (memory_mb := advice.request_memory_mb or 0) > had_mb:
        return [request_line("memory_mb", memory_mb)]
    if failure.code == Failure.DISK and (disk_mb := advice.request_disk_mb or 0) * 1024 > (job.request_disk_kb or 0):
        return [request_line("disk_mb", disk_mb)]
    return []
