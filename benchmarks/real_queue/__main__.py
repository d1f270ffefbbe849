"""A controller with default settings on a real schedd with a site's queue, in which one owner has a backlog of holds.

The schedd's cost is its own CPU time. Its jobs never start, so nearly all of that is caused by the controller.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.interrupting import run_tidily
from benchmarks.real_queue.backlog import work_off
from benchmarks.real_queue.calls import time_calls
from benchmarks.real_queue.filling import fill, site_schedd
from benchmarks.real_queue.previews import let_previews_expire
from tests.support.programs import Medic

PARTS = ("calls", "backlog", "previews")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--held", type=int, default=12_000)
    parser.add_argument("--minutes", type=int, default=20)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    with site_schedd() as (pool, schedd), tempfile.TemporaryDirectory() as folder:
        fill(pool, options.jobs, options.held, holders=("alice",))
        print(f"{options.jobs:,} jobs, {options.held:,} of them held", flush=True)
        if "calls" in options.parts:
            time_calls(pool, schedd)
        with Medic(Path(folder), "controller", "--act", env=pool.env(), policy="") as medic:
            if "backlog" in options.parts:
                work_off(pool, schedd, medic, options.minutes)
            if "previews" in options.parts:
                let_previews_expire(schedd, medic)


if __name__ == "__main__":
    run_tidily(main)
