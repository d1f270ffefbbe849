import asyncio
import logging
import math
import sys
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import click

from htmedic.cli.client import user_name
from htmedic.cli.cron_log import LEVELS, open_log
from htmedic.cli.options import FILE, SIZE, json_option, policy_option, state_dir_option
from htmedic.cli.output import print_json
from htmedic.diagnosis.holds import stated_usage_mb
from htmedic.operations import remediating
from htmedic.operations.connecting import chosen_policy, connect, readable_store
from htmedic.operations.remediating import SITE_POLICY_HOLD, Remediated, RemediateFlags, remediation_policy
from htmedic.policy.decisions import Kind, Outcome
from htmedic.policy.model import Policy
from htmedic.policy.orders import Order
from htmedic.pool.holds import Hold
from htmedic.reports.production_rules import batch_name
from htmedic.schedd.condor import CondorSite
from htmedic.store.database import open_store
from htmedic.views.wording.findings import reason_text
from htmedic_protocol.daemon import configure_logging
from htmedic_protocol.errors import HtmedicError, describe_os_error
from htmedic_protocol.text import counted

_IGNORED_FLAGS = ("--plot", "-p", "--profile")
_IGNORED_VALUES = ("--runlist", "--physics-mode", "--experiment-mode", "--mangle-dirpath", "--submitdir")
_WORDS = {
    Kind.RAISE_AND_RELEASE: ("release", "Released"),
    Kind.RELEASE: ("release", "Released"),
    Kind.RESUBMIT: ("resubmit", "Resubmitted"),
    Kind.REMOVE: ("remove", "Removed"),
}


class _Row(NamedTuple):
    id: str
    owner: str | None
    cause: str | None
    hold_code: int | None
    hold_reason: str | None
    usage_mb: int
    limit_mb: int | None
    under_limit: bool
    over_ceiling: bool
    kind: Kind
    outcome: Outcome
    reason: str
    detail: str | None
    request_mb: int | None
    new_job: str | None


