"""Which address hears of which of one owner's jobs. No job has a say in where news of another owner's goes."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from htmedic.mail.addresses import is_allowed, plain_address
from htmedic.mail.news import News, Origin
from htmedic.mail.settings import MailSettings
from htmedic.pool.mail_wishes import wish_from
from htmedic_protocol.errors import HtmedicError

NO_ADDRESS = "the owner has no plain address in the domains that the site allows"
MOST_NAMED_ADDRESSES = 3
_KNOWN_FOR_S, _ASK_AGAIN_S = 3600, 10


class EmailDomains:
    """Each schedd's EMAIL_DOMAIN. One that has stopped answering keeps what it last said."""

    def __init__(self, settings: MailSettings, ask: Callable[..., Any]) -> None:
        self._fixed, self._ask = settings.email_domain, ask
        self._known: dict[str, str] = {}
        self._next: dict[str, float] = {}
        self.errors: dict[str, str] = {}  # of those that have never said

    def of(self, schedd: str) -> str | None:
        """Empty if it has none, and None if that is not known."""
        if not self._fixed and time.monotonic() >= self._next.get(schedd, 0):
            try:
                self._known[schedd] = self._ask("email_domain", schedd=schedd)
                self.errors.pop(schedd, None)
            except HtmedicError as error:
                if schedd not in self._known:
                    self.errors[schedd] = str(error)
            self._next[schedd] = time.monotonic() + (_ASK_AGAIN_S if schedd in self.errors else _KNOWN_FOR_S)
        return self._fixed or self._known.get(schedd)


@dataclass
class Share:
    """What one address is told."""

    address: str | None  # None if there is none that mail may go to
    news: News = field(default_factory=News)
    diverted: bool = False  # some of the jobs named another address
    is_owners: bool = False  # the address is the owner's own

    def addressee(self, owner: str) -> str:
        """Whose mail its reader may turn off."""
        return owner if self.is_owners or not self.address else self.address


def shares(
    owner: str,
    news: News,
    domain_of: Callable[[str], str | None],
    allowed: tuple[str, ...],
    declines: Callable[[str, bool], bool],
) -> list[Share]:
    """It leaves out the jobs of a schedd whose domain is not known."""

    def usable(text: str) -> str | None:
        address = plain_address(text)
        return address if address and is_allowed(address, allowed or [address.partition("@")[2]]) else None

    parts = ("troubles", "deeds", "own_exits", "sequels", "still_held")
    counts = Counter(each.origin for each in news.fresh())
    counts.update(dict.fromkeys((each.origin for each in news.whole()), 0))
    routes: dict[Origin, tuple[str | None, bool]] = {}
    named: set[str] = set()
    owners_own: set[str | None] = set()
    for origin, _ in counts.most_common():
        if (domain := domain_of(origin.schedd)) is None:
            continue
        own, wished = _addresses(owner, origin, domain)
        owners_own.add(usable(own))
        address = usable(wished) if wished != own else None
        has_room = address in named or len(named) < MOST_NAMED_ADDRESSES
        local = (domain or own.partition("@")[2]).lower()
        if address and has_room and not declines(address, address.endswith(f"@{local}")):
            named.add(address)
            routes[origin] = address, False
        else:
            routes[origin] = usable(own), wished != own
    found = defaultdict[str | None, Share](lambda: Share(None))
    for part in parts:
        for each in getattr(news, part):
            if route := routes.get(each.origin):
                share = found[route[0]]
                share.address, share.diverted = route[0], share.diverted or route[1]
                share.is_owners = share.address in owners_own
                getattr(share.news, part).append(each)
    return [share for share in found.values() if share.news]


def _addresses(owner: str, origin: Origin, email_domain: str) -> tuple[str, str]:
    """The owner's own, and the job's by HTCondor's rules. EMAIL_DOMAIN would make a user of another domain a namesake."""
    wish, (name, _, user_domain) = wish_from(origin.mail), owner.partition("@")
    domain = user_domain if "@" in origin.owner else email_domain
    wished = wish.notify_user or name
    if "@" not in wished:
        wished += f"@{domain or wish.uid_domain or user_domain}"
    return f"{name}@{domain or user_domain}", wished
