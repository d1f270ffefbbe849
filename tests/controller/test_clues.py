"""What a job's ad adds to its reason, in the engine, the store and replay."""

import classad2
import pytest

from htmedic.diagnosis.holds import classify
from htmedic.operations.replay import replay
from htmedic.policy.parsing import parse_policy
from htmedic.schedd.ads import job_ad

OVER_MEMORY = "RequestMemory = 1024; ResidentSetSize_RAW = 1500 * 1024"
OVER_DISK = "RequestDisk = 1000; DiskUsage = 5000"
OVER_TIME = "MaxWallTimeMins = 1; JobCurrentStartDate = 100; EnteredCurrentStatus = 200; LastJobStatus = 2"
RAISING = '[[rule]]\nname = "ours"\naction = "raise"\ncause = "memory"\ncode = 26\nmode = "act"\n'


def diagnose(attributes, reason="Policy violation", code=26):
    held = f'ClusterId = 1; ProcId = 0; JobStatus = 5; HoldReasonCode = {code}; HoldReason = "{reason}"'
    return classify(job_ad(classad2.ClassAd(f"[{held}; {attributes}]")).hold())


@pytest.mark.parametrize(
    ("attributes", "reason", "expected"),
    [
        (OVER_MEMORY, "Policy violation", "memory"),
        (OVER_DISK, "Job exceeded its resource limits", "disk"),
        (OVER_TIME, "", "runtime"),
        (OVER_DISK, "Memory or disk limit exceeded", "disk"),
        (f"{OVER_MEMORY}; RequestMemory = 4096; MemoryProvisioned = 1024", "Policy violation", "memory"),
        (OVER_MEMORY, "Wall time exceeded", "runtime"),
        (f"{OVER_MEMORY}; {OVER_DISK}", "Policy violation", "unknown"),
        (OVER_MEMORY, "Held until the audit is over", "unknown"),
        (OVER_MEMORY, "Too many restarts", "unknown"),
        (f"{OVER_TIME}; LastJobStatus = 1", "", "unknown"),
        ("RequestMemory = 1024; MemoryUsage = 1221; ResidentSetSize_RAW = 1000 * 1024", "", "unknown"),
        ('RequestMemory = "lots"; MemoryUsage = MemoryUsage; MaxRuntime = {1}', "", "unknown"),
    ],
)
def test_use_against_request_settles_only_what_the_text_leaves_open(attributes, reason, expected):
    assert diagnose(attributes, reason).cause == expected


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        ("{[TransferSuccess = true], [TransferSuccess = false; TransferHTTPStatusCode = 404]}", "permanent"),
        ('{[TransferError = "not found"; TransferErrorData = {[Retryable = 0]}]}', "transient"),
        ("{[TransferErrorData = {[Retryable = -1]}]}", "permanent"),
        ('{1, "a", [TransferErrorData = 3]}', "transient"),
    ],
)
def test_a_plugins_result_ads_tell_whether_its_fault_lasts(results, expected):
    assert diagnose(f"InputPluginResultList = {results}", "Transfer input files failure", code=13).cause == expected


def test_a_cause_from_the_ad_is_stored_and_quoted_and_acted_on_only_by_a_rule_that_names_the_hold(virtual_pool):
    pool = virtual_pool()
    job = pool.held(26, reason="Policy violation", attributes=OVER_MEMORY)
    pool.tend()
    pool.restart()
    assert (pool.job(job).cause, pool.actions(job)) == ("memory", [])
    assert "It had used 1500 MB, against a limit of 1024 MB." in pool.why(job)
    (difference,) = replay(pool.controller.reader, parse_policy(RAISING.encode(), act=True), 0).differences
    assert "raise" in difference.model_dump_json()
    pool.restart(RAISING)
    pool.tend(60)
    assert pool.requests(job) == [2048]


def test_a_raise_starts_from_the_limit_that_the_reason_states(virtual_pool):
    pool = virtual_pool(RAISING)
    job = pool.held(26, reason="Memory limit of 3 GB exceeded", attributes="RequestMemory = 1024")
    pool.tend(60)
    assert pool.requests(job) == [6144]


@pytest.mark.parametrize("advice", ["If you need more than 16 GB, contact us", "Jobs may request up to 512 GB"])
def test_a_raise_takes_no_figure_from_advice(virtual_pool, advice):
    pool = virtual_pool()
    job = pool.held(21, reason=f"Job exceeded memory limit. {advice}", attributes="RequestMemory = 2048")
    pool.tend(60)
    assert pool.requests(job) == [4096]


@pytest.mark.parametrize(
    ("code", "reason", "attributes", "expected"),
    [
        (3, "It went wrong", "ExitCode = 7; LastJobStatus = 2", "exit_code"),
        (3, "It went wrong", "ExitCode = 7; LastJobStatus = 1", "job_policy"),
        (3, "It went wrong", "NumJobStarts = 0", "job_policy"),
        (
            3,
            "The job attribute PeriodicHold expression 'A || NumHolds > 1' evaluated to TRUE",
            "ExitCode = 7",
            "job_policy",
        ),
        (26, "Your account has been disabled", "NumJobStarts = 0", "site_policy"),
        (21, "Job used more CPUs than requested", "ExitCode = 7", "policy_cpus"),
    ],
)
def test_on_exit_hold_is_blamed_only_for_a_hold_that_it_can_have_placed(code, reason, attributes, expected):
    assert diagnose(f"OnExitHold = ExitCode =!= 0; {attributes}", reason, code).code == expected


def test_a_nodes_docker_fault_is_retried_and_a_misnamed_image_is_not(virtual_pool):
    pool = virtual_pool()
    broken, misnamed = (
        pool.held(35, reason="Cannot connect to the Docker daemon"),
        pool.held(35, reason="no such image"),
    )
    for _ in range(5):
        pool.tend(300)
    assert (pool.actions(broken), pool.actions(misnamed)) == ([("release", "done")], [])


def test_a_reason_with_a_byte_that_is_not_utf8_keeps_the_rest():
    ad = classad2.ClassAd(r'[ClusterId = 1; ProcId = 0; JobStatus = 5; HoldReason = "caf\351 quota"]')
    assert job_ad(ad).reason == "caf\ufffd quota"
