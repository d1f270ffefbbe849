"""What `htmedic doctor` needs to know about this host and a real schedd. Changes nothing."""

import re
import warnings
from collections import Counter, defaultdict
from functools import partial
from importlib import import_module
from typing import NamedTuple

import classad2

from htmedic.diagnosis.expressions.site import SitePolicy, read_expressions
from htmedic.schedd.condor import (
    CondorQueue,
    address_file,
    bindings,
    bindings_version,
    calling,
    fs_refusal,
    setting,
    settings_at,
)
from htmedic.schedd.queue import AdKind, ClassAd, ScheddError, Site
from htmedic.schedd.site_policy import PolicyReading, read_policy
from htmedic.schedd.values import text
from htmedic.schedd.versions import CondorVersion, parse_version

_STARTDS_ASKED = 4
_DAEMONS = ("COLLECTOR", "SCHEDD", "STARTD")


class ScheddFacts(NamedTuple):
    identity: str | None  # as whom it lets us write; None if it does not
    superuser: bool
    has_user_record: bool | None  # None where the schedd or the bindings are too old to tell
    event_log: str
    history: bool
    submit_requirements: dict[str, str]
    max_releases: int | None  # None if there is no limit
    site: PolicyReading


class HostFacts(NamedTuple):
    runs_jobs: bool
    base_cgroup: str
    memory_policy: str
    machines: list[str]  # the pool's execute nodes
    versions: dict[str, Counter[CondorVersion]]  # by daemon: how many in the pool have each
    startd_answers: bool  # this host's


class LocalVersions(NamedTuple):
    """Known without asking a daemon."""

    host: str
    bindings: CondorVersion | None
    daemons: dict[str, CondorVersion]  # those that run on this host
    fs_refusals: dict[str, str]  # for those of them to which the bindings refuse FS authentication


def local_versions(_site: object) -> LocalVersions:
    daemons = {daemon: version for daemon in _DAEMONS if (version := parse_version(address_file(daemon)))}
    refusals = {daemon: refusal for daemon in daemons if (refusal := fs_refusal(daemon))}
    return LocalVersions(setting("FULL_HOSTNAME").lower(), bindings_version(), daemons, refusals)


def host_facts(_site: object) -> HostFacts:
    slots = CondorQueue("").slots("true", ["Machine", "CondorVersion"])
    by_machine = {(text(slot, "Machine") or "").lower(): slot for slot in slots}
    with calling("cannot ask the collector"):
        collectors, schedds = (
            bindings().Collector().query(kind, projection=["CondorVersion"])
            for kind in (bindings().AdType.Collector, bindings().AdType.Schedd)
        )
    return HostFacts(
        "STARTD" in setting("DAEMON_LIST").upper(),
        setting("BASE_CGROUP"),
        setting("CGROUP_MEMORY_LIMIT_POLICY").lower(),
        sorted(by_machine),
        dict(zip(_DAEMONS, map(_count_versions, (collectors, schedds, [*by_machine.values()])), strict=True)),
        _startd_answers(),
    )


def _count_versions(ads: list[ClassAd]) -> Counter[CondorVersion]:
    return Counter(version for ad in ads if (version := parse_version(text(ad, "CondorVersion"))))


def _startd_answers() -> bool:
    """Asked as the agent asks it, but only where the versions give reason to doubt."""
    try:
        with calling("startd"):
            if fs_refusal("STARTD"):
                bindings().Collector(address_file("STARTD").split()[0]).query(bindings().AdType.Startd, "false")
    except ScheddError:
        return False
    return True


def schedd_facts(queue: CondorQueue) -> ScheddFacts:
    queue.query("false", ["ClusterId"])
    location = queue.location()
    with calling(f"cannot read the configuration of {queue.name}"):
        remote = bindings().RemoteParam(location)
        identity = _identity(location)
        user = (identity or "").partition("@")[0]
        superusers = {name.partition("@")[0] for name in _names(setting("QUEUE_SUPER_USERS", remote))}
        trusted = setting("QUEUE_ALL_USERS_TRUSTED", remote).lower() == "true"
        requirements = _names(setting("SUBMIT_REQUIREMENT_NAMES", remote))
        return ScheddFacts(
            identity,
            trusted or user in superusers,
            True if user in ("root", "condor") else _has_record(location, user),
            setting("EVENT_LOG", remote),
            bool(setting("HISTORY", remote)),
            {name: setting(f"SUBMIT_REQUIREMENT_{name}", remote) for name in requirements},
            _max_releases(location, setting("SYSTEM_MAX_RELEASES", remote)),
            read_policy(queue),
        )


def some_startds(_site: object) -> dict[str, str]:
    """Addresses, by machine. This host's, and one of each of the commonest kinds of name, such as `gpu12`."""
    slots = CondorQueue("").slots("true", ["Machine", "MyAddress"])
    addresses = {name: address for ad in slots if (name := text(ad, "Machine")) and (address := text(ad, "MyAddress"))}
    kinds: dict[str, list[str]] = defaultdict(list)
    for name in sorted(addresses):
        kinds["" if name.lower() == setting("FULL_HOSTNAME").lower() else re.sub(r"\d+", "0", name)].append(name)
    commonest = sorted(kinds, key=lambda kind: (kind != "", -len(kinds[kind])))
    return {kinds[kind][0]: addresses[kinds[kind][0]] for kind in commonest[:_STARTDS_ASKED]}


def startd_policy(_site: object, address: str) -> SitePolicy:
    with calling("cannot read its configuration"):
        location = classad2.ClassAd({"MyType": "Machine", "MyAddress": address})
        return SitePolicy(holds=read_expressions(partial(settings_at, location, AdKind.SLOT), [["WANT_HOLD"]])[0])


def _max_releases(location: ClassAd, value: str) -> int | None:
    """The setting may be an expression."""
    version = parse_version(text(location, "CondorVersion"))
    if not value or not version or not version.limits_releases:
        return None
    try:
        most = classad2.ExprTree(value).eval()
    except (classad2.ClassAdException, ValueError):
        return None
    return int(most) if type(most) in (int, float) and most >= 0 else None


def _names(value: str) -> list[str]:
    return re.findall(r"[^\s,]+", value)


def _ping(location: ClassAd, level: str) -> ClassAd:
    if hasattr(bindings(), "ping"):
        return bindings().ping(location, level)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # Before 24.11 only the first version of the bindings can ping. The two ship together.
        htcondor = import_module("htcondor")
    try:
        return classad2.ClassAd(repr(htcondor.SecMan().ping(location["MyAddress"], level)))
    except htcondor.HTCondorException as error:
        raise ScheddError(str(error)) from None


def _identity(location: ClassAd) -> str | None:
    try:
        with calling("ping"):
            session = _ping(location, "WRITE")
    except ScheddError:
        return None
    return text(session, "MyRemoteUserName") if session.get("AuthorizationSucceeded") is True else None


def callers_user(site: Site) -> str | None:
    """As this host's schedd knows them: `name@domain`."""
    return _identity(CondorQueue(site.local_schedd()).location())


def callers_name(site: Site) -> str | None:
    """The same without the domain."""
    identity = callers_user(site)
    return identity and identity.partition("@")[0]


def _has_record(location: object, user: str) -> bool | None:
    try:
        with calling("users"):
            records = bindings().Schedd(location).queryUserAds()
    except (ScheddError, AttributeError):
        return None
    return any((text(ad, "User") or "").partition("@")[0] == user for ad in records)
