"""Every repair leads to what became of the job."""

from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner

from htmedic.cli import htmedic
from htmedic.schedd.queue import Verb
from htmedic.store.database import connect, migrated_copy
from htmedic.store.renaming import rename_schedd
from htmedic.views.actions import actions
from htmedic.views.overview import overview
from htmedic.views.reading import Reader
from htmedic.views.repairs import repairs
from htmedic.views.rules import rules
from htmedic.views.wording.repairs import result_text
from tests.console.filled_store import FilledStore
from tests.support.policies import rule


def fates(pool):
    return {each.rule: each.fates for each in repairs(pool.controller.reader).rules}


def results(pool, **filters):
    """Oldest first."""
    return [result_text(each) for each in actions(pool.controller.reader, **filters).actions[::-1]]


def only(job):
    return f"ClusterId == {job['ClusterId']}"


def newest(pool):
    return pool.schedd.jobs[max(pool.schedd.jobs)]


def test_a_rule_counts_its_repairs_by_what_came_of_them_and_each_count_lists_exactly_those(virtual_pool):
    pool = virtual_pool(rule(name="memory", max_attempts=1))
    completes, fails, outgrows, runs, _waits, removed = (pool.held_for_memory() for _ in range(6))
    pool.tend(10)
    assert fates(pool) == {"memory": {"waiting": 6}}
    pool.schedd.finish(pool.start(completes))
    pool.schedd.finish(pool.start(fails), exit_code=3)
    pool.kill_for_memory(outgrows)
    pool.start(runs)
    pool.schedd.act(Verb.REMOVE, only(removed), "no longer wanted")
    pool.tend(10)

    jobs = {"completed": 1, "failed": 2, "held_again": 3, "running": 4, "waiting": 5, "removed": 6}
    reader = pool.controller.reader
    assert next(each.repairs for each in rules(reader).rules if each.name == "memory") == dict.fromkeys(jobs, 1)
    for fate, cluster in jobs.items():
        (entry,) = actions(reader, rule="memory", fate=fate).actions
        assert (entry.job, entry.fate) == (f"{pool.schedd.name}#{cluster}.0", fate)
    tallied = reader.db.execute("SELECT sum(completed), sum(failed), sum(held_again) FROM tallies").fetchone()
    assert tallied == (1, 1, 1)


def test_a_repair_that_was_held_again_stays_so_and_leads_on_to_the_jobs_end(virtual_pool):
    pool = virtual_pool()
    job = pool.held_for_memory()
    pool.tend(10)
    pool.kill_for_memory(job)
    pool.restart()
    pool.tend(600)
    pool.tend(600)
    pool.schedd.finish(pool.start(job))
    pool.tend()
    assert results(pool, repairs=True) == ["held again; the job has completed", "completed"]


@pytest.mark.parametrize("controller_is_down", [False, True])
@pytest.mark.parametrize(("by_a_person", "fate"), [(False, "held_again"), (True, "completed")])
def test_a_hold_that_is_over_before_it_is_judged_counts_unless_a_person_placed_it(
    virtual_pool, controller_is_down, by_a_person, fate
):
    pool = virtual_pool()
    job = pool.held_for_memory()
    pool.tend(10)
    pool.tend(10)
    if controller_is_down:
        pool.restart()
    if by_a_person:
        pool.schedd.act(Verb.HOLD, only(pool.start(job)), "via condor_hold")
    else:
        pool.kill_for_memory(job)
    pool.clock.now += 600 if controller_is_down else 2
    pool.schedd.act(Verb.RELEASE, only(job), "via condor_release")
    if not controller_is_down:
        pool.tend()
    pool.schedd.finish(pool.start(job))
    for _ in range(3):
        pool.tend(10)
    assert fates(pool) == {"memory": {fate: 1}}
    tallied = pool.controller.db.execute("SELECT sum(completed), sum(held_again) FROM tallies").fetchone()
    assert tallied == (by_a_person, not by_a_person)


def test_repairs_by_hand_are_in_the_overview_and_applied_advice_counts_for_its_rule(virtual_pool):
    pool = virtual_pool(act=False)
    released, advised = pool.held_for_memory(), pool.held_for_memory()
    pool.tend(10)
    assert fates(pool) == {}, "advice is no repair"
    pool.by_hand("release", released, memory_mb=2048)
    pool.by_hand("advice", advised)
    pool.schedd.finish(pool.start(released))
    pool.start(advised)
    pool.tend()
    pool.controller.note_status()
    seen = overview(pool.controller.reader)
    assert seen.repairs.fates == {"completed": 1, "running": 1}
    assert seen.survey.repaired == {"running": 1}, "it counts only the rules' repairs"
    assert fates(pool) == {"memory": {"running": 1}, None: {"completed": 1}}
    assert results(pool, by_hand=True) == ["completed"]


def test_a_repair_is_followed_through_two_resubmissions(virtual_pool):
    pool = virtual_pool(act=False)
    job = pool.held_for_memory()
    pool.tend(10)
    pool.by_hand("resubmit", job)
    pool.tend(10)
    pool.schedd.finish(pool.start(copy := newest(pool)), exit_code=1)
    pool.tend(10)
    pool.by_hand("resubmit", copy)
    pool.tend(10)
    pool.schedd.finish(pool.start(newest(pool)))
    pool.tend()
    assert results(pool, repairs=True) == [f"failed; {pool.schedd.name}#3.0 has completed", "completed"]


