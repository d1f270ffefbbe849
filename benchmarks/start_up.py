"""The CPU time of short commands against that of `python -c 'import htcondor2'`, whole process against whole process.

    python -m benchmarks.start_up [--rounds N]

The commands take turns, after a round that compiles their bytecode. No controller runs.
"""

import argparse
import os
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.log_summary import measure

HELD_JOBS = 20
HOLDS = (
    (34, 0, "Error from slot1_1@node1.example.org: Job has gone over cgroup memory limit of 2048 megabytes."),
    (13, 2, "Transfer input files failure: reading from file /home/alice/in.dat: (errno 2) No such file or directory"),
    (26, 0, "Job exceeded its wall time limit of 24 hours"),
    (1, 0, "via condor_hold (by user alice)"),
)


def write_ads(path):
    with open(path, "w") as file:
        for proc in range(HELD_JOBS):
            code, subcode, reason = HOLDS[proc % len(HOLDS)]
            file.write(
                f'ClusterId = 1\nProcId = {proc}\nOwner = "alice"\nJobStatus = 5\nJobUniverse = 5\nRequestMemory = 2048\n'
                f'HoldReasonCode = {code}\nHoldReasonSubCode = {subcode}\nHoldReason = "{reason}"\n\n'
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    rounds = parser.parse_args().rounds
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as name:
        ads, output = Path(name, "held.ads"), Path(name, "output")
        write_ads(ads)
        commands = {  # each with something that it must print
            "import htcondor2": (["-c", "import htcondor2"], ""),
            "htmedic --help": (["-m", "htmedic", "--help"], "Commands:"),
            "htmedic holds --ads": (["-m", "htmedic", "holds", "--ads", ads], f"{HELD_JOBS} held jobs"),
        }
        times = {title: [] for title in commands}
        for _ in range(1 + rounds):
            for title, (arguments, expected) in commands.items():
                times[title].append(measure([sys.executable, *arguments], output)[1])
                if expected not in output.read_text():
                    sys.exit(f'{title} did not print "{expected}"')
    medians = {title: statistics.median(cpu_s[1:]) for title, cpu_s in times.items()}
    print(f"CPU time, median of {rounds}:")
    for title, cpu_s in medians.items():
        print(f"  {title:<20} {cpu_s * 1000:5.0f} ms  {cpu_s / medians['import htcondor2']:5.2f} times")


if __name__ == "__main__":
    main()
