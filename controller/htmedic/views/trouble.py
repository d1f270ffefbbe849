"""The verdict on an attempt's memory kill, and the process behind a leak or a stall."""

from collections.abc import Sequence
from contextlib import suppress

from htmedic.decoding import checked_processes
from htmedic.diagnosis.detectors.stalled import Stalled
from htmedic.diagnosis.kills import Verdict
from htmedic.pool.nodes import Run
from htmedic.store.database import Row
from htmedic.store.history import SEGMENT_S, Series, read_series
from htmedic.store.journal import Entry
from htmedic.views.answers.jobs import Culprit, Trouble
from htmedic.views.reading import Reader, mb
from htmedic.views.wording.attempts import stall_text, verdict_text
from htmedic_protocol.messages import Process, ProcessFlag, Tree
from htmedic_protocol.wire import BadMessage

_TREES_COMPARED = 50
_JUST_BEFORE_S, _AT_THE_KILL_S = 2, 0.2
_TOO_SHORT_FOR_A_STAGE_S = 0.02  # to start and fill the limit
_SOME, _MOST, _NEARLY_ALL = 0.4, 0.6, 0.85  # of the limit


def series_of(reader: Reader, run: Run) -> Series:
    if reader.state_dir is None:
        return Series()
    last = run.last_received + (1 if run.ended else SEGMENT_S)  # a live run's row is some minutes behind its samples
    return read_series(reader.state_dir / "history", run.node, run.key, run.first_received - 1, last)


def some_trees(trees: Sequence[Tree], about: int) -> list[tuple[Tree, list[Process]]]:
    """Evenly spread, from the last backwards."""
    decoded = []
    for tree in trees[::-1][:: max(1, len(trees) // about)]:
        with suppress(BadMessage):  # trees are stored as they came, unchecked
            decoded.append((tree, checked_processes(tree.packed)))
    return decoded


def before_the_kill(run: Run, trees: Sequence[Tree]) -> Sequence[Tree]:
    """A later one lacks the process that was killed."""
    return [tree for tree in trees if tree.time_ms < round(run.closed * 1000) - 1] if run.closed else trees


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
    if run and (stalled or verdict in (Verdict.OWN_LIMIT, Verdict.LEAK, Verdict.UNKNOWN)):
        stored = sorted((series if series.trees else series_of(reader, run)).trees.values())
        considered = stored if stalled else before_the_kill(run, stored)
        if trees := [pair for pair in reversed(some_trees(considered[-_TREES_COMPARED:], _TREES_COMPARED)) if pair[1]]:
            limit_kib = run.limit_kib or 1024 * (attempt["slot_memory_mb"] or 0)
            culprit = _stuck(trees[-1][1]) if stalled else _growing(run, trees, limit_kib, steady=bool(growth_mb_s))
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


def _tells_of_the_kill(run: Run, tree: Tree, share_of_limit: float, steady: bool) -> bool:
    """An older agent reads a tree only once a minute, which is enough for a steady rise."""
    if run.closed is not None and run.closed - tree.time_ms / 1000 <= _JUST_BEFORE_S:
        return share_of_limit >= _MOST
    return not run.interrupted and share_of_limit >= (_SOME if steady else _NEARLY_ALL)


def _size_kib(processes: list[Process]) -> int:
    """A process that escaped the cgroup does not count towards its limit."""
    return sum(each.rss_kib for each in processes if not each.flags & ProcessFlag.ESCAPED)


def _growing(run: Run, trees: list[tuple[Tree, list[Process]]], limit_kib: int, steady: bool) -> Process | None:
    """The one that gained most in the last quarter of the way to the limit."""
    tree, last = trees[-1]
    if not limit_kib:
        return None
    if not _tells_of_the_kill(run, tree, _size_kib(last) / limit_kib, steady):
        # It may have been read while the kernel was taking the killed process's memory back.
        if len(trees) < 2 or run.closed is None or (before_s := run.closed - tree.time_ms / 1000) > _AT_THE_KILL_S:
            return None
        found, pids = _growing(run, trees[:-1], limit_kib, steady), {each.pid for each in last}
        no_later_stage = before_s <= _TOO_SHORT_FOR_A_STAGE_S and pids <= {each.pid for each in trees[-2][1]}
        return found if found and (found.pid in pids or no_later_stage) else None
    earlier = next((processes for _, processes in trees[::-1] if _size_kib(processes) <= 0.75 * _size_kib(last)), [])
    before_kib = {(each.pid, each.started_ms): each.rss_kib for each in earlier}
    inside = (each for each in last if not each.flags & ProcessFlag.ESCAPED)
    return max(inside, key=lambda each: each.rss_kib - before_kib.get((each.pid, each.started_ms), 0))
