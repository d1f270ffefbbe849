"""Why a job is idle, in words: the cause, the evidence, and what to look at or do where no edit mends it."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from htmedic.diagnosis.findings import Finding
from htmedic.diagnosis.idle import IdleCode, is_overdue
from htmedic.pool.jobs import LocalId
from htmedic_protocol.text import counted, listed, printable
from htmedic_protocol.units import format_duration, format_size

_LONG_WAIT_S = 1800
_ANALYSE = "condor_q -better-analyze, and the NegotiatorLog on the central manager"
_GPU_PROPERTY = re.compile(r"(cuda|gpus_)?(capability|globalmemorymb|devicename|driverversion)", re.IGNORECASE)
_NOUNS = {"request_cpus": "core", "request_gpus": "GPU"}
_RESOURCES = {"cpus": "cores", "gpus": "GPUs"}


class IdleWords(NamedTuple):
    cause: str
    evidence: Sequence[str] = ()
    look_at: str | None = None


class _Figures:
    def __init__(self, found: Finding) -> None:
        self._figures = found.figures

    def __getitem__(self, name: str) -> str:
        found = self._figures.get(name)
        return printable(f"{found:,.15g}" if type(found) is float else str(found)) if found is not None else ""

    def has(self, name: str) -> bool:
        return bool(self._figures.get(name))

    def number(self, name: str) -> float:
        found = self._figures.get(name)
        return found if isinstance(found, int | float) else 0

    def texts(self, name: str) -> list[str]:
        found = self._figures.get(name)
        return [printable(each) for each in found] if isinstance(found, list) else []

    def joined(self, name: str, last: str = "and") -> str:
        *first, final = self.texts(name) or [""]
        return f"{', '.join(first)} {last} {final}" if first else final


def idle_words(found: Finding, now: float, idle_s: float) -> IdleWords:
    figures = _Figures(found)
    reason = figures["reason"]
    if is_overdue(found, idle_s):
        return _overdue(figures)
    if found.code == IdleCode.WAITING:
        return _waiting(figures, format_duration(figures.number("until") - now), idle_s)
    if found.code == IdleCode.LIMIT:
        return _limit(figures)
    if found.code == IdleCode.POOL_BUSY:
        return _busy(figures)
    if reason == "opaque":
        cause = f"Why is not known, as the match depends on {figures['clause']}, which htmedic cannot evaluate."
        return IdleWords(cause, (), f"Try {_ANALYSE}.")
    if reason not in _MISFITS:
        return _UNKNOWN.get(reason, _UNKNOWN["not_reached"])
    what, evidence, look_at = _MISFITS[reason](figures)
    evidence = [*evidence, *_beside(figures)]
    if found.code == IdleCode.UNSETTLED:
        cause = f"No slot that is in the pool now will run it, but that does not settle it: {_doubt(figures)}."
        again = "Ask again later; a controller keeps watch. The changes below let it run on the slots that are here."
        if figures.has("changed"):
            again = look_at = (
                f"Ask the pool's administrator what changed on {figures['where']}, before you change the job."
            )
        return IdleWords(
            cause, [f"{what[0].upper()}{what[1:]}.", *evidence], again if figures.has("edits") else look_at
        )
    opening = (
        "It can never start as it is" if found.code == IdleCode.NEVER_MATCHES else "Every slot that it fits refuses it"
    )
    return IdleWords(f"{opening}: {what}.", evidence, None if figures.has("edits") else look_at)


def idle_fault(found: Finding) -> str:
    """As a phrase, which holds no time."""
    figures = _Figures(found)
    misfit = _MISFITS.get(figures["reason"])
    return misfit(figures).cause if misfit else figures["reason"].replace("_", " ")


def cautions(found: Finding) -> list[str]:
    """What its edits cost the job."""
    figures = _Figures(found)
    if not figures.has("edits"):
        return []
    lowered = sum(edit.lower().startswith("request") for edit in figures.texts("edits"))
    filled = " and ".join(_RESOURCES.get(each, each) for each in figures.texts("fills"))
    told = {
        f"Lower the request{'s' * (lowered > 1)} only if the job can do with that.": lowered,
        f"The change asks for {figures.joined('alters')} instead; make it only if the program can run there.": figures.has(
            "alters"
        ),
        f"The change leaves out {figures.joined('drops')}; make it only if the job can do without.": figures.has(
            "drops"
        ),
        f"It then needs about all of a node's {filled}, and may wait long for an empty node; ask for less if less will do.": filled,
    }
    return [sentence for sentence, applies in told.items() if applies]


def in_its_way(unmatchable: Sequence[LocalId]) -> list[str]:
    """For a job whose match is overdue. A schedd may offer only so many kinds of one owner's jobs in a cycle."""
    if not unmatchable:
        return []
    named = listed([f"{cluster}.{proc}" for cluster, proc in sorted(unmatchable)])
    return [
        f"A possible cause: its owner has {counted(len(unmatchable), 'job')} that no slot will run ({named}), and such "
        "jobs can keep the schedd from offering later ones. Mend, hold or remove them."
    ]


