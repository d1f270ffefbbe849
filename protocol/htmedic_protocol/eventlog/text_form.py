"""The bodies of events in the text format. Each reader is given what follows the header's date."""

import re
from collections.abc import Callable

from htmedic_protocol.eventlog.events import Code, Event
from htmedic_protocol.eventlog.notes import note_in_lines

# Every pattern starts with fixed text, which the engine finds far faster than anything else.
_N = r"(-?\d{1,18})"
_ALIAS = re.compile(r"alias=(?<=[?&]alias=)([^&>\s]+)")
_ADDRESS = re.compile(r"<(\[[^\]\n]*\]|[^:?>\s]+)")
_SLOT_NAME = re.compile(r"SlotName: (\S+)")
_SLOT_MEMORY = re.compile(rf"Memory = (?<=\sMemory = ){_N}")
_PLAIN_START = re.compile(
    r"Job executing on host: <[\d.:]++\?addrs=[^&=\n]*+&alias=([^&>\s]++).*+\n\tSlotName: (\S++)\n"
    r'\tCondorScratchDir = "[^ \n]*+\n\tCpus = \d++\n\tDisk = \d++\n(?:\tGPUs = \d++\n)?\tMemory = (\d{1,18})'
)
_TERMINATION = re.compile(
    rf"ormal termination(?:(?<=\) (N)ormal termination)|(?<=\) Abnormal termination))(?: \([a-z ]+{_N}\))?"
)
_CPU = r"(\d{1,9}) (\d\d):(\d\d):(\d\d)"
_RUN_CPU = re.compile(rf"Usr {_CPU}, Sys {_CPU}", re.ASCII)
_PLAIN_EXIT = re.compile(
    rf"Job terminated\.\n\t\(1\) Normal termination \(return value {_N}\)\n\t\t{_RUN_CPU.pattern}", re.ASCII
)
_CELL = r"(\d{1,18})(?:\.\d*)?"
_MEMORY_ROW = re.compile(rf"Memory \(MB\) +: *(?:{_CELL} +)?{_CELL} +{_CELL}")
_DISK_USAGE = re.compile(rf"Disk \(KB\) +: *{_CELL} +{_CELL} +{_CELL}")
_MEMORY_USAGE = re.compile(rf"\n[ \t]*{_N} +- +MemoryUsage")
_CODES = re.compile(rf"\n[ \t]*Code {_N} Subcode {_N}\s*\Z")
_BYTES_LINE = re.compile(r"\n[ \t]*\d+ +- +Run Bytes")
_EXIT_LINE = re.compile(r"\n[ \t]*(?:\(\d\) |Code \d+ Subcode ).*")
_VACATE_CODES = re.compile(rf"(?:\A ?Job was evicted\. |\n[ \t]*)Code {_N} Subcode {_N}")
_ERROR_SLOT = re.compile(r" ?Error from starter on (\S+):")
_TWO_DIGITS = {f"{number:02}": number for number in range(100)}


def host_in(address: str) -> str | None:
    match = _ALIAS.search(address) or _ADDRESS.search(address)
    return match[1] if match else None


def cpu_seconds(usage: str) -> float | None:
    """User plus system time from the first `Usr 0 00:00:02, Sys 0 00:00:01`."""
    match = _RUN_CPU.search(usage)
    return _seconds(match.groups()) if match else None


def _seconds(spans: tuple[str, ...]) -> int:
    days, hours, minutes, seconds, more_days, more_hours, more_minutes, more_seconds = spans
    value = _TWO_DIGITS
    total = (value[hours] + value[more_hours]) * 3600 + (value[minutes] + value[more_minutes]) * 60
    total += value[seconds] + value[more_seconds]
    return total if days == more_days == "0" else total + (int(days) + int(more_days)) * 86400


def one_line(text: str) -> str | None:
    text = text.strip()
    return " ".join(filter(None, map(str.strip, text.split("\n")))) if "\n" in text else text or None


