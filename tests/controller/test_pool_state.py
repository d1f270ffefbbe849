"""Events, queue listings and samples, folded into jobs and attempts."""

from dataclasses import astuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

from htmedic.pool.ads import COMPLETED, HELD, IDLE, REMOVED, RUNNING, JobAd, Snapshot
from htmedic.pool.changes import Changes
from htmedic.pool.state import KEEP_FINISHED_S, KEEP_SETTLED_S, Pool
from htmedic.store.database import scratch_store
from htmedic.store.state import StateStore
from htmedic_protocol.eventlog.events import Code, Event
from htmedic_protocol.messages import NodeStatus, RunInfo, Sweep
from htmedic_protocol.metrics import Sample

AP, START = "ap.example", 1_800_000_000
SUCCESS = {"normal": True, "exit_code": 0}


def event(code, at_s, **facts):
    return Event(code=code, cluster=1, proc=0, time=START + at_s, **facts)


def executes(at_s, node="a"):
    return event(Code.EXECUTE, at_s, slot=f"slot1_1@{node}")


def folded(*events, pool=None):
    pool = pool or Pool()
    for each in events:
        pool.take_event(AP, each)
    return pool


def listed(pool, status, at_s, overtaken=None, **facts):
    ad = JobAd(1, 0, START, status, START + at_s, "alice")._replace(**facts)
    pool.take_snapshot(AP, Snapshot([ad], START + at_s), overtaken)
    return pool


def sampled(pool, node, run, at_s, demand_kib):
    time_ms = (START + at_s) * 1000
    info = RunInfo(run, f"slot1_1@{node}", "cgroup v2", time_ms, None, f"{AP}#1.0#{START}")
    pool.take_sweep(pool.node(node), Sweep([Sample(run, time_ms, demand_kib=demand_kib)], [info]), START + at_s)


def job_of(pool):
    return pool.queues[AP].jobs[1, 0]


def story(job):
    return job.state, job.exit_code, job.hold_code, [astuple(attempt) for attempt in job.attempts]


def test_an_end_with_no_start_completes_once_and_has_no_run_time():
    end = event(Code.TERMINATED, 9, **SUCCESS)
    job = job_of(folded(event(Code.SUBMIT, 0), end, end))
    assert (job.state, job.attempts) == ("completed", [])


def test_a_job_removed_before_it_ran_has_no_usage():
    job = job_of(folded(event(Code.SUBMIT, 0), event(Code.ABORTED, 9)))
    assert (job.state, job.usage_mb) == ("removed", None)


def test_a_failed_reconnect_makes_two_attempts_whose_samples_stay_apart():
    pool = folded(executes(1), event(Code.RECONNECT_FAILED, 50), executes(60, "b"))
    sampled(pool, "b", 22, 60, 2000)
    sampled(pool, "a", 11, 1, 1000)
    job = job_of(folded(event(Code.TERMINATED, 99, **SUCCESS), pool=pool))
    assert [(each.node, each.run, each.ending) for each in job.attempts] == [("a", 11, "lost"), ("b", 22, "completed")]


def test_a_node_cannot_report_a_job_that_runs_elsewhere():
    pool = folded(executes(1, "a"))
    sampled(pool, "b", 22, 1, 2000)
    assert pool.last_run(job_of(pool)) is None


def test_a_hold_that_the_log_lacks_is_found_by_a_listing():
    pool = listed(folded(executes(1)), HELD, 50, hold_code=34, holds=1)
    assert (job_of(pool).state, job_of(pool).hold_code) == ("held", 34)
    assert pool.collect_changed() == {job_of(pool): True}


def test_history_ends_a_job_whose_last_event_was_lost():
    pool = folded(executes(1))
    pool.take_listing(AP, set(), set())
    assert pool.queues[AP].undescribed == {(1, 0)}
    job = job_of(listed(pool, COMPLETED, 50, exit_code=0, claimed=START + 1))
    assert (job.state, [each.ending for each in job.attempts]) == ("completed", ["completed"])


def test_an_event_that_overtook_a_query_is_not_undone_by_it():
    pool = folded(executes(1))
    pool.queues[AP].begin_query(overtaken := set())
    folded(event(Code.HELD, 9, hold_code=34), pool=pool)
    assert job_of(listed(pool, RUNNING, 8, overtaken)).state == "held"


def test_a_reused_id_is_another_job():
    pool = listed(Pool(), HELD, 5)
    first = job_of(pool)
    assert job_of(listed(pool, IDLE, 9000, submitted=START + 9000)) is not first
    assert first.state == "unknown"


def test_a_finished_job_leaves_memory_and_late_news_finds_it_in_the_store():
    store = StateStore(scratch_store())
    pool = folded(executes(1), event(Code.TERMINATED, 9, **SUCCESS), pool=store.load(START))
    store.save(pool.changes, {}, {}, START)
    pool.changes = Changes()
    pool.tidy(START + KEEP_FINISHED_S + 10, [])
    assert not pool.queues[AP].jobs
    assert len(job_of(folded(event(Code.TERMINATED, 9, **SUCCESS), pool=pool)).attempts) == 1


