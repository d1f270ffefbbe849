"""The agent of whichever htmedic is on the path, on a simulated machine that submits and runs one job."""

import json
import sys
import time
from pathlib import Path

from htmedic.simulator.machine import SimulatedMachine, helper_command
from htmedic.simulator.schedd import SimulatedSchedd
from htmedic_agent.agent import Agent
from htmedic_agent.config import AgentConfig

folder, name, controller, key, memory_mb = Path(sys.argv[1]), *sys.argv[2:]
root = folder / f"machine-{memory_mb}"
machine = SimulatedMachine(root, name)
with open(root / "EventLog", "a") as log:
    schedd = SimulatedSchedd(name, write_event=log.write)
    schedd._last_cluster = int(memory_mb) - 1  # so that the job's id is its size
    (job,) = schedd.submit()
    run = machine.begin(job["GlobalJobId"], ["./work"], 1024)
    schedd.start(job, run.slot, 1024)
machine.update(run, int(memory_mb), time.time() - run.started)
startd = json.loads((root / "startd.json").read_text())  # the release's agent makes nothing of what is added here
startd |= {"gpus": {run.slot: [["GPU-a"], 700]}, "disks": {run.slot: [2048, 4096, 1, -2, 300]}}
(root / "startd.json").write_text(json.dumps(startd))
config = AgentConfig(folder / "agent", controller, key, 0.1, event_logs={name: root / "EventLog"})
Agent(config, str(root / "proc"), helper_command(root)).run()
