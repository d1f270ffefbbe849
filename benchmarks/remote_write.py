"""Remote write from the real controller, under a simulated fleet, to Debian's VictoriaMetrics on loopback.

The store is up for a minute, down for a minute, and up again until the exporter has caught up. Then what it holds is
compared with what was sent, and with the controller's own history.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.fleet.rig import Fleet
from benchmarks.fleet.shard import Load, Report
from benchmarks.interrupting import run_tidily
from benchmarks.measuring import cpu_s, family, percentile, resident_mib
from htmedic.export.outbox import OUTBOX_FILE
from htmedic.export.reading import Place
from htmedic.export.series import SAMPLES_A_REQUEST
from htmedic.store.database import STATE_FILE, connect, read_meta
from htmedic.store.history import read_series
from tests.export.stores import RealStore
from tests.support.waiting import wait_for

_SLOTS = 100
_PHASE_S = 60  # the default `remote_write_interval`, so that each phase has one burst of every series
_CAUGHT_UP_S = 5
_PATIENCE_S = 600
_STALE = "NaN"  # marks the end of a run


def saved(fleet: Fleet, key: str) -> object:
    with closing(connect(fleet.state_dir / OUTBOX_FILE, read_only=True)) as db:
        return read_meta(db, key, {})


def behind_s(fleet: Fleet) -> float:
    return time.time() - Place(*saved(fleet, "place")).received


def watch(fleet: Fleet, title: str, is_over: Callable[[float], bool]) -> None:
    """Prints the figures of one phase. `is_over` is given its length so far."""
    pid = fleet.controller.process.pid
    (exporter,) = (each.pid for each in family(pid) if each.cmdline()[-1:] == ["remote_write"])
    fleet.report()
    began, whole_s, own_s, sent = time.time(), cpu_s(pid), cpu_s(exporter), saved(fleet, "counts").get("sent", 0)
    report, lags_s, memory_mib, log_bytes = Report(), list[float](), 0.0, 0
    while not (lags_s and is_over(time.time() - began)):
        if time.time() > began + _PATIENCE_S:
            sys.exit(f"{title}: the exporter is still {behind_s(fleet):.0f} s behind after {_PATIENCE_S} s")
        time.sleep(1)
        report.add(fleet.report())
        lags_s.append(behind_s(fleet))
        memory_mib = max(memory_mib, resident_mib(exporter))
        log_bytes = max(log_bytes, (fleet.state_dir / f"{STATE_FILE}-wal").stat().st_size)
    took_s, own_s, whole_s = time.time() - began, cpu_s(exporter) - own_s, cpu_s(pid) - whole_s
    print(
        f"{title}, {took_s:.0f} s: {report.counts['samples'] / took_s:,.0f} samples a second in, "
        f"{(saved(fleet, 'counts').get('sent', 0) - sent) / took_s:,.0f} values out\n"
        f"  exporter: {own_s / took_s:.3f} cores, {memory_mib:.0f} MiB, behind by {percentile(lags_s, 50):.1f} s at "
        f"the median, {max(lags_s):.1f} at most and {lags_s[-1]:.1f} at the end\n"
        f"  the rest: {(whole_s - own_s) / took_s:.3f} cores, acknowledgement p99 "
        f"{percentile(report.ack_delays_s, 99):.2f} s, hold to action p99 {percentile(report.repair_delays_s, 99):.2f} s, "
        f"write-ahead log {log_bytes >> 20} MiB",
        flush=True,
    )


def rows_held(store: RealStore) -> int:
    store.query("1", time.time())  # which flushes
    lines = store._get("metrics").decode().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith('vm_rows{type="storage/'))


def compare(fleet: Fleet, store: RealStore) -> None:
    """With the controller stopped, which may leave one request delivered and not yet counted."""
    counts, read_to = saved(fleet, "counts"), Place(*saved(fleet, "place")).received
    wait_for(lambda: rows_held(store) >= counts["sent"], "the store to hold all that was sent", timeout_s=30)
    print(f"the store holds {(held := rows_held(store)):,} values; the exporter counted {counts}", flush=True)
    assert held <= counts["sent"] + SAMPLES_A_REQUEST and not counts.get("refused")
    until_ms, compared = (read_to - _PHASE_S) * 1000, 0
    for found in store.query('htmedic_job_memory_bytes{node="n0.example"}[1h]', time.time()):
        run = int(found["metric"]["run"], 16)
        samples = read_series(fleet.state_dir / "history", "n0.example", run, fleet.started, time.time()).samples
        truth = {each.time_ms: each.demand_kib * 1024 for each in samples.values() if each.time_ms < until_ms}
        values = ((round(at * 1000), value) for at, value in found["values"] if value != _STALE)
        stored = {at_ms: float(value) for at_ms, value in values if at_ms < until_ms}
        assert stored.items() <= truth.items(), f"run {run:x} has values that the history lacks"
        assert {at // 60_000 for at in stored} == {at // 60_000 for at in truth}, f"run {run:x} lacks a minute"
        compared += len(stored)
    assert compared
    print(f"one node's {compared} memory values equal the history's, and no minute is missing")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000, help=f"with {_SLOTS} running jobs each")
    nodes = parser.parse_args().nodes
    os.environ.setdefault("HTMEDIC_LOG_LEVEL", "error")
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="htmedic-export-", dir="/var/tmp")))
        store = RealStore("victoria-metrics", folder)
        store.command.append("-memory.allowedBytes=2GB")  # its caches must hold nearly two million series
        cleanup.enter_context(store)
        fleet = Fleet(folder, Load(nodes, _SLOTS), cleanup, remote_write_url=store.url)
        wait_for((fleet.state_dir / OUTBOX_FILE).exists, "the exporter")
        print(f"SIMULATED fleet of {nodes * _SLOTS:,} running jobs", flush=True)
        watch(fleet, "every series is new", lambda took_s: took_s > 20 and behind_s(fleet) < _CAUGHT_UP_S)
        watch(fleet, "store up", lambda took_s: took_s > _PHASE_S)
        print(f"  the store: {resident_mib(store.process.pid):.0f} MiB")
        store.stop()
        watch(fleet, "store down", lambda took_s: took_s > _PHASE_S)
        store.start()
        watch(fleet, "store back, until caught up", lambda _: behind_s(fleet) < _CAUGHT_UP_S)
        fleet.controller.stop()
        compare(fleet, store)


if __name__ == "__main__":
    run_tidily(main)