def _overdue(figures: _Figures) -> IdleWords:
    cause = "A free slot suits it, so a match is overdue, unless that slot has only just come free."
    cycle = [f"The negotiator is set to start a cycle every {format_duration(figures.number('cycle_s'))}."]
    return IdleWords(cause, cycle * figures.has("cycle_s"), f"If it still does not start, try {_ANALYSE}.")


def _amount(subject: str, value: float) -> str:
    if subject in ("request_memory", "request_disk"):
        return format_size(value if subject == "request_memory" else value / 1024)
    return counted(value, _NOUNS[subject]) if subject in _NOUNS else f"{value:g} {subject.removeprefix('request_')}"


def _slots(figures: _Figures) -> str:
    """Those that the fault was measured against."""
    if figures.has("together_with"):
        return f"slot that also suits {figures.joined('together_with')}"
    return "slot that suits it otherwise" if figures.has("narrowed") else "slot"


def _request(figures: _Figures) -> IdleWords:
    subject = figures["subject"]
    asked, largest = (_amount(subject, figures.number(name)) for name in ("asked", "largest"))
    kind = f" with {figures['of_kind']}" if figures.has("of_kind") else ""
    if figures.has("on_access_point"):
        offer = f"the access point offers {largest if figures.has('largest') else 'none'}"
    elif figures.has("largest"):
        offer = f"the largest {_slots(figures)} has {largest}"
    else:
        offer = f"no {_slots(figures)} has any"
    evidence = []
    if figures.has("meant"):
        evidence.append(_other_unit(subject, figures.number("asked"), figures.number("meant")))
    elif figures.has("offered"):
        evidence.append(f"The largest whose policy takes this job has {_amount(subject, figures.number('offered'))}.")
    return IdleWords(f"{subject} asks for {asked}{kind}, and {offer}", evidence, f"Lower {subject}.")


def _other_unit(subject: str, asked: float, meant: float) -> str:
    """The ad does not show whether a unit was written."""
    unit, meant_mb = ("MB", meant) if subject == "request_memory" else ("KB", meant / 1024)
    size = f"{meant_mb / 1024:g} GB" if meant_mb % 1024 == 0 else format_size(meant_mb)
    slip = "KB" if unit == "MB" and asked <= meant * 1024 else "bytes"
    or_suffix = ", or TB was written for GB" if asked == meant * 1024 else ""
    return f"If that was given in {slip} (a bare number is in {unit}){or_suffix}, {size} may have been meant."


def _value(figures: _Figures) -> IdleWords:
    values = figures.joined("values", "or") if not figures.has("more") else f"{', '.join(figures.texts('values'))}, …"
    nearest = {">=": "at most ", "<=": "at least "}.get(figures["operator"], "")
    evidence = [f"{figures['name']} is {nearest}{values} there."] if values else []
    if figures["reason"] == "gpu_kind":
        what = f"{figures['subject']} asks for a GPU with {figures['clause']}, and no {_slots(figures)} has one"
        return IdleWords(what, evidence, "condor_status -gpus shows the pool's GPUs.")
    what = f"its requirements ask for {figures['clause']}, and no {_slots(figures)} has that"
    return IdleWords(what, evidence, "Change that clause of its requirements.")


def _clause(what: str, *evidence: str) -> Callable[[_Figures], IdleWords]:
    def words(figures: _Figures) -> IdleWords:
        named = {name: figures[name] for name in ("clause", "name", "meant", "other", "subject")}
        named["slot"] = _slots(figures)
        told = [each.format_map(named) for each in evidence]
        return IdleWords(what.format_map(named), told, "Change that in its submit file, and submit it again.")

    return words


def _contradiction(figures: _Figures) -> IdleWords:
    what = f"its requirements ask for both {figures['other']} and {figures['clause']}, which cannot be"
    evidence = ["If either will do, join them with || and not &&."] * figures.has("either")
    return IdleWords(what, evidence, "Change one of the two clauses.")


def _feature(figures: _Figures) -> IdleWords:
    what = f"{figures['subject']} needs a slot with {figures['clause']}, and there is no such {_slots(figures)}"
    if figures.has("lines"):
        look_at = "Name its inputs in transfer_input_files, and submit it again."
        return IdleWords(what, ["No node shares this access point's file system."], look_at)
    return IdleWords(what, [], "Submit it without that, or ask the pool's administrator whether any node offers it.")


