"""Prints, as JSON, the ad of the job whose GlobalJobId is its argument. A process of its own, as the bindings can hang."""

import json
import sys

import htcondor2

from htmedic_protocol.jobid import parse_job_id
from htmedic_protocol.lifetime import die_with_parent


def ad_of(global_id: str) -> dict[str, str]:
    """Each attribute as condor_q -long prints it."""
    job = parse_job_id(global_id)
    location = htcondor2.Collector().locate(htcondor2.DaemonType.Schedd, job.schedd)
    if location is None:
        raise LookupError(f"the collector knows no schedd named {job.schedd}")
    ads = htcondor2.Schedd(location).query(f"ClusterId == {job.cluster:d} && ProcId == {job.proc or 0:d}")
    if not ads:
        raise LookupError(f"{job} is no longer in the queue")
    pairs = (line.partition(" = ") for line in ads[0].printOld().split("\n"))
    return {name: source for name, _, source in sorted(pairs, key=lambda pair: pair[0].lower()) if source}


if __name__ == "__main__":
    die_with_parent()
    try:
        print(json.dumps(ad_of(sys.argv[1])))
    except Exception as error:  # the bindings raise several kinds
        sys.exit(" ".join(str(error).split()))
