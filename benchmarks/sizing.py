"""Scores the controller's memory sizing against three other rules: python -m benchmarks.sizing [TRACE.csv] [--json]

Jobs run in order on 200 slots, with requests rounded up to 128 MB. Jobs of one category are siblings. A job over its
limit is killed half-way and retried. A rule learns a peak only when that job finishes, and from a kill only the limit.
Waste is the share of reserved memory-time that was not needed. In `under`, owners ask for half their category's median;
in `over`, for twice its maximum.

A trace has the columns category, memory (MB) and wall_time (s). Without one, simulated workloads are scored.
"""

import argparse
import bisect
import csv
import heapq
import json
import math
import random
import statistics
from collections import Counter, defaultdict, deque

from benchmarks.interrupting import run_tidily
from htmedic.diagnosis.needs import Requests, Running, need_after_kill, need_of
from htmedic.diagnosis.siblings import size_by
from htmedic.policy.parsing import parse_policy
from htmedic.policy.siblings import size_to_ask
from htmedic.policy.sizing import after_a_kill
from htmedic.pool.lesson import Lesson

SLOTS = 200
QUANTUM_MB = 128


def slot_size(mb):
    return QUANTUM_MB * max(1, math.ceil(mb / QUANTUM_MB))


class SiblingSizing:
    """The rules `siblings`, with lowering on, and `memory`, without their ceiling and their limits on attempts.

    The controller knows which job has ended, and so which earlier kill that settles. Here it has to be guessed.
    """

    def __init__(self):
        self._factor = next(rule.factor for rule in parse_policy().rule if rule.name == "memory")
        self._lessons = defaultdict(Lesson)
        self._asked = {}
        self._running = Counter()
        self._retries = defaultdict(list)  # under way, oldest first: the limit that killed the job, and its new one

    def first(self, category, request):
        asked = self._asked[category] = math.ceil(request)
        need = need_of(self._lessons[category], Requests(asked), QUANTUM_MB, Running(self._running[category]))
        self._running[category] += 1
        return size_to_ask(asked, asked, size_by(need, asked), lower=True, step_mb=QUANTUM_MB) or asked

    def retry(self, category, limit):
        lesson, limit = self._lessons[category], math.ceil(limit)
        lesson.killed(limit, self._settle(category, lambda _, given: given == limit))
        asked, others = self._asked.get(category, limit), Running(max(0, self._running[category] - 1))
        advised = size_by(need_after_kill(lesson, limit, Requests(asked), others), asked)
        wanted = after_a_kill(limit, self._factor, advised=advised or 0)
        self._retries[category].append((limit, slot_size(wanted)))
        return wanted

    def finished(self, category, peak):
        self._running[category] -= 1
        killed_at = self._settle(category, lambda killed, given: killed < peak <= given)
        self._lessons[category].completed(peak, peak, killed_at_mb=killed_at)

    def _settle(self, category, could_be):
        retries = self._retries[category]
        return next((retries.pop(place)[0] for place, retry in enumerate(retries) if could_be(*retry)), None)


def make_rule():
    return SiblingSizing()


class Multiply:
    """Start at the owner's request and multiply after each kill."""

    def __init__(self, factor):
        self.factor = factor

    def first(self, category, request):
        return request

    def retry(self, category, limit):
        return limit * self.factor

    def finished(self, category, peak):
        pass


class Percentile(Multiply):
    """Kubernetes VPA's constants: the 90th percentile of finished siblings plus 15%, and x1.2 after a kill."""

    def __init__(self):
        super().__init__(1.2)
        self.peaks = defaultdict(list)

    def first(self, category, request):
        peaks = self.peaks[category]
        return peaks[int(0.9 * len(peaks))] * 1.15 if peaks else request

    def finished(self, category, peak):
        bisect.insort(self.peaks[category], peak)


RULES = {"htmedic": make_rule, "x1.5": lambda: Multiply(1.5), "x3": lambda: Multiply(3), "percentile": Percentile}


def replay(jobs, requests, rule):
    waiting = deque((index, None) for index in range(len(jobs)))
    running = []
    now = reserved = 0.0
    kills = 0
    while waiting or running:
        while waiting and len(running) < SLOTS:
            index, failed_at = waiting.popleft()
            category, peak, wall = jobs[index]
            wanted = rule.retry(category, failed_at) if failed_at else rule.first(category, requests[category])
            limit = slot_size(wanted)
            lasts = wall if peak <= limit else wall / 2
            reserved += limit * lasts
            heapq.heappush(running, (now + lasts, index, limit))
        now, index, limit = heapq.heappop(running)
        category, peak, _ = jobs[index]
        if peak <= limit:
            rule.finished(category, peak)
        else:
            kills += 1
            waiting.appendleft((index, limit))
    needed = sum(peak * wall for _, peak, wall in jobs)
    return {"kills": kills, "waste": round(1 - needed / reserved, 4)}


