"""Taking back an action by hand, on a simulated schedd."""

import asyncio
import itertools
from contextlib import suppress
from unittest import mock

import classad2
import pytest

from htmedic.pool.ads import HELD, IDLE
from htmedic.schedd.queue import ScheddError, Verb
from htmedic.views import NotFound
from htmedic.views.action_groups import action_groups
from htmedic.views.actions import actions
from htmedic_protocol.errors import HtmedicError
from tests.support.virtual_controller import Crash

OWNERS_REASON = 'wait for the "new" data in C:\\in, é'


@pytest.fixture
def pool(virtual_pool):
    return virtual_pool(act=False)


def act(pool, action, **selection):
    pool.tend()
    return pool.controller.apply(pool.controller.preview(action, **selection))


def undo(pool, action=None):
    pool.tend()
    preview = pool.controller.preview_undo(action)
    return preview, [result.outcome for result in pool.controller.apply(preview)]


def hold_of(job):
    return tuple(job.get(name) for name in ("JobStatus", "HoldReasonCode", "HoldReasonSubCode", "HoldReason"))


def removed_batch(pool):
    """One is idle, one running, and one held by its owner."""
    jobs = pool.submit('Owner = "alice"; JobBatchName = "oops"; PeriodicRelease = NumHolds > 9', count=3)
    for number, job in enumerate(jobs):
        job["Args"] = f"input{number}"
    pool.start(jobs[1])
    pool.schedd.hold(jobs[2], 1, 0, OWNERS_REASON)
    act(pool, "remove", batch="oops")
    assert not pool.schedd.jobs


def assert_back_once(pool):
    jobs = list(pool.schedd.jobs.values())
    assert [(job["Args"], job["JobStatus"]) for job in jobs] == [("input0", IDLE), ("input1", IDLE), ("input2", HELD)]
    assert hold_of(jobs[2]) == (HELD, 1, 0, OWNERS_REASON)
    facts = {
        (
            job["ClusterId"],
            job["Owner"],
            job["JobBatchName"],
            job["HTMedicInert"],
            *map(str, map(job.lookup, expressions)),
        )
        for job in jobs
        for expressions in [("Requirements", "PeriodicRelease")]
    }
    assert [each[1:] for each in facts] == [("alice", "oops", False, "TARGET.Memory >= RequestMemory", "NumHolds > 9")]


