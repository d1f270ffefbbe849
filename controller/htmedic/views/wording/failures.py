"""Why a job failed, in words. Each basis of a finding has its cause and, where that leaves a question, what to look at."""

from collections.abc import Sequence
from signal import Signals
from typing import NamedTuple

from htmedic.diagnosis.failures import Failure, signal_of
from htmedic.diagnosis.findings import Finding
from htmedic.diagnosis.last_words import LastWords
from htmedic.diagnosis.peers import Fared
from htmedic.views.answers.jobs import AttemptDetail
from htmedic_protocol.text import counted, printable, shorten
from htmedic_protocol.units import format_size

_LONGEST_NAME, _LONGEST_LINE, _MOST_LINES = 120, 240, 3
_BRING_IT = "Ship it with the job, or run the job in a container_image that has it."
_DEBUG_IT = "Run it on the same input under gdb or valgrind; condor_submit -interactive gives a shell on a node."
_TELL_THE_ADMINS = "Tell the pool's administrators about the node."
_NEWER_CPU = (
    'Build it without -march=native, or require a newer CPU: Microarch >= "x86_64-v3" has AVX2, and v4 AVX-512.'
)
A_GUESS = "Nothing shows how much it needs, so the larger request may be too little again."
READ_STDERR = "Read the end of its stderr, as htmedic why does on the access point."


class _Told(NamedTuple):
    cause: str  # `{name}` is what was missing, after a space, or nothing
    look_at: str | None = None


