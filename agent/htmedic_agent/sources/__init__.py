"""Where a run's figures come from. A file that cannot be read leaves its figures None and spoils nothing else."""

from typing import Protocol

from htmedic_protocol.metrics import Sample


class Source(Protocol):
    kind: str

    def pids(self) -> list[int] | None:
        """None once the run is over."""

    def read(self) -> Sample:
        """With the figures that this source has. The run fills in the rest, and its own key and the time."""

    def close(self) -> None: ...


class Rising:
    """Makes a counter of a sum over processes, which falls when one of them ends. Progress after that must still show."""

    def __init__(self) -> None:
        self.total = self._last = 0

    def take(self, current: int) -> int:
        self.total += max(0, current - self._last)
        self._last = current
        return self.total
