"""Gets a short-lived HTCondor token for whoever runs the command. It is never shown."""

import re
import socket
import subprocess
from contextlib import suppress

from htmedic.schedd.names import schedds_named
from htmedic_protocol.errors import HtmedicError

FETCH = ("condor_token_fetch", "-authz", "READ", "-lifetime", "60")
_PATIENCE_S = 60
_TOKEN = re.compile(r"\beyJ[\w-]*\.[\w-]+\.[\w-]*", re.ASCII)
_OR_A_TOKEN = "or set HTMEDIC_TOKEN to a token from whoever runs htmedic"


def _run(*command: str) -> "subprocess.CompletedProcess[str]":
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=_PATIENCE_S)


def fetch_pool_token() -> str:
    try:
        done = _run(*FETCH)
    except FileNotFoundError:
        raise HtmedicError(
            f"cannot sign in: condor_token_fetch is not on the PATH; run this on an access point, {_OR_A_TOKEN}"
        ) from None
    except OSError as error:
        raise HtmedicError(f"cannot sign in: condor_token_fetch cannot be run: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise HtmedicError(f"cannot sign in: the schedd gave condor_token_fetch no answer in {_PATIENCE_S} s") from None
    if not done.returncode:
        if token := _TOKEN.search(done.stdout):
            return token[0]
        raise HtmedicError("cannot sign in: what condor_token_fetch printed is not an HTCondor token")
    said = " ".join(_TOKEN.sub("(a token)", done.stderr).split())[:500].rstrip(".") or f"status {done.returncode}"
    if "fetch disabled" in said.lower():
        raise HtmedicError(
            f"cannot sign in: the schedd gives out no tokens; ask for SEC_ENABLE_TOKEN_FETCH = true there, {_OR_A_TOKEN}"
        )
    raise HtmedicError(f"cannot sign in: condor_token_fetch failed ({said}); check that condor_q works, {_OR_A_TOKEN}")


def users_of_jobs(owner: str) -> set[str]:
    """The `User` of some of this account's jobs at that schedd."""
    with suppress(OSError, subprocess.TimeoutExpired):
        if re.fullmatch(r"[a-zA-Z_][\w.-]*", owner):
            done = _run("condor_q", "-allusers", "-limit", "50", "-constraint", f'Owner =?= "{owner}"', "-af", "User")
            return {line for line in done.stdout.splitlines() if "@" in line and not done.returncode}
    return set()


def issuing_schedd() -> str:
    """The name of the schedd that `condor_token_fetch` asks, or failing that of this host."""
    with suppress(OSError, subprocess.TimeoutExpired):
        if names := _run("condor_config_val", "SCHEDD_HOST").stdout.split():
            return names[0]
        if names := _run("condor_config_val", "SCHEDD_NAME", "FULL_HOSTNAME").stdout.split():
            name, host = names[0], names[-1]
            return name if "@" in name or schedds_named([host], name) else f"{name}@{host}"
    return socket.gethostname()
