"""Users' text, on its way in from a file and out to a terminal."""

import re
from collections.abc import Sequence

import webencodings

# Control characters, lone surrogates, line separators and the marks that reverse the direction of text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def decode(data: bytes, errors: str = "replace") -> str:
    """UTF-8, unless a byte-order mark says UTF-16."""
    return webencodings.decode(data, "utf-8", errors)[0]


def printable(text: str) -> str:
    """One line that cannot move the cursor or restyle a terminal."""
    return _UNPRINTABLE.sub(lambda match: " " if match[0].isspace() else "\ufffd", text)


def for_spreadsheet(text: str) -> str:
    """What a spreadsheet would run as a formula gets an apostrophe in front."""
    text = printable(text)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def shorten(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}" if count == 1 else f"{count:,.0f} {noun}s"


def listed(names: Sequence[str], most: int = 3) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
