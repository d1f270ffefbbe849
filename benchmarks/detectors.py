"""Precision and recall of the detectors over a simulated day: python -m benchmarks.detectors [--seeds N...] [--json]

The controller's own trackers, rules and store run in virtual time against 24 simulated nodes, half of them with cgroup v1
counters, with every threshold at its default. Faults are planted among healthy jobs that resemble them. The figures show
how the detectors do on these models of jobs, and not on any real pool.
"""

import argparse
import json
import math
import random
from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial

from benchmarks.interrupting import run_tidily
from htmedic.diagnosis.detectors import DETECTORS
from htmedic.pool.ads import IDLE, RUNNING
from htmedic.schedd.queue import Verb
from htmedic.store.database import select
from tests.support.busy_pool import BusyPool, Program
from tests.support.policies import rule
from tests.support.virtual_pool import HOUR, MINUTE, local_id

POLICY = rule(name="siblings") + rule(name="black-hole") + rule(name="stalled", action="hold")
NODES, SLOTS = 24, 8
SUBMITTING_S = 20 * HOUR  # the rest of the day lets the last faults show themselves


def settling(peak_mb, within_s):
    return lambda age_s: peak_mb * min(1, age_s / within_s)


def stops_at(when_s, then=0.0, until_s=math.inf, cores=0.95):
    return lambda age_s: then if when_s <= age_s < until_s else cores


