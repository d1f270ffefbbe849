"""Event dates, which may lack a year and a zone."""

import re
import time
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

_STAMP = re.compile(
    r"(?:(\d{4})-(\d\d)-(\d\d)[ T]|(\d\d)/(\d\d)(?:/(\d{4}|\d\d))? )(\d\d):(\d\d):(\d\d(?:\.\d+)?)(Z|[+-]\d\d:?\d\d)?",
    re.ASCII,
)
_DAY_S = 86400


def zone_from(name: str | None, utc_offset_s: int) -> tzinfo:
    try:
        if name:
            return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        pass
    return timezone(timedelta(seconds=utc_offset_s))


class Calendar:
    """Dates the events of one log, in order: each date settles the doubts of the next.

    `zone` is the writer's, or None for this machine's. `written` is a time at or after the last event.
    """

    def __init__(self, zone: tzinfo | None = None, written: float | None = None) -> None:
        self.zone = zone
        self.written = written
        self._stamp = ""
        self._minute: tuple[str, str | None] = ("", None)
        self._minute_time = 0.0
        self._time: float | None = None

    def time_of(self, stamp: str) -> float:
        """Raises ValueError for something that is no date."""
        if stamp == self._stamp and self._time is not None:
            return self._time
        match = _STAMP.fullmatch(stamp)
        if not match:
            raise ValueError(f'"{stamp}" is not a date')
        minute = (stamp[: match.start(9)], match[10])
        if minute != self._minute:
            self._minute_time = self._start_of_minute(match)
            self._minute = minute
        self._stamp = stamp
        self._time = self._minute_time + float(match[9])
        return self._time

    def _start_of_minute(self, match: re.Match[str]) -> float:
        rest = (int(match[2] or match[4]), int(match[3] or match[5]), int(match[7]), int(match[8]))
        zone = self.zone
        if match[10]:
            zone = UTC if match[10] == "Z" else datetime.strptime(match[10], "%z").tzinfo
        written = self.written or time.time()
        if year := match[1] or match[6]:
            return self._moment(int(year) + (2000 if len(year) == 2 else 0), rest, zone, written)
        candidates = []
        around = time.gmtime(written if self._time is None else self._time).tm_year
        for candidate in range(around - 8, around + 2):  # 29 February can be eight years back
            try:
                candidates.append(self._moment(candidate, rest, zone, written))
            except ValueError:
                continue
        if not candidates:
            raise ValueError(f'"{match[0]}" is not a date')
        if self._time is None:
            return max(moment for moment in candidates if moment <= written + _DAY_S)
        # Logs run forwards, though writers' clocks disagree a little.
        return min((moment for moment in candidates if moment >= self._time - 30 * _DAY_S), default=candidates[-1])

    def _moment(self, year: int, rest: tuple[int, int, int, int], zone: tzinfo | None, written: float) -> float:
        moment = datetime(year, *rest, tzinfo=zone)
        first, second = moment.timestamp(), moment.replace(fold=1).timestamp()
        if second <= first:
            return first
        # The hour that happens twice when daylight saving time ends.
        if self._time is None:
            return second if 0 <= written - second < 300 else first
        return second if first < self._time - 300 else first
