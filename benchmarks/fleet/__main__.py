"""The real controller under a simulated fleet: 20 schedds, rules acting, and the console in use.

The load comes from processes on the same machine, whose CPU time and memory are not counted. Each minute, roll-up is
given a minute's worth of a past hour.
"""

import argparse
import math
import os
import sqlite3
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, closing
from itertools import cycle
from pathlib import Path

from benchmarks.fleet.rig import Fleet
from benchmarks.fleet.shard import SCHEDDS, Load, Report
from benchmarks.fleet.sweeps import INTERVAL_S, Program, Run, sweep_body
from benchmarks.measuring import cpu_by_part_s, cpu_s, percentile, resident_mib
from htmedic.store.history import RAW, SEGMENT_S, HistoryWriter, segment_path, segment_start
from tests.support.waiting import wait_for

_PATIENCE_S = 600
_SLICE_S = 60  # roll-up is given this much of a past hour at a time
_PAGES = (
    "status",
    "holds",
    "jobs?state=held",
    "jobs?owner=ap03user1",
    "jobs/ap03.example%235.7",
    "actions",
    "overview",
)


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


def browse(fleet: Fleet, stop: threading.Event, delays_s: list[float]) -> None:
    for page in cycle(_PAGES):
        began = time.time()
        delays_s.append(time.time() - began if fleet.get(page) else float("inf"))
        if stop.wait(0.5):
            return


def recover(fleet: Fleet) -> dict[str, float]:
    """Seconds from the controller's start until each thing has first been so, and the most memory meanwhile."""
    figures, peak_mib = dict[str, float](), 0.0
    while time.time() < fleet.started + _PATIENCE_S and figures.get("no backlog left, s", math.inf) == math.inf:
        time.sleep(1)
        in_sync, counts = fleet.in_sync(), fleet.report().counts
        peak_mib = max(peak_mib, resident_mib(fleet.controller.process.pid))
        if os.environ.get("HTMEDIC_BENCH_VERBOSE"):
            print(f"{time.time() - fleet.started:.0f} s: {in_sync} in sync, {dict(counts)}", flush=True)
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


def measure(fleet: Fleet, raw: Path, seconds: int) -> dict[str, float]:
    pid, stop = fleet.controller.process.pid, threading.Event()
    page_delays_s, given, memory_mib = list[float](), list[Path](), list[float]()
    threads = [
        threading.Thread(target=browse, args=(fleet, stop, page_delays_s)),
        threading.Thread(target=feed_roll_up, args=(fleet, raw, stop, given)),
    ]
    for thread in threads:
        thread.start()
    time.sleep(_SLICE_S)  # until roll-up has noticed
    fleet.report()
    began, cpu_before_s, report = time.time(), cpu_s(pid), Report()
    parts_before_s, load_before_s = cpu_by_part_s(pid), sum(map(cpu_s, fleet.load_pids()))
    page_delays_s.clear()
    while time.time() < began + seconds:
        time.sleep(2)
        memory_mib.append(resident_mib(pid))
        report.add(part := fleet.report())
        if os.environ.get("HTMEDIC_BENCH_VERBOSE"):
            slowest_s = max(part.ack_delays_s, default=0)
            print(
                f"{time.time() - began:.0f} s: {memory_mib[-1]:.0f} MiB, acknowledged in {slowest_s:.2f} s", flush=True
            )
    took_s, used_s = time.time() - began, cpu_s(pid) - cpu_before_s
    parts_s, load_s = cpu_by_part_s(pid) - parts_before_s, sum(map(cpu_s, fleet.load_pids())) - load_before_s
    stop.set()
    for thread in threads:
        thread.join()
    with closing(sqlite3.connect(fleet.state_dir / "state.db")) as db:
        (joined,) = db.execute("SELECT count(run) FROM jobs WHERE state = 'running'").fetchone()
    return {
        "running jobs joined to their samples": joined,
        "samples sent a second": report.counts["samples"] / took_s,
        "events sent a second": report.counts["events"] / took_s,
        "nodes behind at the end": part.counts["behind"],
        "minutes of roll-up waiting at the end": sum(path.exists() for path in given),
        "cores": used_s / took_s,
        **{f"  {part}": part_s / took_s for part, part_s in sorted(parts_s.items())},
        "cores for the load, not counted": load_s / took_s,
        "MiB at the start": memory_mib[0],
        "MiB at the end": memory_mib[-1],
        "peak MiB": max(memory_mib),
        "acknowledgement p99, s": percentile(report.ack_delays_s, 99),
        "holds repaired": len(report.repair_delays_s),
        "holds left waiting": part.counts["still_held"],
        "hold to action p99, s": percentile(report.repair_delays_s, 99),
        "API p95, s": percentile(page_delays_s, 95),
    }


def run(load: Load, seconds: int) -> dict[str, float]:
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="htmedic-fleet-", dir="/var/tmp")))
        raw = past_hour(folder / "past", load)
        fleet = Fleet(folder, load, cleanup)
        if recover(fleet)["no backlog left, s"] == math.inf:  # until then the fleet sends less than it should
            sys.exit(f"the controller did not take in {load.nodes:,} nodes within {_PATIENCE_S} s")
        figures = measure(fleet, raw, seconds)
        print(f"{load.nodes:,} nodes, before the restart: {figures}", file=sys.stderr, flush=True)
        fleet.controller.stop()
        fleet.start_controller()
        wait_for(lambda: fleet.get("status"), "the console", timeout_s=_PATIENCE_S)
        figures["after SIGKILL: serving, s"] = time.time() - fleet.started
        figures |= {f"after SIGKILL: {name}": figure for name, figure in recover(fleet).items()}
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[1000, 4000, 10_000])
    parser.add_argument("--seconds", type=int, nargs="+", default=[300], help="to measure for, or one for each size")
    parser.add_argument("--slots", type=int, default=100, help="running jobs on each node")
    arguments = parser.parse_args()
    os.environ.setdefault("HTMEDIC_LOG_LEVEL", "warning")
    results = [
        run(Load(nodes, arguments.slots), seconds) for nodes, seconds in zip(arguments.nodes, cycle(arguments.seconds))
    ]
    print(f"{'SIMULATED fleet, nodes':<45}" + "".join(f"{nodes:>12,}" for nodes in arguments.nodes))
    for name in results[0]:
        print(f"{name:<45}" + "".join(f"{figures[name]:>12,.2f}" for figures in results))
    for name in ("cores", "peak MiB") if len(results) > 1 else ():
        growth = arguments.nodes[-1] / arguments.nodes[0]
        print(f"{name}: {results[-1][name] / results[0][name]:.1f} times, for {growth:g} times the nodes")


if __name__ == "__main__":
    main()
