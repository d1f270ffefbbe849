"""The real controller under a simulated fleet: 50 jobs a node, 20 schedds, rules acting, and the console in use.

The load comes from processes on the same machine, whose CPU time and memory are not counted. Roll-up is given the share
of a past hour that falls to the measured time.
"""

import argparse
import json
import math
import os
import signal
import sqlite3
import sys
import tempfile
import threading
import time
import urllib.request
from contextlib import ExitStack, closing, suppress
from itertools import cycle
from pathlib import Path

from benchmarks.fleet.nodes import INTERVAL_S, Run, sweep_body
from benchmarks.fleet.shard import SLOTS, Report, play
from benchmarks.fleet.site import ShardedSite, control
from benchmarks.measuring import cpu_s, percentile, shared_out_mib
from htmedic.child import Child
from htmedic.console.launch import ADDRESS_FILE, local_token
from htmedic.ingest.enrolment import controller_keys
from htmedic.simulator.site import SimulatedSite
from htmedic.store.history import RAW, SEGMENT_S, HistoryWriter, segment_path, segment_start
from htmedic_protocol.keys import new_key_pair
from tests.support.real_pool import free_port
from tests.support.waiting import wait_for

_SCHEDDS, _SHARDS, _PATIENCE_S = 20, 2, 420
_PAGES = (
    "status",
    "holds",
    "jobs?state=held",
    "jobs?owner=ap03user1",
    "jobs/ap03.example%235.7",
    "actions",
    "overview",
)


class Fleet:
    def __init__(self, folder: Path, nodes: int, cleanup: ExitStack) -> None:
        self.state_dir, self.nodes = folder / "state", nodes
        self._settings = {"state_dir": self.state_dir, "listen": f"127.0.0.1:{free_port()}", "console_port": 0}
        controller = (controller_keys(self.state_dir).public, self._settings["listen"])
        names = [f"ap{number:02}.example" for number in range(_SCHEDDS)]
        keys = {
            name: {node: new_key_pair() for node in (name, *(f"n{n}.example" for n in range(number, nodes, _SCHEDDS)))}
            for number, name in enumerate(names)
        }
        (enrolled := self.state_dir / "keys" / "nodes").mkdir()
        for node, pair in (each for some in keys.values() for each in some.items()):
            (enrolled / f"{node}.json").write_text(json.dumps({"keys": [pair.public]}))
        self._sites = [SimulatedSite(names[first::_SHARDS]) for first in range(_SHARDS)]
        self._shards = [
            Child(play, site, {n: keys[n] for n in site.schedds()}, controller, nodes) for site in self._sites
        ]
        for shard in self._shards:
            cleanup.callback(shard.stop)
            shard.connection.recv()
        self.start_controller()
        cleanup.callback(lambda: self.controller.stop())
        wait_for(lambda: self._in_sync() == _SCHEDDS, "the first listings", timeout_s=900)
        for shard in self._shards:
            shard.connection.send("start")

    def start_controller(self) -> None:
        (self.state_dir / ADDRESS_FILE).unlink(missing_ok=True)
        self.started = time.time()
        self.controller = Child(control, self._settings | {"act": True}, ShardedSite(self._sites))

    def get(self, path: str) -> dict | None:
        with suppress(OSError):
            url = json.loads((self.state_dir / ADDRESS_FILE).read_text())["url"]
            headers = {"Authorization": f"Bearer {local_token(self.state_dir)}"}
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with opener.open(urllib.request.Request(f"{url}/api/v1/{path}", None, headers), timeout=30) as response:
                return json.load(response)
        return None

    def _in_sync(self) -> int:
        status = self.get("status")
        return sum(each["in_sync"] for each in status["schedds"]) if status and status["started"] > self.started else 0

    def report(self) -> Report:
        whole = Report()
        for shard in self._shards:
            shard.connection.send(self.started)
            part = shard.connection.recv()
            whole.ack_delays_s += part.ack_delays_s
            whole.repair_delays_s += part.repair_delays_s
            whole.counts += part.counts
        return whole

    def wait_until_level(self) -> float:
        """Every schedd in sync, every hold repaired, and every node's backlog acknowledged. Seconds since the start, or inf."""
        while time.time() < self.started + _PATIENCE_S:
            time.sleep(1)
            in_sync, counts = self._in_sync(), self.report().counts
            if os.environ.get("HTMEDIC_BENCH_VERBOSE"):
                print(f"{time.time() - self.started:.0f} s: {in_sync} in sync, {dict(counts)}", flush=True)
            if in_sync == _SCHEDDS and not counts["behind"] and not counts["still_held"]:
                return time.time() - self.started
        return math.inf


