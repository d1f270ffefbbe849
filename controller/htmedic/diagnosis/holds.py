"""Why a job is held, from its hold's code, subcode and text together.

Sites reuse subcodes, so text that plainly names one resource outweighs the subcode. Whatever else is in doubt is unknown.
"""

import re
from functools import lru_cache

from htmedic.pool.holds import HELD_BY_HAND, HELD_BY_RULE, Cause, Diagnosis, Hold, Stage, has_no_reason

_MEMORY, _DISK, _RUNTIME = (Diagnosis(cause, cause.value) for cause in (Cause.MEMORY, Cause.DISK, Cause.RUNTIME))
_NOT_UNDERSTOOD = Diagnosis(Cause.UNKNOWN, "not_understood", needs_naming=True)
_NO_OUTPUT, _NO_INPUT, _NOT_FOUND, _DENIED, _NO_SPACE, _BAD_PATH, _BAD_PLUGIN = (
    Diagnosis(Cause.PERMANENT, code)
    for code in ("no_output", "no_input", "not_found", "denied", "no_space", "bad_path", "bad_plugin")
)
# The holds that HTCondor's code alone settles.
_BY_CODE = {
    code: Diagnosis(cause, f"code_{code}")
    for cause, codes in {
        Cause.USER: (1, 15),
        Cause.SPOOLING: (16,),
        Cause.RUNTIME: (46, 47),
        Cause.TRANSIENT: (11, 18, 19, 36, 45),
        Cause.PERMANENT: (2, 4, 5, 6, 17, 20, *range(22, 26), *range(27, 34), 35, *range(37, 45), 48, 49),
    }.items()
    for code in codes
}
_OWN_HOLDS = {
    HELD_BY_RULE: Diagnosis(Cause.USER, "held_by_rule", needs_naming=True),
    HELD_BY_HAND: Diagnosis(Cause.USER, "held_by_hand"),
}
_UNOPENED = {7: "output", 8: "input", 9: "output", 10: "input", 14: "initialdir"}
_FLAKY_ERRNOS = (5, 116)  # EIO, ESTALE
_LASTING_ERRNOS = {13: _DENIED, 28: _NO_SPACE, 122: _NO_SPACE, **dict.fromkeys((20, 21, 27, 30, 36), _BAD_PATH)}
_POLICIES = {3: "job", 21: "node", 26: "site"}


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


def _overuse(resource: str) -> str:
    return (
        rf"\b{resource}( usage| use| limit| space)?( was| is| has)? (exceed|over\b|too (high|large))"
        rf"|(exceed\w*|\bover|excessive|too much|more)( \w+){{0,3}} (request_?)?{resource}\b|due to {resource} usage"
    )


_RESOURCES = (
    (_MEMORY, _words(_overuse("memory") + "|out-of-memory event")),
    (_DISK, _words(_overuse("disk") + "|KB of space, over the limit")),
    (
        _RUNTIME,
        _words(_overuse("(wall ?(clock )?time|run ?time|time limit)") + r"|failed to complete in \d|ran too long"),
    ),
)
_UNDERUSE = _words(
    r"\bwast(e|ing)|less than|under-?(us|util)|too little|over-?(request|provision)|than (it )?(uses|needs)"
)
_OTHER_RESOURCE = _words(r"\b(cpus?|cores?|gpus?)\b")
_QUOTED_EXPRESSION = re.compile(r"expression '.*' evaluated", re.DOTALL)
_SLOT_PREFIX = re.compile(r"Error from \S+")
_MISSING = _words(r"errno[ =]2\b|no such file|(?<![\w./-])404(?![\w./-]\w)|not found|does not exist")
_LASTING_TEXTS = (
    (_DENIED, _words(r"permission denied|forbidden|unauthorized|(status|code|error):? 40[13]\b")),
    (_NO_SPACE, _words(r"no space left|quota exceeded")),
    (_BAD_PLUGIN, _words(r"did not produce valid response|plugin for type \S+ not found")),
)
_OUTPUT_SIDE = _words(r"transfer output|STARTER at \S+ failed to send")
_STATED_USAGE = re.compile(r"usage: (\d{1,9}) megabytes")
_STATED_LIMIT = _words(r"memory limit of (\d{1,9}) (?:megabytes|mb)")
_STATED_DURATION = re.compile(r"duration of (?:(\d{1,5})\+)?\s*(\d{1,6}(?::\d\d){1,2})")
_LONGEST_TEXT = 4096
_STAGES = {
    13: Stage.INPUT,
    **dict.fromkeys((6, 7, 8, 9, 10, 14, 19, 35, 45), Stage.START),
    **dict.fromkeys((12, 36), Stage.OUTPUT),
}