_BASES = {
    "kernel": _Told("It ran out of memory, and the kernel killed one of its processes."),
    "inner_limit": _Told(
        "It ran out of a memory limit that it set for itself, which a larger request would not raise.",
        "Raise the limit of its own container or cgroup.",
    ),
    "full": _Told(
        "It was killed when it was using all the memory that it had asked for, so probably for that.",
        "Raise request_memory. Nothing counted the kill itself; the node's kernel log would confirm it.",
    ),
    "outer_limit": _Told("The batch system beneath HTCondor killed it for using too much memory.", "Raise request_memory."),
    "allocation": _Told(
        "It could not allocate memory.",
        "Check the size that it wanted, and any ulimit -v, before raising request_memory: a bug can ask for any amount.",
    ),
    "java_heap": _Told(
        "Java ran out of heap, which a larger request alone does not mend.",
        "Raise java's -Xmx, and keep request_memory about a quarter above it.",
    ),
    "java_start": _Told(
        "Java could not get the memory that it was told to use.", "Lower -Xmx, or raise request_memory to a quarter above it."
    ),
    "gpu_memory": _Told(
        "It ran out of GPU memory, which request_memory does not raise.",
        "Use a smaller batch or model, or ask for a larger GPU with gpus_minimum_memory.",
    ),
    "disk_full": _Told(
        "It could not write, as a disk was full.",
        "If it was writing in its scratch folder, raise request_disk; otherwise make room where it writes.",
    ),
    "quota": _Told("It could not write, as a disk quota was used up.", "Make room there, or write in its scratch folder."),
    "file_size": _Told("It wrote a file larger than it is allowed to.", "Look at ulimit -f within the job, and at what it writes."),
    "not_found": _Told(
        "It exited with code 127, which as a rule means that a command or a library was not found.",
        "Look for a command that the node lacks, or that is not on the job's PATH.",
    ),
    "cannot_run": _Told(
        "It exited with code 126, which as a rule means that a command could not be run.",
        "Look for a program that lacks chmod +x.",
    ),
    "command": _Told("The command{name} was not found on the node.", f"Check the job's PATH. {_BRING_IT}"),
    "interpreter": _Told(
        "A program could not start, as its interpreter or loader is not on the node.",
        "Check its #! line, and that it has no Windows line ends.",
    ),
    "line_ends": _Told("A script has Windows line ends, so its commands are not found.", "Convert it with dos2unix."),
    "library": _Told("The library{name} was not found on the node.", _BRING_IT),
    "library_denied": _Told(
        "It was not allowed to read the library{name}.", "Make the library, and each folder above it, readable by the job's user."
    ),
    "unloadable": _Told("The library{name} could not be loaded.", "Check it with `file` and ldd."),
    "static_tls": _Told(
        "The library{name} is there, but was loaded too late to get its thread-local storage.",
        "Import it first, or name it in LD_PRELOAD. More memory does not help.",
    ),
    "unmapped": _Told(
        "The library{name} is there, but could not be mapped into memory.",
        "Look at ulimit -v within the job, and at whether its file system is mounted noexec.",
    ),
    "module": _Told("The module{name} is not installed where it ran.", _BRING_IT),
    "own_module": _Told("The module{name} is in the submit folder, but was not sent with the job."),
    "environment": _Told("The environment{name} does not exist on the node.", _BRING_IT),
    "version": _Told(
        "A library or runtime on the node is not the version that the program needs.",
        "Run it in a container_image like the system that it was built on.",
    ),
    "file": _Told(
        "The file{name} was not found on the node.",
        "A job sees what transfer_input_files names, in its own folder, and whatever file systems the node mounts.",
    ),
    "instructions": _Told("It needs instructions that the node's CPU lacks.", _NEWER_CPU),
    "architecture": _Told(
        "A program that it runs is not one for the node's architecture.", "Compare what `file` says of it with the node's Arch."
    ),
    "wrong_gpu": _Told(
        "It was not built for the model of GPU that it was given.",
        "Build it for that GPU, or choose others with gpus_minimum_capability and gpus_maximum_capability.",
    ),
    "fault": _Told("It crashed.", _DEBUG_IT),
    "corruption": _Told("It crashed, having corrupted its own memory or stack.", _DEBUG_IT),
    "assertion": _Told("It aborted, as one of its own assertions failed."),
    "uncaught": _Told("It aborted on the C++ exception{name}, which nothing caught."),
    "gpu_fault": _Told("Its GPU code crashed on a bad address.", "Run it with CUDA_LAUNCH_BLOCKING=1, or under compute-sanitizer."),
    "victim": _Told("Its node ran short of memory and killed it, though it was within its own request.", "Submit it again."),
    "suspect": _Told("The node is probably at fault: jobs fail there that do well elsewhere.", _TELL_THE_ADMINS),
    "suspect_or_program": _Told(
        "It failed on a suspect node, which may be why. No job like it has completed elsewhere, so it may also be the program.",
        "Submit it again, away from that node. If it fails on another too, look at its output.",
    ),
    "broken_gpu": _Told("The node's GPU or its driver is not working.", _TELL_THE_ADMINS),
    "old_driver": _Told(
        "The node's GPU driver is too old for its version of CUDA.", "Choose nodes with gpus_minimum_runtime, or use an older CUDA."
    ),
    "no_gpu": _Told("It found no GPU, though it had asked for one.", "Check that it does not set CUDA_VISIBLE_DEVICES."),
    "gpu_not_asked_for": _Told("It needs a GPU, and did not ask for one."),
    "file_system": _Told("A file system failed under it, on the node or on a server.", _TELL_THE_ADMINS),
    "container_runtime": _Told("The node could not start its container.", _TELL_THE_ADMINS),
    "nccl": _Told("Its GPUs could not work together, and NCCL's error does not say why.", "Run it again with NCCL_DEBUG=INFO."),
    "threads": _Told("It could not start another thread.", "Look at how many it starts, and at ulimit -u within the job."),
    "exception": _Told("The program stopped on an error of its own{name}."),
    "exit_code": _Told("The program gave up with an exit code of its own, and nothing shows why.", "Look at its output."),
}  # fmt: skip
_EXIT_CODES: dict[int | None, str] = {
    124: "timeout gives when time is up",
    245: "a Python wrapper gives when its command dies of SIGSEGV",
    247: "a Python wrapper gives when its command dies of SIGKILL",
}
_SIGNALS: dict[int, _Told] = {
    Signals.SIGILL: _Told("It ran an illegal instruction, as a rule one that the node's CPU lacks.", _NEWER_CPU),
    Signals.SIGSEGV: _Told("It crashed with a segmentation fault.", _DEBUG_IT),
    Signals.SIGBUS: _Told(
        "It crashed with a bus error.", "Look for a mapped file that was cut short, or a full /dev/shm."
    ),
    Signals.SIGFPE: _Told("It crashed on bad arithmetic, such as a division by zero.", _DEBUG_IT),
    Signals.SIGABRT: _Told("It aborted itself.", _DEBUG_IT),
    Signals.SIGXFSZ: _BASES["file_size"],
    Signals.SIGXCPU: _Told("It was killed for passing a limit on CPU time.", "Look at ulimit -t within the job."),
    Signals.SIGPIPE: _Told(
        "It was killed for writing to a pipe that had closed.", "Look at why the pipe's reader ended."
    ),
    Signals.SIGKILL: _Told(
        "It was killed with SIGKILL, and nothing shows by what.",
        "Look for a timeout or a kill in its own scripts, then in the node's StarterLog and kernel log.",
    ),
}


