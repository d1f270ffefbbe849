"""A cause from the wording of a reason. The labels, here and in tests/why/reasons.jsonl, are model-labelled."""

import json
import os
import time
from pathlib import Path

import pytest

from htmedic.diagnosis.evictions import cause_of_eviction, eviction_of
from htmedic.diagnosis.hold_groups import fold_reason
from htmedic.diagnosis.holds import classify, classify_removal, overuse_in
from htmedic.diagnosis.reasons.signs import ERROR_TEXTS
from htmedic.pool.holds import Cause, Hold
from htmedic.views.wording.holds import because, remedy

SLOT = "Error from slot1_9@node.example: "
INPUT = "Transfer input files failure at execution point slot1@node.example using protocol https. Details: "
OUTPUT = INPUT.replace("input", "output")
FULL = "writing to file /execute/dir_1/a: (errno 28) No space left on device"


def diagnose(code, reason, subcode=0):
    found = classify(Hold(code, subcode, reason))
    assert because(found.code, found.quoted) and remedy(found).endswith(".")
    return found


REAL = [json.loads(line) for line in (Path(__file__).parents[1] / "why/reasons.jsonl").read_text().splitlines()]
# By a part of the reason: the cause that it gets, which is not the one that it had.
KNOWN_MISSES = {
    "galaxy_1.o": "permanent",  # a node had lost a mount, which reads just like a wrong path
    "Could not initiate file transfer": "unknown",  # a firewall, of which the text says nothing
}


@pytest.mark.parametrize("case", REAL, ids=lambda case: case["reason"][-50:])
def test_a_real_reason_gets_its_cause_unless_it_is_a_known_miss(case):
    cause = {
        "held": diagnose(case["code"], case["reason"], case["subcode"]).cause,
        "removed": classify_removal(case["reason"]).cause,
        "vacated": cause_of_eviction(case["code"], case["reason"]),
    }[case["state"]]
    assert cause == next((miss for part, miss in KNOWN_MISSES.items() if part in case["reason"]), case["cause"])


@pytest.mark.parametrize(
    ("reason", "cause"),
    [
        ("RAM usage exceeded 2.5 GB/core", "memory"),
        ("ResidentSetSize exceeds RequestMemory", "memory"),
        ("Memory limit reached. Ask for more CPUs to get more of it.", "memory"),
        ("Limit exceeded. Please increase request_memory.", "memory"),
        ("Job requested 1 GB of memory but used 3 GB", "memory"),
        ("Job is using too much scratch space", "disk"),
        ("SYSTEM_PERIODIC_HOLD  Disk/limit 40000000/35000000", "disk"),
        ("walltime", "runtime"),
        ("Job exceeded 48 hours", "runtime"),
        ("Job was held for running more than 24 hours", "runtime"),
        ("Over the time limit for GPU jobs in the short queue", "runtime"),
        ("Stopped due to memory usage", "memory"),
        ("Job outgrew its 'request_memory' on a 4 core slot", "memory"),
        ("Job used up its time allocation", "runtime"),
        ("Job held due to disk failure", "unknown"),
        ("Job killed due to memory hardware errors (ECC)", "unknown"),
        ("Job killed after scratch was unmounted", "unknown"),
        ("Scratch is not allowed for this job", "unknown"),
        ("Disk quota exceeded in /staging", "unknown"),
        ("DAG node memory_test exceeded max", "unknown"),
        ("Machine memory usage too high", "transient"),
        ("The machine is low on memory", "transient"),
        ("Held for an expired proxy", "permanent"),
        ("Job requested 64 GB of memory but used 1 GB", "unknown"),
        ("request_memory exceeds the maximum of 64 GB", "unknown"),
        ("You must specify request_disk", "unknown"),
        ("GPU memory usage exceeded", "unknown"),
        ("CPU time limit exceeded", "unknown"),
        ("Job held for more than 24 hours", "unknown"),
        ("Unchanged time exceeded 3 days", "unknown"),
        ("Running for too long without using a CPU", "unknown"),
        ("Your home directory is over its disk quota", "unknown"),
        ("Memory or disk limit exceeded", "unknown"),
        ("Held by policy, see https://example.org/memory-limit and /etc/max-runtime.txt", "unknown"),
    ],
)
def test_a_policys_cause_takes_one_resource_a_comparison_and_no_other_matter(reason, cause):
    found = diagnose(26, reason)
    assert (found.cause, found.needs_naming) == (cause, True)