class TestARemoval:
    def test_its_jobs_return_together_as_they_were_and_only_once(self, pool):
        removed_batch(pool)
        preview, outcomes = undo(pool)
        assert outcomes == ["done"] * 3 and "new ids" in preview.irreversible[0]
        assert "1 job will be brought back held as before, with the same reason." in preview.summary
        again, outcomes = undo(pool)
        assert (outcomes, again.skipped[2].why) == ([], f"it is back already, as {pool.schedd.name}#2.2")
        assert act(pool, "resubmit", ids=["1"]) == []
        assert_back_once(pool)
        assert [entry.kind for entry in pool.job(pool.schedd.jobs[2, 1]).actions] == ["remove", "resubmit"]

    def test_a_resubmit_keeps_them_together_and_a_persons_hold_and_leaves_nothing_to_undo(self, pool):
        removed_batch(pool)
        removal = pool.journal()[-1].id
        assert act(pool, "resubmit", ids=["1"])[2].detail == "resubmitted as 2.2, and held as before"
        assert undo(pool, removal)[1] == []
        assert "a resubmit is not undone" in undo(pool)[0].skipped[0].why
        assert_back_once(pool)

    def test_each_former_cluster_gets_one_and_a_hold_for_memory_is_kept_for_the_rules(self, pool):
        pool.submit(count=2)
        before = hold_of(pool.held_for_memory())
        act(pool, "remove", owner="simulated")
        undo(pool)
        assert list(pool.schedd.jobs) == [(3, 0), (3, 1), (4, 0)] and hold_of(pool.schedd.jobs[4, 0]) == before
        pool.tend(after_s=5)
        assert pool.job(pool.schedd.jobs[4, 0]).hold.cause == "memory"

    @pytest.mark.parametrize("ad", ["DAGManJobId = 7", "JobUniverse = 11", "StageInFinish = 1"])
    def test_a_job_that_is_never_cloned_stays_removed(self, pool, ad):
        pool.submit(ad)
        act(pool, "remove", ids=["1.0"])
        preview, _ = undo(pool)
        assert "cannot be brought back" in preview.skipped[0].why and not pool.schedd.jobs

    def test_a_second_confirmation_makes_no_copy_even_if_the_first_has_left_no_trace(self, pool):
        removed_batch(pool)
        late = pool.controller.preview_undo(pool.journal()[-1].id, "night")
        undo(pool)
        pool.schedd.jobs.clear()
        assert {result.outcome for result in pool.controller.apply(late, "night")} == {"superseded"}
        assert not pool.schedd.jobs

    @pytest.mark.parametrize("step", range(8))
    def test_another_controller_that_resubmits_at_any_step_doubles_nothing(self, pool, step):
        removed_batch(pool)
        other, calls = pool.another_controller(act=False), itertools.count()
        pool.tend(controller=other)
        racing = other.preview("resubmit", ids=["1"])

        def race(_method, call):
            if next(calls) == step:
                other.apply(racing)
            return call()

        pool.controller.hook = race
        undo(pool)
        assert next(calls) > step
        assert_back_once(pool)

    @pytest.mark.parametrize("action", ["resubmit", "remove", "release", "hold"])
    def test_copies_that_are_not_yet_started_are_refused_to_another_action(self, pool, action):
        removed_batch(pool)
        other, refused = pool.another_controller(act=False), []

        def meddle(_method, call):
            if pool.schedd.jobs and not refused:
                pool.tend(controller=other)
                preview = other.preview(action, ids=["2"])
                refused.extend(job.refused for job in preview.skipped)
                other.apply(preview)
            return call()

        pool.controller.hook = meddle
        undo(pool)
        assert refused == [True] * 3
        assert_back_once(pool)

    def test_a_submit_that_commits_after_the_jobs_are_back_never_runs(self, pool):
        removed_batch(pool)
        late = []

        def put_off(method, call):
            if method == "submit_held" and not late:
                late.append(call)
                raise ScheddError("timed out")
            return call()

        pool.controller.hook = put_off
        assert (undo(pool)[1], undo(pool)[1]) == (["failed"] * 3, ["done"] * 3)
        late[0]()
        pool.tend(after_s=5)
        pool.tend(after_s=3600)
        assert_back_once(pool)


def test_history_is_read_no_more_often_for_many_former_clusters_than_for_one(pool, monkeypatch):
    for _ in range(20):
        pool.submit('JobBatchName = "b"')
    act(pool, "remove", batch="b")
    pool.tend()
    preview = pool.controller.preview_undo()
    monkeypatch.setattr(pool.schedd, "history", history := mock.Mock(wraps=pool.schedd.history))
    assert {each.outcome for each in pool.controller.apply(preview)} == {"done"}
    assert (history.call_count, len({cluster for cluster, _ in pool.schedd.jobs})) == (2, 20)


def crash_after(_method, call):
    call()
    raise Crash


def cut_short(pool, preview):
    pool.controller.hook = crash_after
    with suppress(asyncio.CancelledError):
        pool.controller.apply(preview)
    pool.controller.hook = lambda _method, call: call()
    pool.restart()


class TestWithNoHistory:
    @pytest.fixture
    def jobs(self, pool):
        pool.schedd.history = lambda *_: []
        jobs = pool.submit('JobBatchName = "b"', count=3)
        pool.start(jobs[0])
        pool.tend()
        return jobs

    def test_a_job_that_ends_after_the_preview_does_not_hide_the_removal_of_the_others(self, pool, jobs):
        preview = pool.controller.preview("remove", batch="b")
        pool.schedd.finish(jobs[0])
        assert [each.outcome for each in pool.controller.apply(preview)] == ["superseded", "done", "done"]
        assert undo(pool)[1] == ["done", "done"] and act(pool, "resubmit", ids=["1.0"]) == []

    def test_a_removal_that_was_cut_short_is_in_doubt_and_only_an_id_brings_its_job_back(self, pool, jobs):
        cut_short(pool, pool.controller.preview("remove", batch="b"))
        pool.tend(after_s=5)
        preview, outcomes = undo(pool)
        assert outcomes == [] and all("nothing shows whether" in each.why and each.refused for each in preview.skipped)
        assert act(pool, "resubmit", batch="b") == []
        by_id = pool.controller.preview("resubmit", ids=["1.1"])
        assert "may have ended" in by_id.jobs[0].warning
        assert ([each.outcome for each in pool.controller.apply(by_id)], len(pool.schedd.jobs)) == (["done"], 1)


