"""Why a job failed: adds the end of its stderr and, with no controller, how other jobs in its schedd's history fared."""

from typing import NamedTuple

from htmedic.diagnosis.failures import Failure, by_its_end, on_a_bad_node
from htmedic.diagnosis.findings import Finding, finding
from htmedic.diagnosis.last_words import LastWords, beside_its_output, last_words
from htmedic.diagnosis.peers import Fared, how_they_fared
from htmedic.diagnosis.restarts import RESTART_LOOP
from htmedic.operations.closer import CloserLook
from htmedic.operations.closer.failure_fixes import fix_for
from htmedic.operations.closer.job_stderr import NoStderr, read_stderr, read_stdout
from htmedic.pool.counters import is_dagman
from htmedic.pool.jobs import State
from htmedic.schedd.ads import job_ad
from htmedic.schedd.peers import peers_of
from htmedic.schedd.queue import ClassAd
from htmedic.schedd.values import integer, value
from htmedic.views.answers.why import Explanation
from htmedic.views.explaining.failed import explanation, how_it_ended, last_exit
from htmedic.views.wording import failures as wording

_BY_ITS_POLICY, _BY_THE_SITES, _OUTPUT_NOT_TRANSFERRED = 3, 26, 12


class _Heard(NamedTuple):
    meaning: Finding | None
    evidence: list[str]


def refine(look: CloserLook, found: Explanation | None) -> Explanation | None:
    job = look.job
    if found and found.problem == RESTART_LOOP:
        exits_badly = look.ad is not None and _keeps_exiting_badly(look.ad)
        return _with_its_last_exit(look, look.ad, found) if exits_badly else None
    held_at_its_exit = job.hold_code in (_BY_ITS_POLICY, _BY_THE_SITES, _OUTPUT_NOT_TRANSFERRED)
    if not (job.state in (State.FAILED, State.COMPLETED) or held_at_its_exit) or is_dagman(job.command):
        return None
    if (ad := look.ad) is None:
        return _with(found, [wording.NO_AD]) if found and job.state is State.FAILED else None
    if job.state is State.COMPLETED:
        return _completed(look, ad, found)
    if found is None:
        return None
    if job.state is State.FAILED and found.problem in set(Failure):
        return _failed(look, ad, found)
    return _with_its_last_exit(look, ad, found)


def _keeps_exiting_badly(ad: ClassAd) -> bool:
    succeeded = integer(ad, "ExitCode") == (integer(ad, "JobSuccessExitCode") or 0)
    return (integer(ad, "NumJobCompletions") or 0) > 1 and (value(ad, "ExitBySignal") is True or not succeeded)


def _with(found: Explanation, evidence: list[str], **more: object) -> Explanation:
    return found.model_copy(update={"evidence": [*found.evidence, *evidence], **more})


def _hear(look: CloserLook, ad: ClassAd, exit_code: int | None, signal: int | None) -> _Heard:
    try:
        stderr = read_stderr(look, ad)
        words = last_words(stderr.text, exit_code, signal)
        evidence = wording.quoted(words, stderr.path, stderr.with_output)
    except NoStderr as reason:
        words, evidence = LastWords(None, []), [str(reason)]
    meaning = words.meaning
    leaves_it_open = not words.lines or words.has_a_lead or words.dispensable
    if exit_code != 0 and leaves_it_open and (stdout := read_stdout(look, ad)):
        output = last_words(stdout.text, exit_code, signal)
        if words.dispensable:
            words = beside_its_output(words, output)
            evidence = wording.quoted(words, stderr.path, stderr.with_output)
        if words.meaning is None and output.lines:
            meaning = output.meaning
            evidence += wording.quoted(output, stdout.path, with_output=False, stream="stdout")
    if meaning and meaning.figures["basis"] == "no_gpu" and not look.job.request_gpus:
        meaning = finding(Failure.PROGRAM_ERROR.value, basis="gpu_not_asked_for")
    return _Heard(meaning, evidence)


