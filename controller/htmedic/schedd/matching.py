"""The most memory or disk that a job could ask for and still match some slot, were that slot empty."""

import marshal
import time
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import classad2

from htmedic.pool.ads import JobAd
from htmedic.pool.inspections import DISK, MEMORY
from htmedic.schedd.ads import integer, text, value
from htmedic.schedd.constraints import these_jobs
from htmedic.schedd.queue import ClassAd, Queue, ScheddError

_FRESH_S = 60
_FRESH_S_A_SLOT, _LONGEST_FRESH_S = (
    0.06,
    600,
)  # every schedd's worker lists the slots, so a large pool's are kept longer
_KEPT_SHAPES = 4096
_SLOTS_A_PAGE = 256
_SLOT_RESOURCES = {MEMORY: ("Memory", 128), DISK: ("Disk", 1024)}  # and the step to which a startd rounds requests up
_ALWAYS_NEEDED = ("Start", "PartitionableSlot", "MachineResources", "Memory", "Disk", "Cpus", "GPUs")


class _Known(NamedTuple):
    time: float
    largest: int


class _Slots:
    """Empty slots, each different. Kept as compressed text: 10,000 would take 20 MB as ClassAds, in every worker."""

    def __init__(self, ads: list[ClassAd]) -> None:
        self.fresh_until = time.monotonic() + min(max(_FRESH_S, len(ads) * _FRESH_S_A_SLOT), _LONGEST_FRESH_S)
        different = {repr(_emptied(ad)): ad for ad in ads}
        self._pages: dict[str, list[bytes]] = {}
        for request in _SLOT_RESOURCES:
            rows = sorted(((_offered(ad, request), source) for source, ad in different.items()), reverse=True)
            starts = range(0, len(rows), _SLOTS_A_PAGE)
            self._pages[request] = [zlib.compress(marshal.dumps(rows[n : n + _SLOTS_A_PAGE]), 1) for n in starts]

    def largest_first(self, request: str) -> Iterator[tuple[int, ClassAd]]:
        for page in self._pages[request]:
            for size, source in marshal.loads(zlib.decompress(page)):
                yield size, classad2.ClassAd(source)


class SlotFinder:
    """Jobs of one shape share an answer for a minute, and an old answer stands in while the collector is down."""

    def __init__(self) -> None:
        self._answers: dict[tuple[object, ...], _Known] = {}
        self._slots: dict[tuple[object, ...], _Slots] = {}

    def largest(self, queue: Queue, ad: ClassAd, job: JobAd, request: str) -> int | None:
        """0 if the job matches no slot; None if the collector has listed none."""
        wishes = tuple(repr(ad.lookup(name)) for name in ("Requirements", "RequireGPUs") if name in ad)
        other_request = job.request_disk_kb if request == MEMORY else job.request_memory_mb
        roughly = (other_request or 0).bit_length()
        shape = (queue.name, request, job.owner, job.command, job.request_cpus, job.request_gpus, roughly, wishes)
        known = self._answers.get(shape)
        if known is None or time.monotonic() - known.time > _FRESH_S:
            try:
                whole = next(iter(queue.query(these_jobs([job.local_id]))), ad)
                slots = self._empty_slots(queue, whole, bool(job.request_gpus))
            except ScheddError:
                slots = None
            if slots is None:
                return known.largest if known else None
            if len(self._answers) > _KEPT_SHAPES:
                self._answers.clear()
            known = self._answers[shape] = _Known(time.monotonic(), _largest(whole, slots, request))
        return known.largest

    def _empty_slots(self, queue: Queue, job: ClassAd, wants_gpus: bool) -> _Slots | None:
        wanted = job.externalRefs(job.lookup("Requirements")) if "Requirements" in job else []
        names = {*_ALWAYS_NEEDED, *(name.rpartition(".")[2] for name in wanted)}
        # A GPU's properties are in an attribute named for it, which no projection can ask for.
        projection = () if wants_gpus else tuple(sorted({*names, *(f"TotalSlot{name}" for name in names)}))
        slots = self._slots.get((queue.name, projection))
        if slots is None or time.monotonic() > slots.fresh_until:
            ads = queue.slots("TotalSlotGPUs > 0", ()) if wants_gpus else []
            if not (ads := ads or queue.slots("true", projection or _ALWAYS_NEEDED)):
                return None
            if len(self._slots) > 8:
                self._slots.clear()
            slots = self._slots[queue.name, projection] = _Slots(ads)
        return slots


def _emptied(slot: ClassAd) -> ClassAd:
    if value(slot, "PartitionableSlot") is True:
        for name in (text(slot, "MachineResources") or "Cpus Memory Disk GPUs").split():
            if (total := integer(slot, f"TotalSlot{name}")) is not None:
                slot[name] = total
        gpus = [name for name in slot if name.startswith("GPUs_") and isinstance(slot.get(name), classad2.ClassAd)]
        if gpus:
            slot["AvailableGPUs"] = classad2.ExprTree("{" + ", ".join(repr(slot[name]) for name in gpus) + "}")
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
        wanted = "Requirements" not in job or job.lookup("Requirements").eval(job, slot) is True
        return wanted and ("Start" not in slot or slot.lookup("Start").eval(slot, job) is not False)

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