def test_a_repaired_job_that_a_person_holds_and_resubmits_counts_by_its_copy(virtual_pool):
    pool = virtual_pool()
    job = pool.held_for_memory()
    pool.tend(10)
    for action in ("hold", "resubmit"):
        pool.by_hand(action, job)
        pool.tend(10)
    pool.schedd.finish(pool.start(newest(pool)))
    pool.tend()
    assert fates(pool) == {"memory": {"completed": 1}, None: {"completed": 1}}


def test_a_persons_hold_is_not_held_again_for_the_repair_or_in_the_tallies(virtual_pool):
    pool = virtual_pool()
    job = pool.held_for_memory()
    pool.tend(10)
    pool.schedd.act(Verb.HOLD, only(job), "via condor_hold (by user alice)")
    pool.tend(10)
    assert results(pool, repairs=True) == ["still waiting; the job is held"]
    pool.schedd.act(Verb.RELEASE, only(job), "via condor_release (by user alice)")
    pool.schedd.finish(pool.start(job))
    pool.tend(10)
    assert fates(pool) == {"memory": {"completed": 1}}
    tallied = pool.controller.db.execute("SELECT sum(releases), sum(completed), sum(held_again) FROM tallies")
    assert tallied.fetchone() == (1, 1, 0)


def test_a_release_that_is_undone_was_not_held_again_and_undoing_a_removal_is_no_repair(virtual_pool):
    pool = virtual_pool(act=False)
    job = pool.held_for_memory()
    for action in ("release", "remove"):
        pool.tend(10)
        pool.by_hand(action, job)
        pool.tend(10)
        assert [each.outcome for each in pool.controller.apply(pool.controller.preview_undo(None))] == ["done"]
    pool.tend(10)
    assert fates(pool) == {None: {"undone": 1}}
    assert results(pool, repairs=True) == [f"undone; {pool.schedd.name}#2.0 is held"]


def test_an_action_on_several_jobs_says_what_came_of_them(virtual_pool, tmp_path):
    pool = virtual_pool(act=False, state_dir=tmp_path)
    jobs = [pool.held_for_memory() for _ in range(3)]
    pool.tend(10)
    pool.controller.apply(pool.controller.preview("release", memory_mb=2048, cause="memory"))
    pool.schedd.finish(pool.start(jobs[0]))
    pool.tend(10)
    listed, counted = (
        CliRunner().invoke(htmedic, [name, "--state-dir", str(tmp_path)]) for name in ("actions", "repairs")
    )
    assert "→ 1 completed, 2 still waiting" in listed.stdout
    assert [line.split() for line in counted.stdout.splitlines()] == [
        ["RULE", "REPAIRS", "COMPLETED", "HELD", "AGAIN", "RUNNING", "WAITING"],
        ["by", "hand", "3", "1", "0", "0", "2"],
    ]


def test_a_repair_follows_its_job_to_a_schedds_new_name(stored):
    job = stored.job(1)
    stored.entry(job)
    rename_schedd(stored.db, job.schedd, "new.example")
    stored.db.execute("UPDATE jobs SET state = 'completed'")
    assert stored.get("repairs")["fates"] == {"completed": 1}


def test_a_later_job_with_the_same_id_is_not_taken_for_the_repaired_one(stored):
    stored.entry(stored.job(1, state="unknown"))
    stored.job(1, state="completed")
    assert stored.get("repairs")["fates"] == {"unknown": 1}


def test_a_hold_that_came_before_the_repair_was_known_to_be_done_counts(stored):
    job = stored.job(1, state="held", hold_code=34)
    stored.entry(job, outcome="unknown")
    stored.entry(job, "none", "waiting", occasion="5/2/9", judged="[1, 0, 0, 5, 2, 34, 9]")
    stored.db.execute("UPDATE journal SET outcome = 'done' WHERE id = 1")
    assert stored.get("repairs")["fates"] == {"held_again": 1}


def test_an_owners_token_counts_only_that_owners_repairs(stored):
    stored.entry(stored.job(1, state="completed"))
    stored.entry(stored.job(2, state="failed", owner="bob"))
    bob = stored.client_for("bob", owner="bob")
    assert bob.get("/api/v1/repairs").json()["fates"] == {"failed": 1}
    assert bob.get("/api/v1/actions?fate=completed").json()["actions"] == []
    assert "1 failed" in (page := bob.get("/policy").text) and "1 completed" not in page


def test_the_repairs_of_format_1_have_their_fates():
    path = Path(__file__).parents[1] / "compatibility" / "formats" / "1" / "state" / "state.db"
    with closing(connect(None)) as old:
        old.deserialize(path.read_bytes()[:18] + b"\1\1" + path.read_bytes()[20:])  # out of WAL mode
        reader = Reader(migrated_copy(old))
    done = [each for each in actions(reader, outcome="done").actions if each.kind == "raise_and_release"]
    assert "completed" in {each.fate for each in done} and all(each.fate for each in done)


@pytest.fixture
def stored(tmp_path):
    with closing((stored := FilledStore(tmp_path)).db):
        yield stored
