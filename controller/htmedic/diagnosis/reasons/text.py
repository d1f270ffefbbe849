"""A reason's own words, without the names in it: a file called `timeout.log` says nothing of the fault."""

import re

LONGEST_TEXT = 4096
_NAMES = re.compile(
    r"""\berror\ from\ \S+
    | (?<![\w.@-])[\w.-]+@[\w.@-]+
    | (?<![\w+.-])[a-z][\w+.-]*://[^\s'")|]*
    | (?<![\w./-])\.{0,2}/(?=[a-z_.])[^\s'":;,()|]+
    | (?<![\w./-])(?!\d+\.\d)[\w/-]+(?:\.[\w-]+)*?\.(?-i:[a-z])\w*(?:\.\d+)?(?::\d+)?
    | <[\d\[][^\s>]{0,500}>
    | \b\d{1,3}(?:\.\d{1,3}){3}(?::\d+)?
    | (?<=image\ )'?[\w.-]+[/:][\w./:@-]*\w
    | (?<=with\ arguments\ ).*?(?=:\ \(errno|$)
    | (?<=access\ point\ )(?!while|using)[\w-]+""",
    re.IGNORECASE | re.VERBOSE,
)
_JOINT = re.compile(r"(?<=[a-z])(?=[A-Z][a-z])|_")


def plain_words(reason: str | None) -> str:
    """In lower case, with `MaxRuntime` and `request_memory` as two words each, and `~` for each name."""
    text = _NAMES.sub("~", " ".join((reason or "")[:LONGEST_TEXT].split()))
    return (
        _JOINT.sub(" ", text).lower().replace("n't ", " not ").replace("ca not", "cannot").replace("can not", "cannot")
    )


def any_of(*patterns: str) -> re.Pattern[str]:
    """Each must begin a word."""
    return re.compile(rf"(?<![a-z0-9])(?:{'|'.join(patterns)})")