def _submit(event: Event, body: str) -> None:
    if "\n" in body:
        notes = body.partition("\n")[2].lstrip()
        if notes.startswith("["):
            event.reason = note_in_lines([line.strip() for line in notes.split("\n")])
        else:
            event.reason = notes.partition("\n")[0].rstrip() or None


def _execute(event: Event, body: str) -> None:
    if match := _PLAIN_START.match(body):
        event.host, event.slot, memory_mb = match.groups()
        event.slot_memory_mb = int(memory_mb)
        return
    title, _, rest = body.partition("\n")
    event.host = host_in(title) or title.partition("host:")[2].strip() or None  # a grid job names its site
    if rest:
        if match := _SLOT_NAME.search(rest):
            event.slot = match[1]
        if match := _SLOT_MEMORY.search(rest):
            event.slot_memory_mb = int(match[1])


def _run_ended(event: Event, body: str) -> None:
    if "ormal termination" in body and (match := _TERMINATION.search(body)):
        event.normal = normal = bool(match[1])
        if match[2] and normal:
            event.exit_code = int(match[2])
        elif match[2]:
            event.signal = int(match[2])
    event.cpu_s = cpu_seconds(body)
    _memory_row(event, body)


def _memory_row(event: Event, body: str) -> None:
    if (row := body.rfind("Memory (MB)")) >= 0 and (match := _MEMORY_ROW.match(body, row)):
        usage, request, allocated = match.groups()
        event.request_memory_mb, event.slot_memory_mb = int(request), int(allocated)
        if usage:
            event.usage_mb = int(usage)
        if disk := _DISK_USAGE.search(body, max(0, row - 200)):
            event.disk_usage_kb = int(disk[1])


def _terminated(event: Event, body: str) -> None:
    match = _PLAIN_EXIT.match(body)
    if match is None:
        return _run_ended(event, body)
    found = match.groups()
    event.normal, event.exit_code, event.cpu_s = True, int(found[0]), _seconds(found[1:])
    _memory_row(event, body)


def _evicted(event: Event, body: str) -> None:
    _run_ended(event, body)
    rest = body.partition("Run Bytes Received By Job")[2].partition("Partitionable Resources")[0]
    reason = one_line(_EXIT_LINE.sub("", rest) if event.normal is not None or "Subcode" in rest else rest)
    event.reason = reason and reason.removeprefix("Reason: ")
    if "Subcode" in body and (match := _VACATE_CODES.search(body)) and int(match[1]):
        event.hold_code, event.hold_subcode = int(match[1]), int(match[2])


def _image_size(event: Event, body: str) -> None:
    if match := _MEMORY_USAGE.search(body):
        event.usage_mb = int(match[1])


def _reason(event: Event, body: str) -> None:
    # Only the last line gives the codes: the reason before it is a user's text.
    if match := _CODES.match(body, body.rstrip().rfind("\n")):
        event.hold_code, event.hold_subcode = int(match[1]), int(match[2])
        body = body[: match.start()]
    event.reason = one_line(body.partition("\n")[2])


def _remote_error(event: Event, body: str) -> None:
    _reason(event, body)
    if match := _ERROR_SLOT.match(body):
        event.slot = match[1]


def _shadow_exception(event: Event, body: str) -> None:
    _reason(event, _BYTES_LINE.split(body, 1)[0])


def _title(event: Event, body: str) -> None:
    event.reason = body.partition("\n")[0].strip() or None


READERS: dict[int, Callable[[Event, str], None]] = {
    Code.SUBMIT: _submit,
    Code.EXECUTE: _execute,
    Code.EXECUTABLE_ERROR: _title,
    Code.EVICTED: _evicted,
    Code.TERMINATED: _terminated,
    Code.IMAGE_SIZE: _image_size,
    Code.SHADOW_EXCEPTION: _shadow_exception,
    Code.ABORTED: _reason,
    Code.HELD: _reason,
    Code.RELEASED: _reason,
    Code.REMOTE_ERROR: _remote_error,
    Code.RECONNECT_FAILED: _reason,
    Code.CLUSTER_REMOVE: _reason,
}
