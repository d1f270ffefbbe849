import queue
import random

import classad2
import pytest

from htmedic.control import webhook
from htmedic.pool.ads import COMPLETED, HELD
from htmedic.schedd.steering import avoided_nodes, steer
from htmedic.views.suspects import suspects
from tests.prevention.ward import HOUR, MINUTE, STEP_S, Program
from tests.support.clinic import Clinic, rule

STEERING = rule(name="black-hole")
BAD = "node0.example"
QUICK, FAILS = Program(30), Program(10, exit_code=1)


def listed(ward):
    return [(each["node"], each["kind"], each["state"]) for each in suspects(ward.source)["suspects"]]


def failures(ward):
    return sum(stay.ending == "black hole" for stay in ward.stays)


def with_a_black_hole(open_ward, policy=STEERING, how="exit", count=200, **attributes):
    ward = open_ward(policy, slots=2)
    ward.machines[0].fails_jobs = how
    return ward, ward.submit([QUICK] * count, **attributes)


def test_siblings_are_steered_away_until_the_avoidance_expires(open_ward):
    ward, jobs = with_a_black_hole(open_ward, JobBatchName="b")
    ward.drain()
    assert listed(ward) == [(BAD, "black_hole", "avoided")] and failures(ward) <= 14
    assert [line["node"] for line in ward.logged if line["event"] == "a node is suspect"] == [BAD]
    assert f"Node {BAD} is suspect" in ward.why(jobs[0]), "it failed there, and had left before anything was decided"
    assert ward.why(jobs[-1]).count(f"Node {BAD} is suspect") == 1 and "steered it away" in ward.why(jobs[-1])

    ward.restart()
    ward.machines[0].slots = ward.machines[1].slots = ward.machines[2].slots = ward.machines[3].slots = 0
    late, stranger = ward.submit(QUICK, JobBatchName="b"), ward.submit(QUICK, Owner="bob")
    ward.run(MINUTE)
    assert ([node for node, _ in avoided_nodes(late)], avoided_nodes(stranger)) == ([BAD], ())
    ward.run(2 * HOUR)
    assert listed(ward) == [(BAD, "black_hole", "expired")]


def test_jobs_that_a_rule_leaves_alone_are_not_steered(open_ward):
    ward, jobs = with_a_black_hole(open_ward, rule(action="leave", owner="alice") + STEERING, count=100)
    ward.drain()
    assert listed(ward) == [(BAD, "black_hole", "avoided")]
    assert ward.actions() == [] and not any("HTMedicAvoid" in job for job in jobs)


def test_by_default_the_operator_is_told_and_no_job_is_touched(open_ward):
    ward, jobs = with_a_black_hole(open_ward, policy="")
    ward.drain()
    assert listed(ward) == [(BAD, "black_hole", "advised")]
    assert set(ward.actions()) == {("avoid", "advised")} and not any("HTMedicAvoid" in job for job in jobs)


@pytest.mark.parametrize(
    ("keys", "words"), [({}, "is suspect, and is avoided: "), ({"mode": "advise", "notify": True}, "is suspect: ")]
)
def test_the_webhook_is_told_of_the_node_once(open_ward, monkeypatch, keys, words):
    posts = queue.Queue()
    monkeypatch.setattr(webhook, "post", lambda _target, _rule, notices, text: posts.put((notices, text)))
    ward, _ = with_a_black_hole(open_ward, '[notify]\nurl = "http://127.0.0.1/"\n' + rule(name="black-hole", **keys))
    ward.drain()
    notices, text = posts.get(timeout=60)
    assert text.startswith(f"htmedic rule black-hole: node {BAD} {words}") and posts.empty()
    assert (notices[0]["node"], notices[0]["kind"]) == (BAD, "black_hole")


@pytest.mark.parametrize("how", ["hold", "transfer"])
def test_jobs_that_it_put_on_hold_run_elsewhere_and_spend_no_attempt(open_ward, how):
    ward, jobs = with_a_black_hole(open_ward, STEERING + rule(name="transient", max_attempts=0), how, count=60)
    ward.drain()
    assert {(job["JobStatus"], job.get("ExitCode")) for job in jobs} == {(COMPLETED, 0)}
    assert ward.actions(jobs[0]) == [("avoid", "done"), ("release", "done")]


def test_retries_made_before_the_node_was_suspect_are_excused_afterwards(open_ward):
    ward, _ = with_a_black_hole(open_ward, STEERING + rule(name="transient", backoff=0), "transfer", count=60)
    ward.machines[0].slots = 6
    ward.drain()
    releases = ward.db.execute("SELECT free, reason FROM journal WHERE kind = 'release'").fetchall()
    assert all(free for free, _ in releases) and any("spends none" not in reason for _, reason in releases)


