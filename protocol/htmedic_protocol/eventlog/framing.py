"""Where events end, in any of the three formats."""

import re

MAX_EVENT_BYTES = 1 << 20

# A line of three dots; a closing brace or tag at the start of a line; JSON or XML written on one line.
_END = re.compile(rb"^(?:(\.\.\.)|\}|</c>|(?:\xef\xbb\xbf)?(?:\{.*\}|<c>.*</c>))[ \t]*\r?\n", re.MULTILINE)


def whole_events_end(data: bytes) -> int:
    """The offset just past the last complete event, or 0."""
    window = 4096
    while True:
        start = previous = max(0, len(data) - window)
        end = 0
        for match in _END.finditer(data, start):
            # A reason in the text format can hold a line of JSON, which ends nothing.
            if match[1] or data.find(b"EventTypeNumber", previous, match.end()) >= 0:
                end = match.end()
            previous = match.end()
        if end or not start:
            return end
        window *= 16


def lacks_only_a_newline(data: bytes) -> bool:
    return whole_events_end(data + b"\n") > len(data)


def first_event_end(data: bytes) -> int:
    match = _END.search(data)
    return match.end() if match else 0
