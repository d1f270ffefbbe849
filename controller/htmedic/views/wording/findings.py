"""Each finding in words. An entry is the words themselves, or a function that takes the finding's figures by name."""

from collections.abc import Callable, Iterable

from htmedic.diagnosis.findings import Finding
from htmedic.diagnosis.suspects import BLACK_HOLE
from htmedic.views.wording import needs, site_policy
from htmedic.views.wording.holds import because, what
from htmedic.views.wording.idle import idle_fault
from htmedic.views.wording.requests import amount, command, from_to
from htmedic_protocol.text import counted, listed
from htmedic_protocol.units import format_duration, format_size

UNCLONEABLE = {
    "dag_node": "a DAG node",
    "scheduler": "a scheduler-universe job",
    "grid": "a grid job",
    "parallel": "a parallel job",
    "late_materialized": "a late-materialized job",
    "spooled": "a spooled job",
    "other_domain": "a job of a user in another domain",
    "unreadable": "a job whose ad cannot be read",
    "unstarted_copy": "a copy that htmedic had not started",
}
_WAYS_BACK = {
    "dag_node": "submit the DAG again, and its rescue file runs the node",
    "unstarted_copy": "bring back its original instead",
}
COPY_BEING_MADE = (
    "it is a copy that htmedic has not finished making; the controller finishes it or, with none running,"
    " the next command that acts"
)
_FLAWS = {
    "unparsed": "HTCondor's bindings cannot parse {}",
    "unsearched": "many of its owner's jobs cannot be parsed, and they are still being sought",
    "fatal": "reading it crashes HTCondor's bindings, or never ends",
    "tangled": "{} refers to itself, or has too many terms to evaluate",
    "not_utf8": "{} holds bytes that are not UTF-8",
    "not_a_number": "{} is not a plain number of a possible size",
}
_PROBLEMS = {
    "never_matches": "no slot of the pool would fit it, even if empty",
    "refused": "the slots that fit it will not have it",
    "pool_busy": "the slots that fit it are busy",
    "limit": "a limit keeps it from starting",
    "waiting": "it is waiting to be matched",
    "restart_loop": "it keeps restarting",
    "stalled": "it has stalled",
}
_ACCOUNTS = {"rule": "this rule", "owner": "one owner", "schedd": "one schedd", "pool": "the pool"}


def exited(exit_code: int | None, signal: int | None) -> str:
    return f"it exited with code {exit_code}" if signal is None else f"it died of signal {signal}"


def suspicion(kind: str, streak: int, successes: int) -> str:
    if kind == BLACK_HOLE:
        return f"{streak} jobs in a row failed fast or stalled there while {successes} siblings did well elsewhere"
    return f"it ran out of memory under {counted(streak, 'job')} that had not reached their own limits"


def _cores(how: str) -> Callable[..., str]:
    return lambda cpus, after_s: (
        f"it has used {how} than the {counted(cpus, 'core')} that it asked for, for over {format_duration(after_s)}"
    )


def _memory_measured(node: str, demand_kib: int, peak_kib: int, limit_kib: int, approximate: bool, killed: bool) -> str:
    seen = [
        demand_kib and f"{'about ' * approximate}{format_size(demand_kib / 1024)} in use at most",
        peak_kib and f"a kernel peak of {format_size(peak_kib / 1024)}",
        limit_kib and f"a limit of {format_size(limit_kib / 1024)}",
        killed and "a kill by the kernel for want of memory",
    ]
    return f"The agent on {node} saw {', '.join(each for each in seen if each)}."


def _growing(growth_mb_s: float, projected_mb: int | None = None) -> str:
    reach = f", to reach {format_size(projected_mb)} when its siblings finish" if projected_mb else ""
    return f"Its memory was growing steadily, by {format_size(growth_mb_s * 3600)} an hour{reach}."


def _siblings(
    finished: int, within_mb: int | None, killed: int, killed_at_mb: int, running: int, whom: str = "siblings"
) -> str:
    facts = [
        within_mb and f"about {finished} had finished, all within {format_size(within_mb)}",
        killed and f"{killed} had been killed at up to {format_size(killed_at_mb)} and not finished since",
        f"{running} were running",
    ]
    return f"Of its {whom} at that time, {'; '.join(each for each in facts if each)}."


