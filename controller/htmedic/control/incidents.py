"""Faults that the controller has dealt with, and that an operator should still hear of. Each is shown for an hour."""

from collections.abc import Mapping

from htmedic.views.answers.pool import Notice
from htmedic_protocol.text import printable, shorten

_SHOWN_FOR_S = 3600
_TITLES = {
    "unclean_stop": "The controller was not stopped cleanly",
    "unauthenticated": "A key that is not enrolled was refused",
    "forbidden": "A node sent what it may not",
    "too_fast": "A node is flooding, and is being refused",
    "malformed": "A message was not valid",
    "oversize": "A message was too large",
    "unusable": "A message could not be used",
    "unknown_version": "An agent is newer than the controller",
    "unknown_kind": "An agent is newer than the controller",
    "foreign_run": "A node reported a job that runs elsewhere",
    "too_many_runs": "A node reported more jobs than a node may have",
    "lost_notices": "Notices were lost",
    "event_gap": "Events were lost from an event log",
    "unreadable_events": "Events could not be read",
}

Incidents = dict[str, tuple[float, str]]  # the last of each kind: when, and the particulars


def notices(now: float, *sources: Mapping[str, tuple[float, str]]) -> list[Notice]:
    return [
        Notice(kind=kind, time=time, title=_TITLES.get(kind, kind), detail=shorten(printable(detail), 300))
        for source in sources
        for kind, (time, detail) in source.items()
        if now - time < _SHOWN_FOR_S
    ]
