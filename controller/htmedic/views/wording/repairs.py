"""What came of a repair."""

from collections.abc import Mapping

from htmedic.pool.fates import FATE_IN, Fate
from htmedic.pool.jobs import State
from htmedic.views.answers.acting import JournalEntry

_FATES = {
    Fate.HELD_AGAIN: "held again",
    Fate.RUNNING: "still running",
    Fate.WAITING: "still waiting",
    Fate.UNKNOWN: "not known",
}
_STATES = {
    State.COMPLETED: "has completed",
    State.FAILED: "has failed",
    State.REMOVED: "has been removed",
    State.UNKNOWN: "has left the queue",
}


def fate_text(fate: str) -> str:
    return _FATES.get(Fate(fate), fate)


def fates_text(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {fate_text(fate)}" for fate, count in counts.items())


def sequel(entry: JournalEntry) -> str | None:
    """How the job stands now, such as "has completed", unless the entry's fate says as much."""
    if (job := entry.job_now) is None:
        return None
    state = State(job.state)
    said = Fate.HELD_AGAIN if state is State.HELD else FATE_IN[state]
    if said == entry.fate and job.id == (entry.new_job or entry.job):
        return None
    return _STATES.get(state, f"is {state}")


def result_text(entry: JournalEntry) -> str | None:
    parts = [fate_text(entry.fate)] if entry.fate else []
    if entry.job_now and (stands := sequel(entry)):
        parts.append(f"{'the job' if entry.job_now.id == entry.job else entry.job_now.id} {stands}")
    return "; ".join(parts) or None
