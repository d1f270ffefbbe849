"""release, hold, remove and resubmit."""

import asyncio
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Protocol

import click

from htmedic.cli.client import Client, NoController, user_name
from htmedic.cli.options import SIZE, STATES, filter_options, json_option, state_dir_option
from htmedic.cli.output import coloured, console, print_json, say, table
from htmedic_protocol.text import counted

_LISTED = 30
_HELP = {
    "release": "Release held jobs.",
    "hold": "Hold jobs. No rule will release them.",
    "remove": "Remove jobs. Their ads are kept, so `htmedic resubmit` can bring them back.",
    "resubmit": "Replace held jobs with copies, or run again jobs that have left the queue. Each gets one copy, ever.",
}


class Poster(Protocol):
    def __call__(self, path: str, **body: Any) -> Any: ...


def _command(action: str) -> click.Command:
    @click.command(
        action, help=f"{_HELP[action]}\n\nShows what it would do and asks first. An ID is 12.0, 12 or schedd#12.0."
    )
    @click.argument("ids", nargs=-1, metavar="[ID]...")
    @filter_options
    @click.option("--state", type=click.Choice(STATES[:4], case_sensitive=False))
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
        **selection: Any,
    ) -> None:
        if not any(selection.values()):
            raise click.UsageError("give job ids or a filter")
        selection["ids"] = list(selection["ids"])
        request = {"action": action, "selection": selection, "reason": reason, "memory_mb": memory}
        with _poster(state_dir, dry_run) as post:
            preview = post("previews", **request)
            if not as_json or not (yes or dry_run):
                _show_preview(preview)
            results = []
            if preview["count"] and not dry_run:
                _confirm(action, preview["count"], yes)
                results = post(f"previews/{preview['preview']}/apply")["results"]
        if as_json:
            print_json(preview | {"dry_run": dry_run, "results": results})
        elif results:
            _show_results(results)
        named_in_vain = any("." in job_id.rpartition("#")[2] for job_id in selection["ids"]) and preview["skipped"]
        if named_in_vain or preview["warnings"] or any(result["outcome"] != "done" for result in results):
            sys.exit(1)
        if selection["ids"] and not preview["count"]:
            sys.exit(1)

    if action in ("release", "resubmit"):
        command.params.append(click.Option(["--memory"], type=SIZE, help="Raise request_memory to this, such as 8GB."))
    return command


release, hold, remove, resubmit = map(_command, _HELP)


@contextmanager
def _poster(state_dir: Path, dry_run: bool) -> Iterator[Poster]:
    """The controller or, if none is running, the same code in this process, with the same journal."""
    try:
        client = Client(state_dir)
        client.get("policy")
    except NoController:
        pass
    else:
        yield client.post
        return

    from htmedic.control.repairs import Repairs
    from htmedic.operations.by_hand import Manual
    from htmedic.operations.connecting import Connection, chosen_policy
    from htmedic.schedd.condor import CondorSite
    from htmedic.store.database import open_store
    from htmedic.store.journal import Journal
    from htmedic_protocol.daemon import configure_logging

    configure_logging("warning")
    who = f"{user_name()}@local"
    with closing(open_store(state_dir)) as db, Connection(CondorSite()) as connection:
        say(f"No controller is running; asking the schedds directly, with the journal in {state_dir}.")
        repairs = Repairs(Journal(db), chosen_policy(None, state_dir))
        if not dry_run and (unfinished := asyncio.run(connection.settle(repairs))):
            say(f"Took up what was begun earlier and left unfinished: {', '.join(unfinished)}.")
        manual = Manual(repairs, lambda: connection.workers)

        def post(path: str, **body: Any) -> Any:
            return asyncio.run(manual.preview(who=who, **body) if body else manual.apply(path.split("/")[1], who))

        yield post


def _show_preview(preview: dict[str, Any]) -> None:
    for warning in preview["warnings"]:
        say(warning)
    for job in preview["skipped"][:_LISTED]:
        say(f"Leaving {job['id']}: {job['why']}.")
    if len(preview["skipped"]) > _LISTED:
        say(f"Leaving {len(preview['skipped']) - _LISTED:,} more.")
    jobs = sorted(preview["jobs"], key=lambda job: not job["warning"])
    for job in jobs[:_LISTED]:
        say(f"  {job['id']}  {job['owner']}  {job['state']}" + (f"  ({job['warning']})" if job["warning"] else ""))
    if len(jobs) > _LISTED:
        owners = Counter(job["owner"] for job in jobs).most_common(10)
        say(
            f"  and {len(jobs) - _LISTED:,} more. In all: "
            + ", ".join(f"{count:,} of {owner}" for owner, count in owners)
        )
    say(f"Would {preview['action']} {counted(len(jobs), 'job')}.")


def _confirm(action: str, count: int, yes: bool) -> None:
    if yes:
        return
    if sys.stdin is None or not sys.stdin.isatty():
        raise click.UsageError("there is no terminal to ask on, so nothing was done; add --yes or --dry-run")
    click.confirm(f"{action.capitalize()} {counted(count, 'job')}?", abort=True, err=True)


def _show_results(results: list[dict[str, Any]]) -> None:
    told = results if len(results) <= _LISTED else [result for result in results if result["outcome"] != "done"]
    if told:
        rows = [(result["id"], coloured(result["outcome"]), result["detail"] or "") for result in told]
        console().print(table(("JOB", "OUTCOME", ""), rows, wrap_last=True))
    say(
        ", ".join(f"{count:,} {outcome}" for outcome, count in Counter(result["outcome"] for result in results).items())
        + "."
    )
