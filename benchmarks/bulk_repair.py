"""Held jobs on a real schedd, repaired by a running controller and by a loop that takes one job at a time.

The loop makes the same three changes to each job: the request, the release and the note for its owner. The jobs ran
under four different limits, and match no slot, so that none starts. The controller's rate limits are lifted.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.interrupting import run_tidily
from benchmarks.measuring import start_pool
from tests.support.programs import Medic
from tests.support.real_pool import HELD, IDLE, SCHEDD, RealPool, cluster_of
from tests.support.waiting import wait_for

POLICY = "[limits]\nper_minute = 0\nper_minute_per_schedd = 0\nper_minute_per_owner = 0\ncheck_slots = false\n"


def hold(pool: RealPool, schedd: Any, count: int) -> str:
    ours = f"ClusterId == {cluster_of(pool.submit_held_for_memory({'requirements': 'false'}, count))}"
    for step in range(4):
        schedd.edit(f"{ours} && ProcId % 4 == {step}", "MemoryProvisioned", str(128 * (step + 1)))
    return ours


def check(schedd: Any, ours: str, count: int) -> None:
    repaired = f"JobStatus == {IDLE} && RequestMemory == 2 * MemoryProvisioned && HTMedicAction =!= undefined"
    assert len(schedd.query(f"{ours} && {repaired}", ["ProcId"])) == count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=5000)
    count = parser.parse_args().jobs
    with start_pool("NEGOTIATOR_INTERVAL = 60\nPERIODIC_EXPR_INTERVAL = 60\n") as pool:
        os.environ.update(pool.env())
        import htcondor2

        schedd = htcondor2.Schedd(htcondor2.Collector().locate(htcondor2.DaemonType.Schedd, SCHEDD))
        with (
            tempfile.TemporaryDirectory() as folder,
            Medic(Path(folder), "controller", "--act", env=pool.env(), policy=POLICY) as medic,
        ):
            medic.wait_until_in_sync().run("pause")
            ours = hold(pool, schedd, count)

            def actions(outcome: str) -> int:
                return int(medic.get("status")["actions_last_day"].get(outcome, 0))

            wait_for(lambda: actions("advised") >= count, "the advice", timeout_s=600)
            began = time.time()
            medic.post("resume")
            wait_for(lambda: actions("done") >= count, "the repairs", timeout_s=600)
            ours_s = time.time() - began
        check(schedd, ours, count)
        pool.clear()
        wait_for(lambda: not schedd.query("true", ["ProcId"]), "an empty queue", timeout_s=600)

        ours, began = hold(pool, schedd, count), time.time()
        for ad in schedd.query(f"JobStatus == {HELD}", ["ClusterId", "ProcId", "MemoryProvisioned"]):
            job = [f"{ad['ClusterId']}.{ad['ProcId']}"]
            schedd.edit(job, "RequestMemory", str(2 * ad["MemoryProvisioned"]))
            schedd.act(htcondor2.JobAction.Release, job)
            schedd.edit(job, "HTMedicAction", '"released"')
        loop_s = time.time() - began
        check(schedd, ours, count)
    print(f"{count:,} jobs: htmedic {ours_s:.1f} s, the loop {loop_s:.1f} s; ratio {loop_s / ours_s:.1f}")


if __name__ == "__main__":
    run_tidily(main)
