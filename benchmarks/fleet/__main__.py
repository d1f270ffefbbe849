"""The real controller under a simulated fleet, with 20 schedds, the rules acting and the console in use.

A fleet that it does not keep up with is followed by one of half the size.
"""

import argparse

from benchmarks.fleet.running import carry, print_columns
from benchmarks.fleet.shard import Load
from benchmarks.fleet.visitors import browse
from benchmarks.interrupting import run_tidily


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=10_000)
    parser.add_argument("--slots", type=int, default=100, help="running jobs on each node")
    parser.add_argument("--seconds", type=int, default=1800, help="to measure for")
    arguments = parser.parse_args()
    for slots in (arguments.slots, arguments.slots // 2):
        figures = carry(Load(arguments.nodes, slots), arguments.seconds, browse, then_restart=True)
        print_columns("SIMULATED fleet, running jobs", {f"{arguments.nodes * slots:,}": figures})
        if figures["seconds measured"] >= arguments.seconds:
            break


if __name__ == "__main__":
    run_tidily(main)
