"""The controller's side of self-service: whether each schedd gives out tokens that name its jobs' users."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

from htmedic.operations.check import Check
from htmedic.operations.vouching_rights import domains_of
from htmedic.schedd.condor import CondorQueue
from htmedic.schedd.queue import ScheddError
from htmedic.schedd.vouching import token_settings
from htmedic.schedd.worker import Worker
from htmedic.store.database import Database
from htmedic.views.answers.signing_in import SelfService

_SUBJECT = "self-service"
_DEADLINE_S = 25
_JOBS_SAMPLED = 5000
_RECONFIG = "there, then run condor_reconfig"


def recent_domains(db: Database) -> dict[str, set[str]]:
    """Of the `User` of the newest jobs, by schedd."""
    domains = defaultdict(set)
    newest = f"SELECT schedd, user FROM jobs ORDER BY serial DESC LIMIT {_JOBS_SAMPLED}"
    for schedd, user in db.execute(f"SELECT DISTINCT schedd, user FROM ({newest}) WHERE user LIKE '%@%'"):
        domains[schedd].add(user.rpartition("@")[2].lower())
    return domains


def self_service_checks(service: SelfService, schedds: Sequence[str], in_use: Mapping[str, set[str]]) -> list[Check]:
    if not service.enabled:
        return [Check("ok", _SUBJECT, "it is off, so each researcher needs a token from htmedic tokens create")]
    if not schedds:
        text = "nobody can sign in, as the controller has no schedd that answers"
        return [Check("warning", _SUBJECT, text, "see htmedic status")]

    def of_schedd(name: str) -> list[Check]:
        with Worker(CondorQueue(name), name, _DEADLINE_S) as worker:
            try:
                return list(schedd_checks(name, worker.call_and_wait(token_settings), service, in_use.get(name, set())))
            except ScheddError as error:
                return [Check("warning", _SUBJECT, f"{name} was not checked: {error}")]

    with ThreadPoolExecutor(8) as threads:
        problems = [check for checks in threads.map(of_schedd, schedds) for check in checks]
    where = (
        f"at {service.url}; htmedic doctor on an access point checks the way there"
        if service.url
        else "on this host only, as the console is not open to others"
    )
    return problems or [Check("ok", _SUBJECT, f"researchers can sign in {where}")]


def schedd_checks(name: str, settings: Mapping[str, str], service: SelfService, in_use: set[str]) -> Iterator[Check]:
    def for_reading(setting: str) -> tuple[str, str]:
        key = next(filter(settings.get, [f"SEC_READ_{setting}"]), f"SEC_DEFAULT_{setting}")
        return key, settings.get(key, "").upper()

    level: Literal["error", "warning"] = "error" if service.url else "warning"
    if settings.get("SEC_ENABLE_TOKEN_FETCH", "").lower() in ("false", "0"):
        yield Check(level, _SUBJECT, f"{name} gives out no tokens", f"set SEC_ENABLE_TOKEN_FETCH = true {_RECONFIG}")
    key, methods = for_reading("AUTHENTICATION_METHODS")
    if methods and not re.search(r"\b(ID)?TOKENS?\b", methods):
        yield Check(level, _SUBJECT, f"{name} accepts no token from a reader", f"add IDTOKENS to {key} {_RECONFIG}")
    if for_reading("AUTHENTICATION")[1] == "NEVER":
        fix = f"set SEC_READ_AUTHENTICATION = OPTIONAL {_RECONFIG}"
        yield Check(level, _SUBJECT, f"{name} never authenticates a reader", fix)
    own, trust = settings.get("UID_DOMAIN", ""), settings.get("TRUST_DOMAIN", "")
    allowed = domains_of(name, own, service.domains)
    if strange := sorted((in_use or {own.lower()}) - allowed):
        text = (
            f"{name} has users in {', '.join(strange)}, but vouches for {', '.join(sorted(allowed)) or 'no domain'}"
            f" (its UID_DOMAIN is {own}, its TRUST_DOMAIN {trust}), so they may be refused or see no jobs"
        )
        yield Check(
            "warning", _SUBJECT, text, "give it those domains in self_service_domains, if it is trusted for them"
        )