def _policy(figures: _Figures) -> IdleWords:
    evidence = [f"The job has {figures.joined('has')}."] * figures.has("has")
    evidence += [f"The job does not set {figures.joined('lacks', 'or')}."] * figures.has("lacks")
    if figures.has("wanted"):
        evidence.append(
            f"They would take it with {figures.joined('wanted')}; set that only if that is true of the job."
        )
    if figures.has("largest"):
        largest = _amount(figures["subject"], figures.number("largest"))
        evidence.append(f"The slots that do take it have at most {largest}.")
    look_at = "Ask the pool's administrator which jobs those nodes are for."
    return IdleWords(f"START there wants {figures['clause']}", evidence, look_at)


def _closed(figures: _Figures) -> IdleWords:
    why = "START is false" if figures["clause"] == "false" else f"START wants {figures['clause']}, which is not so"
    look_at = f"Ask the pool's administrator why {figures['node']} is closed."
    return IdleWords(f"they take no job at present, as {why}", ["Nothing in the job is at fault."], look_at)


_MISFITS: dict[str, Callable[[_Figures], IdleWords]] = {
    "request": _request,
    "value": _value,
    "gpu_kind": _value,
    "contradiction": _contradiction,
    "feature": _feature,
    "policy": _policy,
    "closed": _closed,
    "odd_request": _clause("{subject} is {clause}, which no {slot} can meet"),
    "always_false": _clause("its requirements include {clause}, which is not true on any slot that there could be"),
    "overdue": _clause("its requirements include {clause}, and that time has passed"),
    "missed_deferral": _clause(
        "its deferral_time passed before it was matched",
        "deferral_window says how late it may start. The change below starts it at once.",
    ),
    "misspelt": _clause("{clause} tests {name}, which no slot has", "Slots do have {meant}."),
    "unquoted": _clause("in {clause}, {name} has no quotes, and so names an attribute that no slot has"),
    "unknown_attribute": _clause("its requirements ask for {clause}, and no slot has {name} at all"),
    "clause": _clause("its requirements ask for {clause}, and no {slot} has that"),
}


def _beside(figures: _Figures) -> list[str]:
    largest = (each.split("=") for each in figures.texts("also_largest"))
    most = " and ".join(f"{_amount(subject, float(amount))} for {subject}" for subject, amount in largest)
    told = {
        "on_access_point": "It runs on the access point itself, whatever the pool's nodes have.",
        "together_with": "Each of these can be had, but not on one slot.",
        "also": f"It also fails on {figures.joined('also')}.",
        "also_largest": f"The most on offer is {most}.",
        "rounded": "The slots there round a request up, and that is the most that then fits.",
        "then_refused": "With that mended, the slots that it fits would still refuse it.",
    }
    sentences = [sentence for name, sentence in told.items() if figures.has(name)]
    if figures["reason"] == "unknown_attribute" and _GPU_PROPERTY.fullmatch(figures["name"]):
        sentences.append("A GPU's properties are tested with require_gpus, as in require_gpus = Capability >= 7.5.")
    return sentences


def _doubt(figures: _Figures) -> str:
    if figures.has("changed"):
        return f"{figures['where']} suited it lately and has changed since, which may be a fault that passes"
    return {
        "away": f"{figures['where']}, which may suit it, was in the pool lately",
        "last_node": f"{figures['where']}, where it ran before, is not in the pool",
        "flocking": f"it may flock to {figures['where']}, whose slots were not looked at",
        "collector_restarted": "the collector has just restarted, and may not know every node yet",
        "router": "its schedd has a job router, which may pass it on",
        "glideins": "nodes come and go in this pool",
    }.get(figures["doubt"], "its schedd did not say whether it flocks to other pools")


_UNKNOWN = {
    "collector": IdleWords(
        "Why is not known, as the collector did not answer.", (), "See whether condor_status works."
    ),
    "no_slots": IdleWords(
        "The pool has no slots at present, so there is nothing to compare it with.",
        (),
        "If nodes are not started on demand here, ask the pool's administrator.",
    ),
    "grid": IdleWords(
        "It is a grid job, which waits at another site and not for a slot here.",
        (),
        "Look at its GridJobStatus, and at the GridmanagerLog on the access point.",
    ),
    "parallel": IdleWords(
        "It fits some of the dedicated slots; whether enough of them can be had at once is not known.",
        (),
        "Compare its machine_count with the slots that have a DedicatedScheduler, and look at the SchedLog.",
    ),
    "unreadable": IdleWords("Why is not known, as its ad is too odd or too large to judge.", (), f"Try {_ANALYSE}."),
    "not_reached": IdleWords("Why is not known yet.", (), "Ask htmedic why about this one job, on its access point."),
}


