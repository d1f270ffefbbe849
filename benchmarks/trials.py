"""What three transfer faults cost on a real pool, each holding a batch of jobs. The policy has only a short back-off."""

import argparse
import tempfile
import time
from pathlib import Path

from benchmarks.interrupting import run_tidily
from benchmarks.measuring import start_pool
from tests.support.flaky_server import FREEING_SLOTS, Batch, FlakyServer, reading_from, writing_to
from tests.support.programs import Medic
from tests.support.waiting import wait_for

POLICY = '[[rule]]\nname = "transient"\nbackoff = 2\n'


def watch(medic: Medic, batch: Batch, fault: str, seconds: float) -> None:
    began = time.monotonic()
    wait_for(lambda: batch.ever_held == batch.count, "every job to be held", timeout_s=600)
    time.sleep(seconds)
    print(f"\n{fault}: {batch.releases} releases of {batch.count} jobs in {time.monotonic() - began:.0f} s")
    print(medic.run("holds").stdout, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=45, help="for which a fault lasts after the last job's hold")
    count, seconds = (given := parser.parse_args()).jobs, given.seconds
    with (
        start_pool(FREEING_SLOTS) as pool,
        FlakyServer() as server,
        tempfile.TemporaryDirectory() as folder,
        Medic(Path(folder), "up", "--act", env=pool.env(), policy=POLICY) as medic,
    ):
        medic.wait_until_in_sync(events=True)
        for fault, destination in (("no output folder", "/proc/no/such/folder"), ("output server down", server.url)):
            watch(medic, writing_to(pool, destination, count), fault, seconds)
            pool.clear()
        watch(medic, batch := reading_from(pool, server, count), "input server down", seconds)
        server.down, returned = False, time.monotonic()
        wait_for(lambda: batch.completed == count, "every job to complete", timeout_s=900)
        print(f"all {count} completed {time.monotonic() - returned:.0f} s after its return; {batch.releases} releases")


if __name__ == "__main__":
    run_tidily(main)
