"""Turns log text into events. What cannot be read is skipped and counted, and reading goes on at the next event."""

import re
from datetime import tzinfo

from htmedic_protocol.eventlog.ad_forms import read_json, read_xml
from htmedic_protocol.eventlog.events import Event
from htmedic_protocol.eventlog.text_form import READERS
from htmedic_protocol.eventlog.times import Calendar

_ID = r"(\d{3}) \((-?\d{1,10})\.(-?\d{1,10})\.-?\d+\) "
_HEADER = re.compile(_ID + r"([\d/-]+[ T]\d\S*) ?", re.ASCII)
_START = re.compile(r'\n(?=\d{3} \(-?\d+\.-?\d+\.-?\d+\) |\{\s*"|<c>)', re.ASCII)
_TERMINATOR = re.compile(r"\n\.\.\.[ \t]*(?=\n|\Z)")
_XML_PROLOG = re.compile(r"<\?xml[^>]*>|<!DOCTYPE[^>]*>|</?classads>")
_KEPT_PROBLEMS = 20


class EventParser:
    """Parses consecutive pieces of one log. See `Calendar` for `zone` and `written`."""

    def __init__(self, zone: tzinfo | None = None, written: float | None = None) -> None:
        self.calendar = Calendar(zone, written)
        self.skipped = 0
        self.problems: list[str] = []  # the start of the first few pieces that were skipped

    def parse(self, data: bytes) -> list[Event]:
        """`data` must end where an event ends."""
        text = data.decode("utf-8", "replace")
        if "\r" in text:
            text = text.replace("\r\n", "\n")
        if "\ufeff" in text or "\0" in text:  # byte-order marks, and the hole that a crash leaves in a file
            text = text.replace("\ufeff", "").replace("\0", "")
        events: list[Event] = []
        time_of, header, readers = self.calendar.time_of, _HEADER.match, READERS
        for piece in _START.split(text):
            match = header(piece)
            if match is None:
                self._read_other(piece, events)
                continue
            end = piece.find("\n...")
            if end < 0 or end != len(piece) - 4:
                end = self._find_end(piece)
                if end < 0:
                    self._read_torn(piece, events)
                    continue
            code, cluster, proc, stamp = match.groups()
            try:
                event = Event(int(code), int(cluster), int(proc), time_of(stamp))
            except ValueError:
                self._skip(piece)
                continue
            if reader := readers.get(event.code):
                reader(event, piece[match.end() : end])
            events.append(event)
            if end + 5 < len(piece):
                self._read_torn(piece[end + 4 :], events)
        return events

    @staticmethod
    def _find_end(piece: str) -> int:
        match = _TERMINATOR.search(piece)
        return match.start() if match else -1

    def _read_other(self, piece: str, events: list[Event]) -> None:
        reader = read_json if piece.startswith("{") else read_xml if piece.startswith("<c>") else None
        if reader:
            try:
                event, piece = reader(piece, self.calendar)
                events.append(event)
            except ValueError:
                pass
        self._read_torn(piece, events)

    def _read_torn(self, piece: str, events: list[Event]) -> None:
        """Count what is no event. A writer that died in mid-line leaves the next event's header on that line."""
        match = _HEADER.search(piece, 1)
        if match and self._find_end(piece[match.start() :]) >= 0 and not _HEADER.search(piece, match.end()):
            self._skip(piece[: match.start()])
            events += self.parse(piece[match.start() :].encode())
        else:
            self._skip(piece)

    def _skip(self, piece: str) -> None:
        piece = _XML_PROLOG.sub("", piece).strip()
        if piece and piece != "...":
            self.skipped += 1
            if len(self.problems) < _KEPT_PROBLEMS:
                self.problems.append(piece[:80].partition("\n")[0])
