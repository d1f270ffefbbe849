"""Whether the controller has stopped answering. It stores its status every second, and the API's process outlives it."""

import psutil

from htmedic.store.database import read_meta
from htmedic.views.reading import Reader
from htmedic_protocol.units import format_duration

STALE_S = 60  # too long even for a controller that is hard at work
_SILENT_S = 10


def silence_s(reader: Reader) -> float | None:
    """For how long it has stored nothing, or None if that is no cause for alarm."""
    age_s: float = reader.opened - read_meta(reader.db, "controller", {}).get("updated", 0)
    if age_s > STALE_S or (age_s > _SILENT_S and _is_at_rest(read_meta(reader.db, "pid"))):
        return age_s
    return None


def silence_text(age_s: float) -> str:
    return (
        f"the controller has stopped answering: it has stored nothing for {format_duration(age_s)}, and repairs nothing;"
        " check its process, its log and its disk"
    )


def _is_at_rest(pid: int | None) -> bool:
    """A process that computes, or waits for a core or the disk, is only late."""
    try:
        return pid is not None and psutil.Process(pid).status() not in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
    except psutil.Error:
        return True
