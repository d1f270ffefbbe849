"""How long each page of the console takes with 500,000 simulated jobs, while ingest goes on.

A simulated fleet runs 100 jobs a node under the real controller. The other jobs are put in the store beforehand: a week
of finished ones, and idle and held ones, with their journal. Each page is asked for in turn, as HTML, over HTTP.
"""

import argparse
import json
import os
import random
import tempfile
import threading
import time
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.fleet import sweeps
from benchmarks.fleet.rig import Fleet
from benchmarks.fleet.shard import Load
from benchmarks.fleet.visitors import PAGES, Waits, browse, print_waits
from benchmarks.interrupting import run_tidily
from benchmarks.measuring import percentile
from htmedic.diagnosis.evidence import Evidence
from htmedic.diagnosis.failures import by_its_end
from htmedic.diagnosis.findings import finding
from htmedic.diagnosis.holds import classify
from htmedic.policy.decisions import Decision, Kind, Outcome
from htmedic.policy.orders import Order
from htmedic.pool.ads import HELD, JobAd
from htmedic.pool.changes import Changes
from htmedic.pool.inspections import Inspection
from htmedic.pool.jobs import Attempt, Ending, Job, Reviewed, State
from htmedic.pool.nodes import Run
from htmedic.pool.usage import usage_of
from htmedic.simulator.schedd import USER_DOMAIN
from htmedic.store.database import open_store
from htmedic.store.history import HistoryWriter
from htmedic.store.journal import Journal
from htmedic.store.state import StateStore
from htmedic.store.trends import add_point
from htmedic_protocol.summary import Latest, pack
from tests.support.waiting import wait_for

SLOTS = 100
_WEEK_S, _DAY_S, _CLUSTER_SIZE, _OWNERS = 7 * 86400, 86400, 250, 200
_STATES = {State.COMPLETED: 66, State.FAILED: 5, State.REMOVED: 2, State.IDLE: 23, State.HELD: 4}
_HOLDS = [
    (34, 102, "Error from slot1_{0}@n{0}.example: Job has gone over cgroup memory limit of 2048 megabytes."),
    (
        13,
        110,
        "Transfer input files failure at execution point slot1_{0}@n{0}.example: connection timed out",
    ),
    (
        12,
        2,
        "Transfer output files failure: reading from file /execute/dir_{0}/out.root: (errno 2) No such file",
    ),
    (1, 0, "via condor_hold (by user user{0})"),
]
_STORED_PAGES = ["/jobs/old0.example/1.0", "/batch?name=big", "/batch?dag=7&schedd=old0.example"]  # from `fill`


def stored_job(serial: int, cluster: int, proc: int, made: float, nodes: int, changes: Changes) -> Job:
    """The first owner has a tenth of the jobs, half of them in one batch."""
    state = random.choices([*_STATES], [*_STATES.values()])[0]
    owner = "ap{:02}user{}".format(*divmod(0 if cluster % 10 == 0 else cluster % _OWNERS, 10))
    job = Job(f"old{cluster % 4}.example", cluster, proc, serial, int(made), state, made + 600, int(made), owner=owner)
    job.batch, job.command = "big" if cluster % 20 == 0 else f"batch-{cluster // 4}", f"/home/{owner}/run.sh"
    job.user, job.request_cpus, job.request_memory_mb = f"{owner}@{USER_DOMAIN}", 1, 1024 << cluster % 3
    if cluster % 100 == 4:
        job.dag_id, job.dag_node = 7, f"step{serial}"
    if state is State.HELD:
        job.hold_code, job.hold_subcode, reason = random.choice(_HOLDS)
        job.reason, job.holds = reason.format(random.randrange(nodes)), 1
        job.diagnosis = classify(job.hold)
        job.problem = job.diagnosis.cause
    elif state is State.FAILED:
        job.exit_code = random.choice([1, 1, 127, 137, 139])
        job.problem = by_its_end(job.exit_code, None).code
    elif state is State.IDLE:
        job.problem = "pool_busy" if cluster % 16 else "never_matches"
    if state is not State.IDLE:
        node, ended = f"n{random.randrange(nodes)}.example", made + random.uniform(60, 600)
        attempt = Attempt(
            0, made, node, f"slot1_1@{node}", ended=ended, ending=Ending(state), run=serial, review=Reviewed.MEASURED
        )
        run = Run(node, serial, made, made, ended, ended=ended, saw_end=True)
        peak_kib = int(random.uniform(300, 1000) * 1024)
        run.packed = pack(
            Latest(
                ended, max_demand_kib=peak_kib, peak_kib=peak_kib, cpu_ms=50_000, known_kib=peak_kib, bound_kib=peak_kib
            )
        )
        job.attempts.append(attempt)
        changes.runs.add(run)
        changes.usage.append(usage_of(job, attempt, run, ended, killed=False))
    changes.jobs.add(job)
    return job


