"""500,000 simulated jobs on 10,000 nodes: this controller with its own agents and with release f366da0's, and that release.

The release is taken from git's history, and runs under its own benchmark, which sends the same numbers of samples and events.
"""

import argparse
import ast
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.fleet.running import carry, print_columns
from benchmarks.fleet.shard import Load
from benchmarks.interrupting import run_tidily
from tests.compatibility.versions import unpack_release

_SLOTS = 50  # as in the release's benchmark
_MARK = "before the restart: "


def of_the_release(nodes: int, seconds: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | unpack_release(Path(folder)).env
        command = [sys.executable, "-m", "benchmarks.fleet", "--nodes", str(nodes), "--seconds", str(seconds)]
        with subprocess.Popen(command, cwd=folder, env=env, stderr=subprocess.PIPE, text=True) as release:
            try:
                for line in release.stderr:
                    if _MARK in line:
                        return ast.literal_eval(line.partition(_MARK)[2].replace("inf", "1e999"))
                    print(line, end="", file=sys.stderr)
            finally:
                release.send_signal(signal.SIGINT)
                release.communicate()
    sys.exit("the release's benchmark gave no figures")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=10_000)
    parser.add_argument("--seconds", type=int, default=120, help="to measure each for")
    arguments = parser.parse_args()
    columns = {}
    for heading, older in (("its own agents", False), ("release's agents", True)):
        columns[heading] = carry(Load(arguments.nodes, _SLOTS, agents_of_release=older), arguments.seconds)
    release = of_the_release(arguments.nodes, arguments.seconds)
    print_columns(f"SIMULATED fleet, {arguments.nodes * _SLOTS:,} jobs", columns | {"the release": release})
    for heading, figures in columns.items():
        print(f"With {heading}: {figures['cores'] / release['cores']:.2f} of the release's CPU time")


if __name__ == "__main__":
    run_tidily(main)
