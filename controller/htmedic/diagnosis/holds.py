"""Why a job is held, from its hold's code, subcode and text together.

Sites reuse subcodes, so text that plainly names one resource outweighs the subcode. Whatever else is in doubt is unknown.
"""

import re
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import lru_cache

# Subcodes of the holds that htmedic places. HTCondor gives them code 1, like anyone's condor_hold.
HELD_BY_RULE, HELD_BY_HAND = 7701, 7702


class Cause(StrEnum):
    MEMORY = "memory"
    DISK = "disk"
    RUNTIME = "runtime"
    TRANSIENT = "transient"
    PERMANENT = "permanent"
    USER = "user"
    SPOOLING = "spooling"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Diagnosis:
    cause: Cause
    summary: str  # completes "The job is held because ..."
    remedy: str  # what its owner should change
    needs_naming: bool = False  # a policy placed it, or it is not understood: only a rule that names it may act on it


def _permanent(summary: str, remedy: str) -> Diagnosis:
    return Diagnosis(Cause.PERMANENT, summary, remedy)


def _transient(summary: str) -> Diagnosis:
    return Diagnosis(
        Cause.TRANSIENT, summary, "Release it to try again; if it keeps happening, tell the administrator."
    )


def _unknown(
    summary: str, remedy: str = "Read the hold reason, and ask the administrator if it is unclear."
) -> Diagnosis:
    return Diagnosis(Cause.UNKNOWN, summary, remedy, needs_naming=True)


_ASK = "Ask the administrator."
_MEMORY = Diagnosis(Cause.MEMORY, "it used more memory than it asked for", "Raise request_memory.")
_DISK = Diagnosis(Cause.DISK, "it used more disk than it asked for", "Raise request_disk.")
_RUNTIME = Diagnosis(Cause.RUNTIME, "it ran for longer than is allowed", "Split the work, or ask for a longer limit.")
_NOT_UNDERSTOOD = _unknown("of something that htmedic does not recognise")
_NO_OUTPUT = _permanent(
    "an output file was never made, which usually means that the program failed",
    "See the job's stderr for why it failed, and check transfer_output_files.",
)
_NO_INPUT = _permanent("an input file does not exist", "Create the file or correct transfer_input_files.")
_NOT_FOUND = _permanent("a file that it needs does not exist", "Correct the path or URL in the submit file.")
_DENIED = _permanent("access to a file was refused", "Check the file's permissions and the job's credentials.")
_NO_SPACE = _permanent("a disk or a quota is full", "Free some space where the files go, then release it.")
_BAD_PATH = _permanent("a file cannot be written or read at that path", "Correct the path in the submit file.")
_BAD_PLUGIN = _permanent(
    "a file-transfer plugin failed without saying why", "Check the URL, and tell the administrator."
)
_NO_EXEC = _permanent("its executable could not be started", "Check the executable's path, #! line and architecture.")
_OLD_GLEXEC = _permanent("the node could not hand its sandbox to the job's user", _ASK)

