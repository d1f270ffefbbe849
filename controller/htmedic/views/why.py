"""What happened to a job, what was done, or why nothing was, in plain sentences."""

import re
import time
from typing import Any

from htmedic.diagnosis.holds import Cause, has_no_reason
from htmedic.diagnosis.kills import Verdict
from htmedic.policy.decisions import ASIDES, MAX_RETRIES, Outcome
from htmedic.pool.jobs import Ending, State
from htmedic.store.database import select
from htmedic.store.learning import read_suspects
from htmedic.views.job import job as job_view
from htmedic.views.jobs import job_id
from htmedic.views.source import Source
from htmedic.views.wording import sentence
from htmedic_protocol.text import counted
from htmedic_protocol.units import format_duration, format_size

_TOLD_ATTEMPTS = _TOLD_ACTIONS = 6
_TOLD_NODES = 20
_TOLD_ELSEWHERE = re.compile(r"Hold |The agent on \S+ saw |Its memory was growing [^,]*, by [^,]*$")
_REMEDIES = {
    Verdict.VICTIM: "Release it as it is; its request was not the cause.",
    Verdict.LEAK: "Find the leak. If it does need more, raise request_memory and release it.",
}


def why(source: Source, id: str) -> dict[str, Any]:
    job = job_view(source, id, points=0)
    blocking = _blocking_nodes(source, job["schedd"], job["cluster"]) if job["proc"] == 0 else []
    own = [entry for entry in (*job["actions"], *job["decisions"]) if entry["job"] == job["id"]]
    current = [entry for entry in own if entry["time"] >= job["since"] - 1 and entry["kind"] not in ASIDES]
    latest = max(current, key=lambda entry: entry["id"], default=None)
    history = [entry for entry in job["actions"] if entry["outcome"] != Outcome.ADVISED and entry is not latest]

    sentences = [*_state(job), *_attempts(job), *_suspect_nodes(source, job)]
    for entry in history[-_TOLD_ACTIONS:]:
        about = "" if entry["job"] == job["id"] else f", for the earlier job {entry['job']}"
        about = about.replace("earlier", "later") if _cluster(entry["job"]) > job["cluster"] else about
        sentences.append(f"{_ago(entry['time']).capitalize()}{about}, {sentence(entry)}.")
    advised = {entry["rule"]: entry for entry in own if entry["kind"] in ASIDES}
    for entry in advised.values():
        if entry["outcome"] == Outcome.ADVISED:
            sentences.append(f"{_ago(entry['time']).capitalize()}, {sentence(entry)}.")
    told = {text.partition(":")[0] for text in sentences}
    evidence = _evidence([*advised.values(), *([latest] if latest else history[-1:])])
    sentences += [line for line in evidence if line.partition(":")[0] not in told]
    if latest:
        text = sentence(latest)
        sentences.append(f"{text if text.startswith('htmedic') or not latest['rule'] else text[0].upper() + text[1:]}.")
    elif job["state"] == State.HELD:
        sentences.append("htmedic has not judged this hold yet; htmedic status shows whether its schedd is in sync.")
    sentences += [f"Node {node['node']} ({node['id']}) blocks it: {node['why']}." for node in blocking[:_TOLD_NODES]]
    if len(blocking) > _TOLD_NODES:
        sentences.append(f"So do {counted(len(blocking) - _TOLD_NODES, 'more node')}.")

    # Advice holds only for the state in which it was given.
    standing = [*history, latest] if latest else history
    changes = [entry["change"] for entry in standing if entry["change"] and entry["outcome"] != Outcome.SUPERSEDED]
    changes = [change for change in changes if change["attribute"] != MAX_RETRIES]
    submit_line = changes[-1]["submit_line"] if changes else None
    remedy = job["hold"] and job["hold"]["remedy"]
    verdict = job["attempts"][-1]["verdict"] if job["attempts"] and job["cause"] == Cause.MEMORY else None
    if verdict in _REMEDIES and not (latest and latest["change"]):
        remedy, submit_line = _REMEDIES[verdict], None
    if submit_line and (job["state"] != State.HELD or (latest and latest["change"])):
        sentences.append(f"In the submit file, write: {submit_line}")
    elif remedy:
        submit_line = None
        sentences.append(f"Next step: {remedy}")
    facts = {name: job[name] for name in ("id", "state", "cause")}
    return facts | {"sentences": sentences, "remedy": remedy, "submit_line": submit_line, "blocking": blocking}


def _evidence(entries: list[dict[str, Any]]) -> list[str]:
    """What the siblings, the nodes and the samples added to these decisions."""
    lines = (line for entry in entries for line in entry["evidence"] if not _TOLD_ELSEWHERE.match(line))
    return list(dict.fromkeys(lines))


def _suspect_nodes(source: Source, job: dict[str, Any]) -> list[str]:
    """Those that it failed on. A job that has left the queue has no decision to tell of them."""
    suspects = read_suspects(source.db)
    blamed = {
        attempt["node"]: suspect
        for attempt in job["attempts"]
        if (suspect := suspects.get(attempt["node"]))
        and attempt["ending"] not in (None, Ending.COMPLETED, Ending.REMOVED)
        and suspect.first_failure <= attempt["ended"] <= suspect.until
    }
    return [f"Node {node} is suspect: {suspect.reason}." for node, suspect in blamed.items()]


