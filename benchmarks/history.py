"""A simulated day of 20 nodes with 100 jobs each: what roll-up costs and saves, and how fast one job's day is read.

A fifth of the jobs start new processes every five minutes. The last two hours are left raw, which is the
most that the default settings leave.
"""

import gc
import random
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import mean

from benchmarks.fleet.sweeps import INTERVAL_S, Program, Run, sweep_body
from benchmarks.interrupting import run_tidily
from benchmarks.measuring import percentile
from htmedic.store.history import SEGMENT_S, HistoryWriter, read_series
from htmedic.store.rollup import roll_up

START, NODES, JOBS, HOURS, RAW_HOURS = 1_800_000_000, 20, 100, 24, 2


def size_bytes(folder: Path, kind: str) -> int:
    return sum(path.stat().st_size for path in folder.glob(f"{kind}-*.db"))


def main() -> None:
    gc.set_threshold(1_000_000)  # as in the process that rolls up
    runs = [Run(f"slot1_{number}@node", f"ap#1.{number}#1", START, Program(START, START)) for number in range(JOBS)]
    restless = {run.info.run for run in runs[::5]}
    end, rolled_hours = START + HOURS * SEGMENT_S, HOURS - RAW_HOURS
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with closing(HistoryWriter(folder)) as writer:
            for number, received in enumerate(range(START, end, INTERVAL_S)):
                for run in runs if number % 30 == 0 else ():
                    run.program.change_tree(new_processes=run.info.run in restless)
                for run in runs:
                    run.program.step(received)
                body = sweep_body(runs, number, received * 1000 + random.randrange(8))
                for node in range(NODES):
                    writer.add(f"node{node}", body, 0, received)
            writer.commit()
        raw_bytes, began = size_bytes(folder, "raw") / HOURS, time.process_time()
        for hour in range(rolled_hours):
            roll_up(folder, START + hour * SEGMENT_S)
        cpu_s, rolled_bytes = (time.process_time() - began) / rolled_hours, size_bytes(folder, "minutes") / rolled_hours
        with closing(sqlite3.connect(folder / f"minutes-{START}.db")) as db:
            sizes = db.execute("SELECT run, length(trees) FROM series").fetchall()
        tree_bytes = sum(size for _, size in sizes)
        reads_s = []
        for run in runs:
            began = time.perf_counter()
            series = read_series(folder, "node3", run.info.run, START, end)
            reads_s.append(time.perf_counter() - began)
            assert len(series.samples) == rolled_hours * 60 + RAW_HOURS * SEGMENT_S // INTERVAL_S
    samples, points = NODES * JOBS * SEGMENT_S // INTERVAL_S, NODES * JOBS * 60
    print(f"SIMULATED samples. Raw: {raw_bytes / samples:.0f} bytes a sample, process trees included")
    print(
        f"rolled up: {(rolled_bytes - tree_bytes) / points:.1f} bytes a point, and {tree_bytes / points:.1f} more for "
        f"trees; {raw_bytes / rolled_bytes:.0f} times smaller than raw; {samples / cpu_s:,.0f} samples a CPU second"
    )
    for name, wanted in (("keep their processes", False), ("start new ones", True)):
        print(f"trees of jobs that {name}: {mean(size for run, size in sizes if (run in restless) is wanted) / 60:.1f}")
    print(f"a day of one job: median {percentile(reads_s, 50) * 1000:.0f} ms, longest {max(reads_s) * 1000:.0f} ms")


if __name__ == "__main__":
    run_tidily(main)
