"""One of `record`'s samples as text, in the form that record_job.py prints, or as a line of JSON."""

import json
import pwd
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from htmedic_protocol.messages import Process, ProcessFlag
from htmedic_protocol.metrics import METRICS, Sample, SampleFlag
from htmedic_protocol.text import printable

_RULE = "####"


class Reading(NamedTuple):
    time: float
    job: str | None
    slot: str
    root_pid: int
    source: str
    started_s: float
    sample: Sample
    processes: list[Process] | None
    total_processes: int
    ad: dict[str, str] | None = None

    def usage(self) -> tuple[float | None, float | None]:
        """CPU seconds, and the cores that they amount to since the job started."""
        if self.sample.cpu_ms is None:
            return None, None
        used_s = self.sample.cpu_ms / 1000
        return used_s, used_s / max(self.time - self.started_s, 0.01)


def as_text(reading: Reading, with_usage: bool, with_gpus_and_disk: bool = False) -> str:
    lines = [
        _RULE,
        f"timestamp {reading.time}",
        time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(reading.time)),
        f"GlobalJobID {reading.job or 'unknown'}",
        f"RootPid {reading.root_pid}",
        reading.source if reading.source.startswith("cgroup") else "cgroup none",
        _RULE,
    ]
    if reading.processes is not None:
        lines += [*_ps_lines(reading, reading.processes), _RULE]
    if with_usage:
        used, share = ("unknown" if figure is None else f"{figure:.2f}" for figure in reading.usage())
        lines += [f"cgroup_usage={used} cgroup_pcpu={share}", _RULE]
    if with_gpus_and_disk:
        lines += [*_gpu_and_disk_lines(reading.sample), _RULE]
    if reading.ad is not None:
        lines += [*(f"{name} = {source}" for name, source in reading.ad.items()), _RULE]
    return "\n".join(map(printable, lines))


def as_json(reading: Reading) -> str:
    used_s, share = reading.usage()
    found: dict[str, object] = {
        "timestamp": reading.time,
        "global_job_id": reading.job,
        "slot": reading.slot,
        "root_pid": reading.root_pid,
        "source": reading.source,
        "approximate": bool(reading.sample.flags & SampleFlag.APPROXIMATE),
        "cgroup_usage": used_s,
        "cgroup_pcpu": share and round(share, 4),
        **{name: getattr(reading.sample, name) for name in METRICS},
        "gpu_ids": reading.sample.gpu_ids.split(",") if reading.sample.gpu_ids else None,
    }
    if reading.processes is not None:
        found["processes"] = [
            {
                "pid": each.pid,
                "parent": each.parent,
                "user": _user(each.uid),
                "elapsed_s": round(_elapsed_s(reading, each), 2),
                "cpu_s": each.cpu_ms / 1000,
                "rss_kib": each.rss_kib,
                "orphan": bool(each.flags & ProcessFlag.ORPHAN),
                "escaped": bool(each.flags & ProcessFlag.ESCAPED),
                "command": each.command,
            }
            for each, _ in _forest(reading.processes, reading.root_pid)
        ]
    if reading.ad is not None:
        found["classad"] = reading.ad
    return json.dumps(found)


def _gpu_and_disk_lines(sample: Sample) -> Iterator[str]:
    def pairs(*fields: str) -> str:
        figures = ((METRICS[name].json_key, METRICS[name].unit.for_json(getattr(sample, name))) for name in fields)
        return " ".join(f"{key}={'unknown' if figure is None else figure}" for key, figure in figures)

    if sample.gpu_ids:
        yield f"gpu_ids={sample.gpu_ids} {pairs('gpus_busy_milli', 'gpu_peak_kib', 'gpu_age_ms')}"
    yield pairs("disk_kib", "disk_limit_kib", "disk_age_ms")


def _forest(processes: Sequence[Process], root_pid: int) -> Iterator[tuple[Process, str]]:
    """Depth first, each with the branches that ps draws before it. Orphans follow the root's family."""
    pids, children = {each.pid for each in processes}, defaultdict(list)
    for each in processes:
        children[each.parent if each.parent in pids and each.pid != root_pid else None].append(each)
    tops = sorted(children[None], key=lambda each: each.pid != root_pid)
    waiting = [(each, "", "") for each in reversed(tops)]
    while waiting:
        process, branch, trunk = waiting.pop()
        yield process, branch
        for place, child in enumerate(reversed(children[process.pid])):
            waiting.append((child, trunk + " \\_ ", trunk + (" |  " if place else "    ")))


def _ps_lines(reading: Reading, processes: Sequence[Process]) -> Iterator[str]:
    layout = "{:>7} {:<8} {:>11} {:>8} {:>4} {}".format
    yield layout("PID", "USER", "ELAPSED", "TIME", "%CPU", "CMD")
    for each, branch in _forest(processes, reading.root_pid):
        elapsed_s = _elapsed_s(reading, each)
        times = _span(elapsed_s).removeprefix("00:"), _span(each.cpu_ms / 1000)
        yield layout(each.pid, _user(each.uid), *times, f"{each.cpu_ms / 10 / elapsed_s:.1f}", branch + each.command)
    if reading.total_processes > len(processes):
        yield f"and {reading.total_processes - len(processes)} smaller processes"


def _elapsed_s(reading: Reading, process: Process) -> float:
    return max(reading.sample.time_ms - process.started_ms, 10) / 1000


def _span(seconds: float) -> str:
    days, rest = divmod(int(seconds), 86400)
    return f"{days}-" * bool(days) + f"{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"


def _user(uid: int | None) -> str:
    try:
        return "?" if uid is None else pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)
