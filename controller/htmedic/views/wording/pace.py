"""What a running job is doing, in words."""

from htmedic.diagnosis.pace import MORE_THAN_A_PAUSE_S, Activity, Pace
from htmedic.diagnosis.peers import UsualRun
from htmedic_protocol.text import counted
from htmedic_protocol.units import format_duration, format_size

_FEW_OF_ITS_CORES = 0.5
_FAR_LONGER = 2
UNMEASURED = "It is running, but there are no fresh samples to say what it is doing."
ONLY_THE_AD = "It is running; with no fresh samples, HTCondor's figures do not say what it is doing now."
PROGRAM_ENDED = "Its program has ended, and HTCondor has yet to report that; it may be transferring its output."
SUSPENDED = "It is suspended, and so does no work."
WHO_SUSPENDS = "If nobody ran condor_suspend, the node's own policy did, and resumes it when it sees fit."
LOOK_INSIDE = "Look at what it writes with condor_tail, or at its processes with condor_ssh_to_job."
LOOK_AT_TRANSFERS = "Look at the size and number of its files, and at the others' transfers with condor_q -io."
NO_CPU_IN_THE_AD = "Its ad has no CPU time for this run yet; that figure can be 20 minutes late."
NO_CGROUP = "It has no cgroup, so work in a container or an orphaned process is not seen."
_LOOK_AT = {
    Pace.WAITING_ON_IO: "Read and write in its scratch folder, in large pieces, and not on a shared file system.",
    Pace.SHORT_OF_MEMORY: "Give the next one a larger request_memory.",
    Pace.THROTTLED: "Look at the node's load with condor_status, and tell the pool's administrators if it lasts.",
    Pace.TOO_MANY_THREADS: "Have it start as many threads or processes as request_cpus, or ask for as many as it starts.",
    Pace.DOING_NOTHING: f"It may wait for a lock, a server or a timer. {LOOK_INSIDE}",
    Pace.MOSTLY_WAITING: f"Waits for the network, a lock or a timer are not measured. {LOOK_INSIDE}",
}


def cause(pace: Pace, seen: Activity, cpus: int) -> str:
    asked = f"the {counted(cpus, 'core')} that it asked for"
    probably = " probably" * (seen.io_pressure is None)
    if pace is Pace.COMPUTING:
        few = seen.cores <= _FEW_OF_ITS_CORES * cpus
        return f"It is computing, but on only {seen.cores:.1f} of {asked}." if few else f"It is computing, on {asked}."
    if pace is Pace.DOING_NOTHING and seen.span_s < MORE_THAN_A_PAUSE_S:
        return (
            f"It used no CPU in the last {format_duration(seen.span_s)}, which is too short to tell more than a pause."
        )
    return {
        Pace.ON_ITS_GPU: "It is computing on its GPU.",
        Pace.WAITING_ON_IO: f"It is{probably} waiting on I/O.",
        Pace.SHORT_OF_MEMORY: f"It is{probably} slowed by a shortage of memory.",
        Pace.THROTTLED: f"It is{probably} throttled: it is ready to run, but gets less CPU time than it asked for.",
        Pace.TOO_MANY_THREADS: f"It runs more threads or processes than {asked}.",
        Pace.DOING_NOTHING: f"It is doing nothing: it uses no CPU{' and does no I/O' * (seen.io_mb_s is not None)}.",
        Pace.MOSTLY_WAITING: "It uses little CPU, and the samples do not say what it waits for.",
    }[pace]


def look_at(pace: Pace) -> str | None:
    return _LOOK_AT.get(pace)


def stalled(quiet_s: float | None) -> str:
    return "It has stalled, with no CPU time and no I/O" + (
        f" for at least {format_duration(quiet_s)}." if quiet_s else "."
    )


def measured(seen: Activity, pace: Pace) -> list[str]:
    used = f"In the last {format_duration(seen.span_s)} it used {seen.cores:.2f} cores"
    used += "; its I/O is not measured" if seen.io_mb_s is None else f", with {seen.io_mb_s:.1f} MB of I/O a second"
    told = [used + ("." if seen.gpus_busy is None else f", and kept {seen.gpus_busy:.2f} GPUs busy.")]
    waits = {"a core": seen.cpu_pressure, "memory": seen.memory_pressure, "I/O": seen.io_pressure}
    if known := [f"{share:.0%} for {name}" for name, share in waits.items() if share is not None]:
        told.append(f"Of that time it waited {', '.join(known)}.")
    elif pace not in (Pace.COMPUTING, Pace.ON_ITS_GPU, Pace.DOING_NOTHING):
        told.append("Its node does not measure what jobs wait for; that takes cgroup v2 with pressure figures.")
    if pace is Pace.SHORT_OF_MEMORY and seen.memory_mb is not None:
        limit = f" against a limit of {format_size(seen.limit_mb)}" if seen.limit_mb else ""
        swap = f", with {format_size(seen.swap_mb)} in swap" if seen.swap_mb else ""
        told.append(f"It needs {format_size(seen.memory_mb)}{limit}{swap}.")
    if pace in (Pace.TOO_MANY_THREADS, Pace.THROTTLED) and seen.threads:
        ready = f"; at each look, at least {seen.runnable} could run" if seen.runnable else ""
        told.append(f"Its working processes have {counted(seen.threads, 'thread')}{ready}.")
    if pace is Pace.WAITING_ON_IO and seen.blocked:
        told.append("At each look, a process was waiting for a disk or a file server (state D).")
    return told


def beside_its_siblings(running_s: float, usual: UsualRun | None) -> list[str]:
    if usual is None:
        return []
    took = f"took {format_duration(usual.median_s)}"
    if usual.jobs > 1:
        took += f" as a rule and {format_duration(usual.longest_s)} at most"
    cores = "" if usual.cores is None else f", on {usual.cores:.2f} cores"
    longer = ", far longer" if running_s > _FAR_LONGER * usual.longest_s else ""
    return [
        f"Its {counted(usual.jobs, 'completed sibling')} {took}{cores}; it has run for {format_duration(running_s)}{longer}."
    ]


def transferring(direction: str, queued: bool) -> str:
    doing = "waiting its turn to transfer" if queued else "transferring"
    return f"It is {doing} its {direction}; its program has {'not started' if direction == 'input' else 'ended'}."


def since(span_s: float) -> str:
    return f"That began {format_duration(span_s)} ago."


def cpu_in_the_ad(cpu_s: int, over_s: float, age_s: float) -> str:
    text = f"Its ad shows {format_duration(cpu_s)} of CPU time in its first {format_duration(over_s)}"
    return f"{text}, or {cpu_s / over_s:.2f} cores; that figure is at least {format_duration(age_s)} old."
