"""The real pool that this host's HTCondor configuration names."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import classad2

from htmedic.pool.jobs import LocalId
from htmedic.schedd.constraints import to_change
from htmedic.schedd.queue import AdKind, ClassAd, ScheddError, Verb
from htmedic.schedd.versions import CondorVersion, parse_version, refuses_fs
from htmedic_protocol.jobid import host_of

_SEE_DOCTOR = "htmedic doctor gives the ways out"
_CLUSTER_ADS_TOO = 1 << 7  # SetAttribute_PostSubmitClusterChange, as condor_qedit sends it


def bindings() -> Any:
    """Imported late: only worker processes need it."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about a missing configuration; the first call says more
        import htcondor2
    return htcondor2


def setting(name: str, source: Any = None) -> str:
    value = str((bindings().param if source is None else source).get(name) or "")
    return "" if value == "Not defined" else value


def settings_at(location: ClassAd | None, daemon: AdKind, names: Sequence[str]) -> dict[str, str]:
    """Those that the daemon has set, however it spells them, also as `SCHEDD.NAME`. With no location, this host's."""
    source = bindings().param if location is None else bindings().RemoteParam(location)
    keys, prefix = list(source), f"{daemon.lower()}."
    spelt = {key.lower().removeprefix(prefix): key for key in keys} | {key.lower(): key for key in keys}
    return {name: value for name in names if name.lower() in spelt and (value := setting(spelt[name.lower()], source))}


def address_file(daemon: str) -> str:
    """What this host's COLLECTOR, SCHEDD or STARTD writes while it runs: its address, and then its version."""
    with suppress(OSError), open(setting(f"{daemon}_ADDRESS_FILE"), errors="replace") as file:
        return file.read(8192)
    return ""


def bindings_version() -> CondorVersion | None:
    return parse_version(bindings().version())


def fs_refusal(daemon: str) -> str | None:
    """A sentence, if the bindings would try FS authentication with that daemon of this host and refuse it for its age."""
    methods = setting("SEC_CLIENT_AUTHENTICATION_METHODS") or setting("SEC_DEFAULT_AUTHENTICATION_METHODS") or "FS"
    enforced = setting("SEC_FS_ENFORCE_CHANNEL_BINDING").lower() not in ("false", "0")
    ours, theirs = bindings_version(), parse_version(address_file(daemon))
    if not (enforced and re.search(r"\bFS\b", methods.upper()) and ours and theirs and refuses_fs(ours, theirs)):
        return None
    return f"the bindings, {ours}, refuse FS authentication to this host's {daemon.lower()}, which is {theirs}"


def without_fs_refusal(error: ScheddError) -> str:
    """For `doctor`, which gives that a line of its own."""
    return re.sub(f"; the bindings, .*; {_SEE_DOCTOR}$", "", str(error))


@contextmanager
def calling(what: str, local_daemon: str | None = None) -> Iterator[None]:
    try:
        yield
    except (bindings().HTCondorException, RuntimeError, ValueError, OSError) as error:
        cause = " ".join(str(error).split()).removesuffix(", errmsg=")
        if local_daemon and (refusal := fs_refusal(local_daemon)):
            cause = f"{cause.removesuffix('.')}; {refusal}; {_SEE_DOCTOR}"
        raise ScheddError(f"{what}: {cause}") from None


def _asking_collector() -> Any:
    where = setting("COLLECTOR_HOST")
    if not where:
        raise ScheddError("HTCondor's configuration names no collector; set CONDOR_CONFIG, or install HTCondor here")
    return calling(f"cannot ask the collector at {where}", "COLLECTOR")


class CondorSite:
    simulated = False

    def schedds(self) -> list[str]:
        with _asking_collector():
            ads = bindings().Collector().query(bindings().AdType.Schedd, projection=["Name"])
        return sorted({str(ad["Name"]) for ad in ads})

    def local_schedd(self) -> str:
        host, name = setting("FULL_HOSTNAME"), setting("SCHEDD_NAME")
        return setting("SCHEDD_HOST") or (name if "@" in name or name == host else f"{name}@{host}" if name else host)

    def queue(self, name: str) -> "CondorQueue":
        return CondorQueue(name)


