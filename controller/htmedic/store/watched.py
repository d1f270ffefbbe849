"""When the controller was running and in sync. The report knows by this which times its sums cover."""

from htmedic.store.database import Database, read_meta

WATCHED = "watched"  # its key in `meta`
_MOST_SPANS = 200  # older ones are forgotten, and their time then counts as not watched
_BLINK_S = 10
_FROZEN_S = 60  # between two ticks of a controller that is running

Span = tuple[float, float]


def read_watched(db: Database) -> list[Span]:
    """In order, and apart."""
    return [(began, ended) for began, ended in read_meta(db, WATCHED, [])]


def last_watched(spans: list[Span], time: float) -> float:
    """That time itself, unless it lies in a gap: then the gap's beginning."""
    ended = next((ended for began, ended in reversed(spans) if began <= time), time)
    return ended if time - ended > _FROZEN_S else time


class Watched:
    def __init__(self, db: Database) -> None:
        self._spans, self._unbroken = read_watched(db), False

    def interrupt(self) -> None:
        self._unbroken = False

    def until(self, now: float) -> list[Span]:
        """All the spans, to be stored."""
        spans = self._spans
        while spans and spans[-1][0] > now:  # the clock has been set back
            spans.pop()
            self._unbroken = False
        goes_on = spans and now - spans[-1][1] <= (_FROZEN_S if self._unbroken else _BLINK_S)
        spans.append((spans.pop()[0] if goes_on else now, now))
        self._spans, self._unbroken = spans[-_MOST_SPANS:], True
        return list(self._spans)
