"""`holds --ads`, which needs neither a controller nor a schedd, and loads nothing that talks to one."""

from pathlib import Path

import click

from htmedic.cli.output import say
from htmedic.control.settings import load_policy
from htmedic.operations.dry_run import dry_run_afresh
from htmedic.reports.dumps.unpacking import read_dump
from htmedic.reports.saved_ads import read_saved_ads
from htmedic.views.answers.holds import Holds
from htmedic.views.holds import holds
from htmedic.views.selection import Selection


def holds_in(path: Path, policy_file: Path | None, selection: Selection) -> Holds:
    policy = load_policy(policy_file)
    policy = policy.changed(limits=policy.limits.model_copy(update={"check_slots": False}))
    with click.open_file(path, "rb") as file:
        content = read_dump(file, str(path))
    jobs, warnings = read_saved_ads(content, str(path), policy.conditions, policy.attributes)
    for warning in warnings:
        say(warning)
    return holds(dry_run_afresh(policy, jobs), selection)
