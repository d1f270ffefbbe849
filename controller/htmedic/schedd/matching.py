"""The most memory, disk or of a site's attribute that a job could ask for and still match some slot, were that slot empty."""

import marshal
import random
import re
import time
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import classad2

from htmedic.diagnosis.expressions.moments import LARGEST
from htmedic.pool.ads import JobAd
from htmedic.pool.inspections import DISK, MEMORY
from htmedic.pool.jobs import LocalId
from htmedic.schedd.queue import ClassAd, Queue, ScheddError
from htmedic.schedd.values import BINDINGS_FAULTS, has, integer, text, value
from htmedic.schedd.watchdog import watched

_FRESH_S = 60
# Every schedd's worker lists the slots, so a large pool's are kept longer, and not by all for the same time.
_FRESH_S_A_SLOT, _LONGEST_MEAN_FRESH_S = 0.06, 600
_SLOW_FAILURE_S, _SHUN_COLLECTOR_S = 1, 30  # one that hangs must not hold up every round
_HURRIED_S = 5
_CPU_S_A_JOB = 20
_KEPT_SHAPES = 4096
_SLOTS_A_PAGE = 256
_SLOT_RESOURCES = {MEMORY: ("Memory", 128), DISK: ("Disk", 1024)}  # and the step to which a startd rounds requests up
# From 25.12, only the second of these compares the job's disk with the slot's.
_SLOTS_CONDITIONS = ("Start", "WithinResourceLimits")
_ALWAYS_NEEDED = frozenset(
    {*_SLOTS_CONDITIONS, "PartitionableSlot", "MachineResources", "Memory", "Disk", "Cpus", "GPUs"}
)
_NAME_IN_USE = re.compile(r'"(?:[^"\\]|\\.)*"|\b([A-Za-z_]\w*)\b(?!\(|\.| = )')  # strings are matched to be skipped


class Fitting(NamedTuple):
    """A job whose request is to be compared with the slots."""

    ad: ClassAd
    job: JobAd
    request: str


class _Known(NamedTuple):
    time: float
    largest: int


class _Slots:
    """Empty slots, each different. Kept as compressed text: 10,000 would take 20 MB as ClassAds, in every worker."""

    def __init__(self, ads: list[ClassAd], names: frozenset[str]) -> None:
        self.names = names  # what was asked for
        fresh_s = min(len(ads) * _FRESH_S_A_SLOT, _LONGEST_MEAN_FRESH_S) * random.uniform(0.5, 1.5)
        self.fresh_until = time.monotonic() + max(_FRESH_S, fresh_s)
        different = {repr(_emptied(ad)): ad for ad in ads}
        self.references = {name for source in different for name in _NAME_IN_USE.findall(source) if name}
        self._pages: dict[str, list[bytes]] = {}
        for request in _SLOT_RESOURCES:
            rows = sorted(((_offered(ad, request), source) for source, ad in different.items()), reverse=True)
            starts = range(0, len(rows), _SLOTS_A_PAGE)
            self._pages[request] = [zlib.compress(marshal.dumps(rows[n : n + _SLOTS_A_PAGE]), 1) for n in starts]

    def largest_first(self, request: str) -> Iterator[tuple[int, ClassAd]]:
        """Only a slot's conditions limit a site's attribute."""
        for page in self._pages.get(request, self._pages[MEMORY]):
            for size, source in marshal.loads(zlib.decompress(page)):
                yield size if request in self._pages else LARGEST, classad2.ClassAd(source)