@st.composite
def lives(draw):
    """The events of one job, and the state and the number of attempts that they mean."""
    steps, state = [(Code.SUBMIT, {})], "idle"
    endings = draw(st.lists(st.sampled_from(["evicted", "held", "lost"]), max_size=4))
    for number, ending in enumerate(endings):
        steps.append((Code.EXECUTE, {"slot": f"slot1_{number}@a"}))
        steps += [(Code.SUSPENDED, {}), (Code.UNSUSPENDED, {})] * draw(st.booleans())
        steps += {
            "evicted": [(Code.EVICTED, {})],
            "held": [(Code.HELD, {"hold_code": 34}), (Code.RELEASED, {})],
            "lost": [(Code.RECONNECT_FAILED, {})],
        }[ending]
    lasts = {"running": [], "completed": [(Code.TERMINATED, SUCCESS)], "removed": [(Code.ABORTED, {})]}
    if last := draw(st.sampled_from([None, *lasts])):
        steps, state = [*steps, (Code.EXECUTE, {"slot": "slot1_9@b"}), *lasts[last]], last
    events = [event(code, 20 * number, **facts) for number, (code, facts) in enumerate(steps)]
    return events, state, len(endings) + bool(last)


@given(lives())
def test_a_whole_log_gives_the_state_and_the_attempts(life):
    events, state, attempts = life
    job = job_of(folded(*events))
    assert (job.state, len(job.attempts)) == (state, attempts)


@given(lives(), st.data())
def test_events_that_come_again_change_nothing(life, data):
    events = life[0]
    repeated = []
    for number, each in enumerate(events):
        repeated += [each, *data.draw(st.lists(st.sampled_from(events[: number + 1]), max_size=2))]
    assert story(job_of(folded(*repeated))) == story(job_of(folded(*events)))


@given(lives(), st.data(), st.sampled_from([(IDLE, "idle"), (HELD, "held"), (REMOVED, "removed")]))
def test_the_queue_has_the_last_word_whatever_the_log_lost_or_sends_late(life, data, truth):
    some = st.lists(st.sampled_from([each for each in life[0] if each.code not in (Code.TERMINATED, Code.ABORTED)]))
    pool = listed(folded(*data.draw(some)), truth[0], 5000)
    job = job_of(folded(*data.draw(some), pool=pool))
    assert job.state == truth[1]
    assert [each.started for each in job.attempts] == sorted({each.started for each in job.attempts})


@given(lives(), st.data())
def test_a_restart_at_any_event_changes_nothing(life, data):
    events, store = life[0], StateStore(scratch_store())
    cut = data.draw(st.integers(0, len(events)))
    store.save(folded(*events[:cut], pool=store.load(START)).changes, {}, {}, START)
    assert story(job_of(folded(*events[cut:], pool=store.load(START)))) == story(job_of(folded(*events)))


def test_a_hold_is_looked_up_again_when_old_events_overtook_the_listing_that_had_it():
    pool = Pool()
    pool.queues[AP].begin_query(overtaken := set())
    listed(folded(executes(1), pool=pool), HELD, 600, overtaken, entered=START + 50)
    assert (job_of(pool).state, pool.queues[AP].undescribed) == ("running", {(1, 0)})
    assert job_of(listed(pool, HELD, 601, entered=START + 50)).state == "held"


def test_a_completed_job_and_its_run_leave_memory_sooner_than_a_job_that_failed():
    kept = []
    for exit_code in (0, 1):
        pool = folded(executes(1))
        sampled(pool, "a", 11, 1, 1000)
        pool.nodes["a"].runs[11].ended = START + 9
        folded(event(Code.TERMINATED, 9, normal=True, exit_code=exit_code), pool=pool).changes = Changes()
        pool.tidy(START + KEEP_SETTLED_S + 10, pool.nodes.values())
        kept.append((len(pool.queues[AP].jobs), len(pool.nodes["a"].runs)))
    assert kept == [(0, 0), (1, 1)]


@pytest.mark.parametrize("restarted", [False, True])
def test_a_job_that_checkpoints_itself_is_joined_to_its_new_run_though_the_old_one_was_never_seen_to_end(restarted):
    store = StateStore(scratch_store())
    pool = folded(executes(1), pool=store.load(START))
    sampled(pool, "a", 11, 1, 1000)
    store.save(pool.changes, {}, {}, START)
    pool.tidy(START + KEEP_SETTLED_S + 10, [])
    pool = store.load(START) if restarted else pool
    sampled(pool, "a", 12, 500, 2000)
    assert pool.last_run(job_of(pool)).key == 12


@pytest.mark.parametrize(("late_s", "joined"), [(300, [11, 12]), (900, [None, 12])])
def test_runs_find_their_attempts_when_the_news_of_a_restart_in_the_same_slot_is_late(late_s, joined):
    pool = folded(executes(1))
    sampled(pool, "a", 11, 1, 1000)
    pool.nodes["a"].runs[11].ended = START + 20
    sampled(pool, "a", 12, 30, 2000)
    pool.nodes["a"].runs[12].last_received, pool.changes = START + late_s, Changes()
    pool.tidy(START + late_s, pool.nodes.values())
    folded(event(Code.EVICTED, 20), executes(30), pool=pool)
    assert [each.run for each in job_of(pool).attempts] == joined