def _completed(look: CloserLook, ad: ClassAd, found: Explanation | None) -> Explanation | None:
    heard = _hear(look, ad, 0, None)
    if heard.meaning is None:
        return None
    cause, look_at = wording.despite_its_words(look.job.exit_code)
    if found:
        return _with(found, [cause, *heard.evidence])
    return Explanation(problem=None, cause=cause, evidence=heard.evidence, look_at=look_at)


def _failed(look: CloserLook, ad: ClassAd, found: Explanation) -> Explanation:
    job = look.job
    heard = _hear(look, ad, job.exit_code, job.signal)
    if found.problem == Failure.MEMORY or (job.attempts and job.attempts[-1].oom_kills):
        return _with(found, [*_retries(ad), *heard.evidence])  # what it wrote of a kill is only hearsay
    failure = heard.meaning or by_its_end(job.exit_code, job.signal)
    blamed, evidence = found.problem == Failure.NODE, found.evidence
    if blamed and look.from_controller and not heard.meaning:
        return _with(found, [*_retries(ad), *heard.evidence])
    if blamed or not look.from_controller:
        fared = _from_history(look, ad)
        # A job can have a fault of its own on a bad node.
        blamed = fared.blames_node or (blamed and (not heard.meaning or fared.completed_elsewhere > 0))
    failure = on_a_bad_node(failure, sure=fared.completed_elsewhere > 0) if blamed else failure
    if not look.from_controller:
        evidence = [*how_it_ended(job, failure), *wording.company(fared, job.node, failure)]
    fix = fix_for(look, ad, failure)
    told = explanation(job, fix.failure or failure, [*evidence, *_retries(ad), *heard.evidence], look.advice)
    return _with(told, [fix.evidence] if fix.evidence else [], submit_lines=[*told.submit_lines, *fix.lines])


def _from_history(look: CloserLook, ad: ClassAd) -> Fared:
    own, described = last_exit(look.job), job_ad(ad)
    if not (own and own.node and described):
        return Fared()
    return how_they_fared(own, look.call(peers_of, described, own.node, own.ended))


def _retries(ad: ClassAd) -> list[str]:
    runs, allowed = integer(ad, "NumJobCompletions") or 0, integer(ad, "JobMaxRetries") or 0
    return [wording.tries(runs, allowed)] if runs > allowed > 0 else []


def _with_its_last_exit(look: CloserLook, ad: ClassAd, found: Explanation) -> Explanation | None:
    """Of a job whose problem is another, such as the hold that its exit brought on."""
    job = look.job
    signal = integer(ad, "ExitSignal") if value(ad, "ExitBySignal") is True else None
    exit_code = integer(ad, "ExitCode") if signal is None else None
    by_a_policy = job.hold_code in (_BY_ITS_POLICY, _BY_THE_SITES)
    if by_a_policy and value(ad, "OnExitHold") is not True and "ON_EXIT_HOLD" not in (job.reason or ""):
        return None
    exited_badly = signal is not None or exit_code not in (None, integer(ad, "JobSuccessExitCode") or 0)
    heard = _hear(look, ad, exit_code if exited_badly else 0, signal)
    failure = heard.meaning or (by_its_end(exit_code, signal) if exited_badly else None)
    if failure is None:
        return None
    ending = [wording.ending(exit_code, signal)] * exited_badly
    fix = fix_for(look, ad, failure)
    failure = fix.failure or failure
    evidence = [*ending, wording.reading_of_its_exit(failure), *heard.evidence, *filter(None, [fix.evidence])]
    look_at, own = found.look_at, wording.cause_and_look(failure).look_at
    if look_at and own and job.hold:  # in place of what is said of every such hold
        look_at = look_at.replace(job.hold.remedy, own)
    return _with(found, evidence, submit_lines=[*found.submit_lines, *fix.lines], look_at=look_at)
