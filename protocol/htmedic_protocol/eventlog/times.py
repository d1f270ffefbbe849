"""Event dates, which may lack a year and a zone."""

import re
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

_STAMP = re.compile(
    r"(?:(\d{4})-(\d\d)-(\d\d)[ T]|(\d\d)/(\d\d)(?:/(\d{4}|\d\d))? )"
    r"(\d\d):([0-5]\d):((?:[0-5]\d|60)(?:\.\d+)?)(Z|[+-]\d\d:?\d\d)?",
    re.ASCII,
)
_DAY_S = 86400
_INTO_HOUR = {f"{second // 60:02}:{second % 60:02}": second for second in range(3600)}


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
        self.latest: float | None = None  # of the event before
        self._hour: str | None = None  # a date up to its minutes, where nothing about that hour is in doubt
        self._hour_zone = ""
        self._hour_time = 0.0

    def foresee(self, stamp: str) -> None:
        """A later date that tells its year is a better guide to the first than the time of the file, which may be a copy."""
        with suppress(ValueError):
            self.written = Calendar(self.zone, self.written).time_of(stamp)

    def time_of(self, stamp: str) -> float:
        """Raises ValueError for something that is no date."""
        if stamp[:-5] == self._hour and not self._hour_zone and (seconds := _INTO_HOUR.get(stamp[-5:])) is not None:
            self.latest = moment = self._hour_time + seconds
            return moment
        match = _STAMP.fullmatch(stamp)
        if not match:
            raise ValueError(f'"{stamp}" is not a date')
        hour, zone, minute_s = stamp[: match.start(8)], match[10] or "", 60 * int(match[8])
        if hour != self._hour or zone != self._hour_zone:
            try:
                self._hour_time, self._hour, self._hour_zone = self._start_of_minute(match) - minute_s, None, zone
                if zone or self._clocks_keep_still(self._hour_time):
                    self._hour = hour
            except (OverflowError, OSError):
                raise ValueError(f'"{stamp}" is not a date') from None
        self.latest = moment = self._hour_time + minute_s + float(match[9])
        return moment

    def _clocks_keep_still(self, moment: float) -> bool:
        before, after = (datetime.fromtimestamp(moment + step, UTC).astimezone(self.zone) for step in (-7200, 7200))
        return before.utcoffset() == after.utcoffset()

    def _start_of_minute(self, match: re.Match[str]) -> float:
        rest = (int(match[2] or match[4]), int(match[3] or match[5]), int(match[7]), int(match[8]))
        zone = self.zone
        if match[10]:
            zone = UTC if match[10] == "Z" else datetime.strptime(match[10], "%z").tzinfo
        written, latest = self.written or time.time(), self.latest
        if year := match[1] or match[6]:
            return self._moment(int(year) + (2000 if len(year) == 2 else 0), rest, zone, written)
        candidates = []
        around = time.gmtime(written if latest is None else latest).tm_year
        for candidate in range(around - (8 if rest[:2] == (2, 29) else 1), around + 2):
            with suppress(ValueError):
                candidates.append(self._moment(candidate, rest, zone, written))
        if not candidates:
            raise ValueError(f'"{match[0]}" is not a date')
        if latest is None:
            return max(moment for moment in candidates if moment <= written + _DAY_S)
        # Logs run forwards, though writers' clocks disagree a little, and people join logs in any order.
        onward = [moment for moment in candidates if latest - 30 * _DAY_S <= moment <= written + _DAY_S]
        return onward[0] if onward else min(candidates, key=lambda moment: abs(moment - latest))

    def _moment(self, year: int, rest: tuple[int, int, int, int], zone: tzinfo | None, written: float) -> float:
        moment = datetime(year, *rest, tzinfo=zone)
        first, second = moment.timestamp(), moment.replace(fold=1).timestamp()
        if second <= first:
            return first
        # The hour that happens twice when daylight saving time ends.
        if self.latest is None:
            return second if 0 <= written - second < 300 else first
        return second if first < self.latest - 300 else first
