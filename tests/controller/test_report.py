"""Each figure of the report, against a truth that is planted in the virtual pool."""

import json
import math
from unittest.mock import Mock, patch

import pytest
from click.testing import CliRunner

from htmedic.cli import htmedic
from htmedic.schedd.queue import ScheddError, Verb
from htmedic.store import watched
from htmedic.store.sums import DAY_S
from htmedic.views.answers.report import Figure
from htmedic.views.reading import open_reader
from htmedic.views.report import report
from htmedic.views.waste import waste
from htmedic.views.wording.report import change_text, sections
from tests.console.filled_store import FilledStore
from tests.support.busy_pool import Program
from tests.support.virtual_pool import HOUR, MINUTE

MISSING_INPUT = (13, 2, "Transfer input files failure: reading from file /in: (errno 2) No such file or directory")


def both(figure):
    return figure.current, figure.previous


def about(*hours, within_s=15):
    return pytest.approx(hours, abs=within_s / HOUR)


def watching(virtual_pool, **options):
    """It has been in sync since 1,800,000,000, which is on the hour."""
    pool = virtual_pool(**options)
    pool.tend()
    pool.tend()
    return pool


def go_to(pool, seconds):
    """As if the controller had been at work all the while."""
    with patch.object(watched, "_FROZEN_S", math.inf):
        pool.tend(1_800_000_000 + seconds - pool.clock.now)


def watch_for(pool, seconds):
    go_to(pool, pool.clock.now - 1_800_000_000 + seconds)


def release(pool, job):
    pool.schedd.act(Verb.RELEASE, f"ClusterId == {job['ClusterId']}", "via condor_release")


def run_report(pool, *words):
    done = CliRunner().invoke(htmedic, ["report", "--state-dir", str(pool.controller.state_dir), *words])
    assert done.exit_code == 0, done.output
    return done.stdout


@pytest.mark.parametrize("unit_s", [HOUR, DAY_S])
def test_holds_count_where_they_began_and_their_time_is_split_at_the_edges(virtual_pool, unit_s):
    pool = watching(virtual_pool, act=False, keep_jobs=HOUR)
    pool.held(*MISSING_INPUT)  # from before both periods, and still held
    go_to(pool, 2 * unit_s)
    across = pool.held_for_memory()
    go_to(pool, 3 * unit_s)
    within = pool.held_for_memory()
    go_to(pool, 3.5 * unit_s)
    pool.schedd.act(Verb.REMOVE, f"ClusterId == {within['ClusterId']}", "via condor_rm")
    go_to(pool, 6 * unit_s)
    release(pool, across)
    pool.kill_for_memory(across)
    go_to(pool, 6.25 * unit_s)
    release(pool, across)
    pool.schedd.finish(pool.start(across))
    pool.tend()
    pool.restart()
    pool.tend()
    pool.tend()
    go_to(pool, 9 * unit_s)

    seen, hours = report(pool.controller.reader, 4 * unit_s), unit_s / HOUR
    assert pool.controller.db.execute("SELECT count(*) FROM jobs").fetchone() == (1,), "the others have expired"
    memory, permanent = seen.holds_by_cause["memory"], seen.holds_by_cause["permanent"]
    assert (both(memory.holds), memory.holds.change, both(permanent.holds)) == ((1, 2), -1, (0, 0))
    assert both(memory.held_hours) == about(1.25 * hours, 3.5 * hours)
    assert both(permanent.held_hours) == about(4 * hours, 4 * hours)
    assert both(seen.holds.held_hours) == about(5.25 * hours, 7.5 * hours) and seen.notes == []


def test_a_hold_counts_once_though_its_events_come_twice_and_after_the_queue_has_told_of_it(virtual_pool):
    pool = watching(virtual_pool, act=False)
    job = pool.held_for_memory()
    for _ in range(2):
        for _ in range(30):
            pool.clock.now += 20
            pool.controller.work()
        release(pool, job)
        pool.clock.now += 30
        pool.kill_for_memory(job)
    pool.schedd.log += pool.schedd.log
    pool.tend()
    held = report(pool.controller.reader, HOUR).holds
    assert (held.holds.current, [held.held_hours.current]) == (3, about(20 * MINUTE / HOUR))


