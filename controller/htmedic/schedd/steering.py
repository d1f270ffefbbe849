"""Keeps jobs off nodes for a time.

Requirements is edited once, to consult an attribute of ours. That attribute names each node with the time until which it
is avoided, so the avoidance ends by itself, with or without a controller. Once it names no node, Requirements is put back.
"""

import re
from collections import defaultdict

import classad2

from htmedic.pool.inspections import AVOID, NODE_NAME, Avoid
from htmedic.pool.jobs import LocalId
from htmedic.schedd.constraints import Condition, these_jobs_if
from htmedic.schedd.queue import ClassAd, Queue
from htmedic.schedd.values import has

_ORIGINAL = "HTMedicOriginalRequirements"
_SPELLINGS = ("=!=", "isnt")
STEERING = ("Requirements", AVOID)
_TERM = re.compile(rf'Machine == "({NODE_NAME.pattern})" && time\(\) < (\d{{1,12}})')


def avoided_nodes(ad: ClassAd) -> Avoid:
    if not has(ad, AVOID) or not _consults_it(ad):
        return ()
    return tuple((node, int(until)) for node, until in _TERM.findall(repr(ad.lookup(AVOID))))


def steer(queue: Queue, conditions: dict[LocalId, Condition], avoid: Avoid) -> None:
    source = avoiding(avoid)
    queue.edit(these_jobs_if(conditions), AVOID, source)
    (_put_back if source == "false" else _consult)(queue, conditions)


def avoiding(avoid: Avoid) -> str:
    """The value of our attribute."""
    terms = (
        f'(TARGET.Machine == "{node}" && time() < {until:d})' for node, until in avoid if NODE_NAME.fullmatch(node)
    )
    return " || ".join(terms) or "false"


def unsteered(sources: dict[str, str]) -> dict[str, str]:
    """A job's attributes, in old syntax, with Requirements as before the steering, unless the owner has edited them."""
    if original := sources.get(_ORIGINAL):
        ours = [f"({original}) && (MY.{AVOID} {spelt} true)" for spelt in _SPELLINGS]
        return sources | {
            name: original for name in sources if name.lower() == "requirements" and sources[name] in ours
        }
    return sources


def _consult(queue: Queue, conditions: dict[LocalId, Condition]) -> None:
    alike: dict[str, dict[LocalId, Condition]] = defaultdict(dict)
    for ad in queue.query(these_jobs_if(conditions), ["ClusterId", "ProcId", "Requirements"]):
        if has(ad, "Requirements") and not _consults_it(ad):
            local_id = ad["ClusterId"], ad["ProcId"]
            alike[_old_syntax(ad, "Requirements")][local_id] = conditions[local_id]
    for source, jobs in alike.items():
        # Only while it is what was read, as the owner may be editing it too. The schedd spells both sides of that
        # comparison itself: how it prints an operator or a number differs from what we are given.
        queue.edit(these_jobs_if(jobs), _ORIGINAL, source)
        unchanged = f"unparse(Requirements) =?= unparse({_ORIGINAL})"
        queue.edit(f"{these_jobs_if(jobs)} && {unchanged}", "Requirements", f"({source}) && (MY.{AVOID} =!= true)")


def _put_back(queue: Queue, conditions: dict[LocalId, Condition]) -> None:
    """Not if the owner has edited Requirements since. The clause then stays, and keeps the job from no node."""
    alike: dict[str, dict[LocalId, Condition]] = defaultdict(dict)
    for ad in queue.query(these_jobs_if(conditions), ["ClusterId", "ProcId", "Requirements", _ORIGINAL]):
        if has(ad, _ORIGINAL) and _consults_it(ad):
            local_id = ad["ClusterId"], ad["ProcId"]
            alike[_old_syntax(ad, _ORIGINAL)][local_id] = conditions[local_id]
    ours = (f'strcat("(", unparse({_ORIGINAL}), ") && (MY.{AVOID} {spelt} true)")' for spelt in _SPELLINGS)
    unchanged = " || ".join(f"unparse(Requirements) =?= {each}" for each in ours)
    for source, jobs in alike.items():
        queue.edit(f"{these_jobs_if(jobs)} && ({unchanged})", "Requirements", source)


def _consults_it(ad: ClassAd) -> bool:
    return has(ad, "Requirements") and AVOID in repr(ad.lookup("Requirements"))


def _old_syntax(ad: ClassAd, name: str) -> str:
    alone = classad2.ClassAd({name: ad.lookup(name)})
    return str(alone.printOld()).strip().partition(" = ")[2]
