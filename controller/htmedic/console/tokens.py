"""Named tokens, kept as hashes in `tokens.json`, and the signed tickets that stand for one in a link or a cookie.

A researcher has no stored token: their tickets name them, and are all that they hold.
"""

import fcntl
import hashlib
import hmac
import json
import os
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from htmedic.console.launch import ADDRESS_FILE, local_token, self_service_key
from htmedic.console.settings import ConsoleSettings
from htmedic.console.signed_out import end_tickets, ended_tickets
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.files import write_atomically

TOKENS_FILE = "tokens.json"
LINK_LIFE_S = 3600
SESSION_LIFE_S = 7 * 86400  # no link lives longer
ONE_TIME_LINK_LIFE_S = 300
RESEARCHER_COMMAND_LIFE_S, RESEARCHER_BROWSER_LIFE_S = 600, 8 * 3600
Role = Literal["viewer", "operator"]
Purpose = Literal["link", "one-time link", "session"]
_NAME = re.compile(r"\w[\w.-]{0,63}", re.ASCII)
_OWNER = re.compile(r"\w[\w.@-]{0,127}", re.ASCII)
_TICKET = re.compile(
    r"(?P<claim>(?:~(?P<user>(?:[0-9a-f]{2})+)|(?P<name>[\w.-]+)(?P<local>~local)?)"
    r"~(?P<expires>\d{1,12})(\.[0-9a-f]+(\.(?P<link>[0-9a-f]+))?)?)"
    r"~(?P<signature>[0-9a-f]+)",
    re.ASCII,
)
_RESERVED = ("htmedic", "local")  # the journal's names for a rule, and for whoever can read the state folder


@dataclass(frozen=True)
class Token:
    name: str
    role: Role
    owner: str | None = None  # the only one whose jobs it may see and act on
    created: float = 0.0
    sha256: str = ""  # of 256 random bits, so a slow hash would add nothing

    @property
    def may_act(self) -> bool:
        return self.role == "operator"

    @property
    def may_pause(self) -> bool:
        return self.may_act and self.owner is None

    @property
    def is_researcher(self) -> bool:
        return self.name == self.owner and not self.sha256

    @property
    def identity(self) -> str:
        """No secret. It tells a token from a later one of the same name."""
        return f"{self.name}/{self.created:.6f}"


def local_operator(user: str) -> Token:
    """Whoever can read the local token owns the state folder, so their word is taken for their name."""
    return Token(f"{user}@local" if _NAME.fullmatch(user) else "local", "operator")


