"""A Slurm array, as sacct reports it."""

import os
import re
import subprocess

from htmedic.reports.autopsy.tasks import MOST_TASKS, Array, Task
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.text import decode

_DEADLINE_S = 300
_ROW = re.compile(r"(\d{1,10})(?:_(?:(\d{1,10})|\[([^|]*))|\+\d+)?(\.[^|]*)?\|\s*([A-Za-z_]+)[^|]*\|?", re.ASCII)
_RANGE = re.compile(r"(\d{1,10})(?:-(\d{1,10})(?::([1-9]\d{0,9}))?)?", re.ASCII)


def ask_sacct(job_id: str) -> Array:
    try:
        done = subprocess.run(
            ["sacct", "-oJobID,State", "-nXPj", job_id],
            env=os.environ | {"SLURM_BITSTR_LEN": "0"},  # or long ranges are cut short
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_DEADLINE_S,
        )
    except FileNotFoundError:
        raise HtmedicError("sacct is not on the PATH; run this on a Slurm login node") from None
    except subprocess.TimeoutExpired:
        raise HtmedicError(f"sacct gave no answer within {_DEADLINE_S} s; is slurmdbd running?") from None
    complaint = "; ".join(done.stderr.decode(errors="replace").splitlines())
    if done.returncode:
        raise HtmedicError(f"cannot look up job {job_id}: {complaint or f'sacct exited with {done.returncode}'}")
    array = read_sacct(decode(done.stdout), job_id)
    array.warnings += [complaint] if complaint else []
    return array


def read_sacct(output: str, job_id: str) -> Array:
    """A range's row can be stale, so a task's own row wins over it. Of several rows of its own, the last wins."""
    wanted, _, only = job_id.partition("_")
    ranged: dict[int, Task] = {}
    single: dict[int, Task] = {}
    warnings = []
    for line in filter(None, map(str.strip, output.splitlines())):
        row = _ROW.fullmatch(line)
        if row is None:
            warnings.append(f"passed over a line from sacct that is no task's: `{line[:80]}`")
            continue
        array, index, ranges, step, state = row.groups()
        if index is None and ranges is None:
            raise HtmedicError(f"{job_id} does not look like a job array; `sacct -j {job_id}` shows how it ended")
        if int(array) != int(wanted):
            warnings.append(f"passed over {line.partition('|')[0]}, which belongs to array {array}")
        elif ranges is not None:
            ranged |= dict.fromkeys(_expand(ranges), Task(state.upper()))
        elif step is None:
            single[int(index)] = Task(state.upper())
    if not ranged and not single:
        why = warnings[0] if warnings else "it is unknown, or was submitted only a moment ago"
        raise HtmedicError(f"sacct has no record of array {job_id}: {why}")
    tasks = {index: task for index, task in (ranged | single).items() if not only or index == int(only)}
    return Array(job_id, "slurm", tasks, partial=bool(only), warnings=warnings)


def _expand(ranges: str) -> list[int]:
    """From `1-7:2,9%2]`, where 2 is first a step and then a limit on tasks that run at once."""
    parts = [_RANGE.fullmatch(part) for part in ranges.removesuffix("]").partition("%")[0].split(",")]
    if not ranges.endswith("]") or not all(parts):
        raise HtmedicError(f"sacct cut short or garbled the range [{ranges[:80]}, so its tasks cannot be told")
    spans = [range(int(part[1]), int(part[2] or part[1]) + 1, int(part[3] or 1)) for part in parts if part]
    if sum(map(len, spans)) > MOST_TASKS:
        raise HtmedicError(f"sacct gave the range [{ranges[:80]}, which is larger than any array")
    return [index for span in spans for index in span]
