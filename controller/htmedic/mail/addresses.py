"""What counts as an address, and where the site lets mail go."""

import re
from collections.abc import Iterable

_LABEL = r"[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
_DOMAIN = re.compile(rf"{_LABEL}(?:\.{_LABEL})*")
# Narrower than the standard: with % or !, a server may pass mail on to another domain, and with | or / to a program or file.
_MAILBOX = re.compile(r"[A-Za-z0-9_][\w+'-]*(?:\.[\w+'-]+)*", re.ASCII)


def is_domain(text: str) -> bool:
    return len(text) <= 253 and bool(_DOMAIN.fullmatch(text))


def plain_address(text: str) -> str | None:
    """None unless it is just `name@domain`."""
    name, _, domain = text.strip(" ").partition("@")
    return f"{name}@{domain.lower()}" if len(name) <= 64 and _MAILBOX.fullmatch(name) and is_domain(domain) else None


def is_allowed(address: str, domains: Iterable[str]) -> bool:
    """`*.example.org` allows the domains beneath that one."""
    domain = address.partition("@")[2]
    return any(domain.endswith(each[1:]) if each.startswith("*.") else domain == each for each in domains)
