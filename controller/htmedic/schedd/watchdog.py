"""Lets a worker's parent find out which job's ad crashed it, or made it spin.

The bindings evaluate what a job's owner wrote in C++, where Python can neither catch a fault nor interrupt a loop.
"""

import os
import signal
import struct
from collections.abc import Iterable, Iterator

from htmedic.pool.jobs import LocalId
from htmedic.schedd.queue import ClassAd

_MARK = struct.Struct("qq")
_NO_JOB = (0, 0)
_descriptor: int | None = None


def start(descriptor: int) -> None:
    """In a worker. The descriptor is of a file that its parent keeps open."""
    global _descriptor
    _descriptor = descriptor


def watched(ads: Iterable[ClassAd], cpu_s: float = 2.0) -> Iterator[ClassAd]:
    """The kernel ends a worker that computes for longer than this on one ad."""
    try:
        for ad in ads:
            _mark((ad.get("ClusterId", 0), ad.get("ProcId", 0)), cpu_s)
            yield ad
    finally:
        _mark(_NO_JOB, 0)


def take_culprit(descriptor: int) -> LocalId | None:
    """In the parent: the job whose ad a dead worker was reading."""
    mark = os.pread(descriptor, _MARK.size, 0)
    os.ftruncate(descriptor, 0)
    job = _MARK.unpack(mark) if mark else _NO_JOB
    return None if job == _NO_JOB else (job[0], job[1])


def _mark(job: LocalId, cpu_s: float) -> None:
    if _descriptor is not None:
        os.pwrite(_descriptor, _MARK.pack(*job), 0)
        signal.setitimer(signal.ITIMER_VIRTUAL, cpu_s)
