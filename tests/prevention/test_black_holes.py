import random
from types import SimpleNamespace

import classad2
import pytest

from htmedic.control.receivers import NoticeReceiver
from htmedic.pool.ads import COMPLETED, HELD
from htmedic.schedd.steering import avoided_nodes, steer
from htmedic.views.jobs import jobs as jobs_view
from htmedic.views.overview import job_problems
from htmedic.views.report import report
from htmedic.views.selection import Selection
from htmedic.views.suspects import suspects
from tests.support.busy_pool import STEP_S, Program
from tests.support.policies import rule
from tests.support.virtual_pool import HOUR, MINUTE

STEERING = rule(name="black-hole")
BAD = "node0.example"
QUICK, FAILS = Program(30), Program(10, exit_code=1)


def listed(pool):
    return [
        (each["node"], each["kind"], each["state"])
        for each in suspects(pool.controller.reader).model_dump()["suspects"]
    ]


def failures(pool):
    return sum(stay.ending == "black hole" for stay in pool.stays)


def with_a_black_hole(busy_pool, policy=STEERING, how="exit", count=200, **attributes):
    pool = busy_pool(policy, slots=2)
    pool.machines[0].fails_jobs = how
    return pool, pool.submit([QUICK] * count, **attributes)


def test_siblings_are_steered_away_until_the_avoidance_expires(busy_pool):
    pool, jobs = with_a_black_hole(busy_pool, JobBatchName="b")
    pool.drain()
    assert listed(pool) == [(BAD, "black_hole", "avoided")] and failures(pool) <= 14
    assert [line["node"] for line in pool.logged if line["event"] == "a node is suspect"] == [BAD]
    assert f"Node {BAD} is suspect" in pool.why(jobs[0]), "it failed there, and had left before anything was decided"
    assert pool.why(jobs[-1]).count(f"Node {BAD} is suspect") == 1 and "steered it away" in pool.why(jobs[-1])

    pool.restart()
    pool.machines[0].slots = pool.machines[1].slots = pool.machines[2].slots = pool.machines[3].slots = 0
    late, stranger = pool.submit(QUICK, JobBatchName="b"), pool.submit(QUICK, Owner="bob")
    pool.run(MINUTE)
    assert ([node for node, _ in avoided_nodes(late)], avoided_nodes(stranger)) == ([BAD], ())
    pool.run(2 * HOUR)
    assert listed(pool) == [(BAD, "black_hole", "expired")]


def reported_failures(pool):
    return sum(each.failures.current for each in report(pool.controller.reader, 24 * HOUR).bad_nodes)


def failed_there_alone(pool, count):
    """Bob's jobs all land on the black hole, so nothing of theirs speaks against it."""
    for machine in pool.machines[1:]:
        machine.slots = 0
    jobs = pool.submit([QUICK] * count, Owner="bob")
    pool.drain()
    for machine in pool.machines[1:]:
        machine.slots = 2
    return jobs


@pytest.mark.parametrize(("count", "earlier_s"), [(14, 0), (14, 20 * MINUTE), (80, 0)])
def test_failures_that_led_up_to_a_suspicion_are_counted_and_their_jobs_are_told_of_it(busy_pool, count, earlier_s):
    pool = busy_pool("", slots=2)
    pool.machines[0].fails_jobs, pool.machines[0].slots = "exit", 6
    bobs = failed_there_alone(pool, count)
    pool.run(earlier_s)
    alices = pool.submit([QUICK] * 40, JobMaxRetries=20)
    pool.drain()
    used_up = sum(job["ExitCode"] != 0 for job in alices)

    reader, harmed = pool.controller.reader, len({id(stay.ad) for stay in pool.stays if stay.ending == "black hole"})
    (suspect,) = suspects(reader).suspects
    assert suspect.harmed == jobs_view(reader, Selection(**suspect.filters)).total == harmed < failures(pool)
    assert suspect.failures == reported_failures(pool) == failures(pool) and suspect.owners == ["alice", "bob"]
    assert suspect.reason.startswith(f"{harmed} jobs have failed there in {failures(pool)} attempts")
    assert jobs_view(reader, Selection(problem="node", owner="bob")).total == count
    told = pool.why(bobs[0])
    assert told.count(f"Node {BAD} is suspect: {suspect.reason}.") == 1 and "may also be the program" in told
    (group,) = job_problems(reader)
    assert (group.problem, group.count) == ("node", count + used_up) and "suspect node" in group.cause


