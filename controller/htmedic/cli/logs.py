import gc
import json
import os
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from json.encoder import encode_basestring_ascii as _quoted
from pathlib import Path
from typing import Any

import click

from htmedic.cli.options import DURATION, FILE, Command, Parsed, json_option
from htmedic.cli.output import clock, print_csv, print_json, print_long_table, print_sentences, progress, say, size
from htmedic.diagnosis.holds import classify
from htmedic.pool.holds import Cause, Hold
from htmedic.reports.tracking import STATES, JobRecord, JobTracker, LogReport, Stop
from htmedic.views.wording.holds import remedy
from htmedic_protocol.text import counted, printable
from htmedic_protocol.units import format_duration

_SAVE_EVERY_S = 30
_NO_STOP = json.dumps(dict.fromkeys(Stop._fields))[1:]
_HOLD_FIELDS = ("job", "component", "hold_code", "hold_subcode", "cause", "hold_reason", "remedy")


@click.group()
def logs() -> None:
    """Read HTCondor event logs. Needs no controller."""


def _states(text: str) -> set[str]:
    states = {word.strip().lower() for word in text.split(",")} - {""}
    if unknown := states - set(STATES):
        raise ValueError(f'"{min(unknown)}" is not a state; choose from {", ".join(STATES)}')
    return states


def _tracker_options(command: Command) -> Command:
    for option in (
        click.option("--csv", "as_csv", is_flag=True, help="Print CSV, for spreadsheets."),
        json_option,
        click.option("--checkpoint", type=FILE, metavar="FILE", help="Save progress here, and read only what is new."),
        click.option(
            "--expect-output", metavar="PATTERN", help="A component is errored if this file is missing or empty; {} is its number."
        ),
        click.option(
            "--components", type=click.IntRange(0, 10**6), default=0, metavar="N", help="How many components there will be."
        ),
        click.argument("paths", nargs=-1, required=True, metavar="PATH..."),
    ):  # fmt: skip
        command = option(command)
    return command


def _tracker(
    paths: Sequence[str],
    components: int,
    expect_output: str | None,
    checkpoint: Path | None,
    as_json: bool,
    as_csv: bool,
) -> JobTracker:
    if as_json and as_csv:
        raise click.UsageError("choose one of --json and --csv")
    if expect_output is not None and "{}" not in expect_output:
        raise click.UsageError("--expect-output needs {} where the component's number goes, as in 'outputs/{}.out'")

    def has_output(record: JobRecord) -> bool:
        return os.path.getsize(str(expect_output).replace("{}", str(record.component))) > 0

    return JobTracker(*paths, components=components, check=has_output if expect_output else None, checkpoint=checkpoint)


@contextmanager
def _without_gc() -> Iterator[None]:
    """Jobs form no cycles, and searching them for one takes a fifth of a long read."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@_without_gc()
def _report(options: Mapping[str, Any], show: Callable[[LogReport], None]) -> None:
    """As with cat, a file that cannot be read makes the exit status 1, and the others are still shown."""
    tracker = _tracker(**options)
    with progress() as on_progress:
        report = tracker.read(on_progress)
    for message in (*report.warnings, *(f"htmedic: {error}" for error in report.errors)):
        say(message)
    if options["expect_output"] and report.jobs and not report.components:
        say("--expect-output checked nothing, as no job's submit_event_notes is a number")
    if report.events or not report.errors:
        show(report)
        tracker.save()
    _leave_to_the_kernel(tracker)
    if report.errors:
        sys.exit(1)


def _leave_to_the_kernel(tracker: JobTracker) -> None:
    """Freeing each job just before the process ends takes a twentieth of a long read. A frozen cycle is never freed."""
    cycle: list[object] = [tracker]
    cycle.append(cycle)
    gc.freeze()


@logs.command()
@_tracker_options
@click.option("--state", type=Parsed("states", _states), help="Only jobs in these states, such as held,failed.")
def summary(state: set[str] | None, **options: Any) -> None:
    """Show each job's state, usage and attempts. A PATH is a file, a folder, a glob, or - for stdin."""

    def chosen(records: Any) -> Any:
        return [record for record in records if record.state in state] if state else records

    def show(report: LogReport) -> None:
        if options["as_json"]:
            _print_as_json(report, chosen(report.jobs.values()), chosen(report.components.values()))
        elif options["as_csv"]:
            rows = (
                (*each, *report.stops.get(each.job, [None] * len(Stop._fields))) for each in chosen(report.records())
            )
            print_csv([(*JobRecord._fields, *Stop._fields), *rows])
        else:
            _print_summary(report, chosen(report.records()))

    _report(options, show)


