"""Folds hold reasons that differ only in host, port, path or number into one."""

import hashlib
import re
from functools import lru_cache
from http import HTTPStatus

_FIGURE = r"\d{1,20}(?:\.\d{1,20})?(?:[Ee][+-]?\d{1,3})?"
_FOLDS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"htmedic\[\w+\]", "htmedic"),
        (r"\b([a-z][\w+.-]{0,30})://[^\s'\")]+", r"\1:URL"),
        (r"\bHTTP/\d(?:\.\d)?", "HTTP"),
        (r"<[\d\[][^\s>]{0,500}>", "HOST"),
        (r"\(by user \S+\)", "(by USER)"),
        (
            r"(?:\b(?:slot|glidein|vm(?=\d))[\w.-]{0,100}|(?:(?<=rror from )|(?<=point ))[\w.-]{1,100})@[\w.@-]*\w",
            "SLOT",
        ),
        (rf"(?<![\w./-]){_FIGURE} ?([A-Za-z]{{0,3}}) ?/ ?{_FIGURE}(?= ?[A-Za-z]{{0,3}}(?![\w/]|\.\w))", r"N\1/N"),
        (r"(?<![\w.])(?:\.{0,2}/|[\w.-]{1,100}/(?=[\w-]*(?:/|\.\w)))[^\s'\":;,()]+", "PATH"),
        (r"\b\d{1,3}(?:\.\d{1,3}){3}(?::\d+)?|\[[0-9a-fA-F:]{3,45}\](?::\d+)?", "HOST"),
        (r"(access point|execution point|on host|from host) (?!SLOT|HOST)[\w.-]*\w", r"\1 HOST"),
        (r"\b[A-Za-z][\w-]{0,62}(?:\.[\w-]{1,63}){1,8}\.[a-z]{2,}(?::\d+)?\b", "HOST"),
        (r"(?<=\w@)[\w-]{1,63}\.[\w.-]*\w", "HOST"),
        (r"\b[\w-]{1,100}\.[a-z]\w{0,7}\b(?!@)", "FILE"),
        (r"\b(?=[a-f]*\d)[0-9a-f-]{8,}\b", "N"),
        (r"\s+", " "),
    )
]
# An errno, an exit code or an HTTP status tells one problem from another, so those stay.
_TELLING = "|".join(
    (
        r'(?:errno|code|status)"?(?: ?[:=] ?| )\d+',
        r"\b(?:error|https?|response|returned|responded with)(?: ?[:=] ?| )\(?[45]\d\d\b(?![.:]\d| ?(?:[kmgt]i?b|bytes|m?s)\b)",
        rf"\b(?:{'|'.join(f'{each.value}:? [(]?{each.phrase}' for each in HTTPStatus if each >= 400)})",
    )
)
_NUMBERS = re.compile(rf"(?P<telling>{_TELLING})|\d+(?:[.:+]\d+)*(?:e[+-]\d+)?", re.IGNORECASE)
_LONGEST = 2000


@lru_cache(maxsize=16384)
def fold_reason(reason: str | None) -> str:
    text = (reason or "")[:_LONGEST]
    for pattern, replacement in _FOLDS:
        text = pattern.sub(replacement, text)
    return _NUMBERS.sub(lambda found: found["telling"] or "N", text).strip() or "(no reason given)"


def group_key(cause: str, reason: str | None) -> str:
    """A short name for all the holds with this cause and this folded reason."""
    folded = f"{cause} {fold_reason(reason)}".encode(errors="replace")
    return hashlib.blake2b(folded, digest_size=4, usedforsecurity=False).hexdigest()
