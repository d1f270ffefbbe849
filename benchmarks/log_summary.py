"""`htmedic logs summary --json` against the same summary through htcondor2.JobEventLog, whole process against whole process.

    python -m benchmarks.log_summary [--events N] [--rounds N]

The log is synthetic, with the events and wording that HTCondor 23 writes. The other side is benchmarks/bindings_summary.py,
and the two must agree on each of its fields for every job. Only htmedic also says why a job stopped.
"""

import argparse
import heapq
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.interrupting import run_tidily

HTMEDIC = [sys.executable, "-m", "htmedic", "logs", "summary", "--json"]
START = 1_700_000_000
RUNNING_AT_ONCE = 2000


def _address(host, rng):
    place = f"192.0.2.{rng.randrange(1, 255)}"
    return f"<{place}:9618?addrs={place}-9618&alias={host}&noUDP&sock=startd_{rng.randrange(9999)}_5f13>"


def _ending(rng, used_s, usage_mb, totals):
    cpu = f"Usr 0 {used_s // 3600:02}:{used_s // 60 % 60:02}:{used_s % 60:02}, Sys 0 00:00:{rng.randrange(60):02}"
    spans = ("Run", "Total") if totals else ("Run",)
    lines = "".join(
        f"\t\t{cpu}  -  {span} Remote Usage\n\t\tUsr 0 00:00:00, Sys 0 00:00:00  -  {span} Local Usage\n"
        for span in spans
    )
    lines += "".join(
        f"\t{rng.randrange(10**7)}  -  {span} Bytes {way} By Job\n" for span in spans for way in ("Sent", "Received")
    )
    table = (
        "\tPartitionable Resources :    Usage  Request Allocated \n"
        "\t   Cpus                 :     0.97        1         1 \n"
        f"\t   Disk (KB)            : {rng.randrange(10**6):8}  1048576   1049600 \n"
        f"\t   Memory (MB)          : {usage_mb:8}     2000      2048 \n"
    )
    return lines, table


def _life(rng, updates):
    """One job's events, each as (seconds since the one before, code, text). One job in ten is held and runs again."""
    yield 0, 0, f"Job submitted from host: {_address('ap.example.org', rng)}\n"
    for held in (True, False) if rng.random() < 0.1 else (False,):
        host, used_s, usage_mb = f"node{rng.randrange(500)}.example.org", rng.randrange(60, 7200), 0
        yield (
            rng.randrange(600),
            40,
            f"Started transferring input files\n\tTransferring to host: {_address(host, rng)}\n",
        )
        yield 2, 40, "Finished transferring input files\n"
        slot = f"slot1_{rng.randrange(1, 64)}@{host}"
        props = (
            f'\tCondorScratchDir = "/var/lib/condor/execute/dir_{rng.randrange(10**6)}"\n\tCpus = 1\n\tDisk = 1049600\n'
        )
        yield 1, 1, f"Job executing on host: {_address(host, rng)}\n\tSlotName: {slot}\n{props}\tMemory = 2048\n"
        for _ in range(updates):
            usage_mb += rng.randrange(1, 2000 // updates + 2)
            sizes = f"\t{usage_mb}  -  MemoryUsage of job (MB)\n\t{usage_mb * 1024}  -  ResidentSetSize of job (KB)\n"
            yield used_s // updates, 6, f"Image size of job updated: {usage_mb * 1100}\n{sizes}"
        lines, table = _ending(rng, used_s, usage_mb, totals=not held)
        if held:
            why = f"\tError from {slot}: Job has gone over cgroup memory limit of 2048 megabytes.\n"
            yield 1, 4, f"Job was evicted.\n\t(0) CPU times\n{lines}{why}{table}"
            yield 0, 12, f"Job was held.\n{why}\tCode 34 Subcode 0\n"
            yield 30, 13, "Job was released.\n\tvia condor_release (by user alice)\n"
        else:
            yield 1, 40, "Started transferring output files\n"
            yield 1, 40, "Finished transferring output files\n"
            yield (
                0,
                5,
                f"Job terminated.\n\t(1) Normal termination (return value {int(rng.random() < 0.05)})\n{lines}{table}",
            )


def write_log(path, events, updates=2, jobs=None):
    """Jobs' events interleave in order of time, as on a busy access point."""
    rng, waiting, begun = random.Random(1), [], 0

    def advance(now, number, life):
        if step := next(life, None):
            heapq.heappush(waiting, (now + step[0], number, *step[1:], life))

    with open(path, "w") as file:
        now = START
        for _ in range(events):
            if len(waiting) < RUNNING_AT_ONCE and begun != jobs:
                advance(now, begun, _life(rng, updates))
                begun += 1
            if not waiting:
                break
            now, number, code, text, life = heapq.heappop(waiting)
            stamp = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(now))
            file.write(f"{code:03} ({1 + number // 100:03}.{number % 100:03}.000) {stamp} {text}...\n")
            advance(now, number, life)


