"""A reason's own words, without the names in it: a file called `timeout.log` says nothing of the fault."""

import re
from functools import lru_cache

LONGEST_TEXT = 4096
# Where a message puts a name, so that it is one however it is spelt.
_PLACED = re.compile(
    r"""(?<=execute\ )'.{0,1000}?'(?=\ with\ |:|$)
    | (?<=with\ arguments\ ).*?(?=:\ \(errno|$)
    | (?:(?<=from\ file\ )|(?<=to\ file\ )|(?<=reading\ from\ )|(?<=directory\ ))[^:;]{1,1000}(?=:\ \(errno)
    | (?<=working\ directory\ )/[^:;]{1,1000}(?=:)
    | (?<=URL\ file\ =\ ).{1,1000}?(?=\ \))
    | (?:(?<=exec:\ )|(?<=open\ ))(\\?["']).{1,1000}?\1
    | (?<!\w)(["'])(?:[.~]{0,2}|[\w.-]+)/[^"':]{1,1000}\2(?<!error["'])
    | (?:(?<=manifest\ for\ )|(?<=access\ denied\ for\ ))[^\s,]*\w
    | (?<=image\ )'?[\w.-]+[/:][\w./:@-]*\w
    | (?:(?<=pull\ image\ )|(?<=find\ image\ ))[\w.-]+(?=:|\ locally|$)
    | (?<=access\ point\ )(?!while|using)[\w-]+
    | \berror\ from\ \S+""",
    re.IGNORECASE | re.VERBOSE,
)
# Addresses, URLs, absolute paths and files, which their spelling gives away.
_SPELT = re.compile(
    r"""(?<![\w.@-])[\w.-]+@[\w.@-]+
    | (?<![\w+.-])[a-z][\w+.-]*://[^\s'")|]*
    | (?<![\w./-])\.{0,2}/(?=[a-z_.]|[\w.-]+/)[^\s'":;,()|]+(?:\ (?!i/o|input/output)[\w.-]+/[^\s'":;,()|]+)*
    | (?<![\w./-])(?!\d+\.\d)[\w/-]+(?:\.[\w-]+)*?\.(?-i:[a-z])\w*(?:\.\d+)?(?::\d+)?
    | <[\d\[][^\s>]{0,500}>
    | \b\d{1,3}(?:\.\d{1,3}){3}(?::\d+)?""",
    re.IGNORECASE | re.VERBOSE,
)
# A quoted word, a relative path, or what a job is called. Each is a name unless it is made of terms, as `Memory/limit` is.
_DOUBTFUL = re.compile(
    r"""(?P<label>"?(?:error|code|reason|status|message|type)"?[:=\ ]\ ?["'][\w-]+["'] | "retryable":)
    | (?<!\w)["'`][\w.:+-]+["'`](?!\w)
    | (?<![\w./+-])[\w.+-]+(?:/[\w.+-]*\w)+(?::\w[\w.-]*)?
    | (?:(?<=job\ )|(?<=node\ ))[a-z0-9]+(?:[_-][a-z0-9]+)+""",
    re.IGNORECASE | re.VERBOSE,
)
_TERMS = frozenset(
    """allocated allowed and bad b certificate cgroup clock core cores cpu cpus credential d disk duration e error exceeded
    execute g gb gib gpu gpus h hold http https i illegal input job k kb kib killed limit limits m max mb mem memory mib min mins of
    o oom or out output over periodic provisioned proxy quota ram read remove request requested resident rss run runtime s
    scratch set size space starts swap system t tb time token usage use used vram wall wallclock walltime write""".split()
)
_JOINT = re.compile(r"(?<=[a-z])(?=[A-Z][a-z])|_")
_WORD = re.compile(r"[a-z]+")


@lru_cache(maxsize=256)
def plain_words(reason: str | None) -> str:
    """In lower case, with `MaxRuntime` and `request_memory` as two words each, and `~` for each name."""
    text = " ".join((reason or "")[:LONGEST_TEXT].split())
    text = _apart(_DOUBTFUL.sub(_unless_terms, _SPELT.sub("~", _PLACED.sub("~", text))))
    return text.replace("n't ", " not ").replace("ca not", "cannot").replace("can not", "cannot")


def _apart(text: str) -> str:
    return _JOINT.sub(" ", text).lower()


def _unless_terms(found: re.Match[str]) -> str:
    is_prose = found["label"] or "/limit" in found[0] or _TERMS.issuperset(_WORD.findall(_apart(found[0])))
    return found[0] if is_prose else "~"


def any_of(*patterns: str) -> re.Pattern[str]:
    """Each must begin a word."""
    return re.compile(rf"(?<![a-z0-9])(?:{'|'.join(patterns)})")