def test_a_short_run_waits_ten_minutes_for_the_news_of_its_job():
    pool = Pool()
    sampled(pool, "a", 11, 1, 1000)
    pool.nodes["a"].runs[11].ended, pool.changes = START + 9, Changes()
    pool.tidy(START + KEEP_FINISHED_S - 10, pool.nodes.values())
    assert pool.last_run(job_of(folded(executes(1), pool=pool))).key == 11


def test_a_runs_figures_come_back_from_the_store_as_they_were():
    store = StateStore(scratch_store())
    pool = store.load(START)
    for step in (1, 2):
        sample = Sample(7, (START + 10 * step) * 1000, 0, 5000 * step, 1, 30 - step, 40, 50, 60, read_kib=70 * step)
        pool.take_sweep(pool.node("a"), Sweep([sample]), START + 10 * step)
    store.save(pool.changes, {}, {}, START)
    assert store.run("a", 7).latest[:8] == (START + 20, 28, 29, 40, 50, 140, 10_001, 0.5)
    row = store.db.execute("SELECT demand_kib, max_demand_kib, peak_kib, limit_kib, cpu_ms, cores FROM runs").fetchone()
    assert row == (28, 29, 50, 60, 10_001, 0.5)


def test_a_status_with_no_samples_leaves_a_nodes_count_of_jobs_until_they_end_or_fall_silent():
    pool, counts = Pool(), []
    ended = RunInfo(1, "slot1", "cgroup v2", 0, 3000)
    both = [Sample(run, 1000, processes=1) for run in (1, 2)]
    for now, samples, runs in ((1, both, []), (2, [], []), (3, [], [ended]), (100, [], [])):
        pool.take_sweep(pool.node("a"), Sweep(samples, runs, status=NodeStatus(now * 1000, "1", 10_000, "v2")), now)
        counts.append(pool.nodes["a"].running)
    assert counts == [2, 2, 1, 0]


def test_a_job_submitted_on_hold_is_looked_up_again_if_its_submit_event_overtakes_its_ad():
    pool = listed(folded(event(Code.SUBMIT, 3)), HELD, 3, overtaken={(1, 0)}, entered=START, hold_code=15)
    assert pool.queues[AP].undescribed == {(1, 0)}
    assert job_of(listed(pool, HELD, 4, entered=START, hold_code=15)).state == "held"


def saved(store, pool, at_s):
    store.save(pool.changes, {}, {}, START + at_s)
    pool.changes = Changes()


def test_the_last_figures_of_a_node_that_falls_silent_are_saved_before_its_runs_leave_memory():
    store = StateStore(scratch_store())
    pool = folded(executes(1), pool=store.load(START))
    sampled(pool, "a", 11, 1, 1000)
    saved(store, pool, 1)
    pool.take_sweep(pool.node("a"), Sweep([Sample(11, (START + 50) * 1000, demand_kib=9000, processes=1)]), START + 50)
    for at_s in (KEEP_FINISHED_S + 60, KEEP_FINISHED_S + 120):
        pool.tidy(START + at_s, pool.nodes.values())
        saved(store, pool, at_s)
    assert not pool.nodes["a"].runs
    assert pool.last_run(job_of(pool)).latest.max_demand_kib == 9000


def test_htcondors_figure_for_disk_is_saved_with_its_figure_for_memory():
    store = StateStore(scratch_store())
    pool = store.load(START)
    for at_s, used in ((1, 10), (300, 900)):
        saved(store, listed(pool, RUNNING, at_s, entered=START, usage_mb=used, disk_usage_kb=used), at_s)
    assert store.db.execute("SELECT usage_mb, disk_usage_kb FROM jobs").fetchall() == [(900, 900)]


def test_a_large_pool_puts_off_htcondors_figure_only_while_the_job_runs(monkeypatch):
    monkeypatch.setattr("htmedic.pool.state.is_large", lambda _: True)
    store, figures = StateStore(scratch_store()), []
    pool = folded(executes(1), pool=store.load(START))
    sampled(pool, "a", 11, 1, 1000)
    for status, entered_s, usage_mb in ((RUNNING, 1, 10), (RUNNING, 1, 20), (HELD, 50, 30), (HELD, 50, 40)):
        saved(store, listed(pool, status, 60, entered=START + entered_s, usage_mb=usage_mb), 60)
        figures += store.db.execute("SELECT usage_mb FROM jobs").fetchone()
    assert figures == [10, 10, 30, 40]


def test_a_job_that_was_raised_and_ended_between_two_ads_has_the_request_that_it_ran_with():
    pool = listed(Pool(), HELD, 10, request_memory_mb=64)
    folded(executes(20), event(Code.TERMINATED, 30, request_memory_mb=128, slot_memory_mb=128, **SUCCESS), pool=pool)
    job = pool.find(AP, (1, 0))
    assert (job.request_memory_mb, job.first_request_mb) == (128, 64)
