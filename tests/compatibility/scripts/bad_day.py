"""Under the release, with its own simulated pool: fills a state folder with every kind of decision that it stored."""

import json
import math
import sys
from pathlib import Path

from tests.prevention.ward import HOUR, MINUTE, Program, Ward
from tests.support.clinic import rule

from htmedic.store.database import write_meta

POLICY = "[limits]\nper_minute_per_owner = 2\n" + "".join(
    [
        rule(name="black-hole"),
        rule(name="siblings"),
        rule(name="stalled", mode="advise", after="10m"),
        rule(name="cores", mode="advise", after="10m"),
    ]
)

with Ward(POLICY, nodes=4, slots=4, state_dir=Path(sys.argv[1])) as pool:
    pool.machines[0].fails_jobs = "transfer"
    pool.submit([Program(30)] * 80, JobBatchName="meets a black hole")
    pool.run(20 * MINUTE)
    pool.machines[0].fails_jobs = None
    pool.submit(Program(math.inf, lambda age_s: 100 + age_s), 512, Owner="leaks")
    pool.submit(Program(math.inf, cores=lambda age_s: float(age_s < 300)), Owner="stalls")
    pool.submit(Program(math.inf, cores=4), Owner="greedy")
    pool.submit(Program(HOUR, lambda age_s: 2150 * (1 - math.exp(-age_s / 300))), 2048, Owner="levels")
    pool.submit([Program(60, 1500)] * 20, Owner="siblings")
    victim = pool.submit(Program(900), Owner="victim")
    pool.run_until(lambda: pool.stay_of(victim))
    pool.run_short_of_memory(victim)
    pool.run(80 * MINUTE)
    pool.repairs.journal.set_paused("operator", pool.clock.now)
    pool.repairs.gate.paused = True
    pool.submit(Program(60, 1500), Owner="paused")
    pool.run(2 * MINUTE)
    now = pool.clock.now
    status = {"version": "1", "started": now - HOUR, "updated": now, "simulated": True, "listen": "here"}
    status |= {"policy_file": None, "breaker_open": False, "problems": [], "notices": [], "enrolled": 0}
    status |= {"schedds": [each.status() for each in pool._schedds.trackers.values()], "remote_write": None}
    write_meta(pool.db, "controller", status | {"messages": {"accepted": 1}, "received": {"samples": 1}})
print(json.dumps(now))
