from pathlib import Path

import click

from htmedic.cli.options import FILE, Command, chosen_state_dir, default_state_dir, policy_option
from htmedic.console.settings import DEFAULT_CONSOLE_PORT
from htmedic.controller import Controller
from htmedic.schedd.condor import CondorSite
from htmedic.settings import load_settings
from htmedic_protocol.daemon import LOG_LEVELS, configure_logging
from htmedic_protocol.sockets import DEFAULT_PORT, endpoint


def service_options(command: Command) -> Command:
    for option in (
        click.option("--json", "as_json", is_flag=True, help="Log as JSON even on a terminal."),
        click.option("--log-level", type=click.Choice(LOG_LEVELS, case_sensitive=False)),
        policy_option,
        click.option("--act", is_flag=True, default=None, help="Turn on the rules that release held jobs."),
        click.option(
            "--console-port", type=click.IntRange(0, 65535), help=f"Default: {DEFAULT_CONSOLE_PORT}; 0 picks one."
        ),
        click.option("--config", type=FILE, metavar="FILE", help="Settings, in TOML. Flags override them."),
        click.option(
            "--state-dir", type=FILE, metavar="DIR", callback=chosen_state_dir, help="Where everything is kept."
        ),
    ):
        command = option(command)
    return command


@click.command()
@service_options
@click.option("--listen", metavar="HOST:PORT", help=f"Where agents connect. Default: *:{DEFAULT_PORT}.")
def controller(config: Path | None, log_level: str | None, as_json: bool, listen: str | None, **flags: object) -> None:
    """Run the controller for agents on other hosts.

    It serves the pool that this host's HTCondor configuration names. SIGHUP reloads the policy.
    """
    configure_logging(log_level, as_json)
    settings = load_settings(
        config, {"state_dir": default_state_dir()}, flags | {"listen": listen and endpoint(listen)}
    )
    Controller(settings, CondorSite()).run()
