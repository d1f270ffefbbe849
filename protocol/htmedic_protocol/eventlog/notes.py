"""The note of a submit event. For a job with a batch name or in a DAG, HTCondor 25 writes a ClassAd in its place."""

import re
from collections.abc import Mapping, Sequence

_AD = re.compile(r"\[ \w+ = .* \]")
_ATTRIBUTE = re.compile(r'\b(\w+) = (?:"((?:[^"\\]|\\.)*)"|([^;" ]*))')
_ESCAPE = re.compile(rb"\\(?:([0-3][0-7]{2})|(.))")
_WARNING = "WARNING: Committed job submission"


def is_ad(note: str) -> bool:
    """If so, the job's own note, should it have one, is not in the log."""
    return _AD.fullmatch(note) is not None


def note_in_ad(attributes: Mapping[str, object]) -> str | None:
    """As earlier versions write it."""
    by_name = {str(name).lower(): str(value) for name, value in attributes.items()}
    node = by_name.get("dagnodename")
    return f"DAG Node: {node}" if node else by_name.get("submiteventnotes")


def note_in_lines(lines: Sequence[str]) -> str:
    """The first line, unless that is an ad and the note is in it or, as the user's note, after it."""
    if not is_ad(lines[0]):
        return lines[0]
    attributes = {name: _unescaped(string) or other for name, string, other in _ATTRIBUTE.findall(lines[0])}
    users = (line for line in lines[1:] if line and not line.startswith(_WARNING))
    return note_in_ad(attributes) or next(users, lines[0])


def _unescaped(string: str) -> str:
    def byte(escape: re.Match[bytes]) -> bytes:
        return bytes([int(escape[1], 8)]) if escape[1] else escape[2]

    return _ESCAPE.sub(byte, string.encode(errors="replace")).decode(errors="replace")