def test_holds_count_on_a_schedd_whose_events_never_come(virtual_pool):
    pool = watching(virtual_pool, act=False)
    pool.clock.now += 100
    job = pool.held_for_memory()
    for change in (lambda: (release(pool, job), pool.kill_for_memory(job)), lambda: release(pool, job), lambda: None):
        for _ in range(30):
            pool.clock.now += 10
            pool.controller.work()
        change()
    held = report(pool.controller.reader, HOUR).holds
    assert (held.holds.current, [held.held_hours.current]) == (2, about(10 * MINUTE / HOUR))


def test_a_copys_own_first_hold_is_not_counted(virtual_pool):
    pool = watching(virtual_pool, act=False)
    job = pool.held_for_memory()
    pool.tend(10)
    pool.by_hand("resubmit", job)
    pool.tend(10)
    assert list(report(pool.controller.reader, HOUR).holds_by_cause) == ["memory"]


@pytest.mark.parametrize(("code", "cause"), [(15, "user"), (1, "user"), (13, "permanent")])
def test_a_job_that_undo_brings_back_held_goes_on_spending_time_held(virtual_pool, code, cause):
    pool = watching(virtual_pool, act=False)
    held, _idle = pool.submit('Owner = "alice"; JobBatchName = "oops"', count=2)
    pool.schedd.hold(held, code, *MISSING_INPUT[1:])
    go_to(pool, HOUR / 2)
    pool.controller.apply(pool.controller.preview("remove", batch="oops"))
    pool.tend()
    pool.controller.apply(pool.controller.preview_undo(None))
    pool.tend()
    go_to(pool, 2 * HOUR)
    seen = report(pool.controller.reader, HOUR)
    assert list(seen.holds_by_cause) == [cause] and both(seen.holds.held_hours) == about(1, 1)

    release(pool, next(iter(pool.schedd.jobs.values())))
    pool.tend()
    go_to(pool, 3 * HOUR)
    assert both(report(pool.controller.reader, HOUR).holds.held_hours) == about(0, 1)


def test_a_copy_that_is_seen_before_its_making_is_settled_counts_only_if_it_stays_held(virtual_pool):
    pool = watching(virtual_pool, act=False)
    held, _idle = pool.submit('Owner = "alice"; JobBatchName = "oops"', count=2)
    pool.schedd.hold(held, 15, 0, "submitted on hold")
    pool.tend()
    pool.controller.apply(pool.controller.preview("remove", batch="oops"))
    pool.tend()
    pool.controller.apply(pool.controller.preview_undo(None))
    pool.controller.db.execute("UPDATE journal SET outcome = 'unknown', new_cluster = NULL WHERE kind = 'resubmit'")
    pool.tend()
    go_to(pool, HOUR)
    assert [report(pool.controller.reader, DAY_S).holds.held_hours.current] == about(1)


def test_a_change_too_small_to_print_is_told_in_words():
    changes = [change_text(Figure(current=0.0009 + each, previous=0.0009, change=each)) for each in (-0.0008, 0.0009)]
    assert changes == ["down <0.001 (-89%)", "up <0.001 (+100%)"]


def test_repairs_and_lost_work_are_still_true_when_the_jobs_and_the_journal_have_expired(virtual_pool):
    pool = watching(virtual_pool, keep_jobs=HOUR)
    for began_s, count, exit_code in ((2 * DAY_S, 2, 0), (9 * DAY_S, 3, 1)):
        go_to(pool, began_s)
        jobs = [pool.start(job) for job in pool.submit("RequestMemory = 2048; RequestCpus = 4", count)]
        watch_for(pool, HOUR / 2)
        for job in jobs:
            pool.schedd.hold_for_memory(job)
        pool.tend(10)
        for job in jobs:
            pool.schedd.finish(pool.start(job), exit_code)
        pool.tend(10)
    go_to(pool, 15 * DAY_S)
    pool.tend()

    seen = report(pool.controller.reader, 7 * DAY_S)
    assert pool.journal() == [] and not seen.current.repairs_listed
    assert (
        both(seen.repairs.repairs) == both(seen.repairs_by_rule["memory"].repairs) == both(seen.usage.kills) == (3, 2)
    )
    assert [both(seen.repairs.fates[fate]) for fate in ("completed", "failed", "waiting")] == [(0, 2), (3, 0), (0, 0)]
    assert both(seen.usage.lost_core_hours) == pytest.approx((6, 4), rel=0.01)
    assert both(seen.usage.lost_gb_hours) == pytest.approx((3, 2), rel=0.01)