def _print_as_json(report: LogReport, jobs: Iterable[JobRecord], components: Iterable[JobRecord]) -> None:
    whole = {"events": report.events, "skipped": report.skipped, "counts": report.counts()}
    sys.stdout.write(json.dumps(whole | {"totals": _totals(report.records())}).removesuffix("}"))
    for name, records in (("jobs", jobs), ("components", components)):
        sys.stdout.write(f', "{name}": {{')
        members, comma = _json_members(records, report.stops, by_job=name == "jobs"), ""
        while text := ",".join(islice(members, 500)):
            sys.stdout.write(comma + text)
            comma = ","
        sys.stdout.write("}")
    print("}", flush=True)


def _json_members(records: Iterable[JobRecord], stops: Mapping[str, Stop], by_job: bool) -> Iterator[str]:
    """A record to a line. Spelt out, as `json.dumps(record._asdict())` takes four times as long."""
    null = "null"
    for job, component, state, exit_code, signal_, code, subcode, reason, peak, cpu, wall, attempts, hosts in records:
        yield (
            f'\n"{job if by_job else component}": {{"job": {null if job is None else _quoted(job)}, '
            f'"component": {null if component is None else component}, "state": "{state}", '
            f'"exit_code": {null if exit_code is None else exit_code}, "signal": {null if signal_ is None else signal_}, '
            f'"hold_code": {null if code is None else code}, "hold_subcode": {null if subcode is None else subcode}, '
            f'"hold_reason": {null if reason is None else _quoted(reason)}, "peak_memory_mb": {null if peak is None else peak}, '
            f'"cpu_s": {null if cpu is None else cpu}, "wall_s": {null if wall is None else wall}, '
            f'"attempts": {attempts}, "hosts": [{", ".join(map(_quoted, hosts))}], '
            f"{json.dumps(stops[job]._asdict())[1:] if job and job in stops else _NO_STOP}"
        )


def _totals(records: Sequence[JobRecord]) -> dict[str, float | None]:
    memory = [record.peak_memory_mb for record in records if record.peak_memory_mb is not None]
    cpu = [record.cpu_s for record in records if record.cpu_s is not None]
    wall = [record.wall_s for record in records if record.wall_s is not None]
    return {
        "max_memory_mb": max(memory, default=None),
        "cpu_s": sum(cpu) if cpu else None,
        "max_cpu_s": max(cpu, default=None),
        "wall_s": round(sum(wall), 3) if wall else None,
        "max_wall_s": max(wall, default=None),
    }


def _duration(seconds: float | None) -> str:
    return "-" if seconds is None else format_duration(seconds)


def _detail(record: JobRecord, report: LogReport) -> str:
    stop = report.stops.get(record.job or "")
    if stop and (reason := stop.remove_reason or stop.vacate_reason):
        named = stop.cause not in (Cause.UNKNOWN, Cause.USER)
        return f"{stop.cause}: " * named + "evicted: " * bool(stop.vacate_reason) + reason
    if record.hold_code is not None:
        return f"[{record.hold_code}] {record.hold_reason or 'no reason given'}"
    if record.signal is not None:
        return f"signal {record.signal}"
    if record.exit_code == 0:
        return "exit 0, with bad output" if record.state == "errored" else ""
    return "" if record.exit_code is None else f"exit {record.exit_code}"


def _tally(report: LogReport) -> str:
    counts = report.counts()
    noun = "component" if len(report.components) == sum(counts.values()) > 0 else "job"
    states = ", ".join(f"{count:,} {state}" for state, count in counts.items())
    return counted(sum(counts.values()), noun) + f": {states}" * bool(states)


