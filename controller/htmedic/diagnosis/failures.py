"""Why a job failed, from how it ended, the kernel's counters and its node's record.

A finding's code is the job's problem, and its figure `basis` says what that rests on.
"""

import math
from enum import StrEnum
from signal import Signals

from htmedic.diagnosis.findings import Finding, finding
from htmedic.diagnosis.kills import Verdict
from htmedic.pool.jobs import Attempt, Job, State
from htmedic.pool.nodes import Run


class Failure(StrEnum):
    MEMORY = "memory"
    GPU_MEMORY = "gpu_memory"
    DISK = "disk"
    MISSING_SOFTWARE = "missing_software"
    MISSING_FILE = "missing_file"
    WRONG_CPU = "wrong_cpu"
    CRASH = "crash"
    KILLED = "killed"
    NODE = "node"
    PROGRAM_ERROR = "program_error"


THROUGH_A_SHELL = 128
# Programs have their own uses for the other codes above 128, as git has for 129 and Intel's Fortran for 153.
_SURELY_SIGNALS = (132, 134, 135, 136, 137, 139, 141, 143)
CANNOT_RUN, NOT_FOUND = 126, 127
_CRASHES = (Signals.SIGSEGV, Signals.SIGBUS, Signals.SIGFPE, Signals.SIGABRT, Signals.SIGTRAP, Signals.SIGSYS)
_BY_SIGNAL: dict[int, Failure] = {
    Signals.SIGILL: Failure.WRONG_CPU,
    Signals.SIGXFSZ: Failure.DISK,
    **dict.fromkeys(_CRASHES, Failure.CRASH),
}


def failure_of(job: Job, run: Run | None, on_suspect_node: bool) -> Finding | None:
    """None unless it has failed. `run` is that of its last attempt."""
    if job.state is not State.FAILED:
        return None
    verdict = job.attempts[-1].verdict if job.attempts else None
    if run and run.oom_kills:
        if verdict == Verdict.VICTIM:
            return finding(Failure.NODE.value, basis="victim")
        return finding(Failure.MEMORY.value, basis="inner_limit" if run.inner_limit else "kernel")
    found = by_its_end(job.exit_code, job.signal)
    if job.attempts and _was_killed_when_full(job, job.attempts[-1], run):
        found = finding(Failure.MEMORY.value, basis="full")
    return on_a_bad_node(found) if on_suspect_node else found


def _was_killed_when_full(job: Job, attempt: Attempt, run: Run | None) -> bool:
    """Where no cgroup of its own counts kills, as in a glidein, SIGKILL is all that a limit further out leaves."""
    if signal_of(job.exit_code, job.signal) != Signals.SIGKILL or (run and run.oom_kills == 0 and run.saw_end):
        return False
    used_mb = (run.latest.known_kib or 0) / 1024 if run else attempt.usage_mb or job.usage_mb or 0
    return used_mb >= (attempt.slot_memory_mb or job.request_memory_mb or math.inf)


def on_a_bad_node(found: Finding, sure: bool = True) -> Finding:
    """Of a job that fails where jobs like it do. A node that is only older or smaller than the rest is not broken.

    It is not `sure` if no job like it has been seen to do well elsewhere.
    """
    if found.code in (Failure.WRONG_CPU, Failure.GPU_MEMORY, Failure.MEMORY, Failure.NODE):
        return found
    return finding(Failure.NODE.value, basis="suspect" if sure else "suspect_or_program")


def by_its_end(exit_code: int | None, signal: int | None) -> Finding:
    """Of a job that is known to have failed."""
    if (number := signal_of(exit_code, signal)) is not None:
        return finding(failure_by_signal(number).value, basis="signal", signal=number, only_by_code=signal is None)
    if exit_code in (CANNOT_RUN, NOT_FOUND):
        return finding(Failure.MISSING_SOFTWARE.value, basis="not_found" if exit_code == NOT_FOUND else "cannot_run")
    return finding(Failure.PROGRAM_ERROR.value, basis="exit_code")


def signal_of(exit_code: int | None, signal: int | None) -> int | None:
    """That killed the job or, as a shell reports it, the job's last command."""
    if signal is None and exit_code is not None and exit_code in _SURELY_SIGNALS:
        return exit_code - THROUGH_A_SHELL
    return signal


def failure_by_signal(signal: int) -> Failure:
    return _BY_SIGNAL.get(signal, Failure.KILLED)
