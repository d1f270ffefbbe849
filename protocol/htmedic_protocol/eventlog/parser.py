"""Turns log text into events. What cannot be read is skipped and counted, and reading goes on at the next event."""

import re
from datetime import tzinfo
from functools import cache

from htmedic_protocol.eventlog.ad_forms import read_json, read_xml
from htmedic_protocol.eventlog.events import Code, Event
from htmedic_protocol.eventlog.text_form import READERS
from htmedic_protocol.eventlog.times import Calendar

_JOB = r"\((-?\d{1,10})\.(-?\d{1,10})\.-?\d++\)"
_HEADER = rf"(\d\d\d) {_JOB} ([\d/-]++[ T]\d\d:\d\d:\d\S*+)"
_TEXT_START = r"\d\d\d \(-?\d+\.-?\d+\.-?\d+\) "
_TERMINATOR = r"\.\.\.[ \t]*+(?:\n|\Z)"
# Either a whole event in the text format, or whatever lies before the next line that could start an event.
_PIECES = re.compile(
    rf"{_HEADER}(.*+(?:\n\t.*+|\n(?!\t|{_TERMINATOR}|{_TEXT_START}).*+)*)\n{_TERMINATOR}"
    rf'|(\n|.++(?:\n(?!{_TEXT_START}|\{{\s*"|<c>).*+)*\n?)',
    re.ASCII,
)
_ANY_HEADER = re.compile(_HEADER, re.ASCII)
_TELLS_THE_YEAR = re.compile(r"\n\d\d\d \(\S+\) ((?:\d{4}-\d\d-\d\d[ T]|02/29 )\S+)", re.ASCII)
_WHOLE_JOB = re.compile(_JOB, re.ASCII)
_XML_PROLOG = re.compile(r"<\?xml[^>]{0,200}>|<!DOCTYPE[^>]{0,200}>|</?classads>")
_CODES = {f"{code:03}": (code, READERS.get(code)) for code in range(1000)}
_WITHOUT_USERS_TEXT = (Code.EXECUTE, Code.TERMINATED, Code.IMAGE_SIZE, Code.FILE_TRANSFER)
_KEPT_PROBLEMS = 20
_KEPT_IDS = 5000  # more would not stay in the processor's cache


@cache
def _numbers_outside(wanted: frozenset[int] | None) -> frozenset[str]:
    return frozenset(number for number, (code, _) in _CODES.items() if wanted is not None and code not in wanted)


def _job_id(text: str) -> tuple[int, int]:
    match = _WHOLE_JOB.fullmatch(text)
    if match is None:
        raise ValueError(f"{text} is no job id")
    return int(match[1]), int(match[2])


class EventParser:
    """Parses consecutive pieces of one log. See `Calendar` for `zone` and `written`.

    To save time, events whose codes are not `wanted` may be counted and left out. A job's first event never is.
    """

    def __init__(
        self, zone: tzinfo | None = None, written: float | None = None, wanted: frozenset[int] | None = None
    ) -> None:
        self.calendar = Calendar(zone, written)
        self.events = 0
        self.skipped = 0
        self.problems: list[str] = []  # the start of the first few pieces that were skipped
        self._unwanted = _numbers_outside(wanted)
        self._ids: dict[str, tuple[int, int]] = {}

    def parse(self, data: bytes) -> list[Event]:
        """`data` must end where an event ends."""
        text = data.decode("utf-8", "replace")
        if "\r" in text:
            text = text.replace("\r\n", "\n").removesuffix("\r")
        if "\ufeff" in text or "\0" in text:  # byte-order marks, and the hole that a crash leaves in a file
            text = text.replace("\ufeff", "").replace("\0", "")
        if self.calendar.latest is None and (dated := _TELLS_THE_YEAR.search(text)):
            self.calendar.foresee(dated[1])
        events: list[Event] = []
        *pieces, last = text.split("\n...\n")
        self._read_tidy(pieces, events)
        self._read(last, events)
        self.events += len(events)
        return events

    def _read_tidy(self, pieces: list[str], events: list[Event]) -> None:
        """Most of what a long log costs. Any piece that is not one event, as HTCondor writes it, goes to `_read`."""
        if len(self._ids) > _KEPT_IDS:
            self._ids.clear()
        time_of, codes, ids, unwanted = self.calendar.time_of, _CODES, self._ids, self._unwanted
        last_day = last_clock = ""
        time, left_out = 0.0, 0
        for piece in pieces:
            try:
                number, job, day, clock, body = piece.split(" ", 4)
                if ".000)" in body:
                    raise ValueError("perhaps two events")
                known = ids.get(job)
                if known and number in unwanted:
                    left_out += 1
                    continue
                code, reader = codes[number]
                if clock != last_clock or day != last_day or not day:
                    time, last_day, last_clock = time_of(f"{day} {clock}"), day, clock
                if known is None:
                    known = ids[job] = _job_id(job)
            except (KeyError, ValueError):
                self._read(piece + "\n...\n", events)
                last_day = ""
                continue
            cluster, proc = known
            event = Event(code, cluster, proc, time)
            if reader:
                reader(event, body)
            events.append(event)
        self.events += left_out

    def _read(self, text: str, events: list[Event]) -> None:
        for match in _PIECES.finditer(text):
            number, cluster, proc, stamp, body, other = match.groups()
            if other:
                self._read_other(other, events)
                continue
            code, reader = _CODES[number]
            try:
                if self._is_torn(code, body):
                    raise ValueError("two events")
                event = Event(code, int(cluster), int(proc), self.calendar.time_of(stamp))
            except ValueError:
                self._read_torn(match[0], events)
                continue
            if reader:
                reader(event, body)
            events.append(event)

    def _is_torn(self, code: int, body: str) -> bool:
        """A header inside a reason may be a user's quotation, so it is counted and never taken for an event."""
        inner = _ANY_HEADER.search(body)
        if inner is None or code == Code.GENERIC:
            return False
        if code in _WITHOUT_USERS_TEXT or "\n" not in body[: inner.start()]:
            return True
        self._skip(body[inner.start() :])
        return False

    def _read_other(self, piece: str, events: list[Event]) -> None:
        reader = read_json if piece.startswith("{") else read_xml if piece.startswith("<c>") else None
        if reader:
            try:
                event, piece = reader(piece, self.calendar)
                events.append(event)
            except ValueError:
                pass
        if piece and not piece.isspace():
            self._read_torn(piece, events)

    def _read_torn(self, piece: str, events: list[Event]) -> None:
        """Count what is no event. A writer that died in mid-line leaves the next event's header on that line."""
        match = _ANY_HEADER.search(piece, 1)
        if match and not _ANY_HEADER.search(piece, match.end()):
            self._skip(piece[: match.start()])
            self._read(piece[match.start() :], events)
        else:
            self._skip(piece)

    def _skip(self, piece: str) -> None:
        piece = _XML_PROLOG.sub("", piece).strip()
        if piece and piece != "...":
            self.skipped += 1
            if len(self.problems) < _KEPT_PROBLEMS:
                self.problems.append(piece[:80].partition("\n")[0])
