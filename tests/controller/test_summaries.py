"""An agent's summaries stand for its samples."""

import msgpack
import pytest

from htmedic.decoding import sweep_for_the_pool
from htmedic.pool.peaks import Peak, peak_of
from htmedic.pool.state import Pool
from htmedic.store.minutes import few_trees
from htmedic_agent.summing_up import RunningSummary
from htmedic_protocol.messages import NodeStatus, Sweep, Tree
from htmedic_protocol.metrics import Sample
from htmedic_protocol.summary import FOLDED

START, MB = 1_800_000_000, 1024


def sample(at_s, mb=100, cpu_s=None, **more):
    figures = {"demand_kib": mb * MB, "known_kib": mb * MB, "bound_kib": mb * MB, "processes": 1, "oom_kills": 0}
    cpu_ms = 1000 * (at_s if cpu_s is None else cpu_s)
    return Sample(1, (START + at_s) * 1000, 0, cpu_ms, 0, limit_kib=512 * MB, limit_hits=0)._replace(**figures | more)


class Link:
    """One run on one node, whose agent sums it up unless it is `older`."""

    def __init__(self, older=False, offset_s=0):
        self.pool, self.older, self.told_at = Pool(), older, []
        self.node = self.pool.node("a")
        self.node.clock_offset_s = offset_s
        self.restart(0)

    def restart(self, at_s):
        self.summary, self.since_ms = RunningSummary(10), None if self.older else (START + at_s) * 1000
        if at_s:
            self.summary.note_a_gap()

    def send(self, *samples):
        for each in samples:
            status = NodeStatus(each.time_ms, "1", 10_000, "v2", watching_since_ms=self.since_ms)
            if self.older:
                fields = [[each._replace(known_kib=None, bound_kib=None)], [], [], status]
            else:
                news = self.summary.take(each, START * 1000, has_exited=False)
                fields = Sweep([each], [], [], status, [self.summary.tell(1)] if news else [])
                self.told_at += [each.time_ms // 1000 - START] * news
            self.pool.take_sweep(self.node, sweep_for_the_pool(msgpack.packb(fields))[0], each.time_ms / 1000)
        return self.node.runs[1]


def test_samples_that_come_with_summaries_are_counted_and_not_read():
    sweep, count = sweep_for_the_pool(msgpack.packb([["not", "samples"], [], ["nor a tree"], None, []]))
    assert (sweep, count) == (Sweep(runs=(), summaries=()), 2)


def test_the_agents_fold_and_the_controllers_give_one_run():
    gpu = {"gpus": 1, "gpus_busy_milli": 500, "gpu_span_ms": 10_000, "gpu_age_ms": 0, "disk_kib": 70}
    life = [sample(at_s, 100 + at_s, **gpu) for at_s in range(0, 400, 10)]
    life.append(sample(400, 0, known_kib=490 * MB, peak_kib=512 * MB, oom_kills=1, limit_hits=9, processes=0))
    new, old = (Link(older, offset_s=100).send(*life) for older in (False, True))
    assert [getattr(new, name) for name in FOLDED] == [getattr(old, name) for name in FOLDED]
    assert (new.slot_use, new.latest[:-1]) == (old.slot_use, old.latest[:-1])
    assert (new.closed, peak_of(new, over=True)) == (START + 500, Peak(512, None, True))


def test_a_steady_job_is_summed_up_once_a_minute_and_a_change_at_once():
    link = Link()
    link.send(*(sample(at_s, 300 if at_s >= 170 else 100) for at_s in range(0, 250, 10)))
    assert link.told_at == [0, 10, 20, 80, 140, 170, 230]


def test_an_old_job_at_work_is_summed_up_every_four_minutes_and_its_node_vouches_for_that_long():
    link = Link()
    run = link.send(*(sample(at_s) for at_s in range(0, 1700, 10)))
    assert link.told_at[-5:] == [860, 920, 980, 1220, 1460]
    assert link.node.fresh_until(run, run.latest.sampled) == START + 1690 + 35
    link.node.status = link.node.status._replace(time_ms=(START + 3000) * 1000)  # its summaries were lost
    assert link.node.fresh_until(run, run.latest.sampled) == START + 1460 + 240 + 35


def test_an_old_job_that_stops_is_reported_at_once_and_then_each_minute():
    link = Link()
    run = link.send(*(sample(at_s, cpu_s=min(at_s, 1250)) for at_s in range(0, 1450, 10)))
    assert link.told_at[-5:] == [1220, 1260, 1320, 1380, 1440] and 120 <= run.quiet_s() <= 190


@pytest.mark.parametrize("more", [{"cpu_s": 0}, {"gpus": 1, "gpus_busy_milli": 0, "gpu_span_ms": 1, "gpu_age_ms": 0}])
def test_an_old_job_that_is_quiet_or_has_a_gpu_is_summed_up_each_minute(more):
    link = Link()
    link.send(*(sample(at_s, **more) for at_s in range(0, 1300, 10)))
    assert link.told_at[-3:] == [1160, 1220, 1280]


def test_a_quiet_job_that_stirs_is_reported_at_once():
    link = Link()
    run = link.send(*(sample(at_s, cpu_s=0) for at_s in range(0, 330, 10)))
    assert run.quiet_s() >= 260 and link.node.fresh_until(run, run.latest.sampled) == START + 320 + 35
    assert link.send(sample(330, cpu_s=0, cpu_system_ms=20)).quiet_s() == 0


def test_what_was_known_before_the_agent_restarted_is_kept():
    link, gpu = Link(), {"gpus": 1, "gpu_span_ms": 10_000, "gpu_age_ms": 0}
    link.send(*(sample(at_s, 400, gpus_busy_milli=1000, **gpu) for at_s in (0, 10, 20)))
    link.restart(at_s=60)
    run = link.send(*(sample(at_s, 50, bound_kib=450 * MB, gpus_busy_milli=0, **gpu) for at_s in (60, 120, 180)))
    assert peak_of(run, over=False) == Peak(400, 450, False)
    assert (run.slot_use.mean_gpus_busy, len(run.curve)) == (0.5, 6 * 12)
    assert (link.node.unwatched_from, link.node.unwatched_until) == (START + 20, START + 60)


def test_a_quick_restart_is_no_gap_on_the_node():
    link = Link()
    link.send(sample(0), sample(10))
    link.restart(at_s=13)
    link.send(sample(20))
    assert link.node.last_gap is None


def test_an_older_agents_range_reaches_to_the_kernels_peak_and_its_gaps_are_seen():
    link = Link(older=True)
    run = link.send(sample(0, 20, peak_kib=20 * MB), sample(10, 20, peak_kib=300 * MB))
    assert (peak_of(run, over=False), peak_of(run, over=True)) == (Peak(20, 300, True), Peak(20, None, False))
    link.send(sample(50, 0, peak_kib=310 * MB, processes=0))
    assert (peak_of(run, over=True), link.node.last_gap) == (Peak(20, 310, False), START + 50)


@pytest.mark.parametrize("curve", [b"short", b"\xff" * 12, bytes(12 * 17)])
def test_a_summary_with_an_unsound_curve_is_refused(curve):
    link = Link()
    link.send(sample(0))
    with pytest.raises(ValueError, match="unsound"):
        sweep_for_the_pool(msgpack.packb(Sweep(summaries=[link.summary.tell(1)._replace(curve=curve)])))


def test_the_trees_of_a_peak_and_of_a_kill_outlast_roll_up():
    trees = [Tree(1, at_s * 1000, 0, msgpack.packb([]), keep=at_s in (10, 20, 40)) for at_s in range(0, 60, 10)]
    assert [tree.time_ms for tree in few_trees(trees)] == [20_000, 40_000, 50_000]