class TestAFactory:
    @pytest.fixture
    def factory(self, pool):
        """It is held, and has made two jobs. The simulator has no factories, so this one is a bare ad."""
        first, _ = pool.submit(count=2)
        ad = {name: first[name] for name in ("ClusterId", "QDate", "Owner", "User")}
        ad |= {"JobMaterializeNextProcId": 2, "TotalSubmitProcs": 10, "JobMaterializePaused": 1}
        pool.schedd.factories = lambda *_: [classad2.ClassAd(ad)] if ad else []
        pool.tend()
        return ad

    def test_undoing_its_release_counts_the_jobs_made_since_and_warns_of_those_that_run(self, pool, factory):
        made = [pool.schedd.jobs.pop((1, proc)) for proc in range(2)]
        factory["JobMaterializeNextProcId"] = 0
        preview = pool.controller.preview("release", ids=["1"])
        factory["JobMaterializePaused"] = 0
        pool.controller.apply(preview)
        factory["JobMaterializeNextProcId"] = 2
        pool.schedd.jobs |= {(1, proc): job for proc, job in enumerate(made)}
        pool.start(made[0])
        preview, _ = undo(pool)
        assert (preview.count, preview.unmade, [job["JobStatus"] for job in made]) == (10, 8, [HELD, HELD])
        assert preview.irreversible == ["This stops 1 running job, whose progress is lost."]

    def test_undo_says_what_is_lost_if_its_removal_was_cut_short_and_its_cluster_has_gone(self, pool, factory):
        cut_short(pool, pool.controller.preview("remove", ids=["1"]))
        factory.clear()
        pool.tend(after_s=5)
        left = undo(pool)[0].skipped[0]
        assert left.refused and "never made cannot come back" in left.why


def interrupted_undo(pool, step, error, takes_effect):
    """Then whatever was left open is finished, and the person tries once more."""
    calls = itertools.count()

    def interrupt(_method, call):
        if next(calls) != step:
            return call()
        if takes_effect:
            call()
        raise error

    pool.controller.hook = interrupt
    with suppress(asyncio.CancelledError):
        undo(pool)
    assert next(calls) > step
    pool.restart()
    pool.tend(after_s=5)
    undo(pool)
    assert not {"pending", "unknown"} & {outcome for _, outcome in pool.actions()}


@pytest.mark.parametrize("error", [Crash(), ScheddError("timed out")], ids=["killed", "timed out"])
@pytest.mark.parametrize("takes_effect", [False, True], ids=["before", "after"])
class TestAnInterruption:
    @pytest.mark.parametrize("step", range(8))
    def test_at_any_step_of_bringing_back_doubles_and_loses_nothing(self, pool, step, error, takes_effect):
        removed_batch(pool)
        interrupted_undo(pool, step, error, takes_effect)
        assert_back_once(pool)

    @pytest.mark.parametrize("step", range(6))
    def test_at_any_step_of_holding_again_is_finished(self, pool, step, error, takes_effect):
        job = pool.held(1, 0, OWNERS_REASON)
        act(pool, "release", ids=["1.0"], memory_mb=4096)
        interrupted_undo(pool, step, error, takes_effect)
        assert (hold_of(job), job["RequestMemory"]) == ((HELD, 1, 0, OWNERS_REASON), 128)
        assert pool.actions().count(("undo", "done")) == 1


