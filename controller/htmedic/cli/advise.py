import os
import pwd
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click
from rich.text import Text

from htmedic.cli.client import Client, NoController, read, user_name
from htmedic.cli.options import json_option, state_dir_option
from htmedic.cli.output import console, labelled, plain, print_json, say, size, table
from htmedic.cli.own_jobs import only_owner
from htmedic.pool.programs import program_of
from htmedic.views import advice as view
from htmedic.views.answers.advice import Advice, KindAdvice
from htmedic.views.wording.advice import guess
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.jobid import parse_job_id
from htmedic_protocol.text import counted, listed, shorten

if TYPE_CHECKING:
    from htmedic.schedd.submit_file import DescribedJob

_LONGEST_TEXT = 8192  # as the controller keeps of an ad
_VERSION_DEADLINE_S = 10


@click.command()
@click.argument("target", metavar="[ID | FILE.sub]", required=False)
@click.option("--batch", metavar="NAME", help="The jobs with this JobBatchName.")
@click.option("--owner", help="Only this owner's batch. For a file, whose earlier jobs to go by; default: yours.")
@click.option("--schedd", help="Only this schedd's jobs. For a file, the one that will take it; default: this host's.")
@state_dir_option
@json_option
def advise(
    target: str | None, batch: str | None, owner: str | None, schedd: str | None, state_dir: Path, as_json: bool
) -> None:
    """Print the requests to put in a submit file, the evidence, and what they save.

    ID is a job or a cluster. For a file it goes by your earlier jobs of the same kind. It submits nothing, and runs
    none of the file's commands. A researcher who names nothing gets the advice for all their jobs.
    """
    if (target is None) == (batch is None) and (target is not None or only_owner(state_dir) is None):
        raise click.UsageError("give one of a job's id, a submit file and --batch NAME")
    if "" in (target, batch, owner, schedd):
        raise click.UsageError("a name is empty; leave it out, or give it a value")
    if target is not None and not _is_job_id(target):
        answer = _for_file(Path(target), owner, state_dir)
        answer.schedds = [schedd] if schedd else []
    else:
        asked = {"job": target, "batch": batch, "owner": owner, "schedd": schedd}
        answer = read(state_dir, Advice, "advice", lambda reader: view.advise(reader, **asked), **asked)
    if answer.ladder and _have_ladders(answer.schedds):
        answer.lines = answer.ladder
    if as_json:
        print_json(answer)
    else:
        _print(answer)


def _is_job_id(text: str) -> bool:
    """A file of such a name is written ./12."""
    with suppress(ValueError):
        return bool(parse_job_id(text)) and not ("/" in text and os.path.exists(text))
    return False


def _for_file(path: Path, owner: str | None, state_dir: Path) -> Advice:
    if not path.exists():
        raise HtmedicError(f'"{path}" is neither a file nor the id of a job, such as 12.0; a batch takes --batch')
    from htmedic.schedd.submit_file import read_submit_file

    jobs, warnings = read_submit_file(path)
    examples = _examples(jobs)
    if unseen := jobs.total() - sum(each.count for each in examples):
        warnings.append(f"its jobs are of too many kinds, so {unseen:,} of them were not looked up")
    for warning in warnings:
        say(f"warning: {warning}")
    submission = view.PlannedSubmission(jobs=examples, owner=owner, caller=_submitter(path))
    try:
        return Client(state_dir).post(Advice, "advice", **submission.model_dump())
    except NoController:  # so `read` finds none either, and turns to the store
        return read(state_dir, Advice, "advice", lambda reader: view.advice_for_submission(reader, submission))


def _submitter(path: Path) -> str | None:
    """HTCondor takes no job from root, who must be asking on behalf of the file's owner."""
    if (name := user_name()) != "root":
        return name
    with suppress(KeyError):
        return pwd.getpwuid(uid).pw_name if (uid := path.stat().st_uid) else None
    return None


def _examples(jobs: "Counter[DescribedJob]") -> list[view.PlannedJobs]:
    """Of very many, one stands for all whose arguments differ only in numbers and files of data."""
    if len(jobs) > view.MOST_PLANNED:
        first: dict[object, DescribedJob] = {}
        every, jobs = jobs, Counter()
        for job, count in every.items():
            key = job._replace(arguments=program_of(job.command, job.arguments) or "")
            jobs[first.setdefault(key, job)] += count
    return [
        view.PlannedJobs(
            executable=job.command[:_LONGEST_TEXT],
            arguments=job.arguments[:_LONGEST_TEXT],
            batch=job.batch and job.batch[:_LONGEST_TEXT],
            request_memory_mb=job.request_memory_mb,
            request_disk_mb=job.request_disk_kb and -(-job.request_disk_kb // 1024),
            request_cpus=job.request_cpus,
            request_gpus=job.request_gpus,
            count=count,
        )
        for job, count in jobs.most_common(view.MOST_PLANNED)
    ]


def _have_ladders(schedds: Sequence[str]) -> bool:
    """An older schedd ignores the ladder, and would hold the jobs that outgrow its first step. So must be sure."""
    try:
        from htmedic.schedd.condor import CondorSite
        from htmedic.schedd.ladder_support import take_ladders
        from htmedic.schedd.worker import Worker

        with Worker(CondorSite(), "the collector", _VERSION_DEADLINE_S) as worker:
            return worker.call_and_wait(take_ladders, schedds)
    except HtmedicError:
        return False


def _print(answer: Advice) -> None:
    out = console()
    whose = f" of {listed(answer.owners)}" if answer.owners else ""
    jobs = f"{counted(answer.jobs, 'job')}{whose}"
    sections = {
        f"For {jobs}, write before queue:": answer.lines,
        "Evidence:": answer.evidence,
        "What it saves:": answer.savings,
        "The ladder, for a schedd that is new enough:": answer.ladder if answer.ladder != answer.lines else [],
        "What is missing:": [*answer.missing, *([guess(answer.guess_memory_mb)] if answer.guess_memory_mb else [])],
    }
    blocks = [[title, *lines] for title, lines in sections.items() if lines]
    if not answer.lines:
        blocks.insert(0, [f"No advice is safe for {jobs}."])
    for number, block in enumerate(blocks):
        title, *lines = block
        out.print(plain(title) if number == 0 else Text.assemble("\n", plain(title)))
        for line in lines:
            out.print(labelled(plain("  "), line))
    if answer.kind_count > 1:
        out.print()
        headings = (">JOBS", "OWNER", "EXAMPLE", "PROGRAM", ">ASKED", ">MEMORY", ">DISK", ">CORES", "EVIDENCE")
        out.print(table(headings, map(tuple, map(_kind_row, answer.kinds)), wrap_last=True))
        if untold := answer.kind_count - len(answer.kinds):
            out.print(f"And {counted(untold, 'more kind')}.")


def _example(text: str) -> str:
    """A job's id is shown whole. For a submit file, an example is a job's arguments."""
    return text if re.fullmatch(r"\S+#\d+\.\d+", text) else shorten(text, 32)


def _kind_row(kind: KindAdvice) -> Iterator[str | int | None]:
    yield from (kind.jobs, kind.owner, _example(kind.example), os.path.basename(kind.command or ""))
    yield from map(size, (kind.asked.memory_mb, kind.request_memory_mb, kind.request_disk_mb))
    yield kind.request_cpus
    yield (kind.evidence if kind.request_memory_mb else kind.missing)[0]