@lru_cache(maxsize=4096)
def classify(hold: Hold) -> Diagnosis:
    """As htmedic knows it. `Policy.classify` adds the site's own holds."""
    return _read(hold)._replace(stage=_STAGES.get(hold.code or 0), of_a_node=hold.code in (19, 45))


def _read(hold: Hold) -> Diagnosis:
    code, subcode, reason, _ = hold
    text = _SLOT_PREFIX.sub("", " ".join((reason or "")[:_LONGEST_TEXT].split()))
    if code == 1 and subcode in _OWN_HOLDS and text.startswith("htmedic"):
        return _OWN_HOLDS[subcode]
    if code in _BY_CODE:
        return _BY_CODE[code]
    if code in _UNOPENED:
        if subcode in _FLAKY_ERRNOS:
            return Diagnosis(Cause.TRANSIENT, "file_system")
        return Diagnosis(Cause.PERMANENT, f"unopened_{_UNOPENED[code]}")
    if code in (12, 13):
        return _lasting_fault(text, code, subcode) or Diagnosis(Cause.TRANSIENT, "transfer")
    if code == 34 or code in _POLICIES:
        return _over_a_limit(code, subcode, text)
    if not code:  # only the text is left
        found = _named_resource(text) or (_BY_CODE[6] if "Failed to execute" in text else _lasting_fault(text))
        return found._replace(needs_naming=True) if found else _NOT_UNDERSTOOD
    return _NOT_UNDERSTOOD


def _lasting_fault(text: str, code: int | None = None, subcode: int | None = None) -> Diagnosis | None:
    """A plugin's exit status comes as a multiple of 256, so it is never taken for one of these errno values."""
    if subcode in _LASTING_ERRNOS:
        return _LASTING_ERRNOS[subcode]
    for diagnosis, pattern in _LASTING_TEXTS:
        if subcode != 2 and pattern.search(text):
            return diagnosis
    if subcode != 2 and not _MISSING.search(text):
        return None
    if code == 12 or _OUTPUT_SIDE.search(text):
        return _BAD_PATH if "writing to file" in text or "failed to write" in text else _NO_OUTPUT
    return _NO_INPUT if code == 13 else _NOT_FOUND


def _named_resource(text: str) -> Diagnosis | None:
    if _UNDERUSE.search(text) or _OTHER_RESOURCE.search(text) or _QUOTED_EXPRESSION.search(text):
        return None
    named = [diagnosis for diagnosis, pattern in _RESOURCES if pattern.search(text)]
    return named[0] if len(named) == 1 else None


def _over_a_limit(code: int, subcode: int | None, text: str) -> Diagnosis:
    found = _named_resource(text)
    if found is None and code in (21, 34) and subcode in (102, 104):
        expected, other = (_MEMORY, "disk") if subcode == 102 else (_DISK, "memory")
        doubt = other in text.lower() or _UNDERUSE.search(text) or _OTHER_RESOURCE.search(text)
        if not doubt and (code == 34 or has_no_reason(text) or expected.cause in text.lower()):
            found = expected
    if found:
        return found._replace(needs_naming=code in (3, 26))
    if code not in _POLICIES:
        return Diagnosis(Cause.UNKNOWN, "some_resource", needs_naming=True)
    complaint = "underuse" if _UNDERUSE.search(text) else "policy"
    return Diagnosis(Cause.UNKNOWN, f"{_POLICIES[code]}_{complaint}", needs_naming=True)


def stated_usage_mb(reason: str | None) -> int | None:
    """Only HTCondor's own wording is read: a site's bare number has no unit."""
    match = _STATED_USAGE.search(reason or "")
    return int(match[1]) if match else None


def stated_limit_mb(reason: str | None) -> int | None:
    match = _STATED_LIMIT.search(reason or "")
    return int(match[1]) if match else None


def stated_duration_s(reason: str | None) -> int | None:
    """From `00:03`, `1:30:00` or `2+00:00:00`."""
    match = _STATED_DURATION.search(reason or "")
    if not match:
        return None
    parts = reversed(match[2].split(":"))
    return int(match[1] or 0) * 86400 + sum(int(part) * size for part, size in zip(parts, (1, 60, 3600), strict=False))
