"""A job's cgroup in the unified hierarchy. Totals and limits are on the top directory, also under `.slice`/`.scope`."""

import os
import re

from htmedic_agent.sources.cgroup_folder import CgroupFolder, split_memory, value_of
from htmedic_protocol.metrics import Sample

_IO = re.compile(rb"rbytes=(\d+) wbytes=(\d+)")
_PRESSURE = re.compile(rb"total=(\d+)")
_SETTLING_READS = 8


class CgroupV2:
    kind = "cgroup v2"

    def __init__(self, folder: CgroupFolder) -> None:
        self._folder = folder
        self._reads = 0
        name = os.path.basename(folder.path)
        # Freezing a child does not show in its parent.
        self._scope_events = name.removesuffix(".slice") + ".scope/cgroup.events" if name.endswith(".slice") else None

    def pids(self) -> list[int] | None:
        return self._folder.pids()

    def read(self) -> Sample:
        folder = self._folder
        self._reads += 1
        if self._reads <= _SETTLING_READS:
            folder.retry_missing_files()
        events = folder.read("memory.events")  # first, as the cgroup of a killed job is about to go
        peak_kib = folder.kib("memory.peak")
        cpu, memory = folder.read("cpu.stat"), folder.read("memory.stat")
        devices = _IO.findall(folder.read("io.stat"))
        has_io = bool(devices) or (folder.has("io.stat") and bool(cpu))  # it is empty until the job touches a disk
        frozen = b"frozen 1" in folder.read("cgroup.events")
        frozen = frozen or (self._scope_events is not None and b"frozen 1" in folder.read(self._scope_events))
        demand_kib, cache_kib = split_memory(memory, b"anon ", b"shmem ", b"file ")
        return Sample(
            run=0,
            time_ms=0,
            flags=int(frozen),
            cpu_user_ms=value_of(cpu, b"user_usec ", 1000),
            cpu_system_ms=value_of(cpu, b"system_usec ", 1000),
            demand_kib=demand_kib,
            cache_kib=cache_kib,
            peak_kib=peak_kib,
            limit_kib=folder.kib("memory.max"),
            swap_kib=folder.kib("memory.swap.current"),
            oom_kills=value_of(events, b"oom_kill "),
            limit_hits=value_of(events, b"max "),
            read_kib=sum(int(read) for read, _ in devices) >> 10 if has_io else None,
            written_kib=sum(int(written) for _, written in devices) >> 10 if has_io else None,
            cpu_pressure_ms=self._stalled_ms("cpu.pressure"),
            memory_pressure_ms=self._stalled_ms("memory.pressure"),
            io_pressure_ms=self._stalled_ms("io.pressure"),
            limit_ooms=value_of(events, b"oom "),
        )

    def _stalled_ms(self, name: str) -> int | None:
        match = _PRESSURE.search(self._folder.read(name))  # the first line is "some"
        return int(match[1]) // 1000 if match else None

    def close(self) -> None:
        self._folder.close()
