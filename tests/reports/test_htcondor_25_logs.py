"""The specimen is part of an EVENT_LOG that a 25.14.1 schedd wrote.

2.0 and 3.0 climb ladders for memory, and 6.0 one for disk. 7.0 names a plugin that does not exist. 9 has common files.
"""

import json
from pathlib import Path

import pytest

from htmedic import JobTracker
from htmedic.diagnosis.evictions import eviction_of
from htmedic.pool.event_fold import fold_event
from htmedic.pool.jobs import Attempt, Ending, Job, State
from htmedic.reports.autopsy.condor import from_logs
from htmedic.reports.job_book import JobBook
from htmedic_protocol.eventlog.events import Code, Event
from htmedic_protocol.eventlog.parser import EventParser
from tests.reports.story import Story

SPECIMEN = Path(__file__).parents[1] / "eventlog" / "specimens" / "htcondor-25.14.log"
NODE = "node1.pool.test"


def attempts_in(data):
    book = JobBook()
    book.take("log", [EventParser().parse(data)])
    return {
        key: [(each.node, each.ending, eviction_of(each.hold_code, each.reason)) for each in job.attempts]
        for key, job in book.jobs.items()
    }


@pytest.mark.parametrize("repeats", [1, 2])
def test_each_eviction_is_one_attempt_with_its_node_and_cause_though_no_start_was_logged(repeats):
    events = SPECIMEN.read_bytes().split(b"...\n")[:-1]
    assert attempts_in(b"".join((event + b"...\n") * repeats for event in events)) == {
        (2, 0): [(NODE, "evicted", "memory"), (NODE, "held", "memory")],
        (3, 0): [(NODE, "evicted", "memory"), (NODE, "evicted", "memory"), (NODE, "held", "memory")],
        (6, 0): [(NODE, "evicted", "disk"), (NODE, "held", "disk")],
        (7, 0): [(NODE, "evicted", "transfer")] * 2,
        (9, 0): [(NODE, "held", "disk")],
        (9, 1): [(NODE, "evicted", "asked_for")],
    }


def test_a_summary_tells_of_a_lost_note_and_of_a_job_that_cannot_start():
    report = JobTracker(SPECIMEN).read()
    assert ({number: each.job for number, each in report.components.items()}, report.skipped) == ({7: "3.0"}, 0)
    assert (report.jobs["6.0"].attempts, report.jobs["7.0"].attempts) == (2, 0)
    note, fault = report.warnings
    assert "submit_event_notes_attrs = SubmitEventNotes" in note
    assert fault.startswith("job 7.0: evicted for a fault") and "plugin for type nosuch not found" in fault


@pytest.mark.parametrize(("job", "state"), [("7.0", "NODE_FAIL"), ("9.1", "PREEMPTED")])
def test_autopsy_tells_a_fault_from_a_preemption(tmp_path, job, state):
    Story(tmp_path / "log", time=2e9).append(SPECIMEN.read_bytes()).remove(job)
    cluster, proc = map(int, job.split("."))
    assert from_logs(cluster, [str(tmp_path / "log")], None).tasks[proc].state == state


@pytest.mark.parametrize(
    ("lines", "note"),
    [
        (['[ JobBatchName = "x.dag+4"; DAGNodeName = "caf\\303\\251 \\"1\\"" ]'], 'DAG Node: café "1"'),
        (['[ JobBatchName = "a\\"; DAGNodeName = \\"b"; SubmitEventNotes = "12" ]', "mine"], "12"),
        (['[ JobBatchName = "b" ]', "12"], "12"),
        (["[12]"], "[12]"),
    ],
)
def test_a_note_is_found_in_the_ad_or_after_it(lines, note):
    text = "000 (001.000.000) 2026-01-02 03:04:05 Job submitted from host: <127.0.0.1:1>\n"
    (event,) = EventParser().parse((text + "".join(f"    {line}\n" for line in lines) + "...\n").encode())
    assert event.reason == note


def test_the_json_form_has_the_same_codes_and_notes():
    common = {"Cluster": 1, "Proc": 0, "EventTime": "2026-01-02T03:04:05"}
    ads = [
        {"EventTypeNumber": 0, "StructuredNotes": {"DAGNodeName": "A"}},
        {"EventTypeNumber": 21, "Daemon": "starter", "ExecuteHost": f"slot1_1@{NODE}", "ErrorMsg": "no room"},
        {"EventTypeNumber": 4, "ReasonCode": 1024, "Reason": "Failed to create scratch dir"},
    ]
    data = "".join(json.dumps(common | ad, indent=4) + "\n" for ad in ads).encode()
    assert EventParser().parse(data)[0].reason == "DAG Node: A"
    assert attempts_in(data) == {(1, 0): [(NODE, "evicted", "scratch")]}


def test_spaces_at_the_ends_of_lines_change_no_attempt():
    data = SPECIMEN.read_bytes()
    assert attempts_in(data.replace(b"\n", b" \n")) == attempts_in(data)


def test_the_eviction_that_a_hold_causes_is_no_attempt_of_its_own_if_the_queue_showed_the_hold_first():
    job = Job("ap", 1, 0, attempts=[Attempt(0, 0, ended=100, ending=Ending.HELD, hold_code=1, logged=True)])
    job.enter(State.HELD, 100)
    fold_event(job, Event(Code.EVICTED, 1, 0, 101, hold_code=1))
    assert [each.ending for each in job.attempts] == ["held"]


def test_a_tracker_that_resumes_still_tells_of_a_job_that_cannot_start(tmp_path):
    first = JobTracker(SPECIMEN, checkpoint=tmp_path / "checkpoint")
    fault = first.read().warnings[-1]
    first.save()
    assert (tmp_path / "checkpoint").exists() and fault.startswith("job 7.0: evicted for a fault")
    assert fault in JobTracker(SPECIMEN, checkpoint=tmp_path / "checkpoint").read().warnings