def test_failures_from_before_the_nodes_last_success_are_not_the_black_holes(busy_pool):
    pool = busy_pool("", slots=2)
    own = pool.submit(FAILS, Owner="bob")
    pool.drain()
    pool.submit(QUICK, Owner="carol")
    pool.drain()
    assert {stay.machine.name for stay in pool.stays} == {BAD}
    pool.machines[0].fails_jobs = "exit"
    jobs = pool.submit([QUICK] * 60)
    pool.drain()
    (suspect,) = suspects(pool.controller.reader).suspects
    assert (suspect.harmed, suspect.failures, suspect.owners) == (failures(pool), failures(pool), ["alice"])
    assert "suspect" not in pool.why(own) and "The node is probably at fault" in pool.why(jobs[0])


def test_each_failed_attempt_is_reported_once_though_the_suspicion_expires_and_is_raised_again(busy_pool):
    pool, _ = with_a_black_hole(busy_pool, "[detect]\navoid_for = 60\n", count=150)
    pool.drain()
    assert sum(line["event"] == "a node is suspect" for line in pool.logged) > 1
    assert reported_failures(pool) == failures(pool)


def test_jobs_that_a_rule_leaves_alone_are_not_steered(busy_pool):
    pool, jobs = with_a_black_hole(busy_pool, rule(action="leave", owner="alice") + STEERING, count=100)
    pool.drain()
    assert listed(pool) == [(BAD, "black_hole", "avoided")]
    assert pool.actions() == [] and not any("HTMedicAvoid" in job for job in jobs)


def test_by_default_the_operator_is_told_and_no_job_is_touched(busy_pool):
    pool, jobs = with_a_black_hole(busy_pool, policy="")
    pool.drain()
    assert listed(pool) == [(BAD, "black_hole", "advised")]
    assert set(pool.actions()) == {("avoid", "advised")} and not any("HTMedicAvoid" in job for job in jobs)


@pytest.mark.parametrize(
    ("keys", "words"), [({}, "is suspect, and is avoided: "), ({"mode": "advise", "notify": True}, "is suspect: ")]
)
def test_the_webhook_is_told_of_the_node_once(busy_pool, monkeypatch, keys, words):
    posts, taken = [], SimpleNamespace(failure=None, has_ended=lambda: True)
    monkeypatch.setattr(NoticeReceiver, "send", lambda _, message: posts.append(message.as_json()) or taken)
    pool, _ = with_a_black_hole(busy_pool, '[notify]\nurl = "http://127.0.0.1/"\n' + rule(name="black-hole", **keys))
    pool.drain()
    ((text, _, notices),) = (post.values() for post in posts)
    assert text.startswith(f"htmedic rule black-hole: node {BAD} {words}") and "The jobs are of " in text
    assert (notices[0]["node"], notices[0]["kind"]) == (BAD, "black_hole")


@pytest.mark.parametrize("how", ["hold", "transfer"])
def test_jobs_that_it_put_on_hold_run_elsewhere_and_spend_no_attempt(busy_pool, how):
    pool, jobs = with_a_black_hole(busy_pool, STEERING + rule(name="transient", max_attempts=0), how, count=60)
    pool.drain()
    assert {(job["JobStatus"], job.get("ExitCode")) for job in jobs} == {(COMPLETED, 0)}
    assert pool.actions(jobs[0]) == [("avoid", "done"), ("release", "done")]


def test_retries_made_before_the_node_was_suspect_are_excused_afterwards(busy_pool):
    pool, _ = with_a_black_hole(busy_pool, STEERING + rule(name="transient", backoff=0), "transfer", count=60)
    pool.machines[0].slots = 6
    pool.drain()
    releases = pool.controller.db.execute("SELECT free, reason FROM journal WHERE kind = 'release'").fetchall()
    assert all(free for free, _ in releases) and any("spends none" not in reason for _, reason in releases)


