"""The verdict on an attempt's memory kill, and the process behind a leak or a stall."""

from collections.abc import Sequence
from contextlib import suppress

from htmedic.diagnosis.detectors.stalled import Stalled
from htmedic.pool.nodes import Run
from htmedic.store.database import Row
from htmedic.store.history import SEGMENT_S, Series, read_series
from htmedic.store.journal import Entry
from htmedic.views.answers.jobs import Culprit, Trouble
from htmedic.views.reading import Reader, mb
from htmedic.views.wording.attempts import stall_text, verdict_text
from htmedic_protocol.messages import Process, Tree
from htmedic_protocol.wire import BadMessage, unpack_processes

_TREES_COMPARED = 50


def series_of(reader: Reader, run: Run) -> Series:
    if reader.state_dir is None:
        return Series()
    last = run.last_received + (1 if run.ended else SEGMENT_S)  # a live run's row is up to a minute behind its samples
    return read_series(reader.state_dir / "history", run.node, run.key, run.first_received - 1, last)


def some_trees(trees: Sequence[Tree], about: int) -> list[tuple[Tree, list[Process]]]:
    """Evenly spread, from the last backwards."""
    decoded = []
    for tree in trees[::-1][:: max(1, len(trees) // about)]:
        with suppress(BadMessage):  # trees are stored as they came, unchecked
            decoded.append((tree, unpack_processes(tree.packed)))
    return decoded


def trouble(reader: Reader, attempt: Row, run: Run | None, series: Series, entries: Sequence[Entry]) -> Trouble:
    """`entries` are the job's own, from the journal."""
    verdict, growth_mb_s = attempt["verdict"], attempt["growth_mb_s"]
    stalls = [
        entry.time
        for entry in entries
        if any(clause.code == Stalled.code for clause in entry.decision.reason)
        and attempt["started"] < entry.time <= (attempt["ended"] or entry.time) + 1
    ]
    stalled = bool(stalls) and ((run and run.progressed) or 0) < stalls[-1]
    culprit = None
    if run and (stalled or growth_mb_s):
        stored = sorted((series if series.trees else series_of(reader, run)).trees.values())
        if trees := [processes for _, processes in reversed(some_trees(stored, _TREES_COMPARED)) if processes]:
            culprit = _stuck(trees[-1]) if stalled else _growing(trees)
    texts = [verdict_text(verdict, bool(run and run.oom_kills == 0), growth_mb_s, culprit)] if verdict else []
    texts += [stall_text(bool(attempt["ended"]), culprit)] if stalled else []
    return Trouble(
        verdict=verdict,
        stalled=stalled,
        growth_mb_per_hour=round(growth_mb_s * 3600, 1) if growth_mb_s else None,
        culprit=culprit and Culprit(**culprit._asdict(), memory_mb=mb(culprit.rss_kib) or 0),
        diagnosis="; ".join(texts) or None,
    )


def _stuck(processes: list[Process]) -> Process:
    """A parent is only waiting for its children."""
    parents = {process.parent for process in processes if process.state != "Z"}
    return max(
        processes,
        key=lambda each: (
            each.state in "DTt",
            each.state != "Z",
            each.pid not in parents,
            each.cpu_ms,
            each.started_ms,
        ),
    )


def _growing(trees: list[list[Process]]) -> Process:
    """The one that gained most after the start-up."""
    first: dict[int, int] = {}
    largest: dict[int, Process] = {}
    for processes in trees[len(trees) // 4 :]:
        for process in processes:
            first.setdefault(process.pid, process.rss_kib)
            if process.rss_kib >= largest.get(process.pid, process).rss_kib:
                largest[process.pid] = process
    return max(largest.values(), key=lambda each: (each.rss_kib - first[each.pid], each.rss_kib))