def _waiting(figures: _Figures, left: str, idle_s: float) -> IdleWords:
    reason = figures["reason"]
    if reason == "schedd_turn" and idle_s > _LONG_WAIT_S:
        cause = "It could start now, as far as can be seen; that does not explain so long a wait."
        return IdleWords(cause, (), "If it has not started in a few minutes, look at the SchedLog on the access point.")
    if reason == "steered":
        cause = f"htmedic keeps it off every node that suits it: off {figures['node']} for another {left}."
        return IdleWords(
            cause, (), f"Once that node is mended, an operator can run htmedic nodes clear {figures['node']}."
        )
    cause = {
        "common_files": "It waits for the files that it shares with other jobs to reach a node.",
        "preparing": "Its schedd is still preparing it.",
        "routed": f"The job router has passed it on, and it waits for its copy, {figures['to']}.",
        "cool_down": f"It is cooling down, and will not be matched for another {left}.",
        "deferred": f"Its deferral_time is {left} from now, and it waits until shortly before.",
        "receding": f"Its deferral_time is always {format_duration(figures.number('by_s'))} from now, and so never comes.",
        "cron": f"Its cron schedule next runs it {left} from now.",
        "offline": f"The nodes that suit it, such as {figures['node']}, are offline, and it waits for one to wake.",
        "own_clause": f"Its requirements wait for {figures['clause']}, which may change, and is true on no free slot now.",
        "no_negotiator": "A free slot suits it, but the collector knows of no negotiator to match them.",
        "schedd_turn": "It runs on the access point, whose schedd has not started it yet.",
    }.get(reason, "A free slot suits it, and it waits for the negotiator to match them.")
    return IdleWords(cause, (), "If this lasts, tell the pool's administrator." if reason == "no_negotiator" else None)


def _limit(figures: _Figures) -> IdleWords:
    name, size, reason = figures["name"], figures["size"], figures["reason"]
    jobs = counted(figures.number("size"), "job")
    evidence = [f"In use: {figures['used']} of {size}."] if figures["used"] else []
    if figures.number("asked") > figures.number("size") > 0:
        what = f"it asks for {figures['asked']}, and the concurrency limit {name} is only {size} in all"
        return IdleWords(
            f"It can never start as it is: {what}.",
            (),
            "Ask for less, or ask the pool's administrator to raise the limit.",
        )
    cause, setting = {
        "concurrency": (f"The concurrency limit {name}{size and f', of {size},'} is used up.", f"{name.upper()}_LIMIT"),
        "ceiling": (f"{name} has reached a ceiling of {size}.", "it, with condor_userprio -setceiling"),
        "quota": (f"Its group, {name}, has used up its quota of {size}, and may take no surplus.", "the quota"),
        "max_jobs_running": (f"Its schedd may run only {jobs} at once, and has no room.", "MAX_JOBS_RUNNING"),
        "owner_jobs": (
            f"{name} may run only {jobs} at once on this schedd.",
            "MaxJobsRunning, with condor_qusers",
        ),
        "owner_dags": (
            f"{name} may run only {size} DAGs or other scheduler-universe jobs at once.",
            "MAX_RUNNING_SCHEDULER_JOBS_PER_OWNER",
        ),
        "universe": (f"Its schedd starts such a job only while {figures['clause']}, which is not so.", name),
        "curbed": (f"Its schedd asks for no more slots while {figures['clause']}.", "CURB_MATCHMAKING"),
    }.get(reason, ("Its schedd starts no more jobs, as it is short of swap space.", "RESERVED_SWAP"))
    ask = "Ask" if size == "0" else "Wait for other jobs to end, or ask"
    return IdleWords(cause, evidence, f"{ask} the pool's administrator to change {setting}.")


def _busy(figures: _Figures) -> IdleWords:
    reason = figures["reason"]
    cause = {
        "draining": "The nodes that suit it are being drained, and take no job until that is over.",
        "not_now": f"The free slots that suit it take no job just now, as START there wants {figures['clause']}.",
        "fair_share": "A free slot suits it, but its owner already has a fair share of the pool.",
    }.get(reason, "The slots that suit it are busy.")
    evidence = []
    if figures.has("slots") and reason == "full":
        short = " and ".join(_RESOURCES.get(each, each) for each in figures.texts("short_of"))
        lacking = f"; what is free there falls short in {short}" if short else ""
        evidence.append(f"{counted(figures.number('slots'), 'slot')} would take it if empty{lacking}.")
    if figures.has("clause") and reason != "not_now":
        start = "is false" if figures["clause"] == "false" else f"wants {figures['clause']}"
        evidence.append(f"A free slot is large enough, but START there {start}.")
    if figures.has("ahead"):
        evidence.append(f"Ahead of it, with a better priority and idle jobs: {figures.joined('ahead')}.")
    if figures.has("users"):
        evidence.append(f"Using most of the pool, by slot weight: {figures.joined('users')}.")
    return IdleWords(cause, evidence)
