"""Roll-up against a plain statement of what it keeps."""

import sqlite3
import zlib
from collections import defaultdict
from contextlib import closing, suppress
from itertools import groupby

import msgpack
from hypothesis import given, settings
from hypothesis import strategies as st

from htmedic.store.history import _RAW_SCHEMA
from htmedic.store.minutes import few_trees
from htmedic.store.rollup import _rows
from htmedic.store.series import unpack_series, unpack_trees
from htmedic_protocol.metrics import METRICS, Sample
from htmedic_protocol.wire import MAX_INTEGER, BadMessage, decode_sweep

START = 1_800_000_000
GPU_IDS = Sample._fields.index("gpu_ids")
WRONG = [-1, MAX_INTEGER, 1.0, True, "1", b"1", [], {}, None, "x" * 3000]


def plainly(batches):
    samples, trees = defaultdict(dict), defaultdict(dict)
    for body, offset_s in batches:
        with suppress(BadMessage):
            sweep = decode_sweep(body)
            for found, records in ((samples, sweep.samples), (trees, sweep.trees)):
                for each in records:
                    found[each.run][each.time_ms] = each._replace(time_ms=each.time_ms + offset_s * 1000)
    return {
        run: (points(samples[run].values()), [tree._replace(keep=False) for tree in few_trees(trees[run].values())])
        for run in {*samples, *trees}
    }


def points(samples):
    minutes = groupby(sorted(samples, key=lambda each: each.time_ms), lambda each: each.time_ms // 60_000)
    return [Sample(*map(kept, Sample._fields, zip(*minute, strict=True))) for _, minute in minutes]


def kept(field, values):
    known = [value for value in values if value is not None] or [None]
    return max(known) if field in METRICS and METRICS[field].keep_highest else known[-1]


def rolled(batches):
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript(_RAW_SCHEMA)
        rows = [(START + number // 2, offset_s * 1000, body) for number, (body, offset_s) in enumerate(batches)]
        db.executemany("INSERT INTO batches VALUES ('a', ?, ?, ?)", rows)
        return {run: (unpack_series(run, points), unpack_trees(run, trees)) for _, run, points, trees in _rows(db, "a")}


def some_batches(random):
    """Each kind of trouble is absent from half of them."""
    disorder, steps, wrong, damage, gaps = (random.choice((0, 0.15)) for _ in range(5))
    time_s, offset_s, batches = START, 0, []
    for _ in range(random.randint(1, 30)):
        time_s += random.choice((0, -10, -70)) if random.random() < disorder else random.choice((10, 10, 10, 700))
        offset_s = random.choice((0, 10, -10, 100)) if random.random() < steps else offset_s
        samples, trees = [], []
        for run in random.sample((1, 2, 3), random.randint(0, 3)):
            figures = (random.choice((0, 7, random.randrange(MAX_INTEGER))) for _ in Sample._fields[3:])
            sample = [
                run,
                time_s * 1000,
                random.randrange(2),
                *(None if random.random() < 4 * gaps else each for each in figures),
            ]
            sample[GPU_IDS] = None
            samples.append(random.choice((sample, sample, sample[:24])))
        for run in random.sample((1, 4), random.randint(0, 2)):
            processes = msgpack.packb([[random.randrange(2), 1, 0, "R", 0, time_s, 0, 1, 0, "work"]])
            tree = [run, time_s * 1000, 1, random.choice((processes, processes, b"\xc1")), random.random() < 0.3]
            trees.append(tree[: random.choice((4, 5))])
        if random.random() < wrong and samples + trees:
            record = random.choice(samples + trees)
            place = random.choice([each for each in range(len(record) + 1) if each != GPU_IDS])
            record[place : random.choice((place + 1, None))] = random.choice(([], [random.choice(WRONG)]))
        if random.random() < wrong and samples:
            samples[0] += [None] * len(Sample._fields) + [random.choice(WRONG)]  # as a newer agent's might be
        body = zlib.compress(msgpack.packb([samples, [], trees, None, [], 1][: random.choice((4, 5, 5, 5, 6))]))
        if random.random() < damage:
            body = random.choice((body[:-1], body[:-1] + bytes([body[-1] ^ 1]), zlib.compress(b"\x93\x90\x90\x90")))
        batches += [(body, offset_s)] * (1 + (random.random() < disorder))
    return batches


@settings(max_examples=200, deadline=None)
@given(st.randoms(use_true_random=True))
def test_roll_up_keeps_what_a_plain_reading_would_whatever_was_stored(random):
    batches = some_batches(random)
    assert rolled(batches) == plainly(batches)


def test_a_rolled_up_minute_keeps_the_gpus_and_the_highest_use():
    figures = [{}, {"gpus_busy_milli": 1500, "disk_kib": 300}, {"gpus_busy_milli": 0, "disk_kib": 1}, {}]
    samples = [
        Sample(1, at_s * 1000, gpu_ids="GPU-a,GPU-b" if at_s else None, **each)
        for at_s, each in zip((0, 60, 90, 120), figures, strict=True)
    ]
    found, _ = rolled([(zlib.compress(msgpack.packb([samples, [], [], None])), 0)])[1]
    assert [(each.gpus_busy_milli, each.disk_kib) for each in found] == [(None, None), (1500, 300), (None, None)]
    assert found[-1].gpu_ids == "GPU-a,GPU-b"