def _items(jobs: Sequence[dict[str, str]], varying: Sequence[str]) -> Iterator[dict[str, str]]:
    """Each begins with a number, so that no line of the table can be taken for its end or for a comment."""
    for number, job in enumerate(jobs):
        yield {"number": str(number)} | {
            f"own{place}": job.get(name, "undefined") for place, name in enumerate(varying)
        }


def host_name(_site: object) -> str:
    return setting("FULL_HOSTNAME")


class CondorQueue:
    def __init__(self, name: str) -> None:
        self.name = name
        self._schedd: Any = None
        self._located = False
        self._last_location: str | None = None
        self._user_domain: str | None = None

    def __getstate__(self) -> dict[str, object]:
        """With the address, for a process that takes over while the collector is down."""
        return vars(self) | {"_schedd": None, "_located": False}

    @property
    def is_on_this_host(self) -> bool:
        return host_of(self.name) == setting("FULL_HOSTNAME").lower()

    def location(self) -> ClassAd:
        with _asking_collector():
            ad = bindings().Collector().locate(bindings().DaemonType.Schedd, self.name)
        if ad is None:
            raise ScheddError(f"the collector knows no schedd named {self.name}")
        return ad

    @contextmanager
    def _calling(self, what: str) -> Iterator[Any]:
        """A restarted schedd may have a new address. With the collector down, the old one is the best guess."""
        if not self._located:
            try:
                location = self.location()
                self._schedd, self._last_location = bindings().Schedd(location), repr(location)
            except ScheddError as error:
                last = self._last_location
                self._schedd = self._local_schedd() or (bindings().Schedd(classad2.ClassAd(last)) if last else None)
                if self._schedd is None:
                    raise error from None
        self._located = False
        with calling(f"cannot {what} {self.name}", "SCHEDD" if self.is_on_this_host else None):
            yield self._schedd
        self._located = True

    def _local_schedd(self) -> Any:
        try:
            return bindings().Schedd() if self.name == CondorSite().local_schedd() else None
        except (bindings().HTCondorException, RuntimeError):
            return None

    def query(self, constraint: str, projection: Sequence[str] = ()) -> list[ClassAd]:
        with self._calling("query") as schedd:
            return list(schedd.query(constraint, list(projection)))

    def history(self, constraint: str, projection: Sequence[str], limit: int) -> list[ClassAd]:
        with self._calling("read the history of") as schedd:
            try:
                return list(schedd.history(constraint, list(projection), match=limit))
            except bindings().HTCondorException:
                if self._setting("HISTORY"):
                    raise
                return []  # this schedd keeps none

    def edit(self, constraint: str, attribute: str, value: str) -> int:
        return self._edit(constraint, attribute, value, bindings().TransactionFlag.Default)

    def factories(self, constraint: str, projection: Sequence[str]) -> list[ClassAd]:
        only_factories = f"({constraint}) && ProcId is undefined && JobMaterializeNextProcId isnt undefined"
        with self._calling("query") as schedd:
            return list(schedd.query(only_factories, list(projection), opts=bindings().QueryOpt.IncludeClusterAd))

    def edit_factories(self, constraint: str, attribute: str, value: str) -> int:
        # The bindings insist on their own type for a flag, and have no name for this one.
        return self._edit(constraint, attribute, value, int.__new__(bindings().TransactionFlag, _CLUSTER_ADS_TOO))

    def _edit(self, constraint: str, attribute: str, value: str, flag: object) -> int:
        with self._calling("edit jobs at") as schedd:
            try:
                return int(schedd.edit(constraint, attribute, value, flag))
            except bindings().HTCondorException as error:
                if "matching constraint" in str(error):  # its word for both "none matched" and "not allowed"
                    return 0
                raise

    def annotate(self, jobs: Sequence[LocalId], attribute: str, value: str) -> None:
        with self._calling("edit jobs at") as schedd, suppress(bindings().HTCondorException):
            schedd.edit([f"{cluster:d}.{proc:d}" for cluster, proc in jobs], attribute, value)
            return
        self.edit(to_change(dict.fromkeys(jobs, ())), attribute, value)  # one has left, which fails the call for all

    def act(self, verb: Verb, constraint: str, reason: str, subcode: int | None = None) -> int:
        # The bindings put the reason between quotes without escaping it, and drop one that is not in a tuple.
        reason = re.sub(r"[\x00-\x1f\x7f\\]", " ", reason).replace('"', "'")[:1000]
        with self._calling(f"{verb.lower()} jobs at") as schedd:
            result = schedd.act(getattr(bindings().JobAction, verb), constraint, reason=(reason, subcode))
        return int(result["TotalSuccess"])

    def submit_held(self, *jobs: dict[str, str]) -> int:
        # Nothing here may name a file: the submit language would look for it, or create it, on this host.
        description = {"executable": "/bin/true", "transfer_executable": "false", "initialdir": "/", "hold": "true"}
        names = list(dict.fromkeys(name for job in jobs for name in job))
        varying = [name for name in names if any(job.get(name) != jobs[0].get(name) for job in jobs)]
        description |= {f"MY.{name}": jobs[0].get(name, "") for name in names}
        description |= {f"MY.{name}": f"$(own{place})" for place, name in enumerate(varying)}
        with self._calling("submit to") as schedd:
            submit = bindings().Submit(description)
            if len(jobs) > 1:
                return int(schedd.submit(submit, itemdata=_items(jobs, varying)).cluster())
            submit.setQArgs("(1)")  # the 24.0 bindings fail on a queue statement with fewer than two characters
            return int(schedd.submit(submit).cluster())

    def memory_rounding(self) -> str:
        with self._calling("read the configuration of"):
            return self._setting("MODIFY_REQUEST_EXPR_REQUESTMEMORY")

    def user_domain(self) -> str:
        if self._user_domain is None:
            with self._calling("read the configuration of"):
                self._user_domain = self._setting("UID_DOMAIN")
        return self._user_domain

    def _setting(self, name: str) -> str:
        """Only during a call. With no location, the schedd is this host's."""
        last = self._last_location
        return setting(name, bindings().RemoteParam(classad2.ClassAd(last)) if last else None)

    def slots(self, constraint: str, projection: Sequence[str]) -> list[ClassAd]:
        return self.pool_ads(AdKind.SLOT, f"DynamicSlot =!= true && {constraint}", projection)

    def pool_ads(self, kind: AdKind, constraint: str, projection: Sequence[str]) -> list[ClassAd]:
        with _asking_collector():
            return list(bindings().Collector().query(getattr(bindings().AdType, kind), constraint, list(projection)))

    def settings(self, daemon: AdKind, names: Sequence[str]) -> dict[str, str]:
        if daemon is AdKind.SCHEDD:
            with self._calling("read the configuration of"):
                return settings_at(
                    classad2.ClassAd(self._last_location) if self._last_location else None, daemon, names
                )
        with _asking_collector():
            where = bindings().Collector().locate(bindings().DaemonType.Negotiator)
        if where is None:
            raise ScheddError("the collector knows no negotiator")
        with calling(f"cannot read the configuration of the {daemon.lower()}"):
            return settings_at(where, daemon, names)

    def capped_owners(self) -> list[ClassAd]:
        with self._calling("read the users of") as schedd:
            kinds = [getattr(schedd, name, None) for name in ("queryUserAds", "queryProjectAds")]  # by version
            return [ad for query in kinds if query for ad in query("MaxJobsRunning isnt undefined")]
