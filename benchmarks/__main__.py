"""Runs every benchmark, or those that are named, each in a process of its own."""

import pkgutil
import subprocess
import sys
from pathlib import Path

from benchmarks.interrupting import run_tidily

_HELPERS = {"__main__", "bindings_summary", "interrupting", "measuring"}
BENCHMARKS = sorted({module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])} - _HELPERS)


def main() -> None:
    if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
        sys.exit(f"no benchmark is named {min(unknown)}; there are {', '.join(BENCHMARKS)}")
    failed = []
    for name in sys.argv[1:] or BENCHMARKS:
        print(f"\n== {name}", flush=True)
        with subprocess.Popen([sys.executable, "-m", f"benchmarks.{name}"]) as benchmark:
            try:
                if benchmark.wait():
                    failed.append(name)
            finally:
                benchmark.terminate()
    sys.exit(f"these did not run to their end: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    run_tidily(main)
