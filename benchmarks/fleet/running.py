"""One run of the controller under a fleet: its figures while it keeps up, and after it has been killed.

The load comes from processes on the same machine, whose CPU time and memory are not counted. Each minute, roll-up is
given a minute's worth of a past hour. HTMEDIC_BENCH_VERBOSE prints the course of a run.
"""

import math
import os
import sqlite3
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median

import psutil

from benchmarks.fleet.rig import Fleet
from benchmarks.fleet.shard import SCHEDDS, Load, Report
from benchmarks.fleet.sweeps import INTERVAL_S, Program, Run, sweep_body
from benchmarks.fleet.visitors import Visitor, Waits, poll_api, print_waits
from benchmarks.measuring import cpu_by_part_s, percentile, resident_mib
from htmedic.store.history import RAW, SEGMENT_S, HistoryWriter, segment_path, segment_start
from tests.support.waiting import wait_for

_PATIENCE_S = 600
_HOPELESS_S = 120  # behind, at which a run is given up
_SPAN_S = 2
_SLICE_S = 60  # roll-up is given this much of a past hour at a time


def past_hour(folder: Path, load: Load) -> Path:
    """A raw history file, with as many samples as the fleet sends in a slice."""
    start = segment_start(time.time()) - 3 * SEGMENT_S
    programs = [Program(start - 600, start, load.agents_of_release) for _ in range(load.slots)]
    runs = [Run(f"slot1_{number}@old", f"old#1.{number}#1", start, each) for number, each in enumerate(programs)]
    with closing(HistoryWriter(folder)) as writer:
        for number, received in enumerate(range(start, start + SEGMENT_S, INTERVAL_S)):
            for program in programs:
                program.step(received)
            body = sweep_body(runs, number, received * 1000)
            for node in range(math.ceil(load.nodes * _SLICE_S / SEGMENT_S)):
                writer.add(f"old{node}", body, 0, received)
        writer.commit()
    return segment_path(folder, RAW, start)


def recover(fleet: Fleet) -> dict[str, float]:
    """Seconds from the controller's start until each thing has first been so, and the most memory meanwhile."""
    figures, peak_mib = dict[str, float](), 0.0
    while time.time() < fleet.started + _PATIENCE_S and figures.get("no backlog left, s", math.inf) == math.inf:
        time.sleep(1)
        in_sync, counts = fleet.in_sync(), fleet.report().counts
        peak_mib = max(peak_mib, resident_mib(fleet.controller.process.pid))
        tell(f"{time.time() - fleet.started:.0f} s: {in_sync} in sync, {dict(counts)}")
        repairing = in_sync == SCHEDDS and not counts["still_held"]
        for name, is_so in (
            ("every node acknowledged, s", not counts["unheard"]),
            ("no hold over 10 s old, s", repairing),
            ("no backlog left, s", repairing and not counts["behind"]),
        ):
            figures[name] = min(figures.get(name, math.inf), time.time() - fleet.started if is_so else math.inf)
    return figures | {"peak MiB": peak_mib}


def feed_roll_up(fleet: Fleet, raw: Path, stop: threading.Event, given: list[Path]) -> None:
    while True:
        start = segment_start(fleet.started) - (3 + len(given)) * SEGMENT_S
        given.append(segment_path(fleet.state_dir / "history", RAW, start))
        given[-1].hardlink_to(raw)
        if stop.wait(_SLICE_S):
            return


def use_of_the_cores(fleet: Fleet) -> Iterator[str]:
    """Since the last was taken. It shows what set off a spell of falling behind."""
    before_s, began = Counter[str](), time.time()
    while True:
        spent_s, machine, now = cpu_by_part_s(fleet.controller.process.pid), psutil.cpu_times(), time.time()
        spent_s.update(load=fleet.load_cpu_s(), stolen=machine.steal, disk=machine.iowait)
        yield ", ".join(f"{part} {(spent_s[part] - before_s[part]) / (now - began):.2f}" for part in sorted(spent_s))
        before_s, began = spent_s, now


