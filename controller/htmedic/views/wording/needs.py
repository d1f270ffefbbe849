"""The evidence for a need, and what is missing where there is none, as whole sentences."""

from collections.abc import Callable

from htmedic.diagnosis.findings import Finding
from htmedic_protocol.text import counted
from htmedic_protocol.units import format_size


def _peaks(jobs: int, least_mb: int, most_mb: int) -> str:
    spread = f", and the smallest at most {format_size(least_mb)}" if most_mb > 1.1 * least_mb else ""
    return f"{counted(jobs, 'job')} completed, and needed at most {format_size(most_mb)} of memory{spread}."


def _fitted(jobs: int, least_mb: int, slot_mb: int) -> str:
    least = f" The need was at least {format_size(least_mb)}." if least_mb else ""
    return f"{counted(jobs, 'job')} completed within {format_size(slot_mb)}, with no closer bound on the peak.{least}"


def _failures(jobs: int, least_mb: int) -> str:
    needed = f", having needed at least {format_size(least_mb)}" if least_mb else ""
    return f"{counted(jobs, 'attempt')} failed or got cut short{needed}."


def _disk(least_mb: int, most_mb: int) -> str:
    unseen = (
        f", and with files that came and went it may have been {format_size(most_mb)}" if most_mb > least_mb else ""
    )
    return f"The disk in use was {format_size(least_mb)} when measured{unseen}."


WORDS: dict[str, str | Callable[..., str]] = {
    # Evidence.
    "peaks": _peaks,
    "fitted": _fitted,
    "kills": lambda jobs, limit_mb: (
        f"{counted(jobs, 'job')} outgrew up to {format_size(limit_mb)}, and did not complete since."
    ),
    "failures": _failures,
    "running": lambda jobs, least_mb: f"{counted(jobs, 'running job')} needed {format_size(least_mb)} so far.",
    "disk_needed": _disk,
    "cores_needed": "Cores in use: {mean:.1f} on average, and {busiest:.1f} in the busiest stretch.".format,
    "gpus_unused": "The GPUs did no work.",
    "earlier_batches": "This goes by its owner's earlier jobs of the same kind.",
    "unlike_the_rest": "This goes by the job's own run, as it needed more than the latest of its kind.",
    # What is missing.
    "may_need_more": "Nothing bounds this job's own peak, and it seems to have needed more than the rest of its kind.",
    "none_has_run": "It is too early to say: no job of this kind, by its program and batch name, has ended yet.",
    "still_running": "It is too early to say: no job of this kind has completed, and a running one may yet need more.",
    "only_failures": "It is too early to say: no job of this kind has completed, and the others may have stopped short.",
    "outlived": "It is too early to say: the jobs that still run have lasted far longer than any that completed.",
    "other_work": lambda earlier_mb: (
        f"These arguments are new, and the request is far above the {format_size(earlier_mb)} that earlier jobs asked "
        "for, so the work seems to differ."
    ),
    "unmeasured": "No agent measured a job of this kind to its end, so its peak is not known.",
    "killed_since": lambda killed_at_mb: (
        f"A job needed more than {format_size(killed_at_mb)}, and none has completed with more to show how much."
    ),
    "leaks": "Its memory grows without end, which no request cures.",
    "disk_unbounded": "Its scratch files may have been larger between two measurements, so its disk is not known.",
    "gpus_unmeasured": "No GPU monitor reported on it from start to end.",
}


def need_words(finding: Finding) -> str:
    entry = WORDS[finding.code]
    return entry if isinstance(entry, str) else entry(**finding.figures)
