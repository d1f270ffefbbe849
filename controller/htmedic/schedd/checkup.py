"""What `htmedic doctor` needs to know about this host and a real schedd. Changes nothing."""

import re
from typing import NamedTuple

from htmedic.schedd.condor import CondorQueue, bindings, calling, setting
from htmedic.schedd.queue import ScheddError
from htmedic.schedd.values import text


class ScheddFacts(NamedTuple):
    identity: str | None  # as whom it lets us write; None if it does not
    superuser: bool
    has_user_record: bool | None  # None where the schedd is too old to keep them
    event_log: str
    history: bool
    submit_requirements: dict[str, str]


class HostFacts(NamedTuple):
    runs_jobs: bool
    base_cgroup: str
    memory_policy: str
    machines: list[str]  # the pool's execute nodes


def host_facts(_site: object) -> HostFacts:
    slots = CondorQueue("").slots("true", ["Machine"])
    return HostFacts(
        "STARTD" in setting("DAEMON_LIST").upper(),
        setting("BASE_CGROUP"),
        setting("CGROUP_MEMORY_LIMIT_POLICY").lower(),
        sorted({(text(slot, "Machine") or "").lower() for slot in slots}),
    )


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
        )


def _names(value: str) -> list[str]:
    return re.findall(r"[^\s,]+", value)


def _identity(location: object) -> str | None:
    try:
        with calling("ping"):
            session = bindings().ping(location, "WRITE")
    except ScheddError:
        return None
    return text(session, "MyRemoteUserName") if session.get("AuthorizationSucceeded") is True else None


def _has_record(location: object, user: str) -> bool | None:
    try:
        with calling("users"):
            records = bindings().Schedd(location).queryUserAds()
    except (ScheddError, AttributeError):
        return None
    return any((text(ad, "User") or "").partition("@")[0] == user for ad in records)