def measure(fleet: Fleet, raw: Path, seconds: int, visitor: Visitor) -> dict[str, float]:
    pid, stop = fleet.controller.process.pid, threading.Event()
    waits_s, given, memory_mib, slowest_s = Waits(), list[Path](), list[float](), list[float]()
    threads = [
        threading.Thread(target=visitor, args=(fleet, stop, waits_s), daemon=True),
        threading.Thread(target=feed_roll_up, args=(fleet, raw, stop, given), daemon=True),
    ]
    for thread in threads:
        thread.start()
    time.sleep(_SLICE_S)  # until roll-up has noticed
    fleet.report()
    began, report, received_before, behind_s = time.time(), Report(), fleet.received(), 0.0
    parts_before_s, load_before_s = cpu_by_part_s(pid), fleet.load_cpu_s()
    next(cores := use_of_the_cores(fleet))
    while time.time() < began + seconds:
        time.sleep(_SPAN_S)
        memory_mib.append(resident_mib(pid))
        report.add(part := fleet.report())
        behind_s = max(part.ack_delays_s, default=behind_s + _SPAN_S)
        slowest_s.append(behind_s)
        log_mib = (fleet.state_dir / "state.db-wal").stat().st_size >> 20
        tell(f"{time.time() - began:.0f} s: {memory_mib[-1]:.0f} MiB, log {log_mib} MiB, slowest {behind_s:.2f} s")
        tell(f"    {next(cores)}")
        if behind_s > _HOPELESS_S:
            break
    took_s, parts_s, load_s = (
        time.time() - began,
        cpu_by_part_s(pid) - parts_before_s,
        fleet.load_cpu_s() - load_before_s,
    )
    received = fleet.received() - received_before
    stop.set()
    for thread in threads:
        thread.join()
    print_waits(waits_s)
    with closing(sqlite3.connect(fleet.state_dir / "state.db")) as db:
        (joined,) = db.execute("SELECT count(run) FROM jobs WHERE state = 'running'").fetchone()
    sixth = max(1, len(memory_mib) // 6)
    return {
        "seconds measured": took_s,
        "running jobs joined to their samples": joined,
        "samples sent a second": report.counts["samples"] / took_s,
        "samples taken in a second": received["samples"] / took_s,
        "events sent a second": report.counts["events"] / took_s,
        "nodes behind at the end": part.counts["behind"],
        "connections ended": received["ended_connections"],
        "minutes of roll-up waiting at the end": sum(path.exists() for path in given),
        "cores": parts_s.total() / took_s,
        **{f"  {part}": part_s / took_s for part, part_s in sorted(parts_s.items())},
        "cores for the load, not counted": load_s / took_s,
        "median MiB in the first sixth": median(memory_mib[:sixth]),
        "median MiB in the fifth sixth": median(memory_mib[-2 * sixth : -sixth] or memory_mib),
        "median MiB in the last sixth": median(memory_mib[-sixth:]),
        "peak MiB": max(memory_mib),
        "acknowledgement p99, s": percentile(report.ack_delays_s, 99),
        "slowest acknowledgement, s": max(report.ack_delays_s, default=math.inf),
        "seconds in which one took over 2 s": _SPAN_S * sum(each > 2 for each in slowest_s),
        "holds repaired": len(report.repair_delays_s),
        "holds left waiting": part.counts["still_held"],
        "hold to action p99, s": percentile(report.repair_delays_s, 99),
        "console p95, s": percentile([wait_s for each in waits_s.values() for wait_s in each], 95),
    }


def restart(fleet: Fleet, kept_up: bool) -> dict[str, float]:
    fleet.controller.stop()
    fleet.start_controller()
    wait_for(lambda: fleet.get("status"), "the console", timeout_s=_PATIENCE_S)
    figures = {"serving, s": time.time() - fleet.started} | (recover(fleet) if kept_up else {})
    return {f"after SIGKILL: {name}": figure for name, figure in figures.items()}


def carry(load: Load, seconds: int, visitor: Visitor = poll_api, then_restart: bool = False) -> dict[str, float]:
    """The figures of a fleet that is measured for so long."""
    os.environ.setdefault("HTMEDIC_LOG_LEVEL", "warning")
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="htmedic-fleet-", dir="/var/tmp")))
        raw = past_hour(folder / "past", load)
        fleet = Fleet(folder, load, cleanup)
        figures = {"first listings, s": time.time() - fleet.started}
        if recover(fleet)["no backlog left, s"] == math.inf:  # until then the fleet sends less than it should
            sys.exit(f"the controller did not take in {load.nodes:,} nodes within {_PATIENCE_S} s")
        figures |= measure(fleet, raw, seconds, visitor)
        return figures | restart(fleet, figures["seconds measured"] >= seconds) if then_restart else figures


def print_columns(title: str, columns: dict[str, dict[str, float]]) -> None:
    print(f"{title:<45}" + "".join(f"{heading:>18}" for heading in columns))
    for name in next(iter(columns.values())):
        print(
            f"{name:<45}" + "".join(f"{figures.get(name, math.nan):>18,.2f}" for figures in columns.values()),
            flush=True,
        )


def tell(progress: str) -> None:
    if os.environ.get("HTMEDIC_BENCH_VERBOSE"):
        print(progress, flush=True)
