"""What `doctor` checks on an access point: each step from the caller to their own jobs at the controller."""

import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import urlsplit

from htmedic.cli.client import Client, account_name
from htmedic.cli.client_config import Endpoint
from htmedic.cli.token_fetch import fetch_pool_token, issuing_schedd, users_of_jobs
from htmedic.operations.check import Check
from htmedic.schedd.names import schedds_named
from htmedic.views.answers.pool import Status
from htmedic.views.answers.signing_in import SignIn
from htmedic_protocol.errors import HtmedicError

_RENEW_WITHIN_DAYS = 14


def sign_in_checks(client: Client) -> list[Check]:
    """The first two do not depend on each other, so both are always made."""
    checks = [*_controller(client), _token()]
    if any(check.level == "error" for check in checks):
        return checks
    try:
        signed_in = client.sign_in()
        status = client.get(Status, "status")
    except HtmedicError as error:
        return [*checks, _failure("sign-in", error, "run htmedic doctor on the controller's host")]
    return [*checks, _identity(signed_in), _schedd(status)]


def _failure(subject: str, error: HtmedicError, usual_fix: str) -> Check:
    """An error's last clause is its remedy."""
    told = str(error).removeprefix("cannot sign in: ")
    text, _, fix = told.rpartition("; ")
    return (
        Check("error", subject, text, fix)
        if text and subject != "sign-in"
        else Check("error", subject, told, usual_fix)
    )


def _controller(client: Client) -> Iterator[Check]:
    endpoint = client.endpoint
    try:
        client.knock()
    except HtmedicError as error:
        yield _failure(
            "controller", error, f"check the address in {endpoint.named_in}, the controller and the firewall"
        )
        return
    yield Check("ok", "controller", f"it answers at {endpoint.url}, which {endpoint.named_in} names")
    if (days := _certificate_days(endpoint)) is not None and days < _RENEW_WITHIN_DAYS:
        yield Check("warning", "certificate", f"it expires within {_RENEW_WITHIN_DAYS} days", "renew the controller's")
    elif days is not None:
        yield Check("ok", "certificate", f"it is trusted here, for {days:.0f} more days")


def _certificate_days(endpoint: Endpoint) -> float | None:
    """None without TLS, or where only a web proxy reaches the controller."""
    url = urlsplit(endpoint.url)
    if url.scheme == "https":
        with (
            suppress(OSError),
            socket.create_connection((url.hostname, url.port or 443), timeout=10) as plain,
            endpoint.tls().wrap_socket(plain, server_hostname=url.hostname) as tls,
        ):
            return (ssl.cert_time_to_seconds(str((tls.getpeercert() or {})["notAfter"])) - time.time()) / 86400
    return None


def _token() -> Check:
    try:
        fetch_pool_token()
    except HtmedicError as error:
        return _failure("token", error, "check that condor_token_fetch prints a token")
    return Check("ok", "token", "condor_token_fetch gives one")


def _identity(signed_in: SignIn) -> Check:
    users = users_of_jobs(account_name())
    if users and signed_in.user not in users:
        return Check(
            "error",
            "sign-in",
            f"your token names {signed_in.user}, but your jobs' User is {min(users)}, so htmedic shows none of them",
            "have the schedd map you to one name, whichever way you authenticate; see its UID_DOMAIN and its map file",
        )
    return Check(
        "ok", "sign-in", f"{signed_in.schedd} vouches for you as {signed_in.user}, with the role {signed_in.role}"
    )


def _schedd(status: Status) -> Check:
    """The caller's own. Another that shares its signing key may have vouched for them."""
    own, followed = issuing_schedd(), {each.name: each for each in status.schedds}
    if not (names := schedds_named(sorted(followed), own)):
        fix = "check that the collector lists it, and the controller's setting schedds"
        return Check("warning", own, "the controller follows no schedd of this name, so it may not know your jobs", fix)
    if not followed[names[0]].in_sync:
        fix = "run htmedic status on the controller's host"
        return Check("warning", names[0], "the controller is not in sync with it, so answers may be old", fix)
    return Check("ok", names[0], "the controller follows its jobs")