def cause_and_look(failure: Finding) -> _Told:
    basis, name, number = (failure.figures.get(key) for key in ("basis", "name", "signal"))
    if isinstance(number, int):
        told = _of_a_signal(number, failure.code == Failure.CRASH)
        return _as_probable(told) if failure.figures.get("only_by_code") else told
    told, shown = _BASES[str(basis)], inert(str(name), _LONGEST_NAME) if name else None
    if shown is None:
        return told._replace(cause=told.cause.replace("The ", "A ", "{name} " in told.cause).format(name=""))
    return told._replace(cause=told.cause.format(name=f", {shown}" if basis == "exception" else f" {shown}"))


def _of_a_signal(number: int, is_a_crash: bool) -> _Told:
    if number in _SIGNALS:
        return _SIGNALS[number]
    if is_a_crash:
        return _Told(f"It crashed with {signal_name(number)}.", _DEBUG_IT)
    return _Told(f"It was stopped with {signal_name(number)}, and nothing shows by what.", _SIGNALS[9].look_at)


def _as_probable(told: _Told) -> _Told:
    subject = "It was " if told.cause.startswith("It was ") else "It "
    doubt = "Only the exit code says so; check that the program does not give that code itself."
    return _Told(told.cause.replace(subject, f"{subject}probably ", 1), f"{doubt} {told.look_at}")


def inert(text: str, length: int = _LONGEST_LINE) -> str:
    return shorten(printable(text), length)


def signal_name(number: int) -> str:
    return Signals(number).name if number in set(Signals) else "a real-time signal"


def ending(exit_code: int | None, signal: int | None) -> str:
    if signal is not None:
        return f"It died of signal {signal}, {signal_name(signal)}."
    text = f"It exited with code {exit_code}"
    if number := signal_of(exit_code, None):
        return f"{text}, which a shell gives when its command dies of {signal_name(number)}."
    return f"{text}, which {_EXIT_CODES[exit_code]}." if exit_code in _EXIT_CODES else f"{text}."


def memory_at_the_end(attempt: AttemptDetail, htcondor_mb: int | None) -> str | None:
    if attempt.oom_kills == 0 and attempt.peak_bound_mb is not None:
        return "The agent saw its end, and the kernel killed nothing in it for want of memory."
    if attempt.peak_memory_mb is None and htcondor_mb:
        return f"HTCondor last saw it use {format_size(htcondor_mb)}; that figure misses a quick rise."
    return None


def tries(runs: int, max_retries: int) -> str:
    return f"It ran {runs} times, and has used its max_retries of {max_retries}."


