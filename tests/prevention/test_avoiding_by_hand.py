import classad2
import pytest

from htmedic.operations import choosing_nodes
from htmedic.operations.choosing_nodes import NodeChooser, NodeWish
from htmedic.schedd.steering import avoided_nodes
from htmedic.store.journal import Journal
from htmedic.views.actions import action_to_undo
from htmedic.views.jobs import jobs as jobs_view
from htmedic.views.nodes import node as node_view
from htmedic.views.selection import Selection
from htmedic.views.suspects import suspects
from htmedic_protocol.errors import HtmedicError
from tests.support.busy_pool import Program
from tests.support.policies import rule
from tests.support.virtual_pool import HOUR, MINUTE

BAD, OTHER = "node0.example", "node1.example"
QUICK = Program(30)


def choose(pool, node, for_s=None, dry_run=False):
    controller = pool.controller
    chooser = NodeChooser(controller.engine, Journal(controller.db), controller.drivers.schedds)
    return controller.run(chooser.choose(NodeWish(node, "operator", "a bad disk", for_s), dry_run))


def avoided(job):
    return [node for node, _ in avoided_nodes(job)]


def black_hole(busy_pool, policy="", **attributes):
    pool = busy_pool(policy, slots=2)
    pool.machines[0].fails_jobs = "exit"
    jobs = pool.submit([QUICK] * 80, JobBatchName="b", **attributes)
    pool.run_until(lambda: suspects(pool.controller.reader).suspects)
    return pool, jobs


@pytest.fixture
def full(busy_pool):
    """A pool whose rules only advise, and in which no job starts."""
    return busy_pool(act=False, slots=0)


def test_waiting_jobs_and_later_ones_are_steered_through_a_pause_and_a_restart_until_the_end(full):
    waiting, opted_out = full.submit(QUICK), full.submit(QUICK, HTMedic=False)
    full.controller.pause()
    full.run(10)
    preview = choose(full, BAD, HOUR, dry_run=True)
    assert (preview.count, preview.warnings) == (1, ["1 job with +HTMedic = false may still start there."])
    full.run(10)
    assert avoided(waiting) == [] and suspects(full.controller.reader).avoided == []

    assert choose(full, BAD, HOUR).done == 1
    full.restart()
    later = full.submit(QUICK, Owner="bob")
    full.run(MINUTE)
    assert [avoided(job) for job in (waiting, later, opted_out)] == [[BAD], [BAD], []]
    assert [(entry.who, entry.decision.kind) for entry in full.journal()] == [("operator", "avoid")] * 2
    assert f"operator steered it away: {BAD} is to be avoided (a bad disk)" in full.why(later)

    full.clock.now += HOUR
    last = full.submit(QUICK)
    full.run(MINUTE)
    assert avoided(last) == [] and suspects(full.controller.reader).avoided == []


def test_clearing_one_node_leaves_the_other_avoided_and_the_last_gives_requirements_back(full):
    job, held = full.submit([QUICK] * 2)
    full.schedd.hold(held, 1, 0, "via condor_hold")
    before = repr(job.lookup("Requirements"))
    full.run(10)
    choose(full, BAD, HOUR), choose(full, OTHER, HOUR)
    held["HTMedic"] = False
    assert choose(full, BAD).done == 2
    assert avoided(job) == [OTHER] and BAD not in avoided(held)
    choose(full, OTHER)
    full.run(MINUTE)
    assert [repr(each.lookup("Requirements")) for each in (job, held)] == [before] * 2
    assert [kind for kind, _ in full.actions(job)] == ["avoid", "avoid", "clear", "clear"]


def test_an_avoidance_is_one_action_and_undo_names_the_way_back_and_goes_no_further(full):
    job = full.submit(QUICK)
    full.run(10)
    full.by_hand("hold", job)
    full.run(10)
    choose(full, BAD, HOUR)
    later = full.submit(QUICK)
    full.run(10)
    (action,) = {full.journal(each)[-1].action_id for each in (job, later)}
    for id in (None, action):
        with pytest.raises(HtmedicError, match=f"run htmedic nodes clear {BAD}"):
            action_to_undo(full.controller.reader, id, "operator")
    full.by_hand("release", job)
    full.submit(QUICK)
    full.run(10)
    assert action_to_undo(full.controller.reader, None, "operator").decision.kind == "release"


def test_a_job_whose_requirements_are_replaced_is_steered_anew(full):
    job = full.submit(QUICK)
    full.run(10)
    choose(full, BAD, HOUR)
    full.schedd.edit("true", "Requirements", "TARGET.Cpus > 0")
    full.run(20 * MINUTE)
    assert avoided(job) == [BAD] and "TARGET.Cpus > 0" in repr(job.lookup("Requirements"))


def test_avoiding_again_replaces_the_end(full):
    job = full.submit(QUICK)
    full.run(10)
    choose(full, BAD, 24 * HOUR)
    shorter = choose(full, BAD, HOUR)
    assert avoided_nodes(job) == ((BAD, shorter.until),)


