"""Turns a node's sweeps into series: thinned, each strictly in the order of time, and closed with a stale marker.

The history may hold a batch twice, and a node's corrected time may step back. Whatever is not later than what a series
has had is therefore left out. Each run has series of its own, so that no two nodes or runs ever write to the same one.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from htmedic.export import encoding
from htmedic.export.reading import Arrival
from htmedic.pool.nodes import MAX_RUNS_PER_NODE, silence_allowed_s
from htmedic.store.history import MINUTES
from htmedic_protocol.messages import NodeStatus
from htmedic_protocol.metrics import METRICS, Sample

SAMPLES_A_REQUEST = 5000
WAIT_FOR_PLACEMENT_S = 30.0
_LEAST_SILENCE_S = 300.0
_MOST_AHEAD_S = 60  # one sample from the future makes Prometheus refuse every other as too old
_LATE_S = 1800

JobLabels = Callable[[str, int], Mapping[str, str | None] | None]
# Each series has a name, the field that it comes from, the factor to its base unit, and its bit in `Track.live`.
JOB_SERIES = [
    (f"htmedic_job_{metric.series}", field, metric.unit.value, place if metric.bit is None else metric.bit)
    for place, field in enumerate(Sample._fields)
    if (metric := METRICS.get(field)) and metric.series
]
NODE_SERIES = [
    ("htmedic_node_load1", "load", 1, 0),
    ("htmedic_node_cpus", "cpus", 1, 1),
    ("htmedic_node_memory_bytes", "memory_kib", 1024, 2),
    ("htmedic_node_memory_available_bytes", "available_kib", 1024, 3),
    ("htmedic_node_swap_used_bytes", "swap_used_kib", 1024, 4),
]
_Field = tuple[bytes, int, float, int]  # the same, with the name encoded and the field as its place in the record
_JOB, _NODE = (
    [(encoding.labels({"__name__": name}), fields.index(field), factor, bit) for name, field, factor, bit in series]
    for fields, series in ((Sample._fields, JOB_SERIES), (NodeStatus._fields, NODE_SERIES))
)


class Track(NamedTuple):
    """What has been sent about a run, or about the node itself."""

    labels: bytes = b""  # empty for a run that no schedd has placed on this node
    time_ms: int = 0
    live: int = 0  # a bit for each series that has begun and is not yet stale
    oom_kills: int | None = None


@dataclass
class NodeTracks:
    silence_s: float = _LEAST_SILENCE_S
    floor_ms: int = 0  # no run that has been forgotten had anything later
    own: Track = field(default_factory=Track)
    runs: dict[int, Track] = field(default_factory=dict)
    silent_at: float | None = None  # by the time of arrival; None once everything is stale


class Request(NamedTuple):
    samples: int
    body: bytes


class NotPlacedYet(Exception):
    """Raised before anything is changed. Samples often reach the controller a moment before the schedd's word."""


