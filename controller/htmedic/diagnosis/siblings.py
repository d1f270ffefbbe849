"""What a family of siblings has shown of its need for memory."""

from itertools import islice

from htmedic.pool.families import Family
from htmedic.pool.lesson import size_for
from htmedic.pool.state import Pool
from htmedic.pool.usage import peak_mb

_RUNNING_COMPARED = 100


def lesson_size(pool: Pool, family: Family, asked_mb: int) -> int | None:
    """The request that the family's lesson gives for a job that asked for this, lowering allowed."""
    if family.lesson is None:
        return None
    sizes = family.sizes = family.sizes or {}
    if (step := size_for(asked_mb)) not in sizes:
        size = family.lesson.request_for(step, len(family.running))
        if size is not None and size < step:
            # Short jobs finish first, and are often small. Those still running have a say too.
            peaks = sorted(filter(None, map(peak_mb, map(pool.last_run, islice(family.running, _RUNNING_COMPARED)))))
            size = min(step, max(size, size_for(peaks[len(peaks) * 3 // 4]))) if peaks else size
        sizes[step] = size
    return sizes[step]
