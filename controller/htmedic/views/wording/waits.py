"""Work that is due, and what it waits for."""

from htmedic.views.answers.pool import DueWork, ScheddStatus
from htmedic_protocol.text import counted
from htmedic_protocol.units import format_duration

_WAITS_FOR = {
    "turn": "their turn",
    "rate_limit": "a rate limit",
    "budget": "the schedd's budget",
    "breaker": "the breaker",
    "schedd": "the schedd",
    "collector": "the collector",
    "unexplained": "no known reason",
}


def waiting(due: DueWork) -> str:
    return f"{counted(due.jobs, 'job')} for {_WAITS_FOR[due.waits_for]}, up to {format_duration(due.oldest_s)}"


def stalls(schedd: ScheddStatus) -> list[str]:
    return [
        f"repairs on {schedd.name} have stalled: {counted(due.jobs, 'job')} waited up to {format_duration(due.oldest_s)},"
        " and nothing explains it; see the controller's log, and restart it"
        for due in schedd.due
        if due.waits_for == "unexplained"
    ]
