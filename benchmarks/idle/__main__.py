"""Finding out why jobs are idle: the CPU time for a large pool, the cost to a real schedd, and how often it is right."""

import argparse

from benchmarks.idle.comparing import compare_with_condor_q
from benchmarks.idle.large_pool import time_a_large_pool
from benchmarks.idle.real_schedd import time_a_real_schedd
from benchmarks.interrupting import run_tidily

PARTS = {"large-pool": time_a_large_pool, "real-schedd": time_a_real_schedd, "condor_q": compare_with_condor_q}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    for part in parser.parse_args().parts:
        PARTS[part]()


if __name__ == "__main__":
    run_tidily(main)