def _cluster(name: str) -> int:
    return int(name.rpartition("#")[2].partition(".")[0])


def _ago(moment: float) -> str:
    return f"{format_duration(time.time() - moment)} ago"


def _exit(ended: dict[str, Any]) -> str:
    return f"exited with code {ended['exit_code']}" if ended["signal"] is None else f"died of signal {ended['signal']}"


def _state(job: dict[str, Any]) -> list[str]:
    name = f"Job {job['id']}" + (f" of {job['owner']}" if job["owner"] else "")
    state, age = State(job["state"]), format_duration(time.time() - job["since"])
    if state is State.HELD:
        hold = job["hold"]
        said = hold["last_error"] if has_no_reason(job["reason"]) and hold["last_error"] else job["reason"]
        return [
            f"{name} has been held for {age} because {hold['summary']}.",
            f"HTCondor says (code {job['hold_code']}, subcode {job['hold_subcode'] or 0}): {said or 'no reason'}",
        ]
    if state in (State.COMPLETED, State.FAILED):
        return [f"{name} {state} {age} ago: it {_exit(job)}."]
    if state is State.REMOVED:
        return [f"{name} was removed {age} ago" + (f": {job['reason']}" if job["reason"] else ".")]
    if state is State.UNKNOWN:
        return [f"{name} left the queue, and neither its events nor the schedd's history say how it ended."]
    where = f" on {job['node']}" if job["node"] and state is not State.IDLE else ""
    return [f"{name} has been {state}{where} for {age}.", *_memory_now(job)]


def _memory_now(job: dict[str, Any]) -> list[str]:
    if job["memory_mb"] is None:
        return []
    text = f"The agent measured {format_size(job['memory_mb'])} {_ago(job['sampled'])}"
    if job["htcondor_memory_mb"] is not None:
        text += f"; HTCondor's own figure, from {_ago(job['htcondor_memory_time'])}, is {format_size(job['htcondor_memory_mb'])}"
    return [text + "."]


def _attempts(job: dict[str, Any]) -> list[str]:
    ended = [attempt for attempt in job["attempts"] if attempt["ended"] is not None]
    told = []
    for attempt in ended[-_TOLD_ATTEMPTS:]:
        name = f"Attempt {attempt['number']}" if job["events"] and len(job["events"]) > 1 else "Its last attempt"
        text = f"{name} ran{' on ' + attempt['node'] if attempt['node'] else ''}"
        text += f" for {format_duration(attempt['ended'] - attempt['started'])}"
        if limit := attempt["limit_mb"] or attempt["slot_memory_mb"]:
            text += f" with {format_size(limit)}"
        if attempt["oom_kills"]:
            text += f"; the kernel killed it at {format_size(attempt['kernel_peak_mb'] or limit or 0)}"
        elif attempt["peak_memory_mb"]:
            text += (
                f", and used {'about ' if attempt['approximate'] else 'up to '}{format_size(attempt['peak_memory_mb'])}"
            )
        if attempt["escaped_memory_mb"]:
            text += f"; another {format_size(attempt['escaped_memory_mb'])} was in processes outside its cgroup"
        ending = attempt["ending"]
        if ending in (Ending.COMPLETED, Ending.FAILED):
            text += f". It {_exit(attempt)}" + (", although a process was killed" if attempt["oom_kills"] else "")
        elif ending != Ending.UNKNOWN:
            text += f". It was {ending}"
        told.append(text + ".")
        if attempt["diagnosis"]:
            told.append(f"{'Verdict' if attempt['verdict'] else 'Before that'}: {attempt['diagnosis']}.")
    if job["attempts"] and job["attempts"][-1]["ended"] is None and (now := job["attempts"][-1]["diagnosis"]):
        told.append(f"{now[0].upper()}{now[1:]}.")
    return told


def _blocking_nodes(source: Source, schedd: str, dag: int, depth: int = 0) -> list[dict[str, Any]]:
    """Nodes whose latest try is held, failed or removed, in this DAG and its sub-DAGs."""
    rows = select(source.db, "SELECT * FROM jobs WHERE dag_id = ? AND schedd = ? ORDER BY cluster, proc", (dag, schedd))
    latest = {(row["dag_node"], row["proc"]): row for row in rows}
    blocking = []
    for row in latest.values():
        if row["state"] == State.HELD:
            diagnosis = source.policy.diagnose(row["hold_code"], row["hold_subcode"], row["reason"], row["last_error"])
            because = f"it is held because {diagnosis.summary}"
        elif row["state"] in (State.FAILED, State.REMOVED):
            because = f"it {_exit(row)}" if row["state"] == State.FAILED else "it was removed"
        else:
            if (row["command"] or "").endswith("condor_dagman") and row["state"] != State.COMPLETED and depth < 16:
                blocking += _blocking_nodes(source, schedd, row["cluster"], depth + 1)
            continue
        blocking.append({"id": job_id(row), "node": row["dag_node"], "state": row["state"], "why": because})
    return blocking