class _Remediate(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Drops `--runs` and its numbers, which an option of click's cannot take."""
        if "--runs" in args:
            start = end = args.index("--runs")
            while end + 1 < len(args) and args[end + 1].lstrip("-").isdigit():
                end += 1
            args = args[:start] + args[end + 1 :]
        return super().parse_args(ctx, args)


@click.command(cls=_Remediate)
@click.option("--base_batchname", "--base-batchname", "batch", metavar="NAME", help="Only NAME and PREFIX.NAME.")
@click.option("--config", type=FILE, metavar="YAML", help="With --rulename: a production rule that names the batch.")
@click.option("--rulename", "--rule", metavar="NAME", help="The rule in --config.")
@click.option("-r", "--resubmit", "repair", is_flag=True, help="Raise the requests and run the jobs again.")
@click.option("-k", "--kill", is_flag=True, help="Remove the jobs that would pass --max-memory. Their ads are kept.")
@click.option("-n", "--dryrun", "--dry-run", "--no-submit", "dry_run", is_flag=True, help="Change nothing.")
@click.option("--memory", type=SIZE, metavar="MB", help="Ask for exactly this.")
@click.option("--scale-memory", type=float, default=1.5, show_default=True, metavar="X", help="Times the old limit.")
@click.option("--max-memory", type=SIZE, default=13000, show_default=True, metavar="MB", help="The ceiling.")
@click.option(
    "--strategy",
    type=click.Choice(["edit", "resubmit"], case_sensitive=False),
    default="edit",
    show_default=True,
    help="How -r runs a job again: edited and released under its id, or as a copy.",
)
@click.option("--schedd", metavar="NAME", help="Default: this host's.")
@click.option("--loglevel", type=click.Choice(list(LEVELS), case_sensitive=False), default="INFO", metavar="LEVEL")
@click.option("-v", "--verbose", count=True, help="-vv is --loglevel DEBUG.")
@click.option("-d", "--debug", "-c", "--chatty", "debug", is_flag=True, help="Also say why each job is left alone.")
@click.option("--sublogdir", type=FILE, metavar="DIR", help="For the dated log file.")
@click.option("--test-mode", is_flag=True, help="Keep the log of a --rulename run under /tmp/testbed.")
@policy_option
@state_dir_option
@json_option
def remediate(as_json: bool, **options: Any) -> None:
    """Repair one schedd's memory holds once, as from cron. Needs no controller.

    Without -r or -k it only reports. Messages go to stderr and to a dated log file.
    """
    _check(**options)
    configure_logging("error")
    level = "DEBUG" if options["debug"] or options["verbose"] > 1 else options["loglevel"].upper()
    log = open_log(level, options["sublogdir"] or _log_folder(**options))
    try:
        batch = options["batch"]
        if batch is None and options["config"]:
            batch = batch_name(options["config"], options["rulename"])
            log.info('Rule %s names the batch "%s".', options["rulename"], batch)
        flags = RemediateFlags(
            batch, options["scale_memory"], options["max_memory"], options["memory"], options["strategy"] == "resubmit",
            options["repair"], options["kill"], options["dry_run"],
        )  # fmt: skip
        schedd, report, jobs = _run(flags, options["policy"], options["schedd"], options["state_dir"], log)
    except (HtmedicError, OSError) as error:
        log.error("%s", describe_os_error(error) if isinstance(error, OSError) else error)
        sys.exit(1)
    _report(log, flags, report, jobs)
    if as_json:
        counts = {"total": report.total, "held": len(jobs), "error": report.error}
        print_json(
            {
                "schedd": schedd,
                "batch": batch,
                "dry_run": flags.dry_run,
                **counts,
                "jobs": [job._asdict() for job in jobs],
                "taken_up": _taken_up(report),
            }
        )
    if report.error or any(job.outcome in (Outcome.FAILED, Outcome.UNKNOWN, Outcome.PENDING) for job in jobs):
        sys.exit(1)


remediate.params += [click.Option([flag], is_flag=True, hidden=True, expose_value=False) for flag in _IGNORED_FLAGS]
remediate.params += [click.Option([flag], hidden=True, expose_value=False) for flag in _IGNORED_VALUES]


def _check(
    batch: str | None, config: Path | None, rulename: str | None, memory: int | None, max_memory: int, **options: Any
) -> None:
    if batch is not None and not batch.strip():
        raise click.UsageError("--base_batchname is empty; leave it out to mean every batch")
    if batch is None and bool(config) != bool(rulename):
        raise click.UsageError("--config and --rulename go together")
    if not (math.isfinite(options["scale_memory"]) and 1 < options["scale_memory"] <= 100):
        raise click.UsageError("--scale-memory must be above 1 and at most 100")
    if not max_memory or memory == 0:
        raise click.UsageError("--memory and --max-memory must be above 0")
    if memory is not None and memory > max_memory:
        raise click.UsageError(f"--memory {memory} is above --max-memory {max_memory}; raise the ceiling too")


def _log_folder(rulename: str | None, test_mode: bool, state_dir: Path, **_: Any) -> Path:
    if not rulename:
        return state_dir / "remediate"
    return Path("/tmp/testbed" if test_mode else "/tmp/sphenixprod", "sphenixprod", Path(rulename).name)


def _run(
    flags: RemediateFlags, policy_file: Path | None, name: str | None, state_dir: Path, log: logging.Logger
) -> tuple[str, Remediated, list[_Row]]:
    def on_wait(count: int) -> None:
        log.info("Waiting with %s, under the policy's rate limits and the schedd's budget.", counted(count, "job"))

    db = open_store(state_dir) if flags.acts else readable_store(state_dir)
    policy = remediation_policy(chosen_policy(policy_file, db), flags)
    with connect(CondorSite(), db, policy, f"{user_name()}@remediate", name, local=True) as connection:
        if connection.engine.gate.paused:
            log.warning("htmedic is paused, so nothing is changed until htmedic resume.")
        report = asyncio.run(remediating.remediate(connection, flags, on_wait))
        orders = sorted(report.orders.values(), key=lambda order: order.job.ad.local_id)
        return next(iter(connection.drivers)), report, [_row(order, policy) for order in orders]


def _row(order: Order, policy: Policy) -> _Row:
    ad, decision, result = order.job.ad, order.decision, order.result
    hold = Hold.of(ad.hold_code, ad.hold_subcode, ad.reason, order.evidence.last_error)
    usage_mb = max(order.job.resident_mb or 0, stated_usage_mb(hold.reason) or 0)
    return _Row(
        id=f"{ad.cluster}.{ad.proc}",
        owner=ad.owner,
        cause=policy.classify(hold).cause,
        hold_code=hold.code,
        hold_reason=hold.reason,
        usage_mb=usage_mb,
        limit_mb=ad.slot_memory_mb,
        under_limit=usage_mb < (ad.slot_memory_mb or 0),
        over_ceiling=decision.over_ceiling,
        kind=decision.kind,
        outcome=result.outcome if result else decision.outcome,
        reason=reason_text(decision.reason),
        detail=result.detail if result else None,
        request_mb=decision.change.after if decision.change else None,
        new_job=f"{result.new_cluster}.{result.new_proc}" if result and result.new_cluster else None,
    )


def _report(log: logging.Logger, flags: RemediateFlags, report: Remediated, jobs: list[_Row]) -> None:
    for name in sorted(report.near_batches):
        log.warning('The batch "%s" only ends in "%s", and is left out.', name, flags.batch)
    for taken_up in _taken_up(report):
        log.info("Took up an order that was left open, for job %(id)s (%(kind)s): %(outcome)s.", taken_up)
    if jobs or report.error:
        log.info("Found %d total jobs, %d of which are held.", report.total, len(jobs))
    else:
        log.info("Found %d total jobs, but none are currently held.", report.total)
    for job in jobs:
        if job.under_limit:
            log.log(
                logging.DEBUG if job.hold_code == SITE_POLICY_HOLD else logging.WARNING,
                'Job %(id)s is held under its limit, at %(usage_mb)dMB of %(limit_mb)dMB. Code %(hold_code)s: "%(hold_reason)s"',
                job._asdict(),
            )
        _report_job(log, job, flags)
    left = Counter(job.reason for job in jobs if job.kind is Kind.NONE and not job.over_ceiling)
    for reason, count in left.most_common():
        log.info("Leaving %s: %s.", counted(count, "job"), reason)
    if over := [job.id for job in jobs if job.over_ceiling]:
        log.info(
            "%s would pass the maximum of %dMB: %s", counted(len(over), "job"), flags.max_memory_mb, " ".join(over)
        )
    if not flags.repair and any(job.request_mb for job in jobs):
        log.info("Add -r to raise the requests and run the jobs again.")
    if over and not flags.kill:
        log.info("Add -k to remove the jobs over the maximum.")
    if report.error:
        log.error("Stopped early: %s. The next run takes up what is unfinished.", report.error)


def _taken_up(report: Remediated) -> list[dict[str, str]]:
    answered = ((order, order.result) for order in report.taken_up if order.result)
    return [
        {"id": "{}.{}".format(*order.job.ad.local_id), "kind": order.decision.kind, "outcome": result.outcome}
        for order, result in answered
    ]


def _report_job(log: logging.Logger, job: _Row, flags: RemediateFlags) -> None:
    if job.kind is Kind.NONE:
        log.log(
            logging.WARNING if job.over_ceiling else logging.DEBUG, "Leaving job %(id)s: %(reason)s.", job._asdict()
        )
        return
    to_do, done = _WORDS[job.kind]
    what = f"job {job.id}"
    what += f" with more memory ({job.limit_mb}MB -> {job.request_mb}MB)" if job.request_mb else ""
    if job.outcome is Outcome.DONE:
        log.info("%s %s%s.", done, what, f" as {job.new_job}" if job.new_job else "")
    elif job.outcome is Outcome.ADVISED:
        log.info("%sWould %s %s.", "(Dry Run) " * flags.dry_run, to_do, what)
    elif job.outcome is Outcome.SUPERSEDED:
        log.info("Did not %s %s: %s.", to_do, what, job.detail)
    else:
        log.error("Could not %s %s: %s.", to_do, what, job.detail or "the schedd did not answer")