def test_waste_is_by_owner_as_the_waste_command_has_it_and_a_token_sees_only_its_own(busy_pool, tmp_path):
    pool = busy_pool(act=False, nodes=1, state_dir=tmp_path)
    pool.submit(Program(360, memory_mb=1024, cores=1), request_mb=11 * 1024, RequestCpus=3)
    pool.submit(Program(360, memory_mb=1024, cores=1), request_mb=3 * 1024, Owner="bob")
    pool.drain()
    pool.run(30)
    owners = report(pool.controller.reader, HOUR).usage_by_owner
    unused = {name: each.unused_gb_hours.current for name, each in owners.items()}
    assert unused == pytest.approx({"alice": 1, "bob": 0.2}, rel=0.1)
    assert unused == pytest.approx({each.owner: each.unused_gb_hours for each in waste(pool.controller.reader).owners})
    assert owners["alice"].unused_core_hours.current == pytest.approx(0.2, rel=0.1)
    with open_reader(tmp_path, "bob") as reader:
        own = report(reader, HOUR)
    assert (list(own.usage_by_owner), own.usage.attempts.current, own.owner) == (["bob"], 1, "bob")


def test_a_bad_node_is_reported_long_after_the_suspicion_has_gone(busy_pool):
    pool = busy_pool(slots=2)
    pool.machines[0].fails_jobs = "exit"
    pool.submit([Program(30)] * 40)
    pool.drain()
    pool.run(MINUTE)
    for _ in range(3):
        watch_for(pool, DAY_S)
    seen = report(pool.controller.reader, 2 * DAY_S)
    failures = sum(stay.ending == "black hole" for stay in pool.stays)
    assert [(each.node, each.kind, both(each.failures)) for each in seen.bad_nodes] == [
        ("node0.example", "black_hole", (0, failures))
    ]
    assert both(seen.bad_node_count) == (0, 1)


def test_a_new_install_shows_no_zero_and_no_change(virtual_pool, tmp_path):
    pool = watching(virtual_pool, act=False, state_dir=tmp_path)
    pool.held_for_memory()
    watch_for(pool, HOUR)
    seen = json.loads(run_report(pool, "--json"))
    assert (seen["current"]["coverage"], seen["previous"]["coverage"]) == ("part", "none")
    assert seen["holds"]["holds"] == {"current": 1, "previous": None, "change": None}
    assert seen["repairs"]["repairs"] == {"current": None, "previous": None, "change": None}
    text = run_report(pool)
    assert "no record of the period before" in " ".join(text.split()) and "CHANGE" not in text
    assert ["memory", "1*", "no", "record"] in map(str.split, text.splitlines())
    assert max(map(len, text.splitlines())) <= 80


def test_a_period_in_which_the_controller_was_down_is_covered_in_part_and_a_restart_is_no_gap(virtual_pool, tmp_path):
    pool = watching(virtual_pool, act=False, state_dir=tmp_path)
    for stopped_s, down_s in ((2 * HOUR, HOUR), (6 * HOUR, 30)):
        go_to(pool, stopped_s)
        pool.restart()
        pool.tend(down_s)
        pool.tend()
    pool.held_for_memory()
    go_to(pool, 9 * HOUR)
    seen = report(pool.controller.reader, 4 * HOUR)
    assert (seen.current.coverage, seen.previous.coverage) == ("whole", "part")
    assert seen.previous.watched_s == pytest.approx(3 * HOUR, abs=5)
    assert seen.holds.holds.model_dump() == {"current": 1, "previous": None, "change": None}
    assert ["All", "causes", "1", "0", "+1"] not in map(str.split, run_report(pool, "--since", "4h").splitlines())
    assert ["All", "causes", "0", "1", "-1", "(-100%)"] in map(
        str.split, run_report(pool, "--since", "100m").splitlines()
    )


def test_a_schedd_with_jobs_that_does_not_answer_leaves_a_gap(virtual_pool):
    pool = watching(virtual_pool, act=False)
    pool.held_for_memory()
    go_to(pool, 2 * HOUR)
    with patch.object(pool.schedd, "query", Mock(side_effect=ScheddError("it does not answer"))):
        pool.tend(5)
        pool.tend(5)
        go_to(pool, 2.5 * HOUR)
    pool.tend(120)
    pool.tend(5)
    go_to(pool, 3 * HOUR)
    seen = report(pool.controller.reader, HOUR)
    assert (seen.current.coverage, seen.previous.coverage, seen.holds.held_hours.change) == ("part", "whole", None)