def advice_for(job: Job) -> Order:
    ad = JobAd(job.cluster, job.proc, job.submitted or 0, HELD, int(job.since), job.owner, holds=1)
    outcome = Outcome.ADVISED if job.state is State.HELD else Outcome.DONE
    decision = Decision(Kind.RELEASE, outcome, (finding("hold", hold="transfer"),), rule="transient")
    return Order(
        job.schedd, Inspection(ad), job.id, decision, Evidence(findings=[finding("held", code=1, subcode=0, reason="")])
    )


def day_long_job(state_dir: Path, now: float) -> Changes:
    """With a sample every ten seconds, on a node that ran 99 others."""
    began, node = now - _DAY_S - 60, "old.example"
    program = sweeps.Program(began, began)
    runs = [sweeps.Run(f"slot1_{number}@{node}", "old0.example#1.0#1", began, program) for number in range(SLOTS)]
    with closing(HistoryWriter(state_dir / "history")) as writer:
        for number, moment in enumerate(range(int(began), int(now) - 60, sweeps.INTERVAL_S)):
            program.step(moment)
            writer.add(node, sweeps.sweep_body(runs, number, moment * 1000), 0, moment)
        writer.commit()
    job, key = Job("old0.example", 1, 0, 1, int(began), State.COMPLETED, now, owner="user1"), runs[0].info.run
    job.attempts.append(Attempt(0, began, node, ended=now - 60, ending=Ending.COMPLETED, run=key))
    return Changes(jobs={job}, runs={Run(node, key, began, began, now, ended=now - 60, packed=pack(Latest(now - 60)))})


def fill(state_dir: Path, count: int, nodes: int) -> None:
    now, serial = time.time(), 1
    with closing(open_store(state_dir)) as db:
        db.execute("PRAGMA synchronous = OFF")
        store, clusters = StateStore(db), count // _CLUSTER_SIZE
        store.save(day_long_job(state_dir, now), {}, {}, now)
        for number in range(clusters):
            changes, made = Changes(), now - 1500 - _WEEK_S * (1 - number / clusters)
            jobs = [
                stored_job(serial := serial + 1, number + 2, proc, made, nodes, changes)
                for proc in range(_CLUSTER_SIZE)
            ]
            store.save(changes, {}, {}, now)
            Journal(db).write(
                [advice_for(job) for job in jobs if job.state is State.HELD or job.proc % 8 == 0], made + 600
            )
    usage = dict.fromkeys(("measured_jobs", "reserved_mb", "used_mb", "reserved_cores", "used_cores"), 1000)
    for moment in range(int(now) - _WEEK_S, int(now) - 900, 300):
        states = dict.fromkeys(("idle", "running", "suspended", "held"), 1000)
        add_point(state_dir, moment, json.dumps({"time": moment, "jobs": states, "usage": usage}))


def measure(fleet: Fleet, seconds: int) -> None:
    fleet.report()
    started, stop, waits_s = time.time(), threading.Event(), Waits()
    timer = threading.Timer(seconds, stop.set)
    timer.daemon = True
    timer.start()
    browse(fleet, stop, waits_s, [*PAGES, *_STORED_PAGES], pause_s=0.05)
    print_waits(waits_s)
    report, took_s, jobs = fleet.report(), time.time() - started, (fleet.get("status") or {})["jobs"]
    samples, events = (report.counts[name] / took_s for name in ("samples", "events"))
    print(f"SIMULATED: {sum(jobs.values()):,} jobs: " + ", ".join(f"{n:,} {state}" for state, n in jobs.items() if n))
    print(f"Sent meanwhile: {samples:,.0f} samples and {events:,.0f} events a second")
    print(
        f"Acknowledged within {percentile(report.ack_delays_s, 95):.2f} s at p95; {report.counts['behind']} nodes behind"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=500_000)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--seconds", type=int, default=180)
    arguments = parser.parse_args()
    os.environ.setdefault("HTMEDIC_LOG_LEVEL", "warning")
    random.seed(1)
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="htmedic-console-", dir="/var/tmp")))
        fill(folder / "state", max(50_000, arguments.jobs - arguments.nodes * SLOTS), arguments.nodes)
        fleet = Fleet(folder, Load(arguments.nodes, SLOTS), cleanup)
        wait_for(
            lambda: sum(each["in_sync"] for each in (fleet.get("status") or {}).get("schedds", [])) == 20,
            "schedds",
            900,
        )
        time.sleep(60)  # the backlog drains, and new runs are saved more often at first
        measure(fleet, arguments.seconds)


if __name__ == "__main__":
    run_tidily(main)
