"""Asks a schedd whose an HTCondor token is. The token's signature is never sent: both sides prove that they know it."""

import os
import warnings
from importlib import import_module
from typing import NamedTuple

import classad2

from htmedic.schedd.condor import CondorQueue, bindings, calling
from htmedic.schedd.queue import AdKind, ClassAd, ScheddError
from htmedic.schedd.values import text

# Given a token that it cannot use, HTCondor goes on to any other that it finds, and makes one if it can read a key.
_NOWHERE = f"{os.devnull}/none"
_NOTHING_BUT_THE_TOKEN = {
    "SEC_CLIENT_AUTHENTICATION": "REQUIRED",
    "SEC_CLIENT_NEGOTIATION": "REQUIRED",
    "SEC_CLIENT_AUTHENTICATION_METHODS": "IDTOKENS",
    "SEC_TOKEN_DIRECTORY": _NOWHERE,
    "SEC_TOKEN_SYSTEM_DIRECTORY": _NOWHERE,
    "SEC_PASSWORD_DIRECTORY": _NOWHERE,
    "SEC_PASSWORD_FILE": _NOWHERE,
    "SEC_TOKEN_POOL_SIGNING_KEY_FILE": _NOWHERE,
}
_TOKEN_METHODS = ("IDTOKENS", "IDTOKEN", "TOKEN", "TOKENS")
_NOBODY, _NO_DOMAIN = ("unauthenticated", "anonymous", "condor_anonymous_user"), ("", "unmapped", "unmappeduser")


class Voucher(NamedTuple):
    """A schedd that may be asked."""

    address: str
    user_domain: str


class Vouched(NamedTuple):
    user: str | None = None
    refusal: str = ""


def find_voucher(queue: CondorQueue) -> Voucher:
    """With the controller's own credentials."""
    return Voucher(str(queue.location()["MyAddress"]), queue.user_domain())


def token_settings(queue: CondorQueue) -> dict[str, str]:
    """Those of the schedd's settings that bear on signing in."""
    for_reading = [f"SEC_{level}_AUTHENTICATION{rest}" for level in ("READ", "DEFAULT") for rest in ("", "_METHODS")]
    return queue.settings(AdKind.SCHEDD, ["SEC_ENABLE_TOKEN_FETCH", "UID_DOMAIN", "TRUST_DOMAIN", *for_reading])


def whose_token(address: str, token: str) -> Vouched:
    """Only in a process that has asked nothing before and will ask nothing after, as HTCondor reuses its sessions."""
    # In the environment, as each version of the bindings reads the configuration anew when it is loaded.
    forced = {f"_CONDOR_{of}{name}": value for name, value in _NOTHING_BUT_THE_TOKEN.items() for of in ("", "TOOL.")}
    for name in [name for name in os.environ if name.upper() in forced]:
        del os.environ[name]
    os.environ.update(forced)
    bindings().reload_config()
    try:
        with calling("ping"):
            return judge_session(_ping(address, token))
    except ScheddError as error:
        if "connect" in str(error).lower():
            raise ScheddError("it cannot be reached") from None
        return Vouched(refusal="does not accept the token")


def judge_session(session: ClassAd) -> Vouched:
    """Where reading is open to all, being let in proves nothing."""
    user = text(session, "MyRemoteUserName") or ""
    name, _, domain = user.lower().rpartition("@")
    if (text(session, "AuthMethods") or "").upper() not in _TOKEN_METHODS:
        return Vouched(refusal="did not use the token to authenticate")
    if not name or name in _NOBODY or domain in _NO_DOMAIN:
        return Vouched(refusal="maps the token to no user")
    if session.get("AuthorizationSucceeded") is not True:
        return Vouched(refusal=f"does not let {user} read its queue from the controller's host")
    return Vouched(user)


def _ping(address: str, token: str) -> ClassAd:
    if hasattr(bindings(), "SecurityContext"):
        return bindings().ping(address, "READ", security=bindings().SecurityContext(token))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        htcondor = import_module("htcondor")  # before 24.12, only the first version of the bindings takes a token
    try:
        with htcondor.SecMan() as security:
            security.setToken(htcondor.Token(token))
            return classad2.ClassAd(repr(security.ping(address, "READ")))
    except htcondor.HTCondorException as error:
        raise ScheddError(str(error)) from None
