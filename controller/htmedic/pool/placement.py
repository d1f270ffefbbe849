"""Which run belongs to which attempt. A node's word is not enough: the schedd must have placed the job there, then."""

from collections.abc import Sequence

from htmedic.pool.jobs import Attempt, Job
from htmedic.pool.nodes import Run

_CLOCK_SLACK_S = 5.0
_UNNAMED_SLACK_S = 1.0  # a run that the startd did not name has only its slot and its time to go by


def join(job: Job, runs: Sequence[Run]) -> bool:
    """Give each of the runs to its attempt. Done afresh as news arrives, in any order. True if anything changed."""
    best: dict[int, tuple[tuple[bool, bool, float, float], Run]] = {}
    for run in runs:
        fits = [(misfit, attempt.serial) for attempt in job.attempts if (misfit := _misfit(attempt, run)) is not None]
        if fits:  # of several runs in one attempt, as a self-checkpointing job has, the latest
            misfit, serial = min(fits)
            rank = (run.claimed_job is None, run.source == "processes", misfit[0], -run.started)
            if serial not in best or rank < best[serial][0]:
                best[serial] = (rank, run)
    considered = {(run.node, run.key) for run in runs}
    changed = False
    for attempt in job.attempts:
        if attempt.run is None or (attempt.node, attempt.run) in considered:
            key = best[attempt.serial][1].key if attempt.serial in best else None
            changed |= key != attempt.run
            attempt.run = key
            if key is not None and attempt.slot == (run := best[attempt.serial][1]).slot:
                run.slot = attempt.slot  # one string for both
    return changed


def _misfit(attempt: Attempt, run: Run) -> tuple[float, float] | None:
    if attempt.node != run.node or (attempt.slot and run.slot and attempt.slot.lower() != run.slot.lower()):
        return None
    early_s = (attempt.claimed or attempt.started) - run.started
    late_s = 0.0 if attempt.ended is None else run.started - (attempt.ended + 1)  # the log's times are rounded down
    outside_s = max(0.0, early_s, late_s)
    if outside_s > (_CLOCK_SLACK_S if run.claimed_job else _UNNAMED_SLACK_S):
        return None
    return outside_s, abs(run.started - attempt.started - 0.5)
