"""Options that several commands share."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from htmedic_protocol.units import parse_duration_s, parse_size_mb

Command = TypeVar("Command", bound=Callable[..., Any])
CAUSES = ("memory", "disk", "runtime", "transient", "permanent", "user", "spooling", "unknown")
STATES = ("idle", "running", "suspended", "held", "completed", "failed", "removed", "unknown")
SYSTEM_STATE_DIR = Path("/var/lib/htmedic")


class Parsed(click.ParamType):  # type: ignore[type-arg]
    """From a function that raises ValueError with a message for the user."""

    def __init__(self, name: str, parse: Callable[[Any], Any]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


SIZE, DURATION = Parsed("size", parse_size_mb), Parsed("duration", parse_duration_s)
FILE = click.Path(path_type=Path)


def default_state_dir() -> Path:
    if os.geteuid() == 0 or os.access(SYSTEM_STATE_DIR, os.R_OK):
        return SYSTEM_STATE_DIR
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "htmedic"


def chosen_state_dir(ctx: click.Context, _param: object, given: Path | None) -> Path | None:
    chosen = given or ctx.find_root().params.get("state_dir") or os.environ.get("HTMEDIC_STATE_DIR")
    return Path(chosen).absolute() if chosen else None


def state_dir_option(command: Command) -> Command:
    return click.option(
        "--state-dir",
        type=FILE,
        metavar="DIR",
        callback=lambda *arguments: chosen_state_dir(*arguments) or default_state_dir(),
        help="The controller's folder. Default: $HTMEDIC_STATE_DIR, /var/lib/htmedic or ~/.local/state/htmedic.",
    )(command)


def json_option(command: Command) -> Command:
    return click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")(command)


def policy_option(command: Command) -> Command:
    return click.option("--policy", type=FILE, metavar="FILE", help="A policy file, laid over the built-in one.")(
        command
    )


def paging_options(limit: int) -> Callable[[Command], Command]:
    rows = click.option(
        "--limit", type=click.IntRange(1, 100_000), default=limit, show_default=True, help="Rows to show."
    )
    skip = click.option(
        "--offset", type=click.IntRange(0, 1 << 40), default=0, metavar="N", help="Skip this many rows."
    )
    return lambda command: rows(skip(command))


def filter_options(command: Command) -> Command:
    for option in (
        click.option("--cause", type=click.Choice(CAUSES, case_sensitive=False), help="Only jobs held for this."),
        click.option("--schedd", help="Only this schedd's jobs."),
        click.option("--batch", help="Only this JobBatchName."),
        click.option("--owner", help="Only this owner's jobs. Names may hold * and ?."),
    ):
        command = option(command)
    return command
