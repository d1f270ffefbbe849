"""The bodies of events in the text format. Each reader is given what follows the header's date."""

import re
from collections.abc import Callable

from htmedic_protocol.eventlog.events import Code, Event

_N = r"(-?\d{1,18})"
_ALIAS = re.compile(r"[?&]alias=([^&>\s]+)")
_ADDRESS = re.compile(r"<(\[[^\]\n]*\]|[^:?>\s]+)")
_SLOT_NAME = re.compile(r"\n\s*SlotName: (\S+)")
_SLOT_MEMORY = re.compile(rf"\n\s*Memory = {_N}")
_TERMINATION = re.compile(rf"\(\d\) (Normal|Abnormal) termination(?: \((?:return value|signal) {_N}\))?")
_CPU = r"(\d{1,9}) (\d\d):(\d\d):(\d\d)"
_RUN_CPU = re.compile(rf"Usr {_CPU}, Sys {_CPU}")
_MEMORY_ROW = re.compile(r"Memory \(MB\) +:([ \d.]*)")
_MEMORY_USAGE = re.compile(rf"\n\s*{_N} +- +MemoryUsage")
_CODES = re.compile(rf"\n\s*Code {_N} Subcode {_N}")
_BYTES_LINE = re.compile(r"\n\s*\d+ +- +Run Bytes")
_EVICTION_REASON = re.compile(r"Run Bytes Received By Job\n((?:(?!\s*Partitionable Resources|\s*\(\d\) ).*\n?)*)")


def host_in(address: str) -> str | None:
    match = _ALIAS.search(address) or _ADDRESS.search(address)
    return match[1] if match else None


def cpu_seconds(usage: str) -> float | None:
    """User plus system time from the first `Usr 0 00:00:02, Sys 0 00:00:01`."""
    match = _RUN_CPU.search(usage)
    if not match:
        return None
    days, hours, minutes, seconds, more_days, more_hours, more_minutes, more_seconds = map(int, match.groups())
    return (((days + more_days) * 24 + hours + more_hours) * 60 + minutes + more_minutes) * 60 + seconds + more_seconds


def _lines_after_first(body: str) -> str | None:
    return " ".join(filter(None, map(str.strip, body.split("\n")[1:]))) or None


def _submit(event: Event, body: str) -> None:
    lines = body.split("\n", 2)
    if len(lines) > 1:
        event.reason = lines[1].strip() or None


def _execute(event: Event, body: str) -> None:
    event.host = host_in(body.partition("\n")[0])
    if match := _SLOT_NAME.search(body):
        event.slot = match[1]
    if match := _SLOT_MEMORY.search(body):
        event.slot_memory_mb = int(match[1])


def _run_ended(event: Event, body: str) -> None:
    if match := _TERMINATION.search(body):
        number = int(match[2]) if match[2] else None
        event.normal = match[1] == "Normal"
        event.exit_code, event.signal = (number, None) if event.normal else (None, number)
    event.cpu_s = cpu_seconds(body)
    if match := _MEMORY_ROW.search(body):
        cells = [int(cell.partition(".")[0][:18] or 0) for cell in match[1].split()]
        if len(cells) >= 3:
            event.usage_mb, event.request_memory_mb, event.slot_memory_mb = cells[:3]
        elif len(cells) == 2:  # the usage cell is blank
            event.request_memory_mb, event.slot_memory_mb = cells


def _evicted(event: Event, body: str) -> None:
    _run_ended(event, body)
    if match := _EVICTION_REASON.search(body):
        _reason(event, "\n" + match[1])


def _image_size(event: Event, body: str) -> None:
    if match := _MEMORY_USAGE.search(body):
        event.usage_mb = int(match[1])


def _reason(event: Event, body: str) -> None:
    if match := _CODES.search(body):
        event.hold_code, event.hold_subcode = int(match[1]), int(match[2])
        body = body[: match.start()]
    event.reason = _lines_after_first(body)


def _shadow_exception(event: Event, body: str) -> None:
    _reason(event, _BYTES_LINE.split(body, 1)[0])


def _title(event: Event, body: str) -> None:
    event.reason = body.partition("\n")[0].strip() or None


READERS: dict[int, Callable[[Event, str], None]] = {
    Code.SUBMIT: _submit,
    Code.EXECUTE: _execute,
    Code.EXECUTABLE_ERROR: _title,
    Code.EVICTED: _evicted,
    Code.TERMINATED: _run_ended,
    Code.IMAGE_SIZE: _image_size,
    Code.SHADOW_EXCEPTION: _shadow_exception,
    Code.ABORTED: _reason,
    Code.HELD: _reason,
    Code.RELEASED: _reason,
    Code.REMOTE_ERROR: _reason,
    Code.RECONNECT_FAILED: _reason,
}
