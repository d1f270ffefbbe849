"""From a real memory kill's hold event to its release event, by the schedd's own log.

The peer is HTCondor's periodic_release at its default interval, which releases and cannot raise the request.
"""

import argparse
import random
import tempfile
import time
from pathlib import Path

from benchmarks.interrupting import run_tidily
from benchmarks.measuring import percentile, start_pool
from htmedic_protocol.eventlog.events import Code
from htmedic_protocol.eventlog.parser import EventParser
from tests.support.programs import Medic
from tests.support.real_pool import RealPool, cluster_of
from tests.support.waiting import wait_for

CONFIG = """
EVENT_LOG_FORMAT_OPTIONS = ISO_DATE UTC SUB_SECOND
PERIODIC_EXPR_INTERVAL = 60
# Or a job may inherit the larger slot of one that was raised, and not be killed.
CLAIM_WORKLIFE = 0
"""


def delays_s(pool: RealPool, count: int, commands: dict[str, str]) -> list[float]:
    clusters = []
    for number in range(count):
        clusters.append(cluster_of(pool.submit({"arguments": 180, "batch_name": f"b{number}"} | commands)))
        time.sleep(random.uniform(1, 3))

    def measured() -> list[float] | None:
        events = EventParser().parse((pool.state / "log" / "EventLog").read_bytes())
        first = {(event.cluster, event.code): event.time for event in reversed(events)}
        if any((cluster, Code.RELEASED) not in first for cluster in clusters):
            return None
        # A release that comes before the shadow has exited keeps the hold from being logged; the eviction then dates it.
        held = {cluster: first.get((cluster, Code.HELD)) or first[cluster, Code.EVICTED] for cluster in clusters}
        return [first[cluster, Code.RELEASED] - held[cluster] for cluster in clusters]

    return wait_for(measured, "every release", timeout_s=300)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=20)
    count = parser.parse_args().jobs
    results = {}
    with start_pool(CONFIG) as pool, tempfile.TemporaryDirectory() as folder:
        for name, command in (("htmedic", "up"), ("htmedic with no agent or event log", "controller")):
            with Medic(Path(folder, command), command, "--act", env=pool.env()) as medic:
                medic.wait_until_in_sync(events=command == "up")
                results[name] = delays_s(pool, count, {})
            pool.clear()
        results["periodic_release"] = delays_s(pool, count, {"periodic_release": "NumHolds < 2"})
    for name, delays in results.items():
        print(f"{name}: median {percentile(delays, 50):.2f} s, longest {max(delays):.2f} s, over {count} kills")
    print(f"ratio of medians: {percentile(results['periodic_release'], 50) / percentile(results['htmedic'], 50):.0f}")


if __name__ == "__main__":
    run_tidily(main)