def test_a_hold_is_released(pool):
    jobs = pool.submit(count=2)
    act(pool, "hold", ids=["1"])
    assert undo(pool, 2)[1] == ["done", "done"]
    assert [job["JobStatus"] for job in jobs] == [IDLE, IDLE]


def test_a_hold_that_took_another_over_gives_that_back(pool):
    before = hold_of(job := pool.held_for_memory())
    act(pool, "hold", ids=["1.0"])
    assert hold_of(job) != before
    assert (undo(pool)[1], hold_of(job)) == (["done"], before)


def test_a_job_that_is_held_again_is_not_released_by_the_rules(virtual_pool):
    pool = virtual_pool(act=False)
    job = pool.held_for_memory()
    act(pool, "advice", ids=["1.0"])
    pool.start(job)
    preview, _ = undo(pool)
    assert preview.irreversible == ["This stops 1 running job, whose progress is lost."]
    acting = pool.another_controller(act=True)
    pool.tend(after_s=600, controller=acting)
    assert (job["JobStatus"], job["HoldReasonCode"], job["RequestMemory"]) == (HELD, 1, 1024)


def test_an_edit_gets_its_expression_back(pool):
    (job,) = pool.submit("Base = 100; RequestMemory = Base * 2")
    act(pool, "edit", ids=["1.0"], memory_mb=4096)
    preview, outcomes = undo(pool)
    assert "1 job will be given request_memory = Base * 2 again." in preview.summary
    assert (outcomes, job.lookup("RequestMemory")) == (["done"], classad2.ExprTree("Base * 2"))


def by_its_owner(*verbs):
    return lambda pool, _job: [pool.schedd.act(verb, "true", "via a tool") for verb in verbs]


CHANGES = [
    ("hold", by_its_owner(Verb.RELEASE), "released since"),
    ("hold", by_its_owner(Verb.RELEASE, Verb.HOLD), "held anew since"),
    ("hold", by_its_owner(Verb.REMOVE), "left the queue"),
    ("release", by_its_owner(Verb.HOLD, Verb.RELEASE), "held anew since"),
    ("release", lambda pool, job: pool.schedd.finish(pool.start(job)), "left the queue"),
    ("edit", lambda _pool, job: job.update({"RequestMemory": 777}), "changed again since"),
]


@pytest.mark.parametrize(("action", "change", "why"), CHANGES)
def test_a_job_that_has_changed_is_left_whether_before_the_preview_or_after(pool, action, change, why):
    job = pool.held(13) if action == "release" else pool.submit()[0]
    act(pool, action, ids=["1.0"], memory_mb=4096 if action == "edit" else None)
    early = pool.controller.preview_undo()
    change(pool, job)
    changed = repr(job)
    assert why in undo(pool)[0].skipped[0].why
    assert ([each.outcome for each in pool.controller.apply(early)], repr(job)) == (["superseded"], changed)


def test_only_an_action_by_hand_that_is_no_undo_can_be_named(pool):
    pool.held_for_memory()
    act(pool, "remove", ids=["1.0"])
    undo(pool)
    for action, error in ((1, "a rule's own decision"), (3, "itself an undo"), (99, "there is no action 99")):
        with pytest.raises(HtmedicError, match=error):
            pool.controller.preview_undo(action)
    with pytest.raises(NotFound, match="night has done nothing by hand"):
        pool.controller.preview_undo(who="night")


def test_the_journal_lists_an_action_as_one_row_and_pages(pool):
    removed_batch(pool)
    undo(pool)
    reader, name = pool.controller.reader, pool.schedd.name
    newest, older = (action_groups(reader, limit=1, offset=offset) for offset in (0, 1))
    assert (newest.more, newest.groups[0].new_jobs, newest.groups[0].can_undo) == (True, f"{name}#2.0-2", False)
    (removal,) = older.groups
    assert (older.more, removal.jobs, removal.outcomes, removal.undone) == (False, f"{name}#1.0-2", {"done": 3}, 3)
    first = removal.first.id
    assert [(each.id, each.action_id) for each in actions(reader, action=first + 2).actions] == [
        (first + number, first) for number in (2, 1, 0)
    ]
