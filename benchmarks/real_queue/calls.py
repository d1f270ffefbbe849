"""What each kind of call costs the schedd. The budget's charges and the size of a round rest on these figures."""

import time
from collections.abc import Callable
from typing import Any

from benchmarks.real_queue.schedd_time import ScheddTime
from htmedic.schedd.constraints import these_jobs, to_change
from tests.support.real_pool import IDLE, RealPool

_REPEATS = 5
_AFTERMATH_S = 6  # a release has the schedd count its queue again, within SCHEDD_MIN_INTERVAL


def time_calls(pool: RealPool, schedd: Any) -> None:
    import htcondor2

    ads = schedd.query(f"JobStatus == {IDLE}", ["ClusterId", "ProcId"])
    jobs = sorted((ad["ClusterId"], ad["ProcId"]) for ad in ads)[:300]
    ids, few = [f"{cluster}.{proc}" for cluster, proc in jobs], ["ClusterId", "ProcId", "JobStatus", "RequestMemory"]

    one, all_of_them = (to_change(dict.fromkeys(some, ())) for some in (jobs[:1], jobs))

    def hold_and_release() -> None:
        schedd.act(htcondor2.JobAction.Hold, all_of_them)
        schedd.act(htcondor2.JobAction.Release, all_of_them)
        time.sleep(_AFTERMATH_S)

    calls: dict[str, Callable[[], object]] = {
        "query 1 job": lambda: schedd.query(these_jobs(jobs[:1]), few),
        "query 300 jobs": lambda: schedd.query(these_jobs(jobs), few),
        "query all jobs": lambda: schedd.query("true", few),
        "edit 1 job by constraint": lambda: schedd.edit(one, "Probe", "1"),
        "edit 300 jobs by constraint": lambda: schedd.edit(all_of_them, "Probe", "2"),
        "edit 1 job by id": lambda: schedd.edit(ids[:1], "Probe", "3"),
        "edit 300 jobs by id": lambda: schedd.edit(ids, "Probe", "4"),
        "hold and release 300 jobs": hold_and_release,
    }
    daemon = pool.daemon("schedd")
    time.sleep(_AFTERMATH_S)
    before = ScheddTime.of(daemon)
    time.sleep(60)
    print(f"Left alone for a minute, the schedd uses {sum(ScheddTime.of(daemon).since(before)) / 60:.1%} of a core")
    print(f"{'call':<30}{'main thread':>12}{'forks':>10}")
    for name, call in calls.items():
        before = ScheddTime.of(daemon)
        for _ in range(_REPEATS):
            call()
        main_ms, forks_ms = (1000 * each / _REPEATS for each in ScheddTime.of(daemon).since(before))
        print(f"{name:<30}{main_ms:>9.0f} ms{forks_ms:>7.0f} ms", flush=True)
