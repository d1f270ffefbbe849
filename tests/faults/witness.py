"""`htmedic-agent`, keeping a ledger of each batch that it spools and each acknowledgement that it gets.

    python -m tests.faults.witness LEDGER MACHINE run ...

MACHINE is a simulated machine's folder, or "" for this host. An entry is written before the step that it tells of. If
the step is then cut short, the batch's number is used again and the next entry takes its place.
"""

import os
import sys
from functools import partial
from pathlib import Path

from htmedic.simulator.machine import helper_command
from htmedic_agent import cli
from htmedic_agent.spool import Spool


def main():
    ledger, machine = os.open(sys.argv.pop(1), os.O_WRONLY | os.O_APPEND | os.O_CREAT), sys.argv.pop(1)
    add, acknowledge = Spool.add, Spool.acknowledge

    def note(*words):
        os.write(ledger, f"\n{' '.join(map(str, words))} .".encode())

    def noted_add(spool, kind, body, *rest):
        note(spool.id.hex(), spool.last_number + 1, int(kind), body.hex())
        return add(spool, kind, body, *rest)

    def noted_acknowledge(spool, number):
        note(spool.id.hex(), number, 0, "")
        acknowledge(spool, number)

    Spool.add, Spool.acknowledge = noted_add, noted_acknowledge
    if machine:
        cli.Agent = partial(cli.Agent, proc=f"{machine}/proc", helper=helper_command(Path(machine)))
    cli.main()


if __name__ == "__main__":
    main()