@pytest.mark.parametrize(
    ("reason", "cause", "used", "limit"),
    [
        ("SYSTEM_PERIODIC_HOLD  Memory/limit 2441/2000", "memory", 2441, 2000),
        ("Memory/limit 2441000/2048000", "memory", None, None),
        ("Run Time/limit 10853/1.080000000000000E+04", "runtime", 10853, 10800),
        ("Memory of 4G as per our rules exceeded", "memory", None, 4096),
        ("Killed: used 5.5GB of memory, limit is 4GB", "memory", 5632, 4096),
        ("Memory usage 3,000 MB exceeds 2 GiB", "memory", 3000, 2048),
        ("Memory limit exceeded: 5000 MB resident > 4000 MB requested", "memory", 5000, 4000),
        ("Memory: 300 MB used, 200 MB requested", "memory", 300, 200),
        ("Job used more memory than it requested: 300 MB", "memory", None, None),
        ("Memory over 2 GB or disk over 9 GB", "memory", None, None),
        ("Job is using 2048 KB of space, over the limit of 1024 KB", "disk", 2048, 1024),
        ("Job ran for more than two hours", "runtime", None, 7200),
        ("Job exceeded allowed walltime: 4320 minutes.", "runtime", None, 259200),
        ("runtime longer than 1.75 days", "runtime", None, 151200),
        ("Memory limit of 4294967296 bytes exceeded, used 5368709120 bytes", "memory", 5120, 4096),
        ("Memory limit of 1,5 GB exceeded", "memory", None, 1536),
        ("Memory limit of 9999999999999 TB exceeded", "memory", None, None),
        ("Memory limit exceeded. Limit: 2048 MB, used: 3000 MB", "memory", 3000, 2048),
        ("Memory usage (3000 MB) exceeded request (2048 MB)", "memory", 3000, 2048),
        ("Job exceeded memory limit of 2 GB please resubmit with more than 8 GB", "memory", None, 2048),
        ("Disk/limit 4000000000/3000000000", "disk", 4_000_000_000, 3_000_000_000),
        ("Job exceeded walltime limit of 2 days 12 hours", "runtime", None, 216000),
        ("Job exceeded time limit of 1h30m", "runtime", None, 5400),
        ("Job exceeded 1 day, 2:00:00", "runtime", None, 93600),
        ("Job used 3 days, 2 hours and 5 minutes, limit 2-00:00:00", "runtime", 266700, 172800),
    ],
)
def test_the_words_beside_a_figure_tell_a_use_from_a_limit(reason, cause, used, limit):
    assert overuse_in(reason, None, Cause(cause)) == (used, limit)


@pytest.mark.parametrize(
    "rest",
    [
        ". If you need more than 16 GB, contact us",
        " if you need more than 16 GB contact us",
        ". Jobs may request up to 256 GB.",
        "; the maximum on this node is 512 GB",
        " (max 512 GB)",
        " (more than 16 GB requires approval)",
        ": for more than 16 GB use the other queue",
        ". Anything over 16 GB goes to the other queue",
        ". Large nodes have more than 512 GB",
        " on a 512 GB node",
        " by 9000 MB",
        " of 4 GB per core",
        " for 5m",
    ],
)
def test_a_figure_that_is_not_this_jobs_use_or_limit_is_not_read(rest):
    reason = f"Job exceeded its memory limit{rest}"
    assert (diagnose(21, reason).cause, overuse_in(reason, None, Cause.MEMORY)) == ("memory", (None, None))


PROGRAMS = ["timeout", "bin/oom_killer_test", "/home/a/My Runs/oom killer/run", "memory"]
FILES = ["/2024/retryable/in", "/a/my retryable jobs", "/a/created files/upload", "temporary/in", "timeout"]
IMAGES = ["user/dns-tools:v1", "nvidia/CUDA:12", "temporary/oom-killer", "a.example:5000/mount/driver:1"]