def test_htcondors_own_retries_are_given_back(busy_pool):
    pool, jobs = with_a_black_hole(busy_pool, count=60, JobMaxRetries=20)
    pool.machines[0].slots = 6
    pool.drain()
    assert {job["ExitCode"] for job in jobs} == {0}
    jobs = [job for job in jobs if avoided_nodes(job)]  # the others had finished before the node was suspect
    lost = [job["NumJobCompletions"] - 1 for job in jobs]
    assert sum(lost) >= 5 and [job["JobMaxRetries"] for job in jobs] == [20 + each for each in lost]


def test_long_siblings_that_are_still_running_elsewhere_are_evidence_enough(busy_pool):
    pool = busy_pool(STEERING, slots=2)
    pool.machines[0].fails_jobs = "exit"
    pool.submit([Program(5 * HOUR)] * 200)
    pool.run(4 * MINUTE)
    assert listed(pool) == [(BAD, "black_hole", "avoided")]


@pytest.mark.parametrize(
    "programs",
    [
        pytest.param([FAILS] * 200, id="fails everywhere"),
        pytest.param([QUICK] * 100 + [FAILS] * 100, id="fails everywhere from half-way"),
        pytest.param([FAILS] * 100 + [QUICK] * 100, id="fails everywhere until half-way"),
        pytest.param(random.Random(1).choices([QUICK, FAILS], k=600), id="half fail, anywhere"),
    ],
)
def test_a_batchs_own_failures_blame_no_node(busy_pool, programs):
    pool = busy_pool(STEERING)
    pool.submit(programs)
    pool.drain()
    assert (listed(pool), pool.actions()) == ([], [])


def test_only_a_share_of_the_fleet_is_avoided(busy_pool):
    pool = busy_pool(STEERING, nodes=20, slots=1)
    for machine in pool.machines[:4]:
        machine.fails_jobs = "exit"
    jobs = pool.submit([QUICK] * 300)
    pool.run(3 * MINUTE)
    assert sorted(state for *_, state in listed(pool)) == ["avoided", "avoided", "over_cap", "over_cap"]
    assert len(avoided_nodes(jobs[-1])) == 2


def test_a_node_that_keeps_running_out_of_memory_is_suspect_but_the_only_node_is_never_avoided(busy_pool):
    for nodes, state in ((1, "over_cap"), (2, "avoided")):
        pool = busy_pool(STEERING, nodes=nodes, slots=5)
        pool.submit([Program()] * 20)
        pool.run(2 * STEP_S)
        for stay in pool.machines[0].stays:
            stay.doomed = True
        pool.run(MINUTE)
        assert listed(pool) == [(BAD, "short_of_memory", state)]
        assert [
            (each["node"], each["victims"]) for each in suspects(pool.controller.reader).model_dump()["victims"]
        ] == [(BAD, 5)]


@pytest.mark.parametrize(
    "change",
    [{"HTMedic": False}, {"PeriodicRelease": True}, {"JobUniverse": 12}, None],
    ids=["opted out", "manages itself", "local universe", "held by its owner"],
)
def test_a_protected_job_is_not_steered(busy_pool, change):
    pool, (*jobs, own) = with_a_black_hole(busy_pool)
    if change:
        own.update(change)
    else:
        pool.schedd.hold(own, 1, 0, "via condor_hold")
    pool.run(3 * MINUTE)
    assert avoided_nodes(jobs[-1]) and "HTMedicAvoid" not in own and pool.actions(own) == []
    assert change or own["JobStatus"] == HELD


def test_requirements_are_edited_once_keep_their_meaning_and_expire_by_themselves(virtual_pool):
    pool = virtual_pool()
    (job,) = pool.submit(r'Requirements = TARGET.Arch == "a\\b" || TARGET.Site =!= "é" && 1.5 > 1')

    def matches(machine, site="x"):
        return job.lookup("Requirements").eval(job, classad2.ClassAd({"Machine": machine, "Site": site, "Arch": ""}))

    steer(pool.schedd, {(1, 0): ()}, (("bad", 9_999_999_999),))
    edited = repr(job.lookup("Requirements"))
    steer(pool.schedd, {(1, 0): ()}, (("bad", 9_999_999_999), ("mended", 1), ('x") || (true', 9_999_999_999)))
    assert repr(job.lookup("Requirements")) == edited
    assert [matches(name) for name in ("bad", "BAD", "mended", "good")] == [False, False, True, True]
    assert matches("good", "é") is False