def test_htcondors_own_retries_are_given_back(open_ward):
    ward, jobs = with_a_black_hole(open_ward, count=60, JobMaxRetries=20)
    ward.machines[0].slots = 6
    ward.drain()
    assert {job["ExitCode"] for job in jobs} == {0}
    jobs = [job for job in jobs if avoided_nodes(job)]  # the others had finished before the node was suspect
    lost = [job["NumJobCompletions"] - 1 for job in jobs]
    assert sum(lost) >= 5 and [job["JobMaxRetries"] for job in jobs] == [20 + each for each in lost]


def test_long_siblings_that_are_still_running_elsewhere_are_evidence_enough(open_ward):
    ward = open_ward(STEERING, slots=2)
    ward.machines[0].fails_jobs = "exit"
    ward.submit([Program(5 * HOUR)] * 200)
    ward.run(4 * MINUTE)
    assert listed(ward) == [(BAD, "black_hole", "avoided")]


@pytest.mark.parametrize(
    "programs",
    [
        pytest.param([FAILS] * 200, id="fails everywhere"),
        pytest.param([QUICK] * 100 + [FAILS] * 100, id="fails everywhere from half-way"),
        pytest.param([FAILS] * 100 + [QUICK] * 100, id="fails everywhere until half-way"),
        pytest.param(random.Random(1).choices([QUICK, FAILS], k=600), id="half fail, anywhere"),
    ],
)
def test_a_batchs_own_failures_blame_no_node(open_ward, programs):
    ward = open_ward(STEERING)
    ward.submit(programs)
    ward.drain()
    assert (listed(ward), ward.actions()) == ([], [])


def test_only_a_share_of_the_fleet_is_avoided(open_ward):
    ward = open_ward(STEERING, nodes=20, slots=1)
    for machine in ward.machines[:4]:
        machine.fails_jobs = "exit"
    jobs = ward.submit([QUICK] * 300)
    ward.run(3 * MINUTE)
    assert sorted(state for *_, state in listed(ward)) == ["avoided", "avoided", "over_cap", "over_cap"]
    assert len(avoided_nodes(jobs[-1])) == 2


def test_a_node_that_keeps_running_out_of_memory_is_suspect_but_the_only_node_is_never_avoided(open_ward):
    for nodes, state in ((1, "over_cap"), (2, "avoided")):
        ward = open_ward(STEERING, nodes=nodes, slots=5)
        ward.submit([Program()] * 20)
        ward.run(2 * STEP_S)
        for stay in ward.machines[0].stays:
            stay.doomed = True
        ward.run(MINUTE)
        assert listed(ward) == [(BAD, "short_of_memory", state)]
        assert [(each["node"], each["victims"]) for each in suspects(ward.source)["victims"]] == [(BAD, 5)]


@pytest.mark.parametrize(
    "change",
    [{"HTMedic": False}, {"PeriodicRelease": True}, {"JobUniverse": 12}, None],
    ids=["opted out", "manages itself", "local universe", "held by its owner"],
)
def test_a_protected_job_is_not_steered(open_ward, change):
    ward, (*jobs, own) = with_a_black_hole(open_ward)
    if change:
        own.update(change)
    else:
        ward.schedd.hold(own, 1, 0, "via condor_hold")
    ward.run(3 * MINUTE)
    assert avoided_nodes(jobs[-1]) and "HTMedicAvoid" not in own and ward.actions(own) == []
    assert change or own["JobStatus"] == HELD


def test_requirements_are_edited_once_keep_their_meaning_and_expire_by_themselves():
    clinic = Clinic()
    (job,) = clinic.submit(r'Requirements = TARGET.Arch == "a\\b" || TARGET.Site =!= "é" && 1.5 > 1')

    def matches(machine, site="x"):
        return job.lookup("Requirements").eval(job, classad2.ClassAd({"Machine": machine, "Site": site, "Arch": ""}))

    steer(clinic.schedd, {(1, 0): ()}, (("bad", 9_999_999_999),))
    edited = repr(job.lookup("Requirements"))
    steer(clinic.schedd, {(1, 0): ()}, (("bad", 9_999_999_999), ("mended", 1), ('x") || (true', 9_999_999_999)))
    assert repr(job.lookup("Requirements")) == edited
    assert [matches(name) for name in ("bad", "BAD", "mended", "good")] == [False, False, True, True]
    assert matches("good", "é") is False
