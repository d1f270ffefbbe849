"""The pool's slots, each as if it were empty and, if it has anything free, as it is now."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterable
from copy import copy
from functools import reduce
from operator import or_
from typing import NamedTuple

import classad2

from htmedic.diagnosis.expressions.syntax import literal, operands, reference, references, sources_of
from htmedic.schedd.idle.seen import RESOURCES, AwaySlot, SlotRow, gpus_key, is_draining, resources_of
from htmedic.schedd.idle.shapes import Applicant
from htmedic.schedd.idle.table import Clause, Rows, SlotTable, indexes_of, rows_of
from htmedic.schedd.matching import gpus_of
from htmedic.schedd.queue import ClassAd, Queue

_LIMITS = "withinresourcelimits"
_OF_GLIDEINS = ("glidein_site", "glidein_todie", "glidein_toretire", "is_glidein", "isglidein", "isannex")
ALWAYS_ASKED = frozenset(
    {*_OF_GLIDEINS, *RESOURCES, _LIMITS, "start", "requirements", "name", "machine", "state", "draining", "offline"}
    | {"absent", "partitionableslot", "machineresources", "daemonstarttime", "dedicatedscheduler"}
)
_ABSENT_TOO = "(Absent =?= true || true)"  # the collector leaves them out unless the constraint names them
_OF_ITS_JOB = frozenset({"memoryusage", "residentsetsize", "imagesize", "diskusage"})
_TAKEN = ('"Claimed"', '"Matched"', '"Preempting"')
_SAMPLED_SLOTS = 20
_TELL_KINDS_APART = ("start", "totalslotcpus", "totalslotgpus")
_GPU_PROPERTIES = frozenset({"capability", "globalmemorymb"})
_DEEPEST_NAME = 4


def list_slots(queue: Queue, names: Iterable[str], known_gpus: dict[tuple[str | None, ...], str]) -> list[SlotRow]:
    """With these attributes, and those that they refer to. `allgpus` stands for AvailableGPUs with none in use."""
    names = set(names)
    rows = _listed(queue, _ABSENT_TOO, names | {f"totalslot{name}" for name in RESOURCES})
    custom = {name for row in {row.get("machineresources"): row for row in rows}.values() for name in resources_of(row)}
    if missing := {f"totalslot{name}" for name in custom & names if name not in RESOURCES}:
        totals = {row.get("name"): row for row in _listed(queue, _ABSENT_TOO, {"name", *missing})}
        rows = [row | totals.get(row.get("name"), {}) for row in rows]
    if "availablegpus" in names:
        _add_gpus(queue, rows, names | _GPU_PROPERTIES, known_gpus)
    return rows


def _add_gpus(
    queue: Queue, rows: list[SlotRow], properties: set[str], known: dict[tuple[str | None, ...], str]
) -> None:
    """A GPU's properties are in an attribute named for it. A projection brings that only while the GPU is free, so a
    slot that is new is read whole."""
    with_gpus = [
        row for row in rows if row.keys() >= {"name", "availablegpus"} and literal(row.get("totalslotgpus", ""))
    ]
    new = [row["name"] for row in with_gpus if gpus_key(row) not in known]
    which = _named(new) if len(new) <= _SAMPLED_SLOTS else "TotalSlotGPUs > 0 && Name isnt undefined"
    whole = {repr(ad.lookup("Name")): gpus_of(ad) for ad in (queue.slots(which, ()) if new else ())}
    for row in with_gpus:
        if gpus := whole.get(row["name"]):
            row["allgpus"] = _gpu_list(gpus, properties)
        elif every := known.get(gpus_key(row)):
            row["allgpus"] = every
        else:
            continue
        free = (row.pop(each.name, "") for each in references(row["availablegpus"]) if each.name.startswith("gpus_"))
        row["availablegpus"] = _gpu_list([classad2.ClassAd(each) for each in free if each.startswith("[")], properties)


def _named(names: list[str]) -> str:
    return "(" + " || ".join(f"Name =?= {name}" for name in names) + ")"


def _listed(queue: Queue, constraint: str, names: set[str]) -> list[SlotRow]:
    once: dict[str, str] = {}  # so that equal texts are one object, and are remembered as one
    found = map(sources_of, queue.slots(constraint, sorted(names)))
    return [{once.setdefault(name, name): once.setdefault(each, each) for name, each in row.items()} for row in found]


def _gpu_list(gpus: Iterable[ClassAd], properties: set[str]) -> str:
    kept = (sorted(each for each in sources_of(gpu).items() if each[0] in properties) for gpu in gpus)
    return "{" + ", ".join("[" + "; ".join(map(" = ".join, gpu)) + "]" for gpu in kept) + "}"


def nearest_names(queue: Queue, unknown: set[str], rows: list[SlotRow]) -> dict[str, str]:
    """For each attribute that no slot has, the one that was probably meant, or "". A few whole ads give the choice."""
    kinds = {(len(row), *map(row.get, _TELL_KINDS_APART)): row["name"] for row in rows if "name" in row}
    ads = queue.slots(_named(list(kinds.values())[:_SAMPLED_SLOTS]), ()) if kinds else []
    spelt = {name.lower(): name for ad in ads for each in (ad, *gpus_of(ad)) for name in each}
    near = {name: difflib.get_close_matches(name, spelt, 1, 0.85) for name in unknown}
    return {name: spelt[found[0]] if found and _is_slip(name, found[0]) else "" for name, found in near.items()}


def _is_slip(name: str, other: str) -> bool:
    """has_avx512 is not a slip for has_avx2."""
    return name != other and re.findall(r"\d+", name) == re.findall(r"\d+", other)


def asked_of_jobs(rows: list[SlotRow]) -> set[str]:
    sources = {source for row in rows for name, source in row.items() if not name.endswith("gpus")}
    everywhere = set(rows[0]).intersection(*rows) if rows else set()
    found = (each for source in sources if literal(source) is None for each in references(source))
    return {each.name for each in found if each.scope == "target" or not (each.scope or each.name in everywhere)}


def emptied(slot: SlotRow) -> SlotRow:
    """Also as it will be after a drain or a change of claim, during which its Requirements is just false."""
    row = {name: source for name, source in slot.items() if name not in _OF_ITS_JOB}
    for name in resources_of(row):
        total = row.get(f"totalslot{name}")
        if total and name in row and (row.get("partitionableslot") == "true" or name == "disk"):
            row[name] = total.removesuffix(".0")
    if "allgpus" in row:
        row["availablegpus"] = row.pop("allgpus")
    if literal(row.get("requirements", "")) is not None:
        del row["requirements"]
    if is_draining(row):
        row.pop("start", None)
        row.pop("requirements", None)
    return row


def _is_asleep(slot: SlotRow) -> bool:
    return "true" in (slot.get("offline"), slot.get("absent"))


def _has_room(slot: SlotRow) -> bool:
    taken = slot.get("state") in _TAKEN and slot.get("partitionableslot") != "true"
    return not (taken or slot.get("cpus") == "0" or _is_asleep(slot) or is_draining(slot))


def _conditions(source: str, slot: SlotRow, depth: int = 0) -> list[str]:
    """The clauses of a slot's expression, with those of the expressions that it names in place of their names."""
    found = []
    for clause in operands(source, "&&"):
        named = reference(clause)
        inner = slot.get(named.name) if named and named.scope != "target" and depth < _DEEPEST_NAME else None
        if named and named.name in (_LIMITS, "start") and (named.name == _LIMITS or inner is None):
            continue
        is_flag = inner is None or (literal(inner) is not None and named is not None and named.name != "start")
        found += [clause] if is_flag else _conditions(inner or "", slot, depth + 1)
    return found


