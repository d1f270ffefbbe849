"""Job tracking on logs that real daemons are writing."""

import json

from htmedic import JobTracker
from tests.support.programs import BIN, Service, run
from tests.support.real_pool import NODE
from tests.support.waiting import wait_for

COMPONENT = """#!/bin/bash
case $1 in
    0) echo good > 0.out ;;
    1) touch 1.out ;;
    2) exit 3 ;;
    3) exec ./hog 400 ;;
esac
"""


def test_a_map_is_followed_to_its_end_and_a_rerun_replaces_its_component(pool, tmp_path):
    home = pool.home("alice")
    log = home / "events"
    commands = {
        "executable": pool.write("alice", "component", COMPONENT),
        "transfer_input_files": pool.hog,
        "log": log,
        "arguments": "$(Process)",
        "submit_event_notes": "$(Process)",
    }
    tracker = JobTracker(log, components=4, check=lambda record: (home / f"{record.component}.out").read_text())

    def wait_for_states(*states):
        def found():
            return tuple(each.state for each in tracker.read().components.values())

        wait_for(lambda: found() == states, lambda: f"{states}; they are {found()}")
        return tracker.read()

    wait_for_states(*["unmaterialized"] * 4)
    watch = [BIN / "htmedic", "logs", "watch", log, "--json", "--until-done", "--interval", 0.05, "--components", 4]
    with Service(watch, tmp_path / "watched") as watcher:
        pool.submit(commands, count=4)
        report = wait_for_states("completed", "errored", "errored", "held")
        held = report.components[3]
        assert (held.hold_code, held.attempts, held.hosts, report.components[2].exit_code) == (34, 1, (NODE,), 3)
        holds = json.loads(run("logs", "holds", log, "--json").stdout)["jobs"]
        assert {job: (each["component"], each["cause"]) for job, each in holds.items()} == {held.job: (3, "memory")}

        (home / "3.out").write_text("good")
        rerun = pool.submit(commands | {"arguments": 3, "submit_event_notes": 3, "request_memory": 600})
        pool.run("alice", "condor_rm", held.job)
        report = wait_for_states("completed", "errored", "errored", "completed")
        assert watcher.process.wait(60) == 0
    assert (report.components[3].job, report.components[3].hold_code) == (rerun.partition("#")[2], None)
    assert (report.jobs[held.job].state, report.warnings, report.done()) == ("removed", (), True)
    last = json.loads((tmp_path / "watched").read_text().splitlines()[-1])
    assert (last["component"], last["state"]) == (3, "completed")

    from_schedds_log = JobTracker(pool.state / "log" / "EventLog").read()
    assert [from_schedds_log.jobs[job][:5] for job in report.jobs] == [each[:5] for each in report.jobs.values()]


def test_watching_outlasts_the_gaps_of_late_materialization(pool):
    log = pool.home("alice") / "late.log"
    pool.submit({"executable": "/bin/true", "log": log, "max_materialize": 1}, count=2)
    watched = run("logs", "watch", log, "--until-done", "--interval", 0.01).stdout
    assert watched.endswith("2 jobs: 2 completed\n")
