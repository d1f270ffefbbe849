"""`htmedic-agent`. Built on argparse, so that an execute node needs no more than the agent's few libraries."""

import argparse
import json
import os
import sys
from pathlib import Path

from htmedic_agent import record
from htmedic_agent.agent import Agent
from htmedic_agent.config import AgentConfig, load_config
from htmedic_protocol import __version__
from htmedic_protocol.daemon import LOG_LEVELS, configure_logging
from htmedic_protocol.errors import HtmedicError, describe_os_error
from htmedic_protocol.fips import refuse_fips_mode
from htmedic_protocol.keys import ensure_key_pair
from htmedic_protocol.text import printable

_DEFAULT_CONFIG = Path("/etc/htmedic/agent.toml")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="htmedic-agent", description="Reports this node's jobs to htmedic.")
    parser.add_argument("--version", action="version", version=f"htmedic-agent {__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("--config", type=Path, metavar="FILE", help=f"default: {_DEFAULT_CONFIG}, if it exists")
    common.add_argument("--state-dir", metavar="DIR", help=f"for the key and the spool ({AgentConfig.state_dir})")

    run = commands.add_parser("run", parents=[common], help="sample and send until stopped (the default)")
    run.add_argument("--controller", metavar="HOST:PORT")
    run.add_argument("--controller-key", metavar="KEY", help="as printed by `htmedic keys create`")
    run.add_argument("--interval", metavar="S", help="seconds between sweeps (10)")
    run.add_argument("--no-command-lines", dest="command_lines", action="store_const", const=False,
                     help="send the names of programs without their arguments")  # fmt: skip
    run.add_argument("--log-level", choices=LOG_LEVELS)
    run.set_defaults(command=_run)

    key = commands.add_parser("key", parents=[common], help="print this node's public key, making one if need be")
    key.add_argument("--json", action="store_true")
    key.set_defaults(command=_key)

    recorder = commands.add_parser("record", help="sample one job on this node until it ends")
    recorder.add_argument("slot", metavar="SLOT", help=record.SLOT_HELP)
    recorder.add_argument("--interval", type=_record_interval, default=record.DEFAULT_INTERVAL_S, metavar="S",
                          help="seconds between samples (300)")  # fmt: skip
    for flag, what in record.SECTIONS.items():
        recorder.add_argument(flag, action="store_true", help=f"add {what}")
    recorder.add_argument("--json", dest="as_json", action="store_true", help="print a line of JSON for each sample")
    recorder.set_defaults(command=_record)
    return parser


def _record_interval(text: str) -> float:
    try:
        return record.parse_interval(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _record(arguments: argparse.Namespace) -> None:
    refuse_fips_mode()
    record.record(record.Options(*(getattr(arguments, name) for name in record.Options._fields)))


def _config(arguments: argparse.Namespace, *flags: str) -> AgentConfig:
    path = arguments.config or (_DEFAULT_CONFIG if os.access(_DEFAULT_CONFIG, os.R_OK) else None)
    return load_config(path, {flag: getattr(arguments, flag) for flag in ("state_dir", *flags)})


def _run(arguments: argparse.Namespace) -> None:
    config = _config(arguments, "controller", "controller_key", "interval", "command_lines")
    if not config.controller or not config.controller_key:
        raise HtmedicError("the agent needs --controller and --controller-key, or the same keys in its --config file")
    configure_logging(arguments.log_level)
    Agent(config).run()


def _key(arguments: argparse.Namespace) -> None:
    public = ensure_key_pair(_config(arguments).key_path).public
    print(json.dumps({"public_key": public}) if arguments.json else public)


def main() -> None:
    words = sys.argv[1:]
    if not words or (words[0].startswith("-") and words[0] not in ("-h", "--help", "--version")):
        words.insert(0, "run")
    arguments = _parser().parse_args(words)
    try:
        arguments.command(arguments)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except HtmedicError as error:
        sys.exit(f"htmedic-agent: {printable(str(error))}")
    except OSError as error:
        sys.exit(f"htmedic-agent: {printable(describe_os_error(error))}")
