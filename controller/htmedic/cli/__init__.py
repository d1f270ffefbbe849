"""`htmedic`. Data goes to stdout and messages to stderr; the exit status is 0, 1 for a failure, or 2 for wrong usage."""

import importlib
import os
import sqlite3
import sys
from pathlib import Path

import click

from htmedic_protocol import __version__
from htmedic_protocol.errors import HtmedicError, describe_os_error
from htmedic_protocol.text import printable

# By the module that holds each. Only the one that is asked for is imported, so that commands start quickly.
COMMANDS = {
    "actions": "actions",
    "controller": "controller",
    "demo": "demo",
    "doctor": "doctor",
    "hold": "by_hand",
    "holds": "holds",
    "job": "job",
    "jobs": "jobs",
    "keys": "keys",
    "logs": "logs",
    "nodes": "nodes",
    "pause": "pause",
    "policy": "policy",
    "release": "by_hand",
    "remediate": "remediate",
    "remove": "by_hand",
    "resubmit": "by_hand",
    "resume": "pause",
    "status": "status",
    "up": "up",
    "why": "why",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(importlib.import_module(f"{__name__}.{COMMANDS[cmd_name]}"), cmd_name)
        return command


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
