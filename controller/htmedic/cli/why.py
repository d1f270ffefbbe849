from pathlib import Path
from typing import Any

import click

from htmedic.cli.client import Client, NoController, job_path
from htmedic.cli.options import json_option, policy_option, state_dir_option
from htmedic.cli.output import console, plain, print_json, say


@click.command()
@click.argument("job_id", metavar="ID")
@policy_option
@state_dir_option
@json_option
def why(job_id: str, policy: Path | None, state_dir: Path, as_json: bool) -> None:
    """Say what happened to a job, what was done about it, or why nothing was.

    For a DAG it names the nodes that block it. With no controller, or with --policy, it answers from the queue and its
    history.
    """
    try:
        answer = (
            _from_the_queue(job_id, policy, state_dir) if policy else Client(state_dir).get(job_path(job_id, "/why"))
        )
    except NoController:
        answer = _from_the_queue(job_id, None, state_dir)
    if as_json:
        print_json(answer)
    else:
        for sentence in answer["sentences"]:
            console().print(plain(sentence))


def _from_the_queue(job_id: str, policy_file: Path | None, state_dir: Path) -> dict[str, Any]:
    from htmedic.operations.connecting import Connection, chosen_policy, rehearse
    from htmedic.schedd.condor import CondorSite
    from htmedic.views import NotFound
    from htmedic.views import why as view
    from htmedic.views.source import Source

    policy = chosen_policy(policy_file, state_dir)
    with Connection(CondorSite()) as connection:
        found = connection.job_and_its_nodes(job_id, policy)
    for warning in connection.warnings:
        say(warning)
    if not found.jobs:
        raise NotFound(f"no job {job_id} is in the queue or its history")
    say("This is from the queue and its history, not from a controller.")
    schedd, job = found.jobs[0]
    return view.why(Source(rehearse(found.jobs, policy, state_dir)), f"{schedd}#{job.ad.cluster}.{job.ad.proc}")
