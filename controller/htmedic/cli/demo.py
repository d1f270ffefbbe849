import json
import os
import shlex
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

import click

from htmedic.cli.client import user_name
from htmedic.cli.options import DURATION, FILE, json_option
from htmedic.cli.output import console, plain, say
from htmedic.console.launch import ADDRESS_FILE
from htmedic.console.tokens import Tokens, local_operator
from htmedic.control.supervising import Supervised
from htmedic.controller import Controller
from htmedic.policy.decisions import Kind, Outcome
from htmedic.settings import Settings
from htmedic.simulator.site import SimulatedSite
from htmedic.simulator.workload import NEVER_STARTS, POLICY
from htmedic.simulator.world import NODES, SAMPLE_EVERY_S, SCHEDD, simulated_agent, simulated_world
from htmedic.store.database import STATE_FILE, open_store, select
from htmedic.store.journal import Journal
from htmedic.views.job_ids import job_id
from htmedic.views.wording.entries import sentence
from htmedic.views.wording.findings import words
from htmedic_agent.config import AgentConfig
from htmedic_protocol.daemon import configure_logging
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.keys import ensure_key_pair

_HINTS = ("status", "holds", "why 1.0", f"hold --batch {NEVER_STARTS} -y", "undo -y", "report")
_LOOK_EVERY_S = 0.3
_REPAIRED = """
    SELECT * FROM jobs WHERE state = 'completed' AND since > ? AND attempts > 1 AND EXISTS (
        SELECT 1 FROM journal WHERE (cluster, proc, schedd) = (jobs.cluster, jobs.proc, jobs.schedd) AND outcome = 'done'
    ) ORDER BY since
"""


class _News(NamedTuple):
    job: str
    state: str
    owner: str | None
    lines: list[str]
    kind: str | None  # None if it is not worth a line of text
    brief: str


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
        link = Tokens(state_dir).link(local_operator(user_name()), life_s=7 * 86400)
        stop, command = threading.Event(), _command_for(state_dir, world / "htmedic")
        say("This pool is SIMULATED; htmedic itself is the real one. Ctrl-C ends it.")
        say("Open the console:")
        say(link)

        def accompany() -> None:
            if _has_begun(state_dir, stop):
                _hint(command, state_dir)
                _narrate(state_dir, stop, as_json)

        narrator = threading.Thread(target=accompany, daemon=True)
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


def _command_for(state_dir: Path, script: Path) -> str:
    """Writes an htmedic that finds this demo from any shell, as the real one may not be on the PATH."""
    path = os.pathsep.join(map(os.path.abspath, filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))))
    command = ["env", f"PYTHONPATH={path}", sys.executable, "-P", "-m", "htmedic", "--state-dir", str(state_dir)]
    script.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    script.chmod(0o700)
    return "sh " * (not os.access(script, os.X_OK)) + shlex.quote(str(script))  # its disk may be mounted noexec


def _has_begun(state_dir: Path, stop: threading.Event) -> bool:
    """Waits until the hints would work."""
    described = "SELECT 1 FROM jobs WHERE batch = ?"
    with closing(open_store(state_dir, read_only=True)) as db:
        while not ((state_dir / ADDRESS_FILE).exists() and db.execute(described, (NEVER_STARTS,)).fetchone()):
            if stop.wait(_LOOK_EVERY_S):
                return False
    return True


def _hint(command: str, state_dir: Path) -> None:
    say("In another terminal, try:")
    for hint in _HINTS:
        say(f"  {command} {hint}")
    say("To point an installed htmedic at it:")
    say(f"  export HTMEDIC_STATE_DIR={shlex.quote(str(state_dir))}")


def _narrate(state_dir: Path, stop: threading.Event, as_json: bool) -> None:
    """As JSON, all the news. As text, only the first of each kind, so that the link and the hints stay in sight."""
    told = set[str | None]({None})
    for news in _news(state_dir, stop):
        if as_json:
            fields = {"job": news.job, "state": news.state, "owner": news.owner, "lines": news.lines}
            click.echo(json.dumps({"simulated": True, "time": time.time(), **fields}))
        elif news.kind not in told:
            told.add(news.kind)
            console().print(plain(f"[simulated] {news.job.partition('#')[2]}: {news.brief}"))


def _news(state_dir: Path, stop: threading.Event) -> Iterator[_News]:
    """Each decision once its outcome is known, and each repaired job's completion."""
    last_id, completed_to = 0, 0.0
    with closing(open_store(state_dir, read_only=True)) as db:
        while not stop.wait(_LOOK_EVERY_S):
            for entry in list(Journal(db).entries("id > ? ORDER BY id", (last_id,))):
                decision = entry.decision
                if decision.outcome is Outcome.PENDING:
                    break
                last_id = entry.id
                lines = [sentence(entry), *(words(each) for each in entry.findings if each.code != "held")]
                is_repair = decision.outcome is Outcome.DONE and decision.kind is not Kind.NOTIFY
                yield _News(
                    entry.job,
                    "held",
                    entry.owner,
                    lines,
                    decision.rule if is_repair else None,
                    lines[0].partition(":")[0],
                )
            for row in list(select(db, _REPAIRED, (completed_to,))):
                completed_to = row["since"]
                line = f"repaired: it completed on attempt {row['attempts']}, under the same id"
                yield _News(job_id(row), "completed", row["owner"], [line], "completed", line)
