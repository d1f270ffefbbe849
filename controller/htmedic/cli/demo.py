import json
import tempfile
import threading
import time
from contextlib import ExitStack, closing
from pathlib import Path

import click
from rich.text import Text

from htmedic.cli.client import user_name
from htmedic.cli.options import DURATION, FILE, json_option
from htmedic.cli.output import coloured, console, plain, say
from htmedic.console.tokens import Tokens, local_operator
from htmedic.control.supervising import Supervised
from htmedic.controller import Controller
from htmedic.policy.decisions import Outcome
from htmedic.settings import Settings
from htmedic.simulator.site import SimulatedSite
from htmedic.simulator.workload import POLICY
from htmedic.simulator.world import NODES, SAMPLE_EVERY_S, SCHEDD, simulated_agent, simulated_world
from htmedic.store.database import STATE_FILE, open_store, select
from htmedic.store.journal import Journal
from htmedic.views.jobs import job_id
from htmedic.views.wording.entries import sentence
from htmedic.views.wording.findings import words
from htmedic_agent.config import AgentConfig
from htmedic_protocol.daemon import configure_logging
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.keys import ensure_key_pair


@click.command()
@click.option("--duration", type=DURATION, metavar="S", help="Stop after this long. Default: at Ctrl-C.")
@click.option("--console-port", type=click.IntRange(0, 65535), default=0, help="Default: any free port.")
@click.option(
    "--state-dir", type=FILE, metavar="DIR", help="A new folder to keep the state in. Default: a temporary one."
)
@json_option
def demo(duration: float | None, console_port: int, state_dir: Path | None, as_json: bool) -> None:
    """Watch htmedic repair a simulated pool. Needs no HTCondor and no root."""
    configure_logging("error")
    with ExitStack() as cleanup:
        world = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="htmedic-demo-")))
        state_dir = (state_dir or world / "state").absolute()
        if (state_dir / STATE_FILE).exists():
            raise HtmedicError(f"{state_dir} holds a controller's state already; give the demo a new folder")
        (world / "policy.toml").write_text(POLICY)
        site = SimulatedSite([SCHEDD])
        settings = Settings(
            state_dir=state_dir, listen="127.0.0.1:0", console_port=console_port, policy=world / "policy.toml"
        )
        controller = Controller(settings, site)
        say("This pool is SIMULATED: its users, jobs, nodes and schedd are made up.")
        say("The agents, the encrypted link, the controller and its store are the real ones.")
        link = Tokens(state_dir).link(local_operator(user_name()), life_s=7 * 86400)
        say(f"Open the console:     {link}")
        say(f"In another terminal:  export HTMEDIC_STATE_DIR={state_dir}")
        say("and try:  htmedic status | jobs | holds | job 1.0 | why 1.0 | actions\n".rstrip())
        stop = threading.Event()
        narrator = threading.Thread(target=_narrate, args=(state_dir, stop, as_json), daemon=True)
        narrator.start()
        cleanup.callback(narrator.join)
        cleanup.callback(stop.set)
        controller.run(lambda: _start_pool(controller, world, site), duration)


def _start_pool(controller: Controller, world: Path, site: SimulatedSite) -> list[Supervised]:
    children = [Supervised(simulated_world, world, site)]
    for name in (*NODES, SCHEDD):
        logs = {SCHEDD: world / "EventLog"} if name == SCHEDD else {}
        config = AgentConfig(
            world / "agents" / name, controller.server.address, controller.keys.public, SAMPLE_EVERY_S, event_logs=logs
        )
        controller.enrolment.enrol(name, ensure_key_pair(config.key_path).public)
        children.insert(0, Supervised(simulated_agent, config, world / name))
    return children


def _narrate(state_dir: Path, stop: threading.Event, as_json: bool) -> None:
    """Tells each decision once its outcome is known, and each repaired job's completion."""
    told, completed_to = 0, time.time()
    with closing(open_store(state_dir, read_only=True)) as db:
        while not stop.wait(0.3):
            for entry in list(Journal(db).entries("id > ? ORDER BY id", (told,))):
                if entry.decision.outcome is Outcome.PENDING:
                    break
                told, lines = (
                    entry.id,
                    [sentence(entry), *(words(each) for each in entry.findings if each.code != "held")],
                )
                _tell(entry.job, "held", entry.owner, lines, as_json)
            repaired = "SELECT * FROM jobs WHERE state = 'completed' AND since > ? AND attempts > 1 ORDER BY since"
            for row in select(db, repaired, (completed_to,)):
                completed_to = row["since"]
                lines = [f"repaired: it completed on attempt {row['attempts']}, under the same id"]
                _tell(job_id(row), "completed", row["owner"], lines, as_json)


def _tell(job: str, state: str, owner: str | None, lines: list[str], as_json: bool) -> None:
    if as_json:
        news = {"job": job, "state": state, "owner": owner, "lines": lines}
        click.echo(json.dumps({"simulated": True, "time": time.time(), **news}))
        return
    head = f"{time.strftime('%H:%M:%S')} [simulated] {job.partition('#')[2]:<5} {owner or '':<9}"
    said = ". ".join(line.removesuffix(".") for line in lines)
    console().print(Text.assemble(plain(head, "dim"), coloured(state), "  ", plain(said)))
