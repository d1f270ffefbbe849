"""The real controller with 100,000 simulated idle jobs, and with a million, beside 20,000 that run and are at times held."""

import argparse

from benchmarks.fleet.running import carry, print_columns
from benchmarks.fleet.shard import Load
from benchmarks.interrupting import run_tidily

_COMPARED = ("first listings, s", "cores", "median MiB in the last sixth", "hold to action p99, s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--idle", type=int, nargs=2, default=[100_000, 1_000_000])
    parser.add_argument("--seconds", type=int, default=180, help="to measure each for")
    arguments = parser.parse_args()
    columns = {}
    for idle in arguments.idle:
        columns[f"{idle:,}"] = carry(Load(nodes=200, slots=100, idle=idle), arguments.seconds)
    print_columns("SIMULATED fleet, idle jobs", columns)
    (few, many), growth = columns.values(), arguments.idle[1] / arguments.idle[0]
    for name in _COMPARED:
        print(f"{name}: {many[name] / few[name]:.1f} times, for {growth:g} times the idle jobs")


if __name__ == "__main__":
    run_tidily(main)