def scenarios(jobs):
    peaks = defaultdict(list)
    for category, peak, _ in jobs:
        peaks[category].append(peak)
    return {
        "under": {category: statistics.median(values) / 2 for category, values in peaks.items()},
        "over": {category: max(values) * 2 for category, values in peaks.items()},
    }


def load(path):
    with open(path, newline="", encoding="utf-8-sig") as stream:
        rows = [(row["category"], float(row["memory"]), float(row["wall_time"])) for row in csv.DictReader(stream)]
    return [row for row in rows if row[1] > 0 and row[2] > 0]


def two_peaks(large_share, small_mb, large_mb):
    return lambda dice, _: (large_mb if dice.random() < large_share else small_mb) * dice.gauss(1, 0.05)


# A job's peak in MB, from a source of chance and how far through the workload it comes, 0 to 1.
SHAPES = {
    "narrow": lambda dice, _: dice.gauss(1800, 90),
    "long tail": lambda dice, _: 1500 * dice.lognormvariate(0, 0.5),
    "rare giants": lambda dice, _: dice.gauss(1000, 60) * (8 if dice.random() < 0.01 else 1),
    "two peaks": lambda dice, _: dice.gauss(4000, 250) if dice.random() < 0.3 else dice.gauss(900, 70),
    "drifts up": lambda dice, through: (1000 + 3000 * through) * dice.gauss(1, 0.06),
    "drifts down": lambda dice, through: (4000 - 3000 * through) * dice.gauss(1, 0.06),
    "steps up and down": lambda dice, through: (3500 if 1 / 3 < through < 2 / 3 else 1200) * dice.gauss(1, 0.06),
    "creeps up": lambda dice, through: (2000 + 600 * through) * dice.gauss(1, 0.04),
    "doubles": lambda dice, through: (1000 + 1000 * through) * dice.gauss(1, 0.03),
    "grows tenfold": lambda dice, through: 500 * 10**through * dice.gauss(1, 0.05),
    "drifts up, noisy": lambda dice, through: (1000 + 3000 * through) * dice.lognormvariate(0, 0.2),
    "drifts up, exact": lambda dice, through: (600 + 1200 * through) * dice.gauss(1, 0.01),
    "waves": lambda dice, through: (2500 + 1000 * math.sin(4 * math.pi * through)) * dice.gauss(1, 0.05),
    "stairs": lambda dice, through: (1000 + 500 * int(5 * through)) * dice.gauss(1, 0.04),
    "two peaks, 5%": two_peaks(0.05, 1000, 3000),
    "two peaks, 12%": two_peaks(0.12, 500, 6000),
    "two peaks, close": two_peaks(0.2, 2000, 3000),
    "two peaks, even": two_peaks(0.5, 300, 1500),
    "two peaks, 80%": two_peaks(0.8, 1000, 8000),
    "two peaks, drifting": lambda dice, through: two_peaks(0.3, 800, 2400)(dice, through) * (1 + through),
}


def simulated(shape, count=10_000, seed=1):
    dice = random.Random(seed)
    return [(shape, SHAPES[shape](dice, n / count), 1800 * dice.lognormvariate(0, 0.4)) for n in range(count)]


def score(jobs):
    return {
        scenario: {name: replay(jobs, requests, make()) for name, make in RULES.items()}
        for scenario, requests in scenarios(jobs).items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("trace", nargs="?")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    try:
        workloads = {"trace": load(options.trace)} if options.trace else {name: simulated(name) for name in SHAPES}
    except (OSError, KeyError, TypeError, ValueError) as error:
        parser.error(f"{options.trace} is not a CSV file with the columns category, memory and wall_time: {error!r}")
    if not all(workloads.values()):
        parser.error(f"{options.trace} has no job with a memory and a wall_time above zero")
    scores = {name: {"jobs": len(jobs), **score(jobs)} for name, jobs in workloads.items()}
    if options.json:
        print(json.dumps({"simulated": not options.trace, "workloads": scores}))
        return
    print(f"{'Kills and waste' + ('' if options.trace else ', simulated'):33}", *(f"{name:>14}" for name in RULES))
    for name, result in scores.items():
        for scenario in ("under", "over"):
            cells = (f"{row['kills']:7,} {row['waste']:6.1%}" for row in result[scenario].values())
            print(f"{name:18} {result['jobs']:8,} {scenario:5}", *cells)


if __name__ == "__main__":
    run_tidily(main)