def measure(command, output):
    """Wall seconds, CPU seconds and peak MB."""
    began = time.monotonic()
    with open(output, "w") as file:
        child = subprocess.Popen(command, stdout=file, env=os.environ | {"CONDOR_CONFIG": "/dev/null", "TZ": "UTC"})
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return time.monotonic() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def _bytes_read():
    return int(re.search(r"rchar: (\d+)", Path("/proc/self/io").read_text())[1])


def compare(folder, events, rounds):
    log, ours, theirs = folder / "speed.log", folder / "ours.json", folder / "theirs.json"
    write_log(log, events)
    bindings = [sys.executable, "-m", "benchmarks.bindings_summary", log]
    runs = [(measure([*HTMEDIC, log], ours), measure(bindings, theirs)) for _ in range(rounds)]
    found, expected = (json.loads(path.read_bytes()) for path in (ours, theirs))
    fields = next(iter(expected["jobs"].values()))
    shared = {name: {field: job[field] for field in fields} for name, job in found["jobs"].items()}
    if {"events": found["events"], "jobs": shared} != expected:
        sys.exit("the two summaries differ")
    print(f"{events:,} events of {len(found['jobs']):,} jobs in {log.stat().st_size / 1e6:.0f} MB; best of {rounds}:")
    fast, slow = ([min(run[side][figure] for run in runs) for figure in range(3)] for side in (0, 1))
    for name, (wall_s, cpu_s, peak_mb) in (("htmedic", fast), ("JobEventLog", slow)):
        print(f"  {name:<12} {wall_s:6.2f} s wall  {cpu_s:6.2f} s CPU  {peak_mb:4.0f} MB")
    print(f"  ratio        {slow[0] / fast[0]:6.2f} wall    {slow[1] / fast[1]:6.2f} CPU")


def memory(folder, events):
    print("The same 2,000 jobs, with more events:")
    for updates in (2, max(3, events // 2000)):
        write_log(folder / "memory.log", 10**9, updates, jobs=2000)
        peak_mb = measure([*HTMEDIC, folder / "memory.log"], folder / "ours.json")[2]
        print(f"  {json.loads((folder / 'ours.json').read_text())['events']:>9,} events  {peak_mb:4.0f} MB")


def append(folder, events):
    from htmedic import JobTracker

    log, checkpoint = folder / "append.log", folder / "checkpoint"
    write_log(log, events * 3 // 2)
    began, tracker = time.process_time(), JobTracker(log, checkpoint=checkpoint)
    before = tracker.read()
    print(f"One more event in a {log.stat().st_size / 1e6:.0f} MB log of {len(before.jobs):,} jobs:")
    print(f"  the first read  {time.process_time() - began:7.3f} s CPU")
    tracker.save()
    with open(log, "a") as file:
        file.write("009 (001.000.000) 2024-06-01 00:00:00 Job was aborted.\n...\n")
    began, read = time.process_time(), _bytes_read()
    after = tracker.read()
    print(f"  the next read   {time.process_time() - began:7.3f} s CPU, {_bytes_read() - read:,} bytes read")
    if (after.events, after.jobs["1.0"].state) != (before.events + 1, "removed"):
        sys.exit("the appended event was missed")
    cpu_s = measure([*HTMEDIC, log, "--checkpoint", checkpoint], folder / "ours.json")[1]
    print(
        f"  a new process   {cpu_s:7.3f} s CPU, to load and save a {checkpoint.stat().st_size / 1e6:.1f} MB checkpoint and print"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        memory(Path(name), arguments.events)  # first, as a child's peak starts at this process's size
        compare(Path(name), arguments.events, arguments.rounds)
        append(Path(name), arguments.events)


if __name__ == "__main__":
    run_tidily(main)