def test_what_one_round_cannot_hold_is_left_to_the_controller(full, monkeypatch):
    monkeypatch.setattr(choosing_nodes, "JOBS_A_ROUND", 2)
    jobs = full.submit([QUICK] * 5)
    full.run(10)
    for for_s, nodes in ((HOUR, [BAD]), (None, [])):
        change = choose(full, BAD, for_s)
        assert (change.count, change.done) == (5, 2) and "the other 3 jobs" in change.summary[-1]
        full.run(20)
        assert list(map(avoided, jobs)) == [nodes] * 5


def test_a_schedd_that_refuses_is_told_of_and_asked_ever_less_often(full):
    job = full.submit(QUICK)
    full.run(10)
    full.controller.hook = lambda _method, _call: 0
    change = choose(full, BAD, HOUR)
    assert change.failed == 1 and "did not apply it" in change.warnings[0]
    full.run(2 * MINUTE)
    assert full.actions(job) == [("avoid", "failed")] * 3
    full.controller.hook = lambda _method, call: call()
    full.run(3 * MINUTE)
    assert avoided(job) == [BAD]


def test_jobs_outside_the_policys_scope_are_left(busy_pool):
    pool = busy_pool('[scope]\nowners = ["alice"]\n', slots=0)
    own, other = pool.submit(QUICK), pool.submit(QUICK, Owner="bob")
    pool.run(10)
    change = choose(pool, BAD, HOUR)
    pool.run(MINUTE)
    assert (change.count, avoided(own), avoided(other)) == (1, [BAD], []) and "scope" in change.warnings[0]


def test_the_operator_is_warned_of_jobs_that_would_have_no_node(busy_pool):
    pool = busy_pool(nodes=2, slots=0)
    pinned, _ = pool.submit(QUICK), pool.submit(QUICK)
    pinned["Requirements"] = classad2.ExprTree(f'TARGET.Machine == "{BAD}"')
    pool.run(10)
    assert choose(pool, BAD, HOUR).warnings == [
        f"Jobs such as {pool.schedd.name}#1.0 fit no other node, and will wait until the end."
    ]
    assert "#1.0 fit no other node" in choose(pool, BAD, 2 * HOUR, dry_run=True).warnings[0]
    assert "no other node" in choose(pool, OTHER, HOUR, dry_run=True).warnings[0]


def test_a_name_that_would_be_read_as_an_expression_is_refused(full):
    with pytest.raises(HtmedicError, match="not a host's name"):
        choose(full, 'x" || true', HOUR)


def test_a_black_holes_banner_counts_every_job_so_far_and_its_page_says_how_they_ended(busy_pool):
    pool, _ = black_hole(busy_pool, JobMaxRetries=50)
    pool.machines[0].slots, first = 6, suspects(pool.controller.reader).suspects[0].harmed
    pool.drain()
    harmed = len({id(stay.ad) for stay in pool.stays if stay.ending == "black hole"})
    node = node_view(pool.controller.reader, "node0")
    (suspect,) = node.suspects
    assert first < harmed == suspect.harmed == jobs_view(pool.controller.reader, Selection(**suspect.filters)).total
    assert suspect.reason.startswith(f"{harmed} jobs have failed there")
    assert sum(node.harmed.values()) == harmed and node.harmed["completed"] > 0
    assert node.failures[0].what == "exit code 127"


def test_clearing_takes_back_a_rules_steering_and_only_new_failures_raise_the_suspicion_again(busy_pool):
    pool, jobs = black_hole(busy_pool, rule(name="black-hole"))
    choose(pool, OTHER, HOUR)
    pool.run(10)
    assert avoided(jobs[-1]) == [BAD, OTHER]
    pool.machines[0].fails_jobs = None
    choose(pool, BAD)
    assert avoided(jobs[-1]) == [OTHER]
    pool.run(MINUTE)
    pool.restart()
    pool.drain()
    assert suspects(pool.controller.reader).suspects == []
    assert any(stay.machine.name == BAD and stay.ending == "exited" for stay in pool.stays)

    pool.machines[0].fails_jobs = "exit"
    pool.submit([QUICK] * 80, JobBatchName="b")
    pool.run_until(lambda: suspects(pool.controller.reader).suspects, HOUR)


def test_failures_from_before_a_clearing_do_not_add_to_those_after_it(busy_pool):
    pool = busy_pool(slots=0)
    bad, sound = pool.machines[:2]
    bad.fails_jobs = "exit"

    def four_fail_while_siblings_do_well():
        bad.slots, sound.slots = 4, 40
        pool.submit([QUICK] * 44, JobBatchName="b")
        pool.drain()
        return [each.node for each in suspects(pool.controller.reader).suspects]

    assert four_fail_while_siblings_do_well() == []
    choose(pool, BAD)
    assert four_fail_while_siblings_do_well() == []
    assert four_fail_while_siblings_do_well() == [BAD]