@pytest.mark.parametrize(
    ("code", "subcode", "frame", "names"),
    [
        (6, 2, "Failed to execute '{0}' with arguments {0}: (errno=2: 'No such file or directory')", PROGRAMS),
        (0, 0, "Failed to execute '{}': Exec format error", PROGRAMS),
        (35, 0, 'Cannot start container: exec: "{}": executable file not found', PROGRAMS),
        (12, 2, "reading from file {}: (errno 2) No such file or directory", FILES),
        (13, 0, "error reading from {}: (errno 13) Permission denied", FILES),
        (13, 256, "returned error: 404 ( URL file = https://a.example/{} )", FILES),
        (13, 256, "object '{}' not found", FILES),
        (35, 0, "manifest for {} not found", [*IMAGES, "dns:1"]),
        (35, 0, "pull access denied for {}, check the name", [*IMAGES, "timeout"]),
        (35, 0, "invalid reference format: {}", IMAGES),
        (35, 0, "Cannot pull image {}", [*IMAGES, "nvidia"]),
    ],
)
def test_no_name_changes_a_lasting_fault(code, subcode, frame, names):
    plain = diagnose(code, SLOT + frame.format("a/b"), subcode)
    assert plain.cause == "permanent"
    assert {name: diagnose(code, SLOT + frame.format(name), subcode) for name in names} == dict.fromkeys(names, plain)


@pytest.mark.parametrize(
    ("code", "subcode", "reason", "expected"),
    [
        (12, 256, OUTPUT + "remote object already exists, upload aborted", ("permanent", "output", False)),
        (12, 256, OUTPUT + "Can't open /staging/out/a.gz for writing", ("permanent", "output", False)),
        (12, 256, OUTPUT + "<Code>NoSuchBucket</Code>", ("permanent", "output", False)),
        (12, 256, OUTPUT + "no space left on device, connection reset", ("permanent", "output", False)),
        (12, 256, OUTPUT + "The requested URL returned error: 500", ("transient", "output", False)),
        (12, 28, "STARTER at 192.0.2.1 failed to write to file /x: (errno 28)", ("transient", "input", True)),
        (12, 28, f"Transfer output files failure at access point ap. {FULL}", ("permanent", "output", False)),
        (13, 28, f"Transfer input files failure at execution point. {FULL}", ("transient", "input", True)),
        (13, 2816, INPUT + "server returned 404 Not Found", ("transient", "input", False)),
        (13, 256, INPUT + "server returned 404 Not Found for timeout.dat", ("permanent", "input", False)),
        (13, 256, INPUT + "host not found", ("transient", "input", False)),
        (13, 256, INPUT + "timed out reading /data/not found/forbidden", ("transient", "input", False)),
        (13, 256, INPUT + "Attempt #2: too slow; Attempt #1: status 404", ("transient", "input", False)),
        (13, 256, INPUT + "Attempt #2: status 404; Attempt #1: too slow", ("permanent", "input", False)),
        (13, 256, INPUT + "the token has expired", ("permanent", "input", False)),
        (13, 256, INPUT + "SSL certificate problem", ("permanent", "input", False)),
        (13, 2, INPUT + "retryable timeout", ("permanent", "input", False)),
        (13, 110, INPUT + "not found", ("transient", "input", False)),
        (13, 256, INPUT + "status 404 (timeout 300s)", ("permanent", "input", False)),
        (13, 256, INPUT + '{"error":"Forbidden"}', ("permanent", "input", False)),
        (13, 256, INPUT + "server returned 501", ("permanent", "input", False)),
        (12, 256, OUTPUT + "the token's rules denied writing", ("permanent", "output", False)),
        (12, 256, OUTPUT + "insufficient scope", ("permanent", "output", False)),
        (35, 0, SLOT + "Cannot pull image a/b: request canceled", ("transient", "start", False)),
        (35, 0, SLOT, ("transient", "start", True)),
        (35, 0, SLOT + "Cannot pull image a/b: TLS handshake timeout", ("transient", "start", False)),
        (35, 0, SLOT + "Cannot pull image a/b: no space left on device", ("transient", "start", True)),
        (35, 0, SLOT + "Cannot pull image nvidia/cuda:99", ("permanent", "start", False)),
        (35, 0, SLOT + "manifest for nvidia/cuda:99 not found", ("permanent", "start", False)),
        (6, 0, SLOT + "Error running docker job: failed to create shim task", ("transient", "start", True)),
        (6, 0, SLOT + 'docker job: shim task: exec: "./a.sh": permission denied', ("permanent", "start", False)),
        (45, 0, SLOT + "could not open image /cvmfs/a: no such file or directory", ("transient", "start", True)),
        (45, 0, SLOT + "could not open image /home/a.sif: no such file or directory", ("permanent", "start", False)),
        (6, 12, SLOT + "Failed to execute '/a': Cannot allocate memory", ("transient", "start", True)),
        (6, 8, SLOT + "Failed to execute '/a' with arguments --timeout 5: (errno=8)", ("permanent", "start", False)),
        (6, 666670, SLOT + "Job was OOM killed before it could start.", ("memory", "start", False)),
        (0, 0, SLOT + "Worker node is out of memory", ("transient", None, True)),
    ],
)
def test_a_fault_lasts_or_passes_or_is_the_nodes(code, subcode, reason, expected):
    found = diagnose(code, reason, subcode)
    assert (found.cause, found.stage, found.of_a_node) == expected