_BY_CODE = {
    1: Diagnosis(Cause.USER, "someone ran condor_hold", "Run condor_release when it should go on."),
    2: _permanent("Globus reported an error", "Check grid_resource and the proxy."),
    4: _permanent("its credential is damaged or has expired", "Renew the proxy or token, then release it."),
    5: _permanent("one of its policy expressions is undefined", "Correct its periodic_* and on_exit_* expressions."),
    6: _NO_EXEC,
    11: _transient("a file transfer was not acknowledged"),
    15: Diagnosis(Cause.USER, "it was submitted on hold", "Run condor_release when it should start."),
    16: Diagnosis(Cause.SPOOLING, "its input files are still being spooled", "Wait; it releases itself."),
    17: _permanent("no shadow matches its requirements", _ASK),
    18: _transient("a file transfer was not given leave to start"),
    19: _transient("the node's prepare-job hook failed"),
    20: _permanent("it missed its deferred start time", "Change deferral_time or widen deferral_window."),
    22: _permanent("its log file cannot be opened", "Correct log, and check that folder's permissions."),
    23: _permanent("its owner's account cannot be used", _ASK),
    24: _permanent("no compatible shadow is installed", _ASK),
    25: _permanent("its cron settings are invalid", "Correct the cron_* commands."),
    27: _permanent("one of the site's policy expressions is undefined for it", _ASK),
    **dict.fromkeys((28, 29, 30, 31), _OLD_GLEXEC),
    32: _permanent("its input is larger than may be transferred", "Send less input, or raise max_transfer_input_mb."),
    33: _permanent("its output is larger than may be transferred", "Return less, or raise max_transfer_output_mb."),
    35: _permanent("its Docker image cannot be used", "Correct docker_image, and check that it can be pulled."),
    36: _transient("its checkpoint could not be stored"),
    37: _permanent("EC2 refused its request", "Correct the ec2_* commands."),
    **dict.fromkeys(
        (38, 39, 40, 41, 42), _permanent("of an error at EC2", "Look at the instance before releasing it.")
    ),
    43: _permanent("its pre script failed", "Correct the script."),
    44: _permanent("its post script failed", "Correct the script."),
    45: _transient("the node could not start its container"),
    46: replace(_RUNTIME, summary="it ran past its allowed_job_duration", remedy="Raise allowed_job_duration."),
    47: replace(_RUNTIME, summary="it ran past its allowed_execute_duration", remedy="Raise allowed_execute_duration."),
    48: _permanent("the access point's prepare-job hook failed", _ASK),
    49: _permanent("it cannot switch to the group that it names", "Name a group that its owner belongs to."),
}
_OWN_HOLDS = {
    HELD_BY_RULE: Diagnosis(Cause.USER, "one of htmedic's rules held it", "Read the reason, then release it.", True),
    HELD_BY_HAND: Diagnosis(Cause.USER, "an operator held it through htmedic", "Ask the operator named in the reason."),
}
_UNOPENED = {7: "output", 8: "input", 9: "output", 10: "input", 14: "initialdir"}
_FLAKY_ERRNOS = (5, 116)  # EIO, ESTALE
_LASTING_ERRNOS = {13: _DENIED, 28: _NO_SPACE, 122: _NO_SPACE, **dict.fromkeys((20, 21, 27, 30, 36), _BAD_PATH)}
_POLICIES = {3: "its own periodic_hold or on_exit_hold", 21: "the node's policy", 26: "the site's policy"}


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


def has_no_reason(reason: str | None) -> bool:
    return not reason or reason.strip().lower() in ("reason unspecified", "unspecified", "(null)")


@lru_cache(maxsize=4096)
def diagnose(code: int | None, subcode: int | None, reason: str | None) -> Diagnosis:
    text = _SLOT_PREFIX.sub("", (reason or "")[:_LONGEST_TEXT])
    if code == 1 and subcode in _OWN_HOLDS and text.startswith("htmedic"):
        return _OWN_HOLDS[subcode]
    if code in _BY_CODE:
        return _BY_CODE[code]
    if code in _UNOPENED:
        if subcode in _FLAKY_ERRNOS:
            return _transient("a shared file system did not answer")
        setting = _UNOPENED[code]
        return _permanent(f"its {setting} cannot be opened", f"Correct {setting}, and check the path's permissions.")
    if code in (12, 13):
        return _lasting_fault(text, code, subcode) or _transient("a file transfer failed")
    if code == 34 or code in _POLICIES:
        return _over_a_limit(code, subcode, text)
    if not code:  # only the text is left
        found = _named_resource(text) or (_NO_EXEC if "Failed to execute" in text else _lasting_fault(text))
        return replace(found, needs_naming=True) if found else _NOT_UNDERSTOOD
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
        return replace(found, needs_naming=code in (3, 26))
    if _UNDERUSE.search(text) and code in _POLICIES:
        return _unknown(f"{_POLICIES[code]} found that it asks for more than it uses", "Lower the request.")
    return _unknown(f"{_POLICIES[code]} held it") if code in _POLICIES else _unknown("it ran out of some resource")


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