class Page:
    """The requests for a stretch of the history."""

    def __init__(self, interval_s: float, extra_labels: Mapping[str, str], job_labels: JobLabels, now: float) -> None:
        self.samples = 0
        self.left_out: Counter[str] = Counter()
        self._interval_ms = round(interval_s * 1000)
        self._extra_labels, self._job_labels, self._now = extra_labels, job_labels, now
        # A store may refuse a whole request for one sample that is too old, so a returning node's backlog goes apart.
        self._late: list[Request] = []
        self._fresh: list[Request] = []

    def requests(self) -> list[Request]:
        requests = []
        for pieces in (self._late, self._fresh):
            count, first = 0, 0
            for end, piece in enumerate(pieces, 1):
                count += piece.samples
                if end == len(pieces) or count + pieces[end].samples > SAMPLES_A_REQUEST:
                    requests.append(Request(count, b"".join(each.body for each in pieces[first:end])))
                    count, first = 0, end
        return requests

    def take(self, arrival: Arrival, node: NodeTracks) -> None:
        sweep, runs, interval_ms, offset_ms = arrival.sweep, node.runs, self._interval_ms, arrival.offset_ms
        latest_ms = int((arrival.latest + _MOST_AHEAD_S) * 1000)
        placed = {run: self._labels(arrival, run) for run in {sample.run for sample in sweep.samples} - runs.keys()}
        if not all(placed.values()) and 0 <= self._now - arrival.latest < WAIT_FOR_PLACEMENT_S:
            raise NotPlacedYet
        ended = {info.run: info.ended_ms + offset_ms for info in sweep.runs if info.ended_ms is not None}
        last_ms = {sample.run: sample.time_ms for sample in sweep.samples if sample.run in ended} if ended else {}
        unseen = Track(time_ms=node.floor_ms)
        for sample in sweep.samples:
            time_ms, track = sample.time_ms + offset_ms, runs.get(sample.run, unseen)
            if not track.time_ms < time_ms <= latest_ms or (track is unseen and len(runs) >= MAX_RUNS_PER_NODE):
                self.left_out["mistimed"] += 1
            elif (
                time_ms // interval_ms > track.time_ms // interval_ms
                or track is unseen
                or sample.oom_kills != track.oom_kills
                or sample.time_ms == last_ms.get(sample.run)
            ):
                labels = track.labels or (
                    placed[sample.run] if sample.run in placed else self._labels(arrival, sample.run)
                )
                self.left_out["unplaced"] += not labels
                live = self._add(_JOB, sample, labels, time_ms, track.live) if labels else 0
                runs[sample.run] = Track(labels, time_ms, live, sample.oom_kills)
        for run in ended.keys() & runs.keys():
            self._forget(node, run, min(ended[run], latest_ms))
        node_ms = arrival.place.start * 1000 if arrival.place.kind == MINUTES else 0  # a roll-up has no status
        if (status := sweep.status) and node.own.time_ms < (time_ms := status.time_ms + offset_ms) <= latest_ms:
            node.silence_s = max(_LEAST_SILENCE_S, silence_allowed_s(status.interval_ms / 1000))
            if time_ms // interval_ms > node.own.time_ms // interval_ms:
                labels = encoding.labels({**self._extra_labels, "node": arrival.node})
                node.own = Track(labels, time_ms, self._add(_NODE, status, labels, time_ms, node.own.live))
                node_ms = time_ms
        if node_ms:  # runs whose end was never told, as when it came while the agent was down
            long_ago_ms = node_ms - interval_ms - node.silence_s * 1000
            for run in [run for run, track in runs.items() if track.time_ms < long_ago_ms]:
                self._forget(node, run)
        node.silent_at = arrival.latest + node.silence_s

    def fall_silent(self, node: NodeTracks) -> None:
        """The markers follow the last samples closely, so that what the node has spooled since still fits behind them."""
        for run in list(node.runs):
            self._forget(node, run)
        self._add(_NODE, (), node.own.labels, node.own.time_ms + 1, node.own.live)
        node.own, node.silent_at = Track(time_ms=node.own.time_ms + 1), None

    def _labels(self, arrival: Arrival, run: int) -> bytes:
        found = self._job_labels(arrival.node, run)
        return (
            encoding.labels({**self._extra_labels, **found, "node": arrival.node, "run": f"{run:x}"}) if found else b""
        )

    def _forget(self, node: NodeTracks, run: int, ended_ms: int = 0) -> None:
        track = node.runs.pop(run)
        time_ms = max(ended_ms, track.time_ms + 1)
        self._add(_JOB, (), track.labels, time_ms, track.live)
        node.floor_ms = max(node.floor_ms, time_ms)

    def _add(self, fields: Sequence[_Field], record: Sequence[Any], labels: bytes, time_ms: int, was_live: int) -> int:
        """A series that had a value and now has none is marked stale. Returns those that have one."""
        values, live = [], 0
        for name, index, factor, bit in fields:
            if record and record[index] is not None:
                values.append((name, encoding.number(record[index] * factor)))
                live |= 1 << bit
            elif was_live >> bit & 1:
                values.append((name, encoding.STALE))
        if values:
            pieces = self._late if time_ms < (self._now - _LATE_S) * 1000 else self._fresh
            pieces.append(Request(len(values), encoding.series(labels, time_ms, values)))
            self.samples += len(values)
        return live
