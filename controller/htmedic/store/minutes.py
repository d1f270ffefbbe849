"""Reduces a node's hour to a point a minute and a few trees for each run.

Each sample is folded into its minute as it is read, and so is freed while the processor still has it in its cache. That
needs a run's samples in order and each only once. Runs whose samples are not are read a second time, and sorted.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from msgspec.structs import astuple

from htmedic.decoding import MutableSample, checked_processes, inflate, samples_and_trees
from htmedic.store.database import Database
from htmedic_protocol.messages import Tree
from htmedic_protocol.metrics import METRICS, Sample
from htmedic_protocol.wire import BadMessage

_MINUTE_MS = 60_000
_TREE_EVERY_MS, _SAME_TREE_EVERY_MS = 600_000, 1_800_000
_KEEP_LAST = "if later.{0} is None and earlier.{0} is not None: later.{0} = earlier.{0}"
_KEEP_HIGHEST = "if (was := earlier.{0}) is not None and (later.{0} is None or was > later.{0}): later.{0} = was"


def _compile_carry() -> Callable[[MutableSample, MutableSample], None]:
    """Written out for each field, as `dataclasses` does, because a loop over them would cost more than all the rest."""
    rules = (
        (_KEEP_HIGHEST if name in METRICS and METRICS[name].keep_highest else _KEEP_LAST).format(name)
        for name, default in Sample._field_defaults.items()
        if default is None
    )
    names: dict[str, Callable[[MutableSample, MutableSample], None]] = {}
    exec("def carry(earlier, later):\n " + "\n ".join(rules), names)
    return names["carry"]


_carry = _compile_carry()


@dataclass(slots=True)
class _RunSoFar:
    points: list[MutableSample] = field(default_factory=list)
    trees: dict[int, Tree] = field(default_factory=dict)  # by the node's clock
    node_ms: int = -1  # of its last sample, by that clock
    minute_ends_ms: int = 0


def rolled_up(db: Database, node: str) -> Iterator[tuple[int, list[tuple[Any, ...]], list[Tree]]]:
    """Each run with its points and trees. Of those that have one time by the node's clock, the last to arrive counts."""
    runs: dict[int, _RunSoFar] = defaultdict(_RunSoFar)
    disordered: set[int] = set()
    for samples, trees, offset_ms in _batches(db, node):
        for sample in samples:
            run, time_ms = runs[sample.run], sample.time_ms
            if time_ms <= run.node_ms:
                disordered.add(sample.run)
            run.node_ms = time_ms
            if offset_ms:
                sample.time_ms = time_ms = time_ms + offset_ms
            if time_ms >= run.minute_ends_ms or not run.points:
                run.points.append(sample)
                run.minute_ends_ms = time_ms - time_ms % _MINUTE_MS + _MINUTE_MS
            elif time_ms >= (last := run.points[-1]).time_ms:
                _carry(last, sample)
                run.points[-1] = sample
            else:
                disordered.add(sample.run)
        for tree in trees:
            put_right = Tree(tree.run, tree.time_ms + offset_ms, *tree[2:]) if offset_ms else tree
            runs[tree.run].trees[tree.time_ms] = put_right
    sorted_points = _sorted_points(db, node, disordered) if disordered else {}
    for key, run in runs.items():
        yield key, list(map(astuple, sorted_points.get(key, run.points))), few_trees(run.trees.values())


def _batches(db: Database, node: str) -> Iterator[tuple[Iterable[MutableSample], Iterable[Tree], int]]:
    query = "SELECT body, offset_ms FROM batches WHERE node = ? AND received BETWEEN 0 AND 1e18 ORDER BY received"
    for body, offset_ms in db.execute(query, (node,)):
        try:
            yield *samples_and_trees(inflate(body)), offset_ms
        except (BadMessage, TypeError):  # samples are stored as they came
            continue


def _sorted_points(db: Database, node: str, runs: set[int]) -> dict[int, list[MutableSample]]:
    found: dict[int, dict[int, MutableSample]] = {run: {} for run in runs}
    for samples, _, offset_ms in _batches(db, node):
        for sample in samples:
            if sample.run in runs:
                found[sample.run][sample.time_ms] = sample
                sample.time_ms += offset_ms
    return {run: _by_minute(samples.values()) for run, samples in found.items()}


def _by_minute(samples: Iterable[MutableSample]) -> list[MutableSample]:
    """Each minute's last sample, carrying that minute's maxima. Counters need no more, as they only grow."""
    points: dict[int, MutableSample] = {}
    for sample in sorted(samples, key=attrgetter("time_ms")):
        if (minute := sample.time_ms // _MINUTE_MS) in points:
            _carry(points[minute], sample)
        points[minute] = sample
    return list(points.values())


def few_trees(trees: Iterable[Tree]) -> list[Tree]:
    """The last of every ten minutes or, while it has the same processes, of every half hour.

    The last two that their agent marked also stay, which are those of its peak and of the moment before a kill.
    """
    ordered = sorted(trees)
    lasts = {tree.time_ms // _TREE_EVERY_MS: tree for tree in ordered}.values()
    spread = {(tree.time_ms // _SAME_TREE_EVERY_MS, _members(tree)): tree for tree in lasts}.values()
    return sorted({*spread, *[tree for tree in ordered if tree.keep][-2:]})


def _members(tree: Tree) -> object:
    try:
        return tuple(map(attrgetter("pid", "command"), checked_processes(tree.packed)))
    except BadMessage:  # trees are stored unchecked
        return tree.packed
