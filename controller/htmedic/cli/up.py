import sys
from pathlib import Path

import click
import structlog

from htmedic.cli.client import user_name
from htmedic.cli.controller import service_options
from htmedic.cli.local_agent import local_agent
from htmedic.cli.options import Parsed, default_state_dir
from htmedic.cli.output import say
from htmedic.console.tokens import LINK_LIFE_S, Tokens, local_operator
from htmedic.control.supervising import Supervised
from htmedic.controller import Controller
from htmedic.schedd.condor import CondorSite, host_name
from htmedic.schedd.worker import Worker
from htmedic.settings import load_settings
from htmedic_agent.config import AgentConfig, parse_interval
from htmedic_protocol.daemon import configure_logging
from htmedic_protocol.keys import ensure_key_pair


@click.command()
@service_options
@click.option("--interval", type=Parsed("seconds", parse_interval), default=10, help="Between samples. Default: 10.")
@click.option("--no-command-lines", is_flag=True, help="Record the names of programs without their arguments.")
def up(
    config: Path | None, log_level: str | None, as_json: bool, interval: float, no_command_lines: bool, **flags: object
) -> None:
    """Run a controller and an agent on this host.

    They serve the pool that this host's HTCondor configuration names, make their own keys, and listen only on
    loopback. Without --act, htmedic only advises.
    """
    configure_logging(log_level, as_json)
    settings = load_settings(config, {"state_dir": default_state_dir(), "listen": "127.0.0.1:0"}, flags)
    site = CondorSite()
    with Worker(site, "HTCondor's configuration") as worker:
        node = worker.call_and_wait(host_name)
    controller = Controller(settings, site)

    def start_agent() -> list[Supervised]:  # again after a restore, when the port and the keys may be new
        address = controller.server.address.replace("//0.0.0.0:", "//127.0.0.1:").replace("[::]", "127.0.0.1")
        agent = AgentConfig(
            settings.state_dir / "agent", address, controller.keys.public, interval, command_lines=not no_command_lines
        )
        key = ensure_key_pair(agent.key_path).public
        if (earlier := controller.enrolment.by_key.get(key)) and earlier.name != node.lower():  # the host was renamed
            controller.enrolment.revoke(earlier.name, key)
        controller.enrolment.enrol(node, key)
        return [Supervised(local_agent, agent)]

    link = Tokens(settings.state_dir).link(local_operator(user_name()))
    if sys.stderr.isatty() and not as_json:
        say(f"Open the console: {link}")
        say("That link signs in for the next hour; htmedic tokens link prints another.")
    else:  # every line of this log is JSON
        structlog.get_logger().info("open the console", link=link, valid_s=LINK_LIFE_S)
    controller.run(start_agent)
