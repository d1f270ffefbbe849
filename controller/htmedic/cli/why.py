import time
from pathlib import Path

import click

from htmedic.cli.asking_why import Asker
from htmedic.cli.filters import selection_from
from htmedic.cli.options import DURATION, json_option, policy_option, state_dir_option
from htmedic.cli.output import print_json, print_sentences
from htmedic.views import Ambiguous, NotFound
from htmedic.views.answers.problems import Problems, WhyOfCluster
from htmedic.views.answers.why import Why
from htmedic.views.selection import Selection, literal
from htmedic.views.wording.commands import as_typed_at
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.jobid import JobId, parse_job_id
from htmedic_protocol.units import format_duration

_A_DAY_S = 86400


@click.command()
@click.argument("job_id", metavar="[ID]", required=False)
@click.option("--batch", help="The jobs with this JobBatchName. Names may hold * and ?.")
@click.option("--owner", help="This owner's jobs, and not your own.")
@click.option("--schedd", help="Only this schedd's jobs.")
@click.option("--since", type=DURATION, help="How far back an owner's failed jobs count. Default: a day.")
@policy_option
@state_dir_option
@json_option
def why(
    job_id: str | None, since: float | None, policy: Path | None, state_dir: Path, as_json: bool, **filters: str | None
) -> None:
    """Say why a job is held, idle, failed, restarting or slow, or a DAG is stuck, and what mends it.

    For a cluster, a batch or, with no argument, your own jobs, it groups them by problem, worst first. With no
    controller, or with --policy, it answers from the queue, its history and the job's own log.
    """
    if job_id is not None and (since is not None or any(value is not None for value in filters.values())):
        raise click.UsageError("give either an id or options that select jobs; schedd#12.0 names a job's schedd")
    if any(value is not None and not value.strip() for value in filters.values()):
        raise click.UsageError("a filter is empty; leave it out, or give it a value")
    selection, wanted = selection_from(filters), None if job_id is None else _parsed(job_id)
    answer: Why | Problems
    with Asker(policy, state_dir) as asker:
        if job_id is None or wanted is None:
            answer = _of_a_batch(asker, selection, since) if selection.batch else _of_an_owner(asker, selection, since)
        elif wanted.proc is None:
            answer = _of_a_cluster(asker, wanted)
        else:
            answer = asker.one(job_id).why
        shown = answer.model_dump(mode="json")
        if schedd := asker.local_schedd():
            shown = as_typed_at(schedd, shown)
    if as_json:
        print_json(shown)
    else:
        print_sentences(shown["sentences"])


def _parsed(job_id: str) -> JobId:
    try:
        return parse_job_id(job_id)
    except ValueError as error:
        raise HtmedicError(str(error)) from None


def _of_a_cluster(asker: Asker, wanted: JobId) -> Why:
    selection = Selection(cluster=wanted.cluster, schedd=wanted.schedd and literal(wanted.schedd))
    stored = asker.many(selection)
    if len(stored.schedds) > 1:
        queued = [schedd for schedd, count in stored.schedds.items() if count]
        if len(queued) != 1:
            options = " or ".join(f"{schedd}#{wanted}" for schedd in queued or stored.schedds)
            raise Ambiguous(f"{wanted} is on more than one schedd; write {options}")
        stored = asker.many(selection.but(schedd=literal(queued[0])))
    first = next(iter([*(group.examples[0] for group in stored.groups), *stored.untroubled]), str(wanted))
    if stored.total <= 1:
        return asker.one(first).why
    answer, seen = asker.closer(stored)
    first_job = f"{parse_job_id(first).schedd}#{wanted.cluster}.0"
    try:
        example = seen.get(first_job) or asker.one(first_job)
    except NotFound:
        example = seen.get(first) or asker.one(first)
    return WhyOfCluster.of(example.why, **vars(answer))


def _of_a_batch(asker: Asker, selection: Selection, since_s: float | None) -> Problems:
    stored = asker.many(selection, None if since_s is None else time.time() - since_s)
    if not stored.total:
        raise NotFound(f"no job of the batch {selection.batch} is known")
    return asker.closer(stored)[0]


def _of_an_owner(asker: Asker, selection: Selection, since_s: float | None) -> Problems:
    since_s = _A_DAY_S if since_s is None else since_s
    for name in [selection.owner] if selection.owner else map(literal, asker.callers_names()):
        stored = asker.many(selection.but(owner=name), time.time() - since_s)
        if stored.total:
            return asker.closer(stored)[0]
    stored.sentences = [f"{name} has no job in the queue, and none that failed in the last {format_duration(since_s)}."]
    if asker.owner and selection.owner:
        stored.sentences = [f"No job of yours matches, and only those of {asker.owner} are shown."]
    elif not (asker.owner or selection.owner):
        stored.sentences.append("htmedic why --owner '*' looks at everyone's.")
    return stored
