"""The controller, a dry run and `holds --policy` drive one engine on one body of evidence, and so give one answer."""

import math

from hypothesis import example, given, settings
from hypothesis import strategies as st

from htmedic.control.clock import read_clock
from htmedic.operations.dry_run import dry_run
from htmedic.operations.fetching_jobs import held_jobs, job_and_its_nodes
from htmedic.operations.remediating import RemediateFlags, remediate, remediation_policy
from htmedic.policy.facts import JobsMatched
from htmedic.policy.trial import WAITS_FOR_A_TRIAL
from htmedic.pool.ads import HELD
from htmedic.store.journal import Journal
from htmedic.views.holds import holds
from htmedic.views.wording.entries import plan
from tests.support.busy_pool import STEP_S, BusyPool, Program
from tests.support.policies import rule
from tests.support.virtual_pool import HOUR, MINUTE, local_id

LEAKS = Program(math.inf, lambda age_s: 100 + 4 * age_s)
WORK = {
    "leaks": [LEAKS],
    "leaks among siblings": [LEAKS, *[Program(60, 300)] * 6],
    "grows beside longer siblings": [Program(900, lambda age_s: 100 + 2 * age_s), *[Program(900, 300)] * 2],
    "is too small, like its siblings": [Program(120, 3000)] * 6,
    "levels off": [Program(HOUR, lambda age_s: 540 * (1 - math.exp(-age_s / 60)))],
    "is beyond every slot": [Program(60, 1e6)],
    "hangs": [Program(math.inf, cores=lambda age_s: float(age_s < 60))],
    "is a victim": [Program(HOUR)],
    "meets a black hole": [Program(30)] * 30,
}
RULES = [
    rule(name="siblings"),
    rule(name="black-hole"),
    rule(name="memory", max_attempts=2, factor=1.5),
    rule(name="transient", backoff=0),
    rule(name="stalled", action="hold", after="5m"),
    rule(name="beyond-repair", after=0),
    rule(name="copy", action="resubmit", cause="memory", owner="u0"),
]
NO_RATES = "[limits]\nper_minute = 0\nper_minute_per_schedd = 0\nper_minute_per_owner = 0\n"


def essence(decision):
    outcome = decision.outcome if decision.kind == "none" else "would be done"
    return decision.rule, decision.kind, outcome, decision.change, decision.reason


def last_decisions(entries):
    return {(each.cluster, each.proc): each.decision for each in entries if each.decision.kind != "avoid"}


@given(
    work=st.lists(st.sampled_from(sorted(WORK)), min_size=1, max_size=3, unique=True),
    rules=st.lists(st.sampled_from(RULES), max_size=4, unique=True),
    acting_min=st.integers(0, 12),
    paused_min=st.integers(2, 12),
    breaker_jobs=st.sampled_from([2, 100]),
)
@example(["leaks"], [], 6, 12, 100)
@example(["is a victim", "is too small, like its siblings"], [RULES[0]], 0, 3, 100)
@example(["hangs"], [RULES[4]], 0, 12, 100)
@settings(max_examples=60)
def test_a_dry_run_says_what_the_controller_then_does(work, rules, acting_min, paused_min, breaker_jobs):
    with BusyPool(f"{NO_RATES}breaker_jobs = {breaker_jobs}\n" + "".join(rules), node_mb=8192) as pool:
        controller = pool.controller
        pool.machines[0].fails_jobs = "transfer" if "meets a black hole" in work else None
        firsts = {name: pool.submit(WORK[name], 512, Owner=f"u{number}")[0] for number, name in enumerate(work)}
        pool.run(acting_min * MINUTE)
        controller.pause()
        pool.run(STEP_S)
        if "is a victim" in firsts and pool.stay_of(firsts["is a victim"]):
            pool.run_short_of_memory(firsts["is a victim"])
        pool.run(paused_min * MINUTE)
        pool.tend(after_s=7)  # nothing runs on, and the last kills get their verdicts
        controller.pause(False)
        controller.note_status()

        queued = {local_id(ad): ad for ad in pool.schedd.jobs.values()}
        held = {key for key, ad in queued.items() if ad["JobStatus"] == HELD}
        foretold = {}
        for key in queued:
            connection = controller.command()
            jobs = controller.run(job_and_its_nodes(connection, "{}.{}".format(*key)))
            reader = dry_run(connection.engine, controller.db, jobs)
            foretold |= last_decisions(Journal(reader.db).entries("pid AND time = ? ORDER BY id", [pool.clock.now]))
        connection = controller.command()
        listed = holds(dry_run(connection.engine, controller.db, controller.run(held_jobs(connection)))).jobs

        decided, judge = {}, controller.engine.judge

        def watched(*arguments):
            orders = judge(*arguments)
            for order in reversed(orders):
                if order.decision.kind != "avoid" and order.decision.reason[0].code != "in_line":
                    decided.setdefault(order.job.ad.local_id, order.decision)
            return []  # or one action would change the evidence for the next

        controller.engine.judge = watched
        controller.drivers.notice_pause()
        controller.engine.take(JobsMatched(pool.schedd.name, set(queued)), read_clock())
        controller.work({pool.schedd.name: []})

        assert held <= decided.keys()
        for key in [key for key, each in decided.items() if each.reason[0].code in WAITS_FOR_A_TRIAL]:
            if foretold[key].kind == "release":  # asked about alone, a job has nobody to take turns with
                foretold[key] = decided[key]
        assert {key: essence(each) for key, each in foretold.items()} == {
            k: essence(each) for k, each in decided.items()
        }
        for key in held:
            assert listed["{}.{}".format(*key)].plan.removeprefix("advises: ") == plan(decided[key], None).removeprefix(
                "advises: "
            )


def test_no_command_raises_a_job_that_the_controller_has_found_to_leak(busy_pool):
    pool = busy_pool(nodes=1)
    job, controller = pool.submit(LEAKS, 512), pool.controller
    pool.drain()
    assert pool.verdicts(job)[-1] == "leak"
    connection = controller.command()
    listed = holds(dry_run(connection.engine, controller.db, controller.run(held_jobs(connection))))
    assert "grows without end" in listed.jobs["1.0"].plan
    assert "grows without end" in controller.preview("advice", ids=["1.0"]).skipped[0].why
    for dry in (True, False):
        flags = RemediateFlags(None, 1.5, 13000, repair=True, dry_run=dry)
        connection = controller.command(remediation_policy(controller.policy, flags), "cron@remediate")
        (order,) = controller.run(remediate(connection, flags, print)).orders.values()
        assert (order.decision.reason[0].code, job["JobStatus"]) == ("leak", HELD)