def company(fared: Fared, node: str | None, failure: Finding) -> list[str]:
    """Nothing for a job that ran alone. Unrelated jobs bear only on whether the node is at fault."""
    told, where = [], inert(node or "its node")
    here, elsewhere = fared.failed_here + fared.completed_here, fared.failed_elsewhere + fared.completed_elsewhere
    if here > 1 or elsewhere:
        away = f"{fared.failed_elsewhere:,} of {elsewhere:,} on other nodes" if elsewhere else "none ran elsewhere"
        told.append(f"Of the jobs like it, {fared.failed_here:,} of {here:,} failed on {where}, and {away}.")
    if failure.code == Failure.NODE and (others := fared.others_failed_here + fared.others_completed_here):
        told.append(f"Of {counted(others, 'other job')} on {where} about then, {fared.others_failed_here:,} failed.")
    return told


def quoted(words: LastWords, path: str, with_output: bool, stream: str = "stderr") -> list[str]:
    name = f"Its {stream}{' and stdout' * with_output}, {inert(path)},"
    if not words.lines:
        return [f"{name} has no text."]
    told = [f"{name} {'says' if words.meaning else 'ends'}:", *_as_quotes(words.lines)]
    if words.survived:
        told += ["It went on after this earlier error:", *_as_quotes([words.survived])]
    if words.has_a_lead:
        told.append("That error is only a possible lead, as the job seems to have gone on after it.")
    if words.aftermath:
        told += ["This came after it, and probably follows from it:", *_as_quotes([words.aftermath])]
    elif words.then:
        told += ["It may have survived that, as it later wrote:", *_as_quotes([words.then])]
    return told


def _as_quotes(lines: Sequence[str]) -> list[str]:
    return [f"> {inert(line)}" for line in lines[-_MOST_LINES:]]


def despite_its_words(exit_code: int | None) -> _Told:
    return _Told(
        f"It exited with code {exit_code}, so it did not fail, though its stderr ends in an error.",
        "Check its results. A wrapper passes a failure on only with set -e, or with exit and the program's code.",
    )


def reading_of_its_exit(failure: Finding) -> str:
    cause = cause_and_look(failure).cause
    return f"As for its last run: {cause[0].lower() if cause.split()[0] != 'Java' else 'J'}{cause[1:]}"


def not_transferred(path: str) -> str:
    return f"{inert(path)} is on the access point, but the job was not given it under that name."


def also_absent(folder: str) -> str:
    return f"It is not in {inert(folder)} on the access point either."


def node_level(level: str, is_highest: bool) -> str:
    doubt = ", the highest, so the instruction may be a newer one still, or the program's own trap" * is_highest
    return f"Its node's Microarch is {inert(level)}{doubt}."


def requirement(clause: str) -> str:
    """It adds to the requirements that the submit file has above it."""
    return f"requirements = ($(requirements:true)) && {clause}"


# Why a job's stderr is no evidence.
NO_AD = "Its stderr was not read, as its schedd did not give its ad."
NOT_KEPT = "Its stderr was not kept. To keep the next, write: error = job.$(Cluster).$(Process).err"


def sent_elsewhere(destination: str) -> str:
    return f"Its stderr was sent to {inert(destination)}, and was not read."


def still_spooled(command: str) -> str:
    return f"It was spooled, and its stderr is still with the schedd. Fetch it with: {command}"


def unreadable(reason: str) -> str:
    return f"Its stderr was not read: {reason}."


def from_another_run(path: str, earlier: bool) -> str:
    when = "before this run began" if earlier else "after this run ended"
    return f"Its stderr, {inert(path)}, was last written {when}, so it was not used."


def shared(path: str, jobs: int) -> str:
    return (
        f"Its stderr, {inert(path)}, was also written by {counted(jobs, 'other job')}, so it was not used. "
        "To give each its own, write: error = job.$(Cluster).$(Process).err"
    )