def past_hour(folder: Path, nodes: int) -> Path:
    """A raw history file that is due for roll-up."""
    start = segment_start(time.time()) - 3 * SEGMENT_S
    runs = [Run(f"slot1_{number}@old", f"old#1.{number}#1", start) for number in range(SLOTS)]
    with closing(HistoryWriter(folder)) as writer:
        for number, received in enumerate(range(start, start + SEGMENT_S, INTERVAL_S)):
            body = sweep_body(runs, number, received * 1000)
            for node in range(nodes):
                writer.add(f"old{node}", body, 0, received)
        writer.commit()
    return segment_path(folder, RAW, start)


def browse(fleet: Fleet, stop: threading.Event, delays_s: list[float]) -> None:
    for page in cycle(_PAGES):
        began = time.time()
        delays_s.append(time.time() - began if fleet.get(page) else float("inf"))
        if stop.wait(0.5):
            return


def measure(fleet: Fleet, folder: Path, seconds: int) -> dict[str, float]:
    raw = past_hour(folder / "past", fleet.nodes * seconds // SEGMENT_S)
    raw = raw.rename(fleet.state_dir / "history" / raw.name)
    pid, stop, page_delays_s, peak_mib = fleet.controller.process.pid, threading.Event(), list[float](), 0.0
    browser = threading.Thread(target=browse, args=(fleet, stop, page_delays_s))
    browser.start()
    fleet.report()
    began, cpu_before_s = time.time(), cpu_s(pid)
    while time.time() < began + seconds:
        time.sleep(5)
        peak_mib = max(peak_mib, shared_out_mib(pid))
    took_s, used_s, report = time.time() - began, cpu_s(pid) - cpu_before_s, fleet.report()
    stop.set()
    browser.join()
    with closing(sqlite3.connect(fleet.state_dir / "state.db")) as db:
        (joined,) = db.execute("SELECT count(run) FROM jobs WHERE state = 'running'").fetchone()
    return {
        "running jobs joined to their samples": joined,
        "samples a second": report.counts["samples"] / took_s,
        "events a second": report.counts["events"] / took_s,
        "nodes behind at the end": report.counts["behind"],
        "roll-up finished (1 is yes)": not raw.exists(),
        "cores": used_s / took_s,
        "peak MiB": peak_mib,
        "acknowledgement p99, s": percentile(report.ack_delays_s, 99),
        "holds repaired": len(report.repair_delays_s),
        "holds left waiting": report.counts["still_held"],
        "hold to action p99, s": percentile(report.repair_delays_s, 99),
        "API p95, s": percentile(page_delays_s, 95),
    }


def run(nodes: int, seconds: int) -> dict[str, float]:
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="htmedic-fleet-", dir="/var/tmp")))
        fleet = Fleet(folder, nodes, cleanup)
        figures = {"first start, until level, s": fleet.wait_until_level()}
        time.sleep(INTERVAL_S)
        figures |= measure(fleet, folder, seconds)
        print(f"{nodes:,} nodes, before the restart: {figures}", file=sys.stderr, flush=True)
        fleet.controller.process.send_signal(signal.SIGKILL)
        fleet.controller.stop()
        fleet.start_controller()
        wait_for(lambda: fleet.get("status"), "the console", timeout_s=600)
        figures["after SIGKILL, serving, s"] = time.time() - fleet.started
        figures["after SIGKILL, until level, s"] = fleet.wait_until_level()
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[1000, 4000, 10_000])
    parser.add_argument("--seconds", type=int, default=150)
    arguments = parser.parse_args()
    os.environ.setdefault("HTMEDIC_LOG_LEVEL", "warning")
    results = [run(nodes, arguments.seconds) for nodes in arguments.nodes]
    print(f"{'SIMULATED fleet, nodes':<40}" + "".join(f"{nodes:>12,}" for nodes in arguments.nodes))
    for name in results[0]:
        print(f"{name:<40}" + "".join(f"{figures[name]:>12,.2f}" for figures in results))
    for name in ("cores", "peak MiB") if len(results) > 1 else ():
        growth = arguments.nodes[-1] / arguments.nodes[0]
        print(f"{name}: {results[-1][name] / results[0][name]:.1f} times, for {growth:g} times the nodes")


if __name__ == "__main__":
    main()