def researcher(user: str, may_act: bool = False) -> Token:
    """`user` is the whole `User` of their jobs, such as `alice@pool.test`. No name gives more than its own jobs."""
    return Token(user, "operator" if may_act else "viewer", user)


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class Tokens:
    """Reads its file on every call, so a revocation counts at once."""

    def __init__(self, state_dir: Path, settings: ConsoleSettings | None = None) -> None:
        """Without `settings`, no researcher's ticket is honoured."""
        self._state_dir, self._settings = state_dir, settings
        self._path = state_dir / TOKENS_FILE

    def named(self) -> dict[str, Token]:
        try:
            return {each["name"]: Token(**each) for each in json.loads(self._path.read_bytes())["tokens"]}
        except FileNotFoundError:
            return {}
        except (ValueError, KeyError, TypeError):
            raise HtmedicError(
                f"{self._path} is damaged; restore it, or delete it and create the tokens again"
            ) from None

    def create(self, name: str, role: Role, owner: str | None = None) -> str:
        """The secret, which is stored nowhere."""
        if not _NAME.fullmatch(name) or name.lower() in _RESERVED:
            raise HtmedicError(
                f'"{name}" cannot name a token; use letters, digits, . _ and -, and not htmedic or local'
            )
        if owner is not None and not _OWNER.fullmatch(owner):
            raise HtmedicError(f'"{owner}" is not an owner; give one Owner as condor_q shows it, without * or ?')
        secret = f"htm_{secrets.token_urlsafe(32)}"
        with self._editing() as tokens:
            if name in tokens:
                raise HtmedicError(f"a token is named {name} already; revoke it first, or choose another name")
            tokens[name] = Token(name, role, owner, time.time(), _hash(secret))
        return secret

    def revoke(self, name: str) -> None:
        with self._editing() as tokens:
            if not tokens.pop(name, None):
                raise HtmedicError(f"no token is named {name}; htmedic tokens list shows those that are")

    def holder(self, secret: str, user: str = "") -> Token | None:
        """Of a bearer token. A browser's session is none, or it could be used to open the next one."""
        if (match := _TICKET.fullmatch(secret)) and match["user"] and not match["link"]:
            return self.redeem(secret, "session")
        digest = _hash(secret)
        if secret and hmac.compare_digest(digest, _hash(local_token(self._state_dir))):
            return local_operator(user)
        return next((token for token in self.named().values() if hmac.compare_digest(digest, token.sha256)), None)

    def ticket(self, token: Token, purpose: Purpose, life_s: float, link: str = "") -> str:
        """No two are alike. A session's names the `link` that opened it, so that signing out can end both."""
        marks = f".{secrets.token_hex(4)}" + f".{link.rpartition('~')[2]}" * bool(link)
        holder = f"~{token.name.encode().hex()}" if token.is_researcher else token.name.replace("@", "~")
        claim = f"{holder}~{int(time.time() + life_s)}{marks}"
        return f"{claim}~{self._signature(token, purpose, claim)}"

    def redeem(self, ticket: str, purpose: Purpose) -> Token | None:
        """A ticket dies with its token, and is not revived by a new token of the same name."""
        match = _TICKET.fullmatch(ticket)
        if not match or int(match["expires"]) < time.time():
            return None
        token, signature = self._claimed(match), match["signature"]
        if not token or not hmac.compare_digest(signature, self._signature(token, purpose, match["claim"])):
            return None
        return None if signature in ended_tickets(self._state_dir) else token

    def redeem_once(self, ticket: str) -> Token | None:
        """Of two browsers that open a one-time link at the same moment, one gets in."""
        token, until = self.redeem(ticket, "one-time link"), time.time() + ONE_TIME_LINK_LIFE_S
        return token if token and end_tickets(self._state_dir, [ticket.rpartition("~")[2]], until) else None

    def sign_out(self, session: str, but_link: str = "") -> None:
        """Ends the session and its link, unless that is `but_link`. The token's other sessions go on."""
        if self.redeem(session, "session") and (match := _TICKET.fullmatch(session)):
            signatures = filter(None, {match["signature"], match["link"]} - {but_link.rpartition("~")[2]})
            end_tickets(self._state_dir, signatures, int(match["expires"]))

    def link(self, token: Token, life_s: float = LINK_LIFE_S, purpose: Purpose = "link") -> str:
        with suppress(FileNotFoundError, ValueError, KeyError):
            url = json.loads((self._state_dir / ADDRESS_FILE).read_text())["browser_url"]
            return f"{url}/signin?ticket={self.ticket(token, purpose, min(life_s, SESSION_LIFE_S))}"
        raise HtmedicError(
            f"no controller is running in {self._state_dir}; start one, or name another with --state-dir"
        )

    def _claimed(self, ticket: re.Match[str]) -> Token | None:
        if ticket["user"]:
            if not (self._settings and self._settings.self_service):
                return None
            return researcher(bytes.fromhex(ticket["user"]).decode(errors="replace"), self._settings.owners_may_act)
        if ticket["local"] or ticket["name"] == "local":
            return local_operator(ticket["name"] if ticket["local"] else "")
        return self.named().get(ticket["name"])

    def _signature(self, token: Token, purpose: Purpose, claim: str) -> str:
        if not (key := local_token(self._state_dir)):
            raise HtmedicError("console.token is empty; delete it and restart the controller")
        secret = self_service_key(self._state_dir) if token.is_researcher else token.sha256
        return hmac.new(key.encode(), f"{purpose} {secret} {claim}".encode(), "sha256").hexdigest()[:32]

    @contextmanager
    def _editing(self) -> Iterator[dict[str, Token]]:
        self._state_dir.mkdir(parents=True, exist_ok=True, mode=0o700)
        folder = os.open(self._state_dir, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            tokens = self.named()
            yield tokens
            write_atomically(self._path, json.dumps({"tokens": [*map(asdict, tokens.values())]}, indent=1) + "\n")
        finally:
            os.close(folder)
