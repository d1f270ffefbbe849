"""Where events end, in any of the three formats."""

import re

MAX_EVENT_BYTES = 1 << 20

# A line of three dots; a closing brace or tag at the start of a line; JSON or XML written on one line.
_END = re.compile(rb"^(?:\.\.\.[ \t]*|\}|</c>|\{.*\}|<c>.*</c>)\r?\n", re.MULTILINE)


def whole_events_end(data: bytes) -> int:
    """The offset just past the last complete event, or 0."""
    window = 4096
    while True:
        start = max(0, len(data) - window)
        end = 0
        for match in _END.finditer(data, start):
            end = match.end()
        if end or not start:
            return end
        window *= 16


def first_event_end(data: bytes) -> int:
    match = _END.search(data)
    return match.end() if match else 0
