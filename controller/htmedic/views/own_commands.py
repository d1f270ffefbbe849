"""The HTCondor commands with which owners do for themselves what they may not do through htmedic."""

import shlex
from collections import defaultdict

from htmedic.pool.jobs import ACTIVE, State
from htmedic.views.jobs import jobs
from htmedic.views.reading import Reader
from htmedic.views.selection import Selection
from htmedic_protocol.jobid import JobId, parse_job_id

_MOST_NAMED = 20
_TOOLS = {"release": "condor_release", "hold": "condor_hold", "remove": "condor_rm"}
_WITHOUT_A_COMMAND = {
    "undo": "change the jobs back with condor_release, condor_hold or condor_qedit",
    "advice": "htmedic why prints the condor_qedit and condor_release commands to run",
    "resubmit": "submit the jobs again with condor_submit, and remove any that are held with condor_rm",
}


def what_to_run(reader: Reader, action: str, selection: Selection, memory_mb: int | None) -> str:
    """The end of a sentence."""
    if action in _WITHOUT_A_COMMAND:
        return _WITHOUT_A_COMMAND[action]
    by_schedd = defaultdict[str | None, list[str]](list)
    for each in _meant(reader, action, selection):
        by_schedd[each.schedd].append(str(each._replace(schedd=None, submitted=None)))
    commands = []
    for schedd, ids in by_schedd.items() or [(None, ["ID"])]:
        where = ["-name", schedd] if schedd else []
        if memory_mb or action == "edit":
            commands += [["condor_qedit", *where, each, "RequestMemory", str(memory_mb or "MB")] for each in ids]
        if action in _TOOLS:
            commands.append([_TOOLS[action], *where, *ids])
    run = "; ".join(map(shlex.join, commands))
    return f"run: {run}" if by_schedd else f"run {run}, with ids from htmedic jobs"


def _meant(reader: Reader, action: str, selection: Selection) -> list[JobId]:
    """Empty unless they can all be named: a command for other jobs than those meant would be worse than none."""
    if selection.given().keys() == {"ids"}:
        return selection.job_ids() if len(selection.ids) <= _MOST_NAMED else []
    if selection.constraint or selection.ids:
        return []
    states = selection.state or ((State.HELD,) if action == "release" else sorted(ACTIVE))
    found = jobs(reader, selection.but(state=states), limit=_MOST_NAMED)
    return sorted(parse_job_id(job.id) for job in found.jobs) if found.total <= _MOST_NAMED else []
