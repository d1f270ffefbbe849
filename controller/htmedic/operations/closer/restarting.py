"""What the whole ad and the pool add to a restart loop: the policy at fault, the last reasons, and a way off a bad node."""

import classad2

from htmedic.diagnosis.evictions import FAULTS, Eviction, eviction_of
from htmedic.diagnosis.restarts import RESTART_LOOP
from htmedic.operations.closer import CloserLook
from htmedic.pool.inspections import NODE_NAME
from htmedic.pool.jobs import Ending
from htmedic.schedd.counters import by_reason, source_of
from htmedic.schedd.elsewhere import matches_elsewhere
from htmedic.schedd.queue import ClassAd
from htmedic.schedd.reading import old_syntax
from htmedic.schedd.values import has, integer, text, value
from htmedic.views.answers.jobs import JobDetail
from htmedic.views.answers.why import Explanation
from htmedic.views.explaining.restarting import with_more_memory
from htmedic.views.wording.commands import command_for
from htmedic.views.wording.findings import exited
from htmedic.views.wording.restarts import quoted
from htmedic_protocol.text import listed, printable

_FAULTS_THAT_BLAME_A_NODE = 3


def refine(look: CloserLook, found: Explanation | None) -> Explanation | None:
    if found is None or found.problem != RESTART_LOOP or look.ad is None:
        return None
    logged = len(look.job.attempts) >= (integer(look.ad, "NumShadowStarts") or 0)
    evidence = [*found.evidence, *([] if logged else _last_reasons(look.ad)), *_policies(look.ad)]
    found = found.model_copy(update={"evidence": evidence})
    if not logged and not found.submit_lines and (outgrown_mb := _memory_outgrown(look.job, look.ad)):
        return with_more_memory(found, look.job, outgrown_mb)
    node = None if found.commands else _node_of_every_fault(look.job)
    if node and (requirements := _requirements(look.ad)) and look.call(matches_elsewhere, repr(look.ad), node):
        avoiding = f'({requirements}) && (TARGET.Machine =!= "{node}")'
        found.commands = [command_for(look.job, "condor_qedit", "Requirements", avoiding)]
        found.look_at = f"It has failed only on {node}, and the command keeps it off that node. {found.look_at}"
    return found


def _last_reasons(ad: ClassAd) -> list[str]:
    """What stands in for an event log."""
    told = []
    if integer(ad, "NumJobCompletions"):
        signal = integer(ad, "ExitSignal") if value(ad, "ExitBySignal") is True else None
        if signal is not None or integer(ad, "ExitCode") is not None:
            told.append(f"The last time that it ended by itself, {exited(integer(ad, 'ExitCode'), signal)}.")
    for name, counter, last in (
        ("holds", "NumHoldsByReason", "LastHoldReason"),
        ("evictions", "NumVacatesByReason", "VacateReason"),
    ):
        counts = sorted(by_reason(ad, counter).items(), key=lambda pair: -pair[1])
        if counts:
            told.append(f"Its {name}: {listed([f'{count:,} for {quoted(reason)}' for reason, count in counts])}.")
        if reason := text(ad, last):
            told.append(f"Of the last of its {name}, HTCondor says: {quoted(reason)}")
    if slot := text(ad, "LastRemoteHost"):
        told.append(f"The last of them was in {quoted(slot)}.")
    return told


def _memory_outgrown(job: JobDetail, ad: ClassAd) -> int | None:
    """In MB, if most of its starts ended in a hold for want of resources, and the last of those was for memory."""
    holds = by_reason(ad, "NumHoldsByReason").get("JobOutOfResources", 0)
    code, reason = integer(ad, "LastHoldReasonCode"), text(ad, "LastHoldReason")
    if (
        2 * holds < (integer(ad, "NumShadowStarts") or 0)
        or not code
        or eviction_of(code, reason) is not Eviction.MEMORY
    ):
        return None
    return integer(ad, "MemoryProvisioned") or job.request_memory_mb


def _policies(ad: ClassAd) -> list[str]:
    told = []
    if integer(ad, "NumJobCompletions") and (source := source_of(ad, "OnExitRemove")) not in ("", "true"):
        retries = integer(ad, "JobMaxRetries")
        policy = f"on_exit_remove is {quoted(source)}" if retries is None else f"max_retries is {retries:,}"
        told.append(f"Its {policy}.")
    if integer(ad, "NumHolds") and (source := source_of(ad, "PeriodicRelease")) not in ("", "false"):
        told.append(f"Its periodic_release is {quoted(source)}.")
    return told


def _node_of_every_fault(job: JobDetail) -> str | None:
    nodes = [each.node for each in job.attempts if each.ending == Ending.LOST or each.eviction in FAULTS]
    named = {node for node in nodes if node}
    if len(nodes) < _FAULTS_THAT_BLAME_A_NODE or len(named) != 1:
        return None
    return node if NODE_NAME.fullmatch(node := named.pop()) else None


def _requirements(ad: ClassAd) -> str | None:
    """None if it could not be pasted safely."""
    if not has(ad, "Requirements"):
        return None
    source = old_syntax(classad2.ClassAd({"Requirements": ad.lookup("Requirements")}))["Requirements"]
    return source if printable(source) == source else None
