"""Scenarios in the virtual machine: plain jobs, and the ways that a kernel can be set up under them."""

import json
import os
import stat
from pathlib import Path

from guest_node import OUT, finished, get, latest_sample, record, run, script, submit, wait_for

SPARE_DISK = "/dev/sda"
INNER_LIMIT = """
home=/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)
home=${home%/*.scope}
mkdir $home/rest $home/inner
echo $$ >$home/rest/cgroup.procs
echo +memory >$home/cgroup.subtree_control
echo 30M >$home/inner/memory.max
sh -c "echo 0 >$home/inner/cgroup.procs; exec dd if=/dev/zero of=/dev/null bs=60M count=1"
sleep 6
"""


def main_job():
    record("main", submit(arguments="400 4", request_memory=100), finished)


def suspended_job():
    job = submit(arguments="20 600", request_memory=100)
    wait_for(lambda: len(get(f"jobs/{job}")["attempts"][0]["processes"]) == 2, "the sleeper")
    run("alice", "condor_suspend", job)
    record("suspended", job, lambda found: latest_sample(found)["frozen"])
    run("alice", "condor_continue", job)
    run("alice", "condor_rm", job)


def victim():
    (parent,) = Path("/sys/fs/cgroup").glob("**/htcondor")
    (parent / "memory.max").write_text("200M")
    try:
        job = submit(arguments="400 4", request_memory=1000)
        wait_for(lambda: get(f"jobs/{job}")["attempts"][0]["verdict"], "the victim's verdict")
    finally:
        (parent / "memory.max").write_text("max")
    record("victim", job, lambda found: found["state"] == "completed")


def inner_limit():
    job = submit(executable=script("inner", INNER_LIMIT), request_memory=256, output="inner.out", error="inner.err")
    record("inner", job, lambda found: found["attempts"][0]["ended"] and found["attempts"][0]["oom_kills"])


def volume(name, first_mb, size_mb):
    """What LVM makes: a linear mapping of part of a disk."""
    for module in ("virtio_scsi", "sd_mod", "dm_mod"):
        run("root", "modprobe", module)
    wait_for(Path(SPARE_DISK).exists, "the spare disk")
    table = f"0 {size_mb << 11} linear {SPARE_DISK} {first_mb << 11}"
    run("root", "dmsetup", "create", name, "--noudevsync", "--table", table)
    numbers = run("root", "dmsetup", "info", name, "--columns", "--noheadings", "--options", "major,minor")
    device = Path("/dev", name)  # not udev's, which comes late and has its mode put back
    os.mknod(device, stat.S_IFBLK | 0o600, os.makedev(*map(int, numbers.split(":"))))
    return device


def logical_volume():
    device = volume("scratch", 0, 64)
    device.chmod(0o666)
    writer = script("writer", f"dd if=/dev/zero of={device} bs=1M count=40 oflag=direct\nexec sleep 600")
    job = submit(executable=writer, request_memory=100)

    def has_written(found):
        return (latest_sample(found)["written_mb"] or 0) >= 40 and latest_sample(found)["processes"] == 1

    record("volume", job, has_written)
    counters = Path("/sys/fs/cgroup").glob("**/htcondor/*/io.stat")
    (OUT / "volume.io.stat").write_text("".join(path.read_text() for path in counters))
    run("alice", "condor_rm", job)


def swapping_job():
    device, setting = volume("swap", 64, 256), Path("/etc/condor/config.d/70-swap.config")
    run("root", "mkswap", device)
    run("root", "swapon", device)
    setting.write_text("DISABLE_SWAP_FOR_JOB = false\n")  # each starter reads the configuration anew
    try:
        record("swapping", submit(arguments="200 8", request_memory=100), finished)
    finally:
        setting.unlink()
        run("root", "swapoff", device)


def hidden_processes():
    run("root", "mount", "-o", "remount,hidepid=2", "/proc")
    try:
        record("hidden", submit(arguments="200 4", request_memory=100), finished)
        (OUT / "hidden-nodes.json").write_text(json.dumps(get("nodes")))
    finally:
        run("root", "mount", "-o", "remount,hidepid=0", "/proc")
