"""Signing in as one's pool user, with an HTCondor token that is neither kept nor logged, and links for a browser."""

import ipaddress
import math
import re
import time
from functools import partial
from typing import Annotated

import anyio
import structlog
from fastapi import APIRouter, Depends, HTTPException, Query, Request
from fastapi.security import HTTPAuthorizationCredentials

from htmedic.console.access import Ask, Caller, bearer
from htmedic.console.pool_tokens import TokenClaims, short_lived_claims
from htmedic.console.settings import ConsoleSettings
from htmedic.console.signin import tokens_of
from htmedic.console.tokens import ONE_TIME_LINK_LIFE_S, RESEARCHER_COMMAND_LIFE_S, researcher
from htmedic.control.rates import Rate
from htmedic.operations.identifying import Testimony
from htmedic.operations.vouching_rights import may_vouch
from htmedic.schedd.names import schedds_named
from htmedic.views.answers.signing_in import OneTimeLink, SelfService, SignIn
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.text import printable

Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(bearer)]
_USER = re.compile(r"\w[\w.@+$\\ -]{0,127}@\w[\w.-]{0,127}")

router = APIRouter(prefix="/api/v1", tags=["Signing in"], generate_unique_id_function=lambda route: route.name)
log = structlog.get_logger()


class SignInLimits:
    """An access point's users share an address, and until a schedd has answered anyone can claim any name.

    So only failures count against an address, and only successes against a user.
    """

    def __init__(self) -> None:
        self.failures_by_address = Rate(at_once=30, every_s=1)
        self.failures_by_claim = Rate(at_once=10, every_s=3)  # one user's broken loop leaves room for the others
        self.sign_ins_by_user = Rate(at_once=30, every_s=3)
        self.links_by_holder = Rate(at_once=20, every_s=30)
        self.threads = anyio.CapacityLimiter(256)  # those that wait for a schedd are not taken from the pages


def _unauthorised(text: str) -> HTTPException:
    return HTTPException(401, printable(text), {"WWW-Authenticate": "Bearer"})


def _hold_back(wait_s: float, why: str) -> None:
    if seconds := math.ceil(wait_s):
        raise HTTPException(429, f"{why}; try again in {seconds} s", {"Retry-After": str(seconds)})


@router.post("/sign-ins")
async def sign_in(
    request: Request, credentials: Bearer, ask: Ask, schedd: Annotated[str, Query(max_length=256)] = ""
) -> SignIn:
    """Takes a short-lived HTCondor token as the bearer, and gives a `token` for that user's jobs. `schedd` issued it."""
    settings: ConsoleSettings = request.app.state.settings
    limits: SignInLimits = request.app.state.sign_in_limits
    if not settings.self_service:
        raise HTTPException(403, "this controller has self_service turned off; ask for a token, and set HTMEDIC_TOKEN")
    token, address = credentials.credentials if credentials else "", request.client.host if request.client else ""
    try:
        claims = short_lived_claims(token)
    except HtmedicError as error:
        raise _unauthorised(str(error)) from None
    failures = ((limits.failures_by_address, address), (limits.failures_by_claim, (address, claims.subject)))
    _hold_back(limits.sign_ins_by_user.wait_s(claims.subject), "this user has signed in too often")
    wait_s = max(rate.wait_s(key) for rate, key in failures)
    _hold_back(wait_s, "too many sign-ins from this address have failed or are under way")
    for rate, key in failures:
        rate.spend(key)
    has_failed = False  # a silent schedd or controller is not the caller's failure
    try:
        heard: list[Testimony] = await anyio.to_thread.run_sync(
            partial(ask, "identify", token=token, hint=schedd), limiter=limits.threads
        )
        has_failed = any(each.outcome in ("refused", "vouched") for each in heard)
        if not heard or heard[0].outcome != "vouched":
            refusal = _refusal(heard, claims, schedd)
            if refusal.status_code != 429:
                log.info("a sign-in was refused", address=address, why=refusal.detail)
            raise refusal
        # Only then is it that user's: a schedd that may not vouch for them must not use up their sign-ins.
        signed_in = await anyio.to_thread.run_sync(_admit, request, heard[0], address)
        has_failed = False
    finally:
        for rate, key in () if has_failed else failures:
            rate.refund(key)
    limits.sign_ins_by_user.spend(claims.subject)
    return signed_in


def _refusal(heard: list[Testimony], claims: TokenClaims, hint: str) -> HTTPException:
    told = "; ".join(f"{each.schedd} {each.text}" for each in heard) or "the controller knows no schedd yet"
    if any(each.outcome == "busy" for each in heard):
        return HTTPException(429, f"{told}; try again soon", {"Retry-After": "2"})
    if not heard or any(each.outcome == "silent" for each in heard):
        return HTTPException(503, printable(f"the HTCondor token could not be checked: {told}"))
    if hint and not schedds_named([each.schedd for each in heard], hint):
        told = f"{hint} is not a schedd of this controller's pool, and {told}"
    doubt = f"it is damaged, revoked or of another pool (its issuer is {claims.issuer})"
    if any("accept" in each.text for each in heard):
        told = f"{told}; {doubt}"
    return _unauthorised(claims.expiry_problem() or f"the HTCondor token was refused: {told}")


def _admit(request: Request, testimony: Testimony, address: str) -> SignIn:
    settings: ConsoleSettings = request.app.state.settings
    schedd, _, user, own_domain = testimony
    if not _USER.fullmatch(user):
        raise HTTPException(403, printable(f'{schedd} says that the token is for "{user}", which is no user\'s name'))
    if not may_vouch(settings.state_dir, schedd, own_domain, settings.self_service_domains, user):
        log.warning("a schedd vouched for a user of another domain", schedd=schedd, user=user, address=address)
        raise HTTPException(
            403,
            f"{schedd}, whose UID_DOMAIN is {own_domain}, may not vouch for {user};"
            " the controller's self_service_domains can allow it",
        )
    holder, expires = researcher(user, settings.owners_may_act), int(time.time()) + RESEARCHER_COMMAND_LIFE_S
    log.info("a researcher signed in", user=user, schedd=schedd, address=address)
    ticket = tokens_of(request).ticket(holder, "session", RESEARCHER_COMMAND_LIFE_S)
    return SignIn(token=ticket, user=user, role=holder.role, schedd=schedd, expires=expires)


@router.post("/links")
def make_link(request: Request, token: Caller, credentials: Bearer) -> OneTimeLink:
    """A `link` that signs one browser in as the caller, once, until it `expires`."""
    if not credentials:
        raise HTTPException(403, "a browser's sign-in cannot be renewed from itself; run htmedic console")
    links = request.app.state.sign_in_limits.links_by_holder
    _hold_back(links.wait_s(token.name), f"{token.name} has asked for too many links")
    links.spend(token.name)
    expires = int(time.time()) + ONE_TIME_LINK_LIFE_S
    link = tokens_of(request).link(token, ONE_TIME_LINK_LIFE_S, "one-time link")
    return OneTimeLink(link=link, name=token.name, expires=expires)


@router.get("/self-service")
def get_self_service(request: Request, _token: Caller) -> SelfService:
    """Whether researchers may sign in as themselves, at which `url`, and for which `domains` each schedd may vouch."""
    settings: ConsoleSettings = request.app.state.settings
    is_open = settings.console_behind_proxy or not ipaddress.ip_address(settings.console_host).is_loopback
    return SelfService(
        enabled=settings.self_service,
        owners_may_act=settings.owners_may_act,
        url=settings.console_url if is_open else None,
        domains={glob: list(domains) for glob, domains in settings.self_service_domains.items()},
    )
