import hashlib
import os
from pathlib import Path

import click

from htmedic.cli.options import DURATION, FILE, json_option
from htmedic.cli.output import clock, print_json, print_long_table, progress, say
from htmedic.reports.activity_log import CATEGORIES
from htmedic.reports.glideins import Glidein, GlideinLogs, GlideinReport
from htmedic_protocol.errors import describe_os_error
from htmedic_protocol.text import counted
from htmedic_protocol.units import format_duration


@click.command()
@click.argument("folder", type=FILE, metavar="DIR")
@click.option("--client", metavar="NAME", help="Only this client's logs. Default: every client's.")
@click.option("--all", "everything", is_flag=True, help="Take in the inactive logs too.")
@click.option(
    "--inactive-after", type=DURATION, default="24h", help="Age at which a log of finished pilots is skipped (24h)."
)
@click.option("--cache", type=FILE, metavar="FILE", help="What the last run saw. Default: under ~/.cache/htmedic.")
@click.option("--no-cache", is_flag=True, help="Read everything afresh and remember nothing.")
@click.option("--pilots", is_flag=True, help="List each pilot too.")
@json_option
def glideins(
    folder: Path, client: str | None, everything: bool, inactive_after: float, cache: Path | None, no_cache: bool,
    pilots: bool, as_json: bool,
) -> None:  # fmt: skip
    """Count a glideinWMS entry's pilots by category, with what changed since the last run. Needs no controller."""
    cache = None if no_cache else cache or _default_cache(folder, client)
    logs = GlideinLogs(folder, client, cache=cache, inactive_after_s=inactive_after)
    with progress() as on_progress:
        report = logs.read(everything, progress=on_progress)
    for warning in report.warnings:
        say(warning)
    if as_json:
        print_json(_as_json(report))
    else:
        _print(report, pilots)
    try:
        logs.save()
    except OSError as error:
        say(f"cannot save the cache, so the next run reports these changes again: {describe_os_error(error)}")


def _default_cache(folder: Path, client: str | None) -> Path:
    subject = os.fsencode(f"{folder.resolve()}\n{client or ''}")
    name = hashlib.blake2b(subject, digest_size=8, usedforsecurity=False).hexdigest()
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "htmedic" / f"glideins-{name}"


def _as_json(report: GlideinReport) -> dict[str, object]:
    return {
        "categories": {
            category: {
                "count": len(report.categories[category]),
                "entered": [each.job for each in report.entered[category]],
                "exited": [each.job for each in report.exited[category]],
            }
            for category in CATEGORIES
        },
        "totals": report.totals(),
        "inactive_logs": report.inactive,
        "glideins": {each.job: each._asdict() for group in report.categories.values() for each in group},
    }


def _pilot_row(pilot: Glidein) -> tuple[object, ...]:
    output = pilot.output or {"condor_started": 0}
    jobs = output.get("stats", {}).get("Total", {})
    spans = (output.get("glidein_duration"), output.get("validation_duration"), jobs.get("secs"))
    return (
        pilot.job, pilot.category, clock(pilot.last_time), *(span and format_duration(span) for span in spans),
        jobs.get("jobsnr"), output.get("exit_code"),
    )  # fmt: skip


def _print(report: GlideinReport, pilots: bool) -> None:
    if pilots:
        headings = ("JOB", "CATEGORY", "LAST EVENT", ">LIFE", ">VALIDATION", ">IN JOBS", ">JOBS", ">EXIT")
        print_long_table(headings, (_pilot_row(each) for group in report.categories.values() for each in group))
        click.echo()
    rows = ((name, *(len(lists[name]) for lists in report[:3])) for name in CATEGORIES)
    print_long_table(("CATEGORY", ">PILOTS", ">ENTERED", ">EXITED"), rows)
    totals = {name: total or 0 for name, total in report.totals().items()}
    if totals["pilots"]:
        life, validation, busy = (format_duration(totals[key]) for key in ("glidein_s", "validation_s", "jobs_s"))
        click.echo(
            f"\n{counted(totals['pilots'], 'completed pilot')}: {totals['condor_started']:,} started HTCondor, "
            f"{totals['failed']:,} exited with an error\n"
            f"They lived {life}, validated for {validation} and ran {counted(totals['jobs'], 'job')} for {busy}"
        )
        click.echo(
            f"Efficiency {totals['efficiency']:.1%}, goodput {totals['goodput']:.1%}, over {counted(totals['measured'], 'pilot')}"
            if totals["measured"]
            else "Efficiency is unknown, as no pilot's output has job statistics"
        )
    if report.inactive:
        say(f"Skipped {counted(len(report.inactive), 'inactive log')}; --all takes them in.")