def _print_summary(report: LogReport, records: Sequence[JobRecord]) -> None:
    first = 0 if report.components else 1
    headings = (">COMPONENT", "JOB", "STATE", ">MEMORY", ">CPU", ">WALL", ">ATTEMPTS", "HOST", "DETAIL")
    rows = (
        (
            each.component, each.job, each.state, size(each.peak_memory_mb or None), _duration(each.cpu_s), _duration(each.wall_s),
            each.attempts, each.hosts[-1] + f" +{len(each.hosts) - 1}" * (len(each.hosts) > 1) if each.hosts else None,
            _detail(each, report),
        )[first:]
        for each in records
    )  # fmt: skip
    if records:
        print_long_table(headings[first:], rows)
        click.echo()
    totals = _totals(report.records())
    print_sentences([f"{_tally(report)}; from {counted(report.events, 'event')}"])
    if any(total is not None for total in totals.values()):
        cpu, most_cpu, wall, most_wall = (
            _duration(totals[key]) for key in ("cpu_s", "max_cpu_s", "wall_s", "max_wall_s")
        )
        memory = size(totals["max_memory_mb"] or None) or "-"
        print_sentences(
            [f"Most memory {memory}; CPU {cpu} in all, {most_cpu} at most; wall {wall} in all, {most_wall} at most"]
        )
    if totals["max_memory_mb"] is not None and sys.stderr.isatty():  # a script would take it for a warning
        say("Memory is HTCondor's own figure, a lower bound: it misses spikes, and most of a short job.")


@logs.command()
@_tracker_options
def holds(**options: Any) -> None:
    """Show each held job with its code, cause and reason."""

    def show(report: LogReport) -> None:
        rows = []
        for each in report.records():
            if each.state == "held":
                found = classify(Hold(each.hold_code, each.hold_subcode, each.hold_reason))
                rows.append(
                    (*each[:2], each.hold_code, each.hold_subcode, found.cause, each.hold_reason, remedy(found))
                )
        if options["as_json"]:
            print_json({"jobs": {row[0]: dict(zip(_HOLD_FIELDS, row, strict=True)) for row in rows}})
        elif options["as_csv"]:
            print_csv([_HOLD_FIELDS, *rows])
        elif rows:
            first = 0 if report.components else 1
            headings = (">COMPONENT", "JOB", ">CODE", ">SUBCODE", "CAUSE", "REASON")
            print_long_table(headings[first:], ((row[1], row[0], *row[2:-1])[first:] for row in rows), cut=False)
        else:
            say("No job is held.")

    _report(options, show)


@logs.command()
@_tracker_options
@click.option("--interval", type=DURATION, default=1, metavar="S", help="Seconds between looks (1).")
@click.option("--until-done", is_flag=True, help="Stop when no job is left in the queue.")
def watch(interval: float, until_done: bool, **options: Any) -> None:
    """Print each job as its state changes. Waits for logs that do not exist yet."""
    tracker = _tracker(**options)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if options["as_csv"]:
        print_csv([("time", *JobRecord._fields)])
    before: LogReport | None = None
    save_at = 0.0
    with suppress(KeyboardInterrupt):
        while True:
            with progress() as on_progress, _without_gc():
                report = tracker.read(on_progress)
            _print_changes(before, report, options["as_json"], options["as_csv"])
            if until_done and report.done():
                break
            if time.monotonic() >= save_at:
                tracker.save()
                save_at = time.monotonic() + _SAVE_EVERY_S
            before = report
            time.sleep(min(max(interval, 0.01), 86400))
    tracker.save()


def _print_changes(before: LogReport | None, report: LogReport, as_json: bool, as_csv: bool) -> None:
    said = {*before.warnings, *before.errors} if before else set()
    for message in (*report.warnings, *report.errors):
        if message not in said:
            say(message)
    if before and before.jobs is report.jobs:
        return
    known = {(*each[:3], each.attempts, each.hold_code) for each in before.records()} if before else set()
    changed = [each for each in report.records() if (*each[:3], each.attempts, each.hold_code) not in known]
    now = round(time.time(), 3)
    if as_csv:
        print_csv((now, *each) for each in changed)
    elif as_json:
        click.echo("".join(json.dumps({"time": now, **each._asdict()}) + "\n" for each in changed), nl=False)
    elif changed or not before:
        for each in changed if before else ():
            name = each.job if each.component is None else f"component {each.component} ({each.job or 'no job'})"
            click.echo(printable(f"{clock(now)}  {name}  {each.state}  {_detail(each, report)}".rstrip()))
        click.echo(f"{clock(now)}  {_tally(report)}")
