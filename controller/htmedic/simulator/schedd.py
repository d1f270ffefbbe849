"""A schedd in memory: real ClassAds and constraints, and an event log in HTCondor's format."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import classad2

from htmedic.pool.ads import COMPLETED, HELD, IDLE, REMOVED, RUNNING, SUSPENDED
from htmedic.pool.jobs import LocalId
from htmedic.schedd.queue import AdKind, ClassAd, ScheddError, Verb

_IMMUTABLE = {"owner", "user", "clusterid", "procid", "mytype"}
_ACTS_ON = {
    Verb.HOLD: (IDLE, RUNNING, SUSPENDED, HELD),
    Verb.RELEASE: (HELD,),
    Verb.REMOVE: (IDLE, RUNNING, SUSPENDED, HELD, COMPLETED),
    Verb.VACATE: (RUNNING,),
}
USER_DOMAIN = "pool.example"
_KEPT_HISTORY = 5000
_USAGE = "\t\tUsr 0 00:00:00, Sys 0 00:00:00  -  Run Remote Usage\n\t0  -  Run Bytes Received By Job"

# The bindings know HTCondor's own functions, such as stringListMember, only once they have parsed the old syntax.
classad2.parseOne("Any = 1", classad2.ParserType.Old)


class SimulatedSchedd:
    """Implements `Queue`. The methods after those are the jobs' side: what users and nodes do."""

    def __init__(
        self,
        name: str,
        slot_ads: Sequence[ClassAd] = (),
        write_event: Callable[[str], object] = lambda _: None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.name = name
        self.jobs: dict[LocalId, ClassAd] = {}
        self.former: list[ClassAd] = []
        self.slot_ads = list(slot_ads)
        self.other_ads: dict[AdKind, list[ClassAd]] = {  # the collector's, beside those slots
            AdKind.SCHEDD: [classad2.ClassAd({"Name": name})],
            AdKind.NEGOTIATOR: [classad2.ClassAd({"Name": USER_DOMAIN})],
        }
        self.configuration: dict[str, str] = {}  # its own and the negotiator's
        self.owner_records: list[ClassAd] = []
        self._write_event = write_event
        self._clock = clock
        self._last_cluster = 0
        self.step_mb = 128

    def query(self, constraint: str, projection: Sequence[str] = ()) -> list[ClassAd]:
        ads = [_projected(ad, projection) for ad in _matching(self.jobs.values(), constraint)]
        for ad in ads:
            ad["ServerTime"] = int(self._clock())
        return ads

    def history(self, constraint: str, projection: Sequence[str], limit: int) -> list[ClassAd]:
        return [_projected(ad, projection) for ad in _matching(reversed(self.former), constraint)[:limit]]

    def edit(self, constraint: str, attribute: str, value: str) -> int:
        ads = [] if attribute.lower() in _IMMUTABLE else _matching(self.jobs.values(), constraint)
        for ad in ads:
            ad.update(_parsed({attribute: value}))
            self._leave_if_done(ad)
        return len(ads)

    def annotate(self, jobs: Sequence[LocalId], attribute: str, value: str) -> None:
        for job in self.jobs.keys() & set(jobs):
            self.jobs[job].update(_parsed({attribute: value}))

    def factories(self, constraint: str, projection: Sequence[str]) -> list[ClassAd]:
        return []  # it makes every job at once

    def edit_factories(self, constraint: str, attribute: str, value: str) -> int:
        return self.edit(constraint, attribute, value)

    def act(self, verb: Verb, constraint: str, reason: str, subcode: int | None = None) -> int:
        ads = [ad for ad in _matching(self.jobs.values(), constraint) if ad["JobStatus"] in _ACTS_ON[verb]]
        ads = [ad for ad in ads if verb is not Verb.RELEASE or ad.get("HoldReasonCode") != 16]
        reason = " ".join(reason.replace("\\", " ").replace('"', "'").split()) + " (by user simulated)"
        for ad in ads:
            if ad["JobStatus"] == RUNNING:
                self._event(4, ad, f"Job was evicted.\n\t(0) CPU times\n{_USAGE}")
            if verb is Verb.HOLD:
                _rename(ad, "ReleaseReason")
                self.hold(ad, 1, subcode or 0, reason)
                continue
            for name in ("HoldReason", "HoldReasonCode", "HoldReasonSubCode"):
                _rename(ad, name)
            if verb is not Verb.VACATE:
                ad[f"{verb}Reason"] = reason
                self._event(
                    *(
                        (13, ad, f"Job was released.\n\t{reason}")
                        if verb is Verb.RELEASE
                        else (9, ad, f"Job was aborted.\n\t{reason}")
                    )
                )
            self._enter(ad, REMOVED if verb is Verb.REMOVE else IDLE)
        return len(ads)

    def submit_held(self, *jobs: dict[str, str]) -> int:
        held = {
            "JobStatus": HELD,
            "HoldReasonCode": 15,
            "NumHolds": 1,
            "HoldReason": "submitted on hold at user's request",
        }
        return int(self._submit([(_parsed(attributes), held) for attributes in jobs])[0]["ClusterId"])

    def slots(self, constraint: str, projection: Sequence[str]) -> list[ClassAd]:
        return [_projected(ad, projection) for ad in _matching(self.slot_ads, constraint)]

    def pool_ads(self, kind: AdKind, constraint: str, projection: Sequence[str]) -> list[ClassAd]:
        ads = [*(self.slot_ads if kind is AdKind.SLOT else ()), *self.other_ads.get(kind, ())]
        return [_projected(ad, projection) for ad in _matching(ads, constraint)]

    def settings(self, daemon: AdKind, names: Sequence[str]) -> dict[str, str]:
        return {name: self.configuration[name.upper()] for name in names if name.upper() in self.configuration}

    def capped_owners(self) -> list[ClassAd]:
        return _matching(self.owner_records, "MaxJobsRunning isnt undefined")

    def memory_rounding(self) -> str:
        return f"quantize(RequestMemory, {{{self.step_mb}}})"

    def user_domain(self) -> str:
        return USER_DOMAIN

    def submit(self, *attributes: Any, count: int = 1) -> list[ClassAd]:
        return self._submit([attributes] * count)

    def _submit(self, jobs: Sequence[Sequence[Any]]) -> list[ClassAd]:
        self._last_cluster += 1
        cluster, now = self._last_cluster, int(self._clock())
        for proc, attributes in enumerate(jobs):
            ad = self.jobs[cluster, proc] = classad2.ClassAd(
                '[Owner = "simulated"; Cmd = "/bin/true"; JobUniverse = 5; JobStatus = 1; RequestCpus = 1; RequestDisk = 1024;'
                " RequestMemory = 128; LeaveJobInQueue = false; Requirements = TARGET.Memory >= RequestMemory]"
            )
            for more in attributes:
                ad.update(more)
            ad.update({"ClusterId": cluster, "ProcId": proc, "QDate": now, "EnteredCurrentStatus": now})
            ad.setdefault("User", f"{ad['Owner']}@{USER_DOMAIN}")
            ad["GlobalJobId"] = f"{self.name}#{cluster}.{proc}#{now}"
            self._event(0, ad, f"Job submitted from host: <127.0.0.1:9618?alias={self.name}>")
        return [self.jobs[cluster, proc] for proc in range(len(jobs))]

    def start(self, ad: ClassAd, slot: str, memory_mb: int) -> None:
        ad.update({"RemoteHost": slot, "MemoryProvisioned": memory_mb, "JobCurrentStartDate": int(self._clock())})
        ad["DiskProvisioned"] = ad.eval("RequestDisk")
        self._enter(ad, RUNNING)
        self._event(1, ad, f"Job executing on host: <127.0.0.1:9618>\n\tSlotName: {slot}\n\tMemory = {memory_mb}")

    def hold(self, ad: ClassAd, code: int, subcode: int, reason: str) -> None:
        ad.update({"HoldReason": reason, "HoldReasonCode": code, "HoldReasonSubCode": subcode})
        ad["NumHolds"] = ad.get("NumHolds", 0) + 1
        self._enter(ad, HELD)
        self._event(12, ad, f"Job was held.\n\t{reason}\n\tCode {code} Subcode {subcode}")

    def hold_for_memory(self, ad: ClassAd) -> None:
        limit = ad["MemoryProvisioned"]
        reason = f"Job has gone over cgroup memory limit of {limit} megabytes. Peak usage: {limit} megabytes."
        self.hold(ad, 34, 102, f"Error from {ad['RemoteHost']}: {reason}")

    def finish(self, ad: ClassAd, exit_code: int = 0) -> None:
        ad.update({"ExitCode": exit_code, "ExitBySignal": False})
        self._event(5, ad, f"Job terminated.\n\t(1) Normal termination (return value {exit_code})\n{_USAGE}")
        self._enter(ad, COMPLETED)

    def crash(self, ad: ClassAd, signal: int) -> None:
        ad.update({"ExitSignal": signal, "ExitBySignal": True})
        self._event(
            5, ad, f"Job terminated.\n\t(0) Abnormal termination (signal {signal})\n\t(0) No core file\n{_USAGE}"
        )
        self._enter(ad, COMPLETED)

    def requeue(self, ad: ClassAd, exit_code: int) -> None:
        """As when its `on_exit_remove` is false."""
        ad.update({"ExitCode": exit_code, "ExitBySignal": False})
        ending = f"\t(1) Normal termination (return value {exit_code})"
        self._event(4, ad, f"Job was evicted.\n\t(0) Job terminated and was requeued\n{_USAGE}\n{ending}")
        self._enter(ad, IDLE)

    def _enter(self, ad: ClassAd, status: int) -> None:
        if status != RUNNING and "RemoteHost" in ad:
            _rename(ad, "RemoteHost")
        ad.update({"LastJobStatus": ad["JobStatus"], "JobStatus": status, "EnteredCurrentStatus": int(self._clock())})
        self._leave_if_done(ad)

    def _leave_if_done(self, ad: ClassAd) -> None:
        if ad["JobStatus"] in (REMOVED, COMPLETED) and ad.eval("LeaveJobInQueue") is not True:
            self.former.append(self.jobs.pop((ad["ClusterId"], ad["ProcId"])))
            del self.former[:-_KEPT_HISTORY]

    def _event(self, code: int, ad: ClassAd, text: str) -> None:
        now = self._clock()
        stamp = f"{time.strftime('%Y-%m-%d %H:%M:%S', time.gmtime(now))}.{int(now % 1 * 1000):03d}Z"
        self._write_event(f"{code:03d} ({ad['ClusterId']:03d}.{ad['ProcId']:03d}.000) {stamp} {text}\n...\n")


def slot_ad(machine: str, memory_mb: int, cpus: int = 16, **more: object) -> ClassAd:
    resources = {"Memory": memory_mb, "Cpus": cpus, "Disk": 500 << 20, "GPUs": 0}
    totals = {f"TotalSlot{name}": amount for name, amount in resources.items()}
    return classad2.ClassAd(
        {"Machine": machine, "PartitionableSlot": True, "Start": True, **resources, **totals, **more}
    )


def _matching(ads: Any, constraint: str) -> list[ClassAd]:
    try:
        expression = classad2.ExprTree(constraint)
    except classad2.ClassAdException:
        raise ScheddError(f"invalid constraint: {constraint}") from None
    return [ad for ad in ads if expression.eval(ad) is True]


def _projected(ad: ClassAd, projection: Sequence[str]) -> ClassAd:
    """Like a schedd, it adds the attributes that the wanted ones refer to."""
    if not projection:
        return classad2.ClassAd(repr(ad))
    copy, waiting = classad2.ClassAd(), [name for name in projection if name in ad]
    while waiting:
        if (name := waiting.pop()) not in copy and name in ad:
            copy[name] = value = ad[name]
            with suppress(ValueError):  # as for an attribute that refers to itself
                parts = value if isinstance(value, list) else [value]
                waiting += (
                    ref for each in parts if isinstance(each, classad2.ExprTree) for ref in ad.internalRefs(each)
                )
    return copy


def _parsed(attributes: dict[str, str]) -> ClassAd:
    lines = "".join(f"{name} = {source}\n" for name, source in attributes.items())
    return classad2.parseOne(lines, classad2.ParserType.Old) if lines else classad2.ClassAd()


def _rename(ad: ClassAd, name: str) -> None:
    if name in ad:
        ad[f"Last{name}"] = ad[name]
        del ad[name]