def test_time_held_is_not_guessed_at_after_the_controller_has_stopped(virtual_pool):
    pool = watching(virtual_pool, act=False)
    pool.held_for_memory()
    go_to(pool, HOUR)
    pool.clock.now += 5 * HOUR
    seen = report(pool.controller.reader, DAY_S)
    assert (seen.current.coverage, [seen.holds.held_hours.current]) == ("part", about(1))


def test_a_hold_whose_release_nobody_saw_counts_only_until_the_watching_stopped(virtual_pool):
    pool = watching(virtual_pool, act=False)
    job = pool.held_for_memory()
    go_to(pool, 10 * MINUTE)
    pool.restart()
    release(pool, job)
    pool.clock.now += 5 * HOUR
    pool.start(job)
    pool.schedd.log.clear()
    for _ in range(3):
        pool.tend(10)
    assert [report(pool.controller.reader, DAY_S).holds.held_hours.current] == about(10 * MINUTE / HOUR)


def test_a_controller_that_was_frozen_was_not_watching(virtual_pool):
    pool = watching(virtual_pool, act=False)
    go_to(pool, 7 * HOUR)
    pool.tend(2 * HOUR)
    seen = report(pool.controller.reader, 4 * HOUR)
    assert (seen.current.coverage, seen.previous.coverage, seen.holds.holds.current) == ("part", "whole", None)


@pytest.mark.parametrize(("down_s", "change", "note"), [(6 * MINUTE, -1, "lack 6m"), (2 * HOUR, None, "cover only")])
def test_weeks_are_compared_despite_a_gap_of_under_one_percent_which_is_told(virtual_pool, down_s, change, note):
    pool = watching(virtual_pool, act=False)
    go_to(pool, 3 * DAY_S)
    pool.held_for_memory()
    pool.tend()
    pool.restart()
    pool.tend(down_s)
    pool.tend()
    go_to(pool, 15 * DAY_S)
    seen = report(pool.controller.reader, 7 * DAY_S)
    assert seen.holds.holds.change == change and note in seen.notes[0]
    assert any("No change" in each for each in seen.notes) == (change is None)


def test_the_sums_are_bounded_and_what_they_have_dropped_is_not_covered(virtual_pool):
    pool = watching(virtual_pool)
    job = pool.held_for_memory()
    pool.tend(10)
    pool.schedd.finish(pool.start(job))
    pool.tend(10)
    go_to(pool, 200 * DAY_S)
    for _ in range(3):
        pool.tend()
    for table in ("hold_sums", "repair_sums", "usage_sums"):
        assert pool.controller.db.execute(f"SELECT count(*) FROM {table} WHERE grain").fetchone() == (0,)
    seen = report(pool.controller.reader, 100 * DAY_S)
    assert (seen.current.coverage, seen.previous.coverage, seen.holds.holds.previous) == ("whole", "part", None)


def test_many_owners_are_summed_into_one_line_that_still_adds_up(virtual_pool):
    pool = watching(virtual_pool, act=False)
    jobs = [pool.start(*pool.submit(f'Owner = "user{number}"')) for number in range(12)]
    pool.tend(HOUR)
    for job in jobs:
        pool.schedd.finish(job)
    pool.tend(10)
    pool.controller.db.execute("UPDATE usage_sums SET unused_core_s = 3600")
    (cores,) = (each for each in sections(report(pool.controller.reader, DAY_S)) if each.key == "unused_core_hours")
    assert [(line.label, line.figure.current) for line in (cores.lines[1], cores.lines[-1])] == [
        ("Measured as unused", 12),
        ("2 other owners", 2),
    ]


@pytest.mark.parametrize("since", ["0", "5s", "soon", "-1d", "99999d"])
def test_a_length_that_makes_no_period_is_refused_by_name(since, tmp_path):
    done = CliRunner().invoke(htmedic, ["report", "--state-dir", str(tmp_path), f"--since={since}"])
    assert done.exit_code == 2 and f'"{since}"' in done.output


def test_the_api_and_the_page_say_so_of_a_store_that_no_controller_has_watched(tmp_path):
    stored = FilledStore(tmp_path)
    stored.entry(stored.job(1, state="completed"))
    assert stored.get("report", since="30d")["repairs"]["repairs"] == dict.fromkeys(("current", "previous", "change"))
    assert "htmedic has no record of this period." in stored.web.get("/report").text
    assert stored.web.get("/api/v1/report?since=soon").status_code == 422
    assert stored.client().get("/api/v1/report").status_code == 401
