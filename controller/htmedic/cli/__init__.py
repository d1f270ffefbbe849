"""`htmedic`. Data goes to stdout and messages to stderr; the exit status is 0, 1 for a failure, or 2 for wrong usage."""

import importlib
import os
import sqlite3
import sys
from pathlib import Path

import click

from htmedic.cli.command_list import SUMMARIES
from htmedic.cli.loading import loading
from htmedic_protocol import __version__
from htmedic_protocol.errors import HtmedicError, describe_os_error
from htmedic_protocol.fips import FipsRefusal, guard_bindings, refuse_fips_mode
from htmedic_protocol.text import printable

# A command lives in the module of its name, but for these. Modules are imported on demand, so that commands start quickly.
_HOUSED_IN = {
    "edit": "by_hand",
    "hold": "by_hand",
    "release": "by_hand",
    "remove": "by_hand",
    "restore": "backup",
    "resubmit": "by_hand",
    "resume": "pause",
}
_BINDINGS_IN_A_CHILD = ("record",)  # where the guard on this process's imports does not reach


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(SUMMARIES)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        unloaded = [click.Command(name, help=summary) for name, summary in SUMMARIES.items()]
        click.Group(commands=unloaded).format_commands(ctx, formatter)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in SUMMARIES:
            return None
        try:
            if cmd_name in _BINDINGS_IN_A_CHILD:
                refuse_fips_mode()
            with loading():
                module = importlib.import_module(f"{__name__}.{_HOUSED_IN.get(cmd_name, cmd_name)}")
        except FipsRefusal:
            return _refused(cmd_name)
        command: click.Command = getattr(module, cmd_name)
        return command


def _refused(name: str) -> click.Command:
    """Takes the place of a command that cannot be loaded, so that its --help says why."""
    return click.Command(
        name,
        callback=refuse_fips_mode,
        help="Needs HTCondor's bindings, which do not load in FIPS mode.",
        context_settings={"ignore_unknown_options": True, "allow_extra_args": True},
    )


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, message="htmedic %(version)s")
@click.option(
    "--state-dir", type=click.Path(path_type=Path), help="The controller's folder; each command takes it too."
)
def htmedic(state_dir: Path | None) -> None:
    """Measures HTCondor jobs at the kernel, explains their trouble and repairs them."""


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")
    guard_bindings()
    try:
        htmedic(prog_name="htmedic")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except HtmedicError as error:
        sys.exit(f"htmedic: {printable(str(error))}")
    except OSError as error:
        sys.exit(f"htmedic: {printable(describe_os_error(error))}")
    except sqlite3.Error as error:
        sys.exit(f"htmedic: the store failed: {error}; check the state folder's rights and free space")