WORDS: dict[str, str | Callable[..., str]] = {
    # What the detectors find.
    "stalled": lambda after_s: f"it has stalled, with no CPU time and no I/O for over {format_duration(after_s)}",
    "extra_cores": _cores("far more"),
    "idle_cores": _cores("far fewer"),
    "idle_gpus": lambda gpus, after_s: (
        f"it has left its {'GPU' if gpus == 1 else counted(gpus, 'GPU')} idle for over {format_duration(after_s)}"
    ),
    # Other beginnings of a reason to act.
    "hold": lambda hold: what(hold),
    "victim": "its node ran short of memory before it reached its own limit",
    "exited": exited,
    "in_state": "it is {state}".format,
    "problem": lambda problem, after_s: (
        _PROBLEMS[problem] + (f", as for over {format_duration(after_s)}" if after_s else "")
    ),
    "siblings_need_more": "its siblings need more memory",
    "siblings_need_less": "its siblings need less memory",
    "factory_needs": "the jobs that its cluster has yet to make are like those that have run",
    "earlier_try": "an earlier try of this DAG node needed more",
    "bad_nodes": lambda nodes: f"jobs like it fail on {listed(nodes)} through no fault of their own",
    "node_avoided": lambda node, reason: f"{node} is to be avoided" + (f" ({reason})" if reason else ""),
    "node_cleared": lambda node, reason: f"{node} is cleared" + (f" ({reason})" if reason else ""),
    "by_hand": lambda reason: reason or "asked for by hand",
    "undo": lambda action, reason: f"undo of action {action}" + (f": {reason}" if reason else ""),
    # What may follow.
    "and": "; ",
    "why_idle": lambda problem, **figures: f" ({idle_fault(Finding(problem, figures))})",
    "put_down_to": " (problem: {problem})".format,
    "exhausted": ", and repairs have run out",
    "for_over": lambda state, after_s: f", and it has been {state} for over {format_duration(after_s)}",
    "matches": ", and it matches `{when}`".format,
    "on_a_bad_node": ", but that was on {node}, which fails jobs that do well elsewhere".format,
    "limit_was": lambda attribute, limit: f" (its limit was {amount(attribute, limit)})",
    "raise": lambda **change: f"; raise {from_to(**change)}",
    "lower": lambda **change: f"; lower {from_to(**change)}",
    "asks_already": lambda attribute, after: f"; its request is already {amount(attribute, after)}",
    "unmade": lambda jobs: f" ({'more jobs' if jobs is None else counted(jobs, 'job')} not yet made)",
    "free": "; this spends none of its attempts",
    "as_a_trial": "; it goes first, as a trial for the jobs that are held like it",
    "in_a_wave": "; a job that was held like it has got past the fault",
    "one_first": "; of the jobs that are held like it, one should go first, as a trial",
    "try_one": "; to find out whether it passes, release one such job as a trial",
    "too_old": lambda max_age_s: (
        f" (it has been held for longer than the rule's max_age, {format_duration(max_age_s)})"
    ),
    "paused": " (htmedic is paused)",
    # Reasons to leave a job.
    "persons_choice": lambda hold: f"{what(hold)}, and a person's choice stays",
    "no_retry": lambda hold: f"{what(hold)}, and a retry would fail in the same way",
    "unnamed_hold": lambda hold: f"it is held because {because(hold)}, and no rule names this hold",
    "no_rule": lambda hold: f"{what(hold)}, and no rule covers that",
    "opted_out": "its owner opted out with +HTMedic = false",
    "out_of_scope": "its schedd or owner is outside the policy's scope",
    "on_access_point": "it is a {universe}-universe job".format,
    "unreadable": lambda flaw, attributes: (
        f"its ad cannot be read: {_FLAWS[flaw].format(' or '.join(attributes) or 'an attribute')}"
    ),
    "condition_failed": "the rule's condition `{when}` gives an error for this job".format,
    "own_fault": "htmedic failed while judging it ({error}); please report that".format,
    "nodes_closed": "the slots that fit it are closed to every job, which is no fault of its own",
    "dag_held": "its DAG is on hold",
    "dag_node": "it is a DAG node, and removing it would fail the DAG",
    "self_managed": "it manages itself with {command}".format,
    "uncloneable": lambda kind: f"it is {UNCLONEABLE[kind]}, which cannot be cloned safely; release it instead",
    "told_to_leave": "the policy says to leave it alone",
    "no_time_known": "the queue does not say since when it has been so",
    "rule_attempts_used": lambda attempts: f"this rule has used its {counted(attempts, 'attempt')}",
    "lasting": lambda trials: (
        f"the fault is lasting: {counted(trials, 'trial')} of jobs held like it failed, and each costs a whole rerun"
    ),
    "all_attempts_used": lambda attempts: f"it has had the {counted(attempts, 'automatic action')} allowed",
    "done_already": "that has been done already",
    "no_effect": "{tries} tries in a row had no effect; run htmedic doctor".format,
    "leak": "its memory grows without end, so more would only put off the next kill",
    "inner_limit": "it ran out of a limit that it set within its own cgroup, which a larger request would not raise",
    "sites_time_limit": "the time limit is the site's, not a request that could be raised",
    "no_limit_known": "the queue does not say what limit it ran under, so there is nothing to raise from",
    "slots_unknown": "the collector has not said which slots the pool has",
    "outgrown_already": lambda attribute, wanted, limit: (
        f"{amount(attribute, wanted)} is no more than the {amount(attribute, limit)} that it has already outgrown"
    ),
    "at_ceiling": lambda attribute, enough, ceiling: (
        f"it needs more than {amount(attribute, enough)}, "
        f"and the ceiling for {command(attribute)} is {amount(attribute, ceiling)}"
    ),
    "would_pass_ceiling": lambda attribute, wanted, ceiling: (
        f"the next request would be {amount(attribute, wanted)}, "
        f"and the ceiling for {command(attribute)} is {amount(attribute, ceiling)}"
    ),
    "no_larger_slot": lambda attribute, enough, largest: (
        f"it needs more than {amount(attribute, enough)}, and "
        + (f"the largest slot that it can match has {amount(attribute, largest)}" if largest else "it matches no slot")
    ),
    "beyond_slots": lambda attribute, current, largest: (
        f"its {command(attribute)} of {amount(attribute, current)} is more than any slot that it can match has "
        f"({amount(attribute, largest)})"
    ),
    # Reasons to wait.
    "unsettled": "the outcome of an earlier action is not known yet",
    "unconfirmed": "why it is idle has to be found out again first",
    "too_early": "no rule applies yet",
    "will_retry": "the last try failed, and will be repeated",
    "victim_again": "a node has run short of memory under it again; backing off",
    "backing_off": lambda backoff_s, attempt, attempts: (
        f"backing off for {format_duration(backoff_s)} before attempt {attempt} of {attempts}"
    ),
    "awaits_trial": "of the jobs that are held like it, one is tried first",
    "awaits_wave": "the jobs that are held like it are being released in waves",
    "seems_lasting": lambda trials: (
        f"the fault seems lasting, as {counted(trials, 'trial')} of jobs held like it failed; trials go on, less often"
    ),
    "futile": lambda trials, every_s: (
        f"releasing has not worked for this hold {trials} times in a row, so one job is tried"
        f" every {format_duration(every_s)}"
    ),
    "breaker_open": "the breaker is open: too much of the pool went on hold or stalled at once",
    "in_line": "other jobs are ahead of it",
    "rate_limit": lambda limit, account: f"over the limit of {limit} actions a minute for {_ACCOUNTS[account]}",
    # Reasons to refuse a person.
    "no_advice": "no rule has anything to do",
    "copy_being_made": COPY_BEING_MADE,
    "cannot_return": lambda kind: (
        f"it was {UNCLONEABLE[kind]}, which cannot be brought back; "
        + _WAYS_BACK.get(kind, "its owner must submit it anew")
    ),
    "held_already": "a person has held it already",
    "resubmitted_already": lambda cluster, proc=0: f"it has been resubmitted already, as {cluster}.{proc}",
    "would_double": "it is {state}; a copy would run beside it".format,
    "has_its_slot": "it is running, and an edit would not change its slot; hold it first",
    "lower_it_first": "a copy of a held job cannot ask for less; edit its request first, or release it with less",
    "asks_for_that": lambda request_mb: f"it asks for {format_size(request_mb)} already",
    "beyond_every_slot": lambda wanted_mb, largest_mb: (
        f"a request of {format_size(wanted_mb)} is refused, as the largest slot that it could get has "
        f"{format_size(largest_mb)}"
    ),
    "beyond_the_token": lambda wanted_mb, ceiling_mb: (
        f"a request of {format_size(wanted_mb)} is refused, as the ceiling for an owner's token is "
        f"{format_size(ceiling_mb)}"
    ),
    "factory_held_already": "its factory is held already",
    "factory_not_held": "its factory is not held",
    "factory_held_anew": "its factory has been held anew since",
    "factory_gone": "its factory is gone, and cannot come back; submit the jobs that it had not made anew",
    # Evidence, as whole sentences.
    "held": lambda code, subcode, reason: f"Hold {code}/{subcode or 0}: {reason or 'no reason'}",
    "memory_measured": _memory_measured,
    "levelling_off": "Its memory was levelling off just under its limit, so a smaller step should do.",
    "growing": _growing,
    "growing_to": _growing,
    "siblings": _siblings,
    "earlier_jobs": lambda **figures: _siblings(**figures, whom="owner's jobs of this kind"),
    "suspect_node": lambda node, **figures: f"Node {node} is suspect: {suspicion(**figures)}.",
    "quiet": lambda node, quiet_s: (
        f"The agent on {node} has seen no CPU time and no I/O for at least {format_duration(quiet_s)}."
    ),
    "cores_used": "The agent on {node} has seen it use {cores:.1f} cores on average.".format,
    **needs.WORDS,
    **site_policy.WORDS,
}


def words(finding: Finding) -> str:
    """One that was stored in format 1 has its words with it."""
    if "words" in finding.figures:
        return str(finding.figures["words"])
    entry = WORDS[finding.code]
    return entry if isinstance(entry, str) else entry(**finding.figures)


def reason_text(reason: Iterable[Finding]) -> str:
    return "".join(map(words, reason))
