"""A failed file transfer: on which side, and whether the fault lasts, passes or is the node's."""

import errno
import re

from htmedic.diagnosis.reasons import signs
from htmedic.diagnosis.reasons.text import any_of
from htmedic.pool.holds import Cause, Diagnosis, Stage

_ASKS_FOR_A_RETRY = 11 << 8  # Pelican's exit status. It comes as a multiple of 256, so it is never taken for an errno
_ERRNOS = {
    errno.ENOENT: "missing",
    errno.EACCES: "denied",
    errno.EEXIST: "exists",
    **dict.fromkeys(signs.FULL, "no_space"),
    **dict.fromkeys(signs.BAD_PATHS, "bad_path"),
    **dict.fromkeys((*signs.FLAKY_STORAGE, *signs.BROKEN_LINK), "passing"),
}
_BAD_PLUGIN = any_of(r"did not produce valid response|plugin for type \S+ not found|(no|find a) plugin")
_LASTING = {
    "no_space": signs.NO_SPACE,
    "exists": signs.EXISTS,
    "untrusted": signs.UNTRUSTED,
    "too_large": signs.TOO_LARGE,
    "denied": signs.DENIED,
    "missing": signs.MISSING,
    "bad_path": signs.BAD_PATH,
    "bad_plugin": _BAD_PLUGIN,
}
# Old releases give code 12 for any failure to receive and 13 for any to send, so the text comes first.
_STAGES = {
    Stage.INPUT: any_of(r"transfer input|starter( at ~)? failed to (receive|write)|shadow( at ~)? failed to send"),
    Stage.OUTPUT: any_of(r"transfer output|starter( at ~)? failed to send|shadow( at ~)? failed to (receive|write)"),
}
_BY_A_PLUGIN = any_of("using protocol|plugin")
_AT_THE_NODE = any_of(r"failure at (the )?execution point|starter( at ~)? failed to (write|send)")
_AT_THE_ACCESS_POINT = any_of(r"failure at (the )?access point|shadow( at ~)? failed to write")
_WRITING = any_of("writing|to write|upload|create")
_RETRY = any_of(r"non-zero exit ?\((11|2816)\)|(?<!non-)(?<!not )retryable\b(?! ?[=:] ?(false|-1))")
_EARLIER_TRIES = re.compile(r"(attempt #\d.*?)attempt #\d.*")  # Pelican lists its last try first
HTCONDORS_OWN_FILE = re.compile(r"/(_condor_std(out|err)|\.(job|machine)\.ad)\b")


def transfer_stage(code: int | None, words: str) -> Stage | None:
    found = [(match.start(), stage) for stage, pattern in _STAGES.items() if (match := pattern.search(words))]
    return min(found)[1] if found else {12: Stage.OUTPUT, 13: Stage.INPUT}.get(code or 0)


def transfer_fault(
    stage: Stage | None, subcode: int | None, reason: str, words: str, retryable: bool | None = None
) -> Diagnosis | None:
    """None if nothing tells what kind of fault it is."""
    last_try = _EARLIER_TRIES.sub(r"\1", words)
    by_errno = _kind_of(signs.errnos_in(subcode, last_try), last_try)
    if retryable or subcode == _ASKS_FOR_A_RETRY or (not by_errno and _RETRY.search(words)):
        return Diagnosis(Cause.TRANSIENT, "transfer_retry", stage=stage)
    kind = by_errno or _kind_in(last_try) or _kind_in(words)
    if kind is None:
        return Diagnosis(Cause.PERMANENT, "transfer_refused", stage=stage) if retryable is False else None
    if kind == "passing":
        return Diagnosis(Cause.TRANSIENT, "transfer", stage=stage)
    if of_the_node := _of_the_node(kind, stage, reason, words):
        return Diagnosis(Cause.TRANSIENT, of_the_node, stage=stage, of_a_node=True)
    return Diagnosis(Cause.PERMANENT, _missing(stage, words) if kind == "missing" else kind, stage=stage)


def _kind_of(errnos: list[int], words: str) -> str | None:
    """The first is the cause, unless it is a connection that a full disk broke."""
    kind = next((_ERRNOS[each] for each in errnos if each in _ERRNOS), None)
    return "no_space" if kind == "passing" and signs.NO_SPACE.search(words) else kind


def _kind_in(words: str) -> str | None:
    """With signs of both, it may pass: a try will tell. But a full disk also breaks the connection."""
    if signs.PASSING.search(words) and not signs.NO_SPACE.search(words):
        return "passing"
    if "plugin for type" in words:
        return "bad_plugin"
    return next((kind for kind, pattern in _LASTING.items() if pattern.search(words)), None)


def _of_the_node(kind: str, stage: Stage | None, reason: str, words: str) -> str | None:
    """Input is written nowhere but on the node."""
    on_the_node = _AT_THE_NODE.search(words) and not _AT_THE_ACCESS_POINT.search(words)
    if kind == "no_space" and stage is Stage.INPUT and not _AT_THE_ACCESS_POINT.search(words):
        return "node_disk"
    if kind == "bad_path" and stage is Stage.INPUT and on_the_node and "read-only file system" in words:
        return "node_disk"
    if kind == "missing" and on_the_node and not _BY_A_PLUGIN.search(words) and HTCONDORS_OWN_FILE.search(reason):
        return "node_sandbox"
    return None


def _missing(stage: Stage | None, words: str) -> str:
    if stage is not Stage.OUTPUT:
        return "no_input" if stage else "not_found"
    at_the_far_end = _WRITING.search(words) or (_BY_A_PLUGIN.search(words) and "404" in words)
    return "no_folder" if at_the_far_end else "no_output"