class Matched(NamedTuple):
    fits: Rows  # the job wants them, and they are large enough
    accepts: Rows  # their policy will have the job

    @property
    def both(self) -> Rows:
        return self.fits & self.accepts


class Offers:
    """One table of three parts: `present` and `away` (gone, or changed since) as if empty, and `free` as they are now."""

    def __init__(self, slots: list[SlotRow], empty: list[SlotRow], away: list[AwaySlot]) -> None:
        rows = [*empty, *(each.row for each in away), *filter(_has_room, slots)]
        self.empty: Rows = (1 << len(empty) + len(away)) - 1
        self.asleep = rows_of([index for index, row in enumerate(empty) if _is_asleep(row)])
        self.draining = rows_of([index for index, row in enumerate(empty) if is_draining(row)])
        self.present: Rows = ((1 << len(empty)) - 1) & ~self.asleep
        self.free: Rows = ((1 << len(rows)) - 1) ^ self.empty
        self.nodes = {row.get("machine", "").strip('"').lower() for row in empty}
        self.has_glideins = any(row.get(name, "false") != "false" for row in rows for name in _OF_GLIDEINS)
        unasked: dict[frozenset[str], list[int]] = defaultdict(list)
        for index, each in enumerate(away, len(empty)):
            if not each.changed:
                unasked[each.asked].append(index)
        self._remembered = dict(enumerate(away, len(empty)))
        self.table = SlotTable(rows, self.empty, {asked: rows_of(some) for asked, some in unasked.items()})
        self.limits, self.policies = self._slots_clauses(rows)

    @staticmethod
    def _slots_clauses(rows: list[SlotRow]) -> tuple[dict[Clause, Rows], dict[Clause, Rows]]:
        """Those on the job's size and those of policy, each with the rows that have it."""
        limits: dict[str, list[int]] = defaultdict(list)
        policies: dict[str, list[int]] = defaultdict(list)
        for index, row in enumerate(rows):
            limits[row.get(_LIMITS, "true")].append(index)
            for clause in _conditions(row.get("requirements", "START"), row):
                policies[clause].append(index)
        split: dict[Clause, Rows] = defaultdict(int)
        for source, indexes in limits.items():
            some = rows_of(indexes)
            for clause in operands(source, "&&"):
                split[Clause(clause, of_slot=True, of_size=True)] |= some
        return dict(split), {Clause(source, True): rows_of(indexes) for source, indexes in policies.items()}

    def latest(self, rows: Rows) -> AwaySlot | None:
        """Of those among these rows that are only remembered."""
        found = filter(None, map(self._remembered.get, indexes_of(rows)))
        return max(found, key=lambda each: (each.last_seen, each.row.get("name", "")), default=None)

    def only(self, present: Rows) -> "Offers":
        fewer = copy(self)
        fewer.present = present
        return fewer

    def failing(self, clauses: dict[Clause, Rows], job: Applicant, among: Rows) -> dict[Clause, Rows]:
        """Each clause that some of these rows have and that is not true there, with those rows."""
        found = ((each, rows & among) for each, rows in clauses.items())
        failed = ((each, rows & ~self.table.satisfying(each, job)) for each, rows in found if rows)
        return {each: rows for each, rows in failed if rows}

    def demands(self, job: Applicant) -> dict[Clause, Rows]:
        return dict.fromkeys(map(Clause, job.clauses), self.table.every) | self.limits

    def opaque(self, job: Applicant, among: Rows) -> Clause | None:
        """A clause that cannot be evaluated here, if the match with each of these rows has one."""
        clauses = self.demands(job) | self.policies
        found = {each: rows for each, rows in clauses.items() if rows & among and self.table.reach(each, job).opaque}
        return None if among & ~reduce(or_, found.values(), 0) else next(iter(found), None)

    def accepting(self, job: Applicant, among: Rows) -> Rows:
        return among & ~reduce(or_, self.failing(self.policies, job, among).values(), 0)

    def match(self, job: Applicant) -> Matched:
        fits = self.table.every & ~reduce(or_, self.failing(self.demands(job), job, self.table.every).values(), 0)
        return Matched(fits, self.accepting(job, fits))
