"""Three clocks: the time of day for what is stored, a steady one for what is timed, and each schedd's for its jobs' ages."""

from typing import NamedTuple

_STEP_S = 5.0


class Now(NamedTuple):
    wall: float
    steady: float  # monotonic

    def on_the_steady_clock(self, wall: float) -> float:
        return self.steady + (wall - self.wall)


class Clocks:
    def __init__(self) -> None:
        self._wall_ahead_s: float | None = None  # of the steady clock, here and below
        self._schedds_ahead_s: dict[str, float] = {}

    def has_stepped(self, now: Now) -> bool:
        """Whether the time of day was set since the last call."""
        before, self._wall_ahead_s = self._wall_ahead_s, now.wall - now.steady
        return before is not None and abs(self._wall_ahead_s - before) > _STEP_S

    def read(self, schedd: str, shown: int, asked: float, now: Now) -> None:
        """The schedd's clock showed this second at some time since `asked`. What agrees with that is left as it is."""
        ahead_s = self._schedds_ahead_s.get(schedd, now.wall - now.steady)
        self._schedds_ahead_s[schedd] = min(max(ahead_s, shown - now.steady), shown + 1 - asked)

    def at_schedd(self, schedd: str, now: Now) -> float:
        ahead_s = self._schedds_ahead_s.get(schedd)
        return now.wall if ahead_s is None else now.steady + ahead_s