class Day:
    """Programs with a label have that fault. The others are healthy."""

    def __init__(self, pool, seed, scale):
        self.pool, self.dice = pool, random.Random(seed)
        self.jobs = {}  # each job's program
        self.undersized = set()  # clusters
        self.bad_nodes = {"black_hole": [], "short_of_memory": []}
        self._plan = []
        batches = {
            self.ordinary: 62, self.heavy_on_cache: 8, self.with_outliers: 10, self.flaky: 8, self.fails_everywhere: 4,
            self.fails_from_halfway: 4, self.too_small: 8, self.with_faults: 12, self.look_alikes: 10, self.ramps: 6,
            self.wrong_cores: 6,
        }  # fmt: skip
        for make, count in batches.items():
            for _ in range(math.ceil(count * scale)):
                self._at(self.dice.uniform(0, SUBMITTING_S * scale), make)
        machines = self.dice.sample(pool.machines, 12)
        exits, holds, transfers = (partial(self.black_hole, how) for how in ("exit", "hold", "transfer"))
        episodes = [exits, self.shortage, holds, transfers, self.shortage, exits, holds, self.shortage, transfers]
        episodes = episodes[: math.ceil(len(episodes) * scale)]
        for number, episode in enumerate(episodes):
            self._at((number + 0.5) / len(episodes) * SUBMITTING_S * scale, partial(episode, machines.pop()))
        for machine in machines[:2]:  # its agent is cut off
            start_s = self.dice.uniform(0, SUBMITTING_S * scale)
            self._at(start_s, partial(setattr, machine, "reports", False))
            self._at(start_s + 2 * HOUR, partial(setattr, machine, "reports", True))
        for _ in range(math.ceil(20 * scale)):
            self._at(self.dice.uniform(0, SUBMITTING_S * scale), partial(self._kill_one, None))

    def play(self, seconds):
        for minute in range(int(seconds // MINUTE)):
            due = [step for when, step in self._plan if when <= self.pool.clock.now]
            self._plan = [each for each in self._plan if each[0] > self.pool.clock.now]
            for step in due:
                step()
            if minute % 60 == 0:  # owners give up on their held jobs
                old = f"JobStatus == 5 && EnteredCurrentStatus < {self.pool.clock.now - HOUR}"
                self.pool.schedd.act(Verb.REMOVE, old, "via condor_rm")
            self.pool.run(MINUTE)

    def _at(self, after_s, step):
        self._plan.append((self.pool.clock.now + after_s, step))

    def _submit(self, programs, request_mb, **attributes):
        attributes |= {"Owner": f"user{self.dice.randrange(20)}", "Cmd": f"/bin/program{len(self.jobs)}"}
        ads = self.pool.submit(programs, request_mb, **attributes)
        self.jobs |= dict(zip(map(local_id, ads), programs, strict=True))
        return ads[0]["ClusterId"]

    def _batch(self, count=None, typical_s=None):
        """Healthy programs, and a request that they all fit in."""
        dice = self.dice
        typical_mb, typical_s = dice.choice((400, 900, 1700, 3300)), typical_s or dice.uniform(3, 24) * MINUTE
        programs = [
            Program(
                typical_s * dice.lognormvariate(0, 0.3),
                settling(typical_mb * dice.uniform(0.8, 1.15), typical_s * dice.uniform(0.05, 0.9)),
                dice.uniform(0.7, 1.1),
            )
            for _ in range(count or dice.randint(40, 150))
        ]
        return programs, int(typical_mb * dice.uniform(1.2, 2.5))

    def ordinary(self):
        self._submit(*self._batch(), **self.dice.choice(({}, {"JobMaxRetries": 2})))

    def heavy_on_cache(self):
        programs, request_mb = self._batch()
        self._submit([replace(each, fills_cache=True, io_kib_s=20_000) for each in programs], request_mb)

    def with_outliers(self):
        programs, request_mb = self._batch(self.dice.randint(100, 150))
        for each in self.dice.sample(programs, self.dice.randint(1, 4)):
            spike_s, spike_mb = each.seconds * self.dice.uniform(0.1, 0.9), request_mb * self.dice.uniform(1.4, 3)
            each.memory_mb, each.label = stops_at(spike_s, spike_mb, cores=request_mb / 2), "outlier"
        self._submit(programs, request_mb)

    def flaky(self):
        programs, request_mb = self._batch()
        for each in self.dice.sample(programs, int(len(programs) * self.dice.uniform(0.1, 0.5))):
            each.seconds, each.exit_code = self.dice.uniform(5, 60), 1
        self._submit(programs, request_mb)

    def fails_everywhere(self):
        programs, request_mb = self._batch()
        self._submit([replace(each, seconds=10, exit_code=1) for each in programs], request_mb)

    def fails_from_halfway(self):
        """A server that the whole batch needs goes down."""
        programs, request_mb = self._batch(300, 3 * MINUTE)
        self._submit(programs[:200] + [replace(each, seconds=10, exit_code=1) for each in programs[200:]], request_mb)

    def too_small(self):
        """More than the pool can start at once, or there would be no sibling left to size."""
        programs, request_mb = self._batch(self.dice.randint(400, 500), self.dice.uniform(2, 6) * MINUTE)
        programs = [replace(each, label="undersized") for each in programs]
        self.undersized.add(self._submit(programs, int(request_mb / self.dice.uniform(3, 6))))

    def with_faults(self):
        dice = self.dice
        programs, request_mb = self._batch()
        leaking, *stalling = dice.sample(programs, 3)
        for each in stalling:  # some still wake for a timer
            each.cores = stops_at(dice.uniform(0, each.seconds), dice.choice((0, 0, 0.0002)))
            each.seconds, each.label = math.inf, "stalled"
        leaking.seconds, leaking.memory_mb, leaking.label = math.inf, self._leak(request_mb), "leak"
        self._submit(programs, request_mb)
        self._submit([Program(math.inf, self._leak(1024), label="leak")], 1024)

    def _leak(self, request_mb):
        start_mb, rate = request_mb * self.dice.uniform(0.1, 0.5), request_mb / self.dice.uniform(5 * MINUTE, HOUR / 2)
        period_s = self.dice.uniform(30, 150)
        return self.dice.choice(
            (
                lambda age_s: start_mb + rate * age_s,
                lambda age_s: start_mb + rate * (age_s - age_s % period_s),  # a step for each input
                lambda age_s: start_mb + rate * age_s + 0.1 * request_mb * (age_s % period_s) / period_s,  # collected
            )
        )

    def ramps(self):
        """They grow until they end, as a leak does, and need up to five times their request."""
        for count in (1, 1, 6):
            seconds, need_mb = self.dice.uniform(10, 60) * MINUTE, 1024 * self.dice.uniform(1.2, 5)
            programs = [Program(seconds, settling(need_mb, seconds), label="undersized")] * count
            self._submit(programs, 1024)

    def look_alikes(self):
        long = Program(self.dice.uniform(1.6, 2.2) * HOUR)
        pause = (10 * MINUTE, 85 * MINUTE)
        alike = (
            (replace(long, cores=0.0001, io_kib_s=500), {}),  # copies files
            (replace(long, cores=stops_at(300, until_s=300 + self.dice.uniform(30, 55) * MINUTE)), {}),  # naps
            (replace(long, cores=lambda age_s: 0.5 * (age_s % 1200 < 10)), {}),  # wakes now and then
            (replace(long, suspended=pause), {}),
            (replace(long, transferring=pause), {}),
            (replace(long, cores=0), {"RequestGPUs": 1}),
            (replace(long, cores=6), {"RequestGPUs": 1}),
            (replace(long, cores=stops_at(0, 1, 35 * MINUTE, cores=7.5)), {"RequestCpus": 8}),  # starts on one core
            (replace(long, cores=stops_at(600, 4, 20 * MINUTE)), {}),  # a parallel burst
            (replace(long, memory_mb=settling(1000, long.seconds)), {}),  # grows all its life, and fits
        )
        for program, attributes in alike:
            self._submit([program], 1024, **attributes)

    def wrong_cores(self):
        seconds = self.dice.uniform(1.2, 1.6) * HOUR
        self._submit([Program(seconds, cores=self.dice.uniform(2, 8), label="extra_cores") for _ in range(3)], 1024)
        idle = [Program(seconds, cores=self.dice.uniform(0.5, 2), label="idle_cores") for _ in range(3)]
        self._submit(idle, 1024, RequestCpus=8)

    def black_hole(self, how, machine):
        machine.fails_jobs, lasts_s = how, self.dice.uniform(1, 1.8) * HOUR
        self.bad_nodes["black_hole"].append(machine.name)
        self._at(lasts_s, partial(setattr, machine, "fails_jobs", None))

    def shortage(self, machine):
        self.bad_nodes["short_of_memory"].append(machine.name)
        for _ in range(12):
            self._at(self.dice.uniform(0, 40 * MINUTE), partial(self._kill_one, machine))

    def _kill_one(self, machine):
        if stays := (machine or self.dice.choice(self.pool.machines)).stays:
            self.dice.choice(stays).doomed = True


def _died_in_a_hole(last_stay):
    """Then its own fault may never have had the chance to show."""
    return last_stay.ending == "black hole" and last_stay.ad["JobStatus"] not in (IDLE, RUNNING)


def score(day):
    """For each detector, what was planted and what was found; and the healthy jobs that were touched."""
    pool = day.pool
    attempts = list(
        select(
            pool.controller.db, "SELECT cluster, proc, started, verdict FROM attempts JOIN jobs ON jobs.serial = job"
        )
    )
    journal = list(select(pool.controller.db, "SELECT * FROM journal WHERE kind != 'none'"))
    planted, found = defaultdict(set), defaultdict(set)
    for stay in pool.stays:
        if name := {"outgrew": "own_limit", "victim": "victim"}.get(stay.ending):
            planted[name].add((*local_id(stay.ad), stay.started))
    for row in attempts:
        if row["verdict"] in ("own_limit", "leak", "victim"):
            found["victim" if row["verdict"] == "victim" else "own_limit"].add(row[:3])
        if row["verdict"] == "leak":
            found["leak"].add((row["cluster"], row["proc"]))
    ran = {(row["cluster"], row["proc"]) for row in attempts}
    swallowed = {job for job, stay in {local_id(each.ad): each for each in pool.stays}.items() if _died_in_a_hole(stay)}
    for job, program in day.jobs.items():
        if program.label in ("leak", "stalled", "extra_cores", "idle_cores") and job not in swallowed:
            planted[program.label].add(job)
    planted["undersized_batch"] = day.undersized
    for row in journal:
        job = row["cluster"], row["proc"]
        if row["rule"] == "siblings" and (row["cluster"] in day.undersized or day.jobs[job].label != "undersized"):
            found["undersized_batch"].add(row["cluster"])
        if (code := json.loads(row["reason_codes"])[0][0]) in DETECTORS:
            found[code].add(job)
    for kind, names in day.bad_nodes.items():
        planted[kind] = set(names)
    for suspect in pool.controller.engine.pool.suspects.values():
        found[suspect.kind].add(suspect.node)

    unlucky = {local_id(stay.ad) for stay in pool.stays if stay.ending in ("victim", "black hole")}
    healthy = {job for job, program in day.jobs.items() if not program.label} - unlucky
    bad_nodes = planted["black_hole"] | planted["short_of_memory"]
    steered, touched = set(), set()
    for row in journal:
        rightly = row["kind"] == "avoid" and {node for node, _ in json.loads(row["avoid"])} <= bad_nodes
        (steered if rightly else touched).add((row["cluster"], row["proc"]))
    names = "own_limit victim leak undersized_batch stalled extra_cores idle_cores black_hole short_of_memory".split()
    return {
        "jobs": len(ran),
        "healthy": len(healthy & ran),
        "healthy_acted_on": len(healthy & touched),
        "healthy_steered_from_bad_nodes": len(healthy & steered),
        "detectors": {
            name: {"planted": len(planted[name]), "found": len(found[name]), "right": len(planted[name] & found[name])}
            for name in names
        },
    }


def simulate(seed, scale=1.0):
    """A `scale` below 1 gives a shorter day at the same load."""
    with BusyPool(POLICY, nodes=NODES, slots=SLOTS) as pool:
        day = Day(pool, seed, scale)
        day.play(SUBMITTING_S * scale + 24 * HOUR - SUBMITTING_S)
        return score(day)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--seeds", type=int, nargs="+", default=[1], metavar="N", help="a day for each; they are summed"
    )
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    totals, detectors = Counter(), defaultdict(Counter)
    for result in map(simulate, options.seeds):
        for name, counts in result.pop("detectors").items():
            detectors[name].update(counts)
        totals.update(result)
    if options.json:
        print(json.dumps({"simulated": True, "days": len(options.seeds), **totals, "detectors": detectors}))
        return
    print(f"Simulated: {totals['jobs']:,} jobs in {24 * len(options.seeds)} hours on {NODES} nodes.\n")
    print(f"{'':18}{'planted':>8}{'found':>8}{'right':>8}{'precision':>11}{'recall':>8}")
    for name, counts in detectors.items():
        planted, found, right = counts["planted"], counts["found"], counts["right"]
        precision, recall = (f"{right / whole:.1%}" if whole else "-" for whole in (found, planted))
        print(f"{name:18}{planted:8,}{found:8,}{right:8,}{precision:>11}{recall:>8}")
    print(
        f"\nOf {totals['healthy']:,} healthy jobs, {totals['healthy_acted_on']:,} were acted on or advised about, and "
        f"{totals['healthy_steered_from_bad_nodes']:,} were only steered away from nodes that were faulty."
    )


if __name__ == "__main__":
    run_tidily(main)