class SlotFinder:
    """Jobs of one shape share an answer for a minute, and an old list of slots stands in while the collector is down."""

    def __init__(self) -> None:
        self._answers: dict[tuple[object, ...], _Known] = {}
        self._slots: dict[tuple[str, bool], _Slots] = {}  # by schedd, and whether they are for jobs with GPUs
        self.shunned_until = 0.0

    def job_attributes(self, queue: Queue) -> set[str]:
        """Those that the slots may ask about."""
        if (queue.name, False) not in self._slots:
            self._list(queue, False, _ALWAYS_NEEDED)
        return self._references(queue)

    def look_up(self, queue: Queue, fittings: Sequence[Fitting]) -> set[str]:
        """Makes sure that the slots are known in every respect that these jobs ask about. Returns `job_attributes`."""
        for gpus in {bool(each.job.request_gpus) for each in fittings}:
            ads = watched(each.ad for each in fittings if bool(each.job.request_gpus) is gpus)
            self._list(queue, gpus, _ALWAYS_NEEDED.union(*map(_asked_of_slots, ads)))
        return self._references(queue) if fittings else set()

    def largest(self, queue: Queue, fittings: Sequence[Fitting], hurried: bool) -> dict[LocalId, int | None]:
        """0 if a job matches no slot; None if the collector has listed none. When `hurried`, some may be left out."""
        began = time.monotonic()
        if len(self._answers) > _KEPT_SHAPES:
            self._answers.clear()
        found: dict[LocalId, int | None] = {}
        for ad, fitting in zip(watched((each.ad for each in fittings), _CPU_S_A_JOB), fittings, strict=True):
            shape, slots = _shape(queue, fitting), self._slots.get((queue.name, bool(fitting.job.request_gpus)))
            known = self._answers.get(shape)
            stale = known is None or time.monotonic() - known.time > _FRESH_S
            if stale and slots and _asked_of_slots(ad) <= slots.names:
                if hurried and time.monotonic() - began > _HURRIED_S:
                    continue
                known = self._answers[shape] = _Known(time.monotonic(), _largest(ad, slots, fitting.request))
            found[fitting.job.local_id] = known.largest if known else None
        return found

    def largest_of_all(self, queue: Queue) -> int | None:
        """The most memory that any slot has, whatever a job asks of it. None if the collector has listed none."""
        self._list(queue, False, _ALWAYS_NEEDED)
        slots = self._slots.get((queue.name, False))
        return next(slots.largest_first(MEMORY))[0] if slots else None

    def _references(self, queue: Queue) -> set[str]:
        known = (self._slots.get((queue.name, gpus)) for gpus in (False, True))
        return {name for slots in known if slots for name in slots.references}

    def _list(self, queue: Queue, gpus: bool, names: frozenset[str]) -> None:
        slots, began = self._slots.get((queue.name, gpus)), time.monotonic()
        if slots and began <= slots.fresh_until:
            if names <= slots.names:
                return
            names |= slots.names
        if began < self.shunned_until:
            return
        try:
            # A GPU's properties are in an attribute named for it, which no projection can ask for.
            ads = queue.slots("TotalSlotGPUs > 0", ()) if gpus else []
            ads = ads or queue.slots("true", sorted({*names, *(f"TotalSlot{name}" for name in names)}))
        except ScheddError:
            if time.monotonic() - began > _SLOW_FAILURE_S:
                self.shunned_until = time.monotonic() + _SHUN_COLLECTOR_S
            return
        if ads:
            self._slots[queue.name, gpus] = _Slots(ads, names)


def _asked_of_slots(ad: ClassAd) -> set[str]:
    references = ad.externalRefs(ad.lookup("Requirements")) if has(ad, "Requirements") else []
    return {name.rpartition(".")[2] for name in references if name}


def _shape(queue: Queue, fitting: Fitting) -> tuple[object, ...]:
    ad, job, request = fitting
    wishes = tuple(repr(ad.lookup(name)) for name in ("Requirements", "RequireGPUs") if has(ad, name))
    other_request = job.request_disk_kb if request == MEMORY else job.request_memory_mb
    roughly = (other_request or 0).bit_length()
    own = None if request in _SLOT_RESOURCES else integer(ad, request)
    return queue.name, request, own, job.owner, job.command, job.request_cpus, job.request_gpus, roughly, wishes


def gpus_of(slot: ClassAd) -> list[ClassAd]:
    """The properties of each of its GPUs, free or not. Only a whole ad has them."""
    found = (slot.get(name) for name in slot if name.startswith("GPUs_"))
    return [each for each in found if isinstance(each, classad2.ClassAd)]


def _emptied(slot: ClassAd) -> ClassAd:
    if value(slot, "PartitionableSlot") is True:
        for name in (text(slot, "MachineResources") or "Cpus Memory Disk GPUs").split():
            if (total := integer(slot, f"TotalSlot{name}")) is not None:
                slot[name] = total
        if gpus := gpus_of(slot):
            slot["AvailableGPUs"] = classad2.ExprTree("{" + ", ".join(map(repr, gpus)) + "}")
    return slot


def _offered(slot: ClassAd, request: str) -> int:
    resource, step = _SLOT_RESOURCES[request]
    size = integer(slot, resource) or 0
    return size - size % step if value(slot, "PartitionableSlot") is True and size >= step else size


def _largest(job: ClassAd, slots: _Slots, request: str) -> int:
    current = integer(job, request) or 1
    job = classad2.ClassAd(repr(job))

    def matches(slot: ClassAd, size: int) -> bool:
        job[request] = size
        try:
            wanted = "Requirements" not in job or job.lookup("Requirements").eval(job, slot) is True
            conditions = (slot.lookup(name) for name in _SLOTS_CONDITIONS if name in slot)
            return wanted and all(condition.eval(slot, job) is not False for condition in conditions)
        except BINDINGS_FAULTS:  # nor could a negotiator match them
            return False

    best = 0
    for high, slot in slots.largest_first(request):
        low = max(best + 1, min(current, high))
        if high <= best:
            break
        if matches(slot, high):
            return high
        if matches(slot, low):  # its START expression turns away large requests
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if matches(slot, middle) else (low, middle)
            best = low
    return best
