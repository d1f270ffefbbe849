"""What releases have done, and how a trial stands, as whole sentences."""

import time

from htmedic.pool.retries import Remedy
from htmedic.views.answers.holds import RemedyTried, TrialState
from htmedic_protocol.text import counted, listed, printable
from htmedic_protocol.units import format_duration

AFTER_TRIALS = "Mend what the reason names, or tell the administrator. Releasing them all would only repeat the fault."
_REMEDIES: dict[str, str] = {
    Remedy.RELEASED: "released",
    Remedy.RAISED: "raised and released",
    Remedy.BY_OTHERS: "released by hand or by other tools",
}
_WORTH_TELLING_S = 60


def tried(record: RemedyTried) -> str:
    outcomes = [f"{record.completed:,} completed"]
    outcomes += [f"{record.failed:,} ran and failed"] * bool(record.failed)
    if record.held_again:
        cost = f", at a cost of {format_duration(round(record.lost_s))} in slots" * (record.lost_s >= _WORTH_TELLING_S)
        outcomes.append(f"{record.held_again:,} {'was' if record.held_again == 1 else 'were'} held again{cost}")
    times = "once" if record.releases == 1 else f"{record.releases:,} times"
    return f"Jobs with this hold were {_REMEDIES[record.remedy]} {times}; {', '.join(outcomes)}."


def standing(trial: TrialState, among_others: bool) -> str:
    told = " ".join(filter(None, [_so_far(trial), _what_next(trial)]))
    whose = f"For {trial.owner}" + f" at {trial.server}" * bool(trial.server)
    return f"{printable(whose)}: {told[0].lower()}{told[1:]}" if among_others else told


def _so_far(trial: TrialState) -> str:
    if trial.state == "waves":
        return "A job got past the fault, so the rest go in waves."
    if not trial.failures:
        return ""
    failed = f"{counted(trial.failures, 'trial')} failed"
    return f"The fault is lasting: {failed} in a row." if trial.state == "lasting" else f"So far {failed}."


def _what_next(trial: TrialState) -> str:
    if trial.state == "waves":
        return f"Those that are out: {trial.out:,}, of which {trial.running:,} running." * bool(trial.out)
    if trial.out:
        jobs = listed([job.partition("#")[2] for job in trial.jobs])
        return f"On trial: {jobs}, {'running' if trial.running else 'waiting for a slot'}."
    mend = "Mend it and release one job; if that gets past, the rest follow."
    if trial.next_trial is None:
        return mend
    left_s = round(trial.next_trial - time.time())
    if left_s <= 0:
        return mend if trial.state == "lasting" else "The next may go now."
    when = f"No other goes for {format_duration(left_s)}."
    return f"{when} {mend}" if trial.state == "lasting" else when
