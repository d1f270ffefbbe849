"""release, hold, remove, resubmit and edit."""

import shutil
import sys
import textwrap
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any

import click

from htmedic.cli.client import Client, NoAnswer, NoController
from htmedic.cli.filters import selection_from
from htmedic.cli.options import STATES, Parsed, filter_options, json_option, state_dir_option
from htmedic.cli.output import coloured, console, print_json, say, table
from htmedic.views.answers.acting import Applied, Preview
from htmedic.views.selection import Selection
from htmedic_protocol.text import counted, printable
from htmedic_protocol.units import parse_request_mb

_LISTED = 30
_CUT_SHORT = (
    "This may have been begun, and htmedic actions shows how far it got. What was begun is finished by the controller"
    " or, with none running, by the next command that acts."
)
_HELP = {
    "release": "Release held jobs.",
    "hold": "Hold jobs, or take over their holds. No rule will release them.",
    "remove": "Remove jobs. Their ads are kept, so `htmedic undo` can bring most of them back.",
    "resubmit": "Replace held jobs with copies, or run again jobs that have left the queue. Each gets one copy, ever.",
    "edit": "Raise or lower the memory that held and idle jobs ask for.",
}


def _command(action: str) -> click.Command:
    @click.command(
        action, help=f"{_HELP[action]}\n\nShows what it would do and asks first. An ID is 12.0, 12 or schedd#12.0."
    )
    @click.argument("ids", nargs=-1, metavar="[ID]...")
    @filter_options
    @click.option("--state", type=click.Choice(STATES[:7], case_sensitive=False))
    @click.option("--node", help="Only jobs that run, or last ran, on this node.")
    @click.option("--group", help="Only the holds in this group of `htmedic holds`.")
    @click.option("--constraint", metavar="EXPR", help="A ClassAd expression, as for condor_q.")
    @click.option("--reason", help="For the journal and the job's own log.")
    @click.option("-y", "--yes", is_flag=True, help="Do not ask.")
    @click.option("-n", "--dry-run", is_flag=True, help="Only show what would be done.")
    @state_dir_option
    @json_option
    def command(
        state_dir: Path,
        as_json: bool,
        yes: bool,
        dry_run: bool,
        reason: str | None,
        memory: int | None = None,
        **options: Any,
    ) -> None:
        if not any(options.values()):
            raise click.UsageError("give job ids or a filter")
        selection = selection_from(options)
        request = {"action": action, "reason": reason, "memory_mb": memory}
        previewed = _previewed(state_dir, selection, dry_run, **request)
        preview, applied = preview_then_apply(previewed, as_json, yes, dry_run)
        named_in_vain = any(job_id.proc is not None for job_id in selection.job_ids()) and preview.skipped
        if named_in_vain or fell_short(preview, applied):
            sys.exit(1)

    if action in ("release", "resubmit", "edit"):
        size, about = Parsed("size", parse_request_mb), "The new request_memory, such as 8GB."
        about += "" if action == "edit" else " A lower one needs ids."
        command.params.append(click.Option(["--memory"], type=size, required=action == "edit", help=about))
    return command


release, hold, remove, resubmit, edit = map(_command, _HELP)


def _previewed(
    state_dir: Path, selection: Selection, dry_run: bool, **request: object
) -> AbstractContextManager[tuple[Preview, Callable[[], Applied]]]:
    """A preview, and a way to apply it: by the controller or, if none is running, by the same code in this process."""
    states = {"state": selection.state[0]} if selection.state else {}  # an older controller takes no list
    with suppress(NoController):
        client = Client(state_dir)
        preview = client.post(Preview, "previews", selection=selection.given() | states, **request)
        return nullcontext((preview, lambda: client.post(Applied, f"previews/{preview.preview}/apply")))
    from htmedic.cli.without_controller import previewed_here

    return previewed_here(state_dir, selection, dry_run, **request)


def preview_then_apply(
    previewed: AbstractContextManager[tuple[Preview, Callable[[], Applied]]], as_json: bool, yes: bool, dry_run: bool
) -> tuple[Preview, Applied]:
    """Shows the preview, asks, and shows what came of it."""
    with previewed as (preview, apply):
        if not as_json or not (yes or dry_run) or not preview.count:
            _show_preview(preview)
            if dry_run or not preview.count:
                say(f"Would {_deed(preview)}." if preview.count else "Nothing was done.")
        applied = Applied(results=[])
        if preview.count and not dry_run:
            _confirm(preview, yes)
            try:
                applied = apply()
            except (KeyboardInterrupt, NoAnswer):
                _tell(_CUT_SHORT)
                raise
    if as_json:
        outcome = {"results": applied.results, "outcome": applied.summary, "action_id": applied.action_id}
        print_json({**vars(preview), "dry_run": dry_run, **outcome})
    elif applied.results:
        _show_results(applied)
        if applied.action_id:
            hint = f"; htmedic undo {applied.action_id} takes back what can be" if applied.can_undo else ""
            say(f"This is action {applied.action_id}{hint}.")
    return preview, applied


def fell_short(preview: Preview, applied: Applied) -> bool:
    refused = any(job.refused for job in preview.skipped)
    not_done = any(result.outcome != "done" for result in applied.results)
    return bool(not preview.count or refused or preview.warnings or not_done)


def _tell(text: str, indent: str = "") -> None:
    """Wrapped between words on a terminal, so that no id is split."""
    width = shutil.get_terminal_size().columns if sys.stderr.isatty() else sys.maxsize
    wrapper = textwrap.TextWrapper(width, indent, indent * 2, break_long_words=False, break_on_hyphens=False)
    for line in wrapper.wrap(printable(text)):
        say(line)


def _show_preview(preview: Preview) -> None:
    for warning in preview.warnings:
        _tell(warning)
    for left in preview.skipped[:_LISTED]:
        _tell(f"Leaving {left.id}: {left.why}.")
    if len(preview.skipped) > _LISTED:
        say(f"Leaving {len(preview.skipped) - _LISTED:,} more.")
    jobs = sorted(preview.jobs, key=lambda job: not job.warning)
    for job in jobs[:_LISTED]:
        _tell(f"{job.id}  {job.owner}  {job.state}" + (f"  (warning: {job.warning})" if job.warning else ""), "  ")
    if len(jobs) > _LISTED:
        owners = ", ".join(
            f"{count:,} of {owner}" for owner, count in Counter(job.owner for job in jobs).most_common(10)
        )
        _tell(f"and {len(jobs) - _LISTED:,} more. In all: {owners}", "  ")
    for sentence in (*preview.summary, *preview.irreversible):
        _tell(sentence)


def _deed(preview: Preview) -> str:
    return f"{'undo it for' if preview.action == 'undo' else preview.action} {counted(preview.count, 'job')}"


def _confirm(preview: Preview, yes: bool) -> None:
    if yes:
        return
    if sys.stdin is None or not sys.stdin.isatty():
        raise click.UsageError("there is no terminal to ask on, so nothing was done; add --yes or --dry-run")
    click.confirm(f"{_deed(preview).capitalize()}?", abort=True, err=True)


def _show_results(applied: Applied) -> None:
    results = applied.results
    told = results if len(results) <= _LISTED else [result for result in results if result.outcome != "done"]
    if told:
        rows = [(result.id, coloured(result.outcome), result.detail or "") for result in told]
        console().print(table(("JOB", "OUTCOME", ""), rows, wrap_last=True))
    say(
        ", ".join(f"{count:,} {outcome}" for outcome, count in Counter(result.outcome for result in results).items())
        + "."
    )
    for sentence in applied.summary:
        _tell(sentence)
