"""A job's requests, as its submit file names them."""

import math

from htmedic.pool.inspections import DISK, EXECUTE_DURATION, JOB_DURATION, MAX_RETRIES, MEMORY
from htmedic_protocol.units import format_duration, format_size

COMMANDS = {
    MEMORY: "request_memory",
    DISK: "request_disk",
    JOB_DURATION: "allowed_job_duration",
    EXECUTE_DURATION: "allowed_execute_duration",
    MAX_RETRIES: "max_retries",
}


def command(attribute: str) -> str:
    """A site's own attribute is set by its name."""
    return COMMANDS.get(attribute, f"+{attribute}")


def amount(attribute: str, value: float | None) -> str:
    """`value` is in the attribute's own unit."""
    if value is None:
        return "nothing"
    if attribute in (MEMORY, DISK):
        return format_size(value if attribute == MEMORY else _whole_mb(value))
    return format_duration(value) if attribute in (JOB_DURATION, EXECUTE_DURATION) else f"{value:.15g}"


def from_to(attribute: str, before: int | None, after: int) -> str:
    was = "its default" if before is None and attribute not in COMMANDS else amount(attribute, before)
    return f"{command(attribute)} from {was} to {amount(attribute, after)}"


def submit_line(attribute: str, value: int) -> str:
    sizes = {MEMORY: f"{value} MB", DISK: f"{_whole_mb(value)} MB"}
    return f"{command(attribute)} = {sizes.get(attribute, value)}"


def _whole_mb(kb: float) -> int:
    """Rounded up, in a sentence as in a line, so that the two agree."""
    return math.ceil(kb / 1024)
