"""The yardstick for `benchmarks.log_summary`: each job's summary through htcondor2.JobEventLog, with none of htmedic's code.

It asks the bindings only for what the summary needs, and handles no damage.
"""

import gc
import json
import re
import sys

import htcondor2

USAGE = re.compile(r"(\d+) (\d+):(\d+):(\d+)")
STATES = {0: "idle", 1: "running", 4: "idle", 9: "removed", 12: "held", 13: "idle"}
NEW_JOB = dict.fromkeys(
    "job component state exit_code signal hold_code hold_subcode hold_reason peak_memory_mb cpu_s wall_s".split()
)


def summarise(path):
    jobs, started, count = {}, {}, 0
    for event in htcondor2.JobEventLog(path).events(stop_after=0):
        count += 1
        code = int(event.type)
        if code == 40:
            continue
        key = (event.cluster, event.proc)
        job = jobs.get(key)
        if job is None:
            job = jobs[key] = NEW_JOB | {"job": "{}.{}".format(*key), "attempts": 0, "hosts": []}
        job["state"] = STATES.get(code, job["state"])
        if code in (4, 5, 6) and (usage_mb := event.get("MemoryUsage")) is not None:
            job["peak_memory_mb"] = max(job["peak_memory_mb"] or 0, usage_mb)
        if code == 0:
            notes = event.get("LogNotes", "")
            job["component"] = int(notes) if notes.isdigit() else None
        elif code == 1:
            started[key] = event.timestamp
            job["attempts"] += 1
            if (host := event["SlotName"].rpartition("@")[2]) not in job["hosts"]:
                job["hosts"].append(host)
        elif code in (4, 5):
            spans = USAGE.findall(event["RunRemoteUsage"])
            used_s = sum(int(d) * 86400 + int(h) * 3600 + int(m) * 60 + int(s) for d, h, m, s in spans)
            job["cpu_s"] = (job["cpu_s"] or 0) + used_s
            job["wall_s"] = (job["wall_s"] or 0) + event.timestamp - started.pop(key)
        elif code == 12:
            hold = (event["HoldReasonCode"], event["HoldReasonSubCode"], event["HoldReason"])
            job["hold_code"], job["hold_subcode"], job["hold_reason"] = hold
        elif code in (9, 13):
            job["hold_code"] = job["hold_subcode"] = job["hold_reason"] = None
        if code == 5:
            if event["TerminatedNormally"]:
                job["exit_code"] = event["ReturnValue"]
            else:
                job["signal"] = event["TerminatedBySignal"]
            job["state"] = "completed" if job["exit_code"] == 0 else "failed"
    return {"events": count, "jobs": {job["job"]: job for job in jobs.values()}}


if __name__ == "__main__":
    gc.disable()  # as `htmedic logs` does
    print(json.dumps(summarise(sys.argv[1])))
