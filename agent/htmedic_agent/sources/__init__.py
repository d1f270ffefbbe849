"""Where a run's figures come from. A file that cannot be read leaves its figures None and spoils nothing else."""

from typing import NamedTuple, Protocol


class Counters(NamedTuple):
    """The middle of a Sample, in its order, and `limit_ooms`."""

    flags: int = 0
    cpu_user_ms: int | None = None
    cpu_system_ms: int | None = None
    demand_kib: int | None = None
    cache_kib: int | None = None
    peak_kib: int | None = None
    limit_kib: int | None = None
    swap_kib: int | None = None
    oom_kills: int | None = None
    limit_hits: int | None = None
    read_kib: int | None = None
    written_kib: int | None = None
    cpu_pressure_ms: int | None = None
    memory_pressure_ms: int | None = None
    io_pressure_ms: int | None = None
    limit_ooms: int | None = None


class Source(Protocol):
    kind: str

    def pids(self) -> list[int] | None:
        """None once the run is over."""

    def counters(self) -> Counters: ...

    def close(self) -> None: ...


class Rising:
    """Makes a counter of a sum over processes, which falls when one of them ends. Progress after that must still show."""

    def __init__(self) -> None:
        self.total = self._last = 0

    def take(self, current: int) -> int:
        self.total += max(0, current - self._last)
        self._last = current
        return self.total
