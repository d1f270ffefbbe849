"""Keeps jobs off nodes for a time.

Requirements is edited once, to consult an attribute of ours. That attribute names each node with the time until which it
is avoided, so the avoidance ends by itself, with or without a controller.
"""

import re
from collections import defaultdict

import classad2

from htmedic.pool.inspections import NODE_NAME, Avoid
from htmedic.pool.jobs import LocalId
from htmedic.schedd.constraints import Condition, these_jobs_if
from htmedic.schedd.queue import ClassAd, Queue

AVOID = "HTMedicAvoid"
_ORIGINAL = "HTMedicOriginalRequirements"
STEERING = ("Requirements", AVOID)
_TERM = re.compile(rf'Machine == "({NODE_NAME.pattern})" && time\(\) < (\d{{1,12}})')


def avoided_nodes(ad: ClassAd) -> Avoid:
    if AVOID not in ad or not _consults_it(ad):
        return ()
    return tuple((node, int(until)) for node, until in _TERM.findall(repr(ad.lookup(AVOID))))


def steer(queue: Queue, conditions: dict[LocalId, Condition], avoid: Avoid) -> None:
    terms = [
        f'(TARGET.Machine == "{node}" && time() < {until:d})' for node, until in avoid if NODE_NAME.fullmatch(node)
    ]
    queue.edit(these_jobs_if(conditions), AVOID, " || ".join(terms) or "false")
    alike: dict[str, dict[LocalId, Condition]] = defaultdict(dict)
    for ad in queue.query(these_jobs_if(conditions), ["ClusterId", "ProcId", "Requirements"]):
        if "Requirements" in ad and not _consults_it(ad):
            local_id = ad["ClusterId"], ad["ProcId"]
            alike[_old_syntax(ad)][local_id] = conditions[local_id]
    for source, jobs in alike.items():
        # Only while it is what was read, as the owner may be editing it too. The schedd spells both sides of that
        # comparison itself: how it prints an operator or a number differs from what we are given.
        queue.edit(these_jobs_if(jobs), _ORIGINAL, source)
        unchanged = f"unparse(Requirements) =?= unparse({_ORIGINAL})"
        queue.edit(f"{these_jobs_if(jobs)} && {unchanged}", "Requirements", f"({source}) && (MY.{AVOID} =!= true)")


def _consults_it(ad: ClassAd) -> bool:
    return "Requirements" in ad and AVOID in repr(ad.lookup("Requirements"))


def _old_syntax(ad: ClassAd) -> str:
    alone = classad2.ClassAd({"Requirements": ad.lookup("Requirements")})
    return str(alone.printOld()).strip().partition(" = ")[2]