def test_the_text_of_each_errno_is_the_systems():
    assert {number: os.strerror(number).lower() for number in ERROR_TEXTS} == ERROR_TEXTS


def test_a_missing_folder_is_not_put_down_to_the_program():
    reason = "Transfer output files failure at access point ap. Details: writing to file /a/b: (errno 2)"
    assert "Create the folder" in remedy(diagnose(12, reason, 2))


def test_whatever_a_person_writes_the_removal_is_that_persons():
    assert classify_removal("it used too much memory (by user alice)").cause == "user"


def test_a_policy_that_evicts_is_read_as_one_that_holds():
    assert eviction_of(1000, "memory usage exceeded request_memory") == "memory"
    assert cause_of_eviction(1000, "ran for longer than 2 days") == "runtime"


def test_a_group_keeps_figures_apart_from_paths_and_addresses_apart_from_slots():
    assert fold_reason("Run Time/limit 10853/1.080000000000000E+04") == "Run Time/limit N/N"
    assert fold_reason("Memory 2.5GB/2.0GB at 1.2 MB/s.") == "Memory NGB/NGB at N MB/s."
    assert fold_reason("Error from a@node.example: ask root@local") == "Error from SLOT: ask root@local"
    assert fold_reason("cannot read 2024/10/a.dat or out/b.txt") == "cannot read PATH or PATH"


@pytest.mark.parametrize(
    "piece",
    [
        "'a/",
        "/a ",
        "to file ",
        "1h",
        "a.",
        "a/",
        "1",
        "1,",
        "memory ",
        "ran ",
        "a@",
        "attempt #1 ",
        "exec image ",
        "1 mb ",
    ],
)
def test_no_text_takes_long_to_read(piece):
    began, reason = time.process_time(), piece * 5000
    for code in (0, 13, 26, 35):
        overuse_in(reason, None, diagnose(code, reason).cause)
    overuse_in(reason, None, Cause.MEMORY)
    assert time.process_time() - began < 0.5


@pytest.mark.parametrize("code", [None, 0])
@pytest.mark.parametrize(
    ("reason", "cause"),
    [
        ("submitted on hold at user's request", Cause.USER),
        ("via condor_hold", Cause.USER),
        ("memory limit exceeded (by user alice)", Cause.USER),
        ("Transfer input files failure: connection timed out (by user alice@pool.example)", Cause.USER),
        ("Spooling input data files", Cause.SPOOLING),
    ],
)
def test_a_persons_hold_with_no_code_is_known_by_htcondors_words(code, reason, cause):
    assert classify(Hold(code, None, reason)).cause is cause


@pytest.mark.parametrize("shape", ["returned error: {}", "HTTP/1.1 {}", "HTTP {}", "Status: {}", "status_code={}"])
def test_an_http_status_is_not_folded(shape):
    assert fold_reason(shape.format(503)).endswith("503") and fold_reason(shape.format(404)).endswith("404")


def test_a_figure_that_only_looks_like_a_status_is_folded():
    assert fold_reason("error: 512 MB in 404 files: 404 Not Found") == "error: N MB in N files: 404 Not Found"


def test_a_sites_entry_with_no_cause_points_to_the_reason():
    assert because("site_unknown") == "of a policy of this site, which the hold reason describes"
