"""Writes the fixtures of a new format: `python -m tests.compatibility.record tests/compatibility/formats/N`.

The data is the demo's, and so simulated. A folder that has been released is never written again.
"""

import json
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from htmedic.store.history import RAW, segment_path, segments
from htmedic.store.rollup import roll_up
from htmedic_agent.spool import Spool
from htmedic_protocol import wire
from htmedic_protocol.eventlog.follow import Follower
from htmedic_protocol.messages import Ack, Batch, LogChunk, MessageKind
from tests.compatibility.reading import everything_in
from tests.support.programs import Medic
from tests.support.waiting import wait_for

EVENT = b"001 (012.000.000) 2026-01-02 03:04:05 Job executing on host: <192.0.2.1:9618>\n...\n"


def record_state(scratch, folder):
    with Medic(scratch, "demo") as medic:
        wait_for(lambda: "repaired: it completed" in medic.log.read_text(), "a repair")
        medic.run("tokens", "create", "reader", "--role", "viewer")
        medic.run("pause")
    shutil.copytree(medic.state_dir, folder, ignore=shutil.ignore_patterns("*.key", "*.lock", "console.*"))
    with closing(sqlite3.connect(folder / "state.db", isolation_level=None)) as db:
        db.executescript(
            "UPDATE meta SET value = json_set(value, '$.policy_file', NULL) WHERE key = 'controller'; VACUUM"
        )


def record_rolled_up(raw, folder):
    shutil.copytree(raw, folder)
    for start, _ in segments(folder):
        roll_up(folder, start)


def record_link(scratch, folder):
    history = folder / "state" / "history"
    with closing(sqlite3.connect(segment_path(history, RAW, segments(history)[0][0]))) as db:
        (sweep,) = db.execute("SELECT body FROM batches ORDER BY length(body) DESC").fetchone()
    chunk = wire.encode_chunk(LogChunk("ap.example", "log", 0, 1_767_323_045_000, "UTC", 0, False, EVENT))
    (scratch / "EventLog").write_bytes(EVENT)
    with closing(Follower(scratch / "EventLog")) as follower, closing(Spool(folder / "spool.db", 1 << 20)) as spool:
        follower.read()
        spool.add(MessageKind.SAMPLES, sweep)
        spool.add(MessageKind.EVENTS, chunk, ("log", follower.position))
        for number, (kind, body) in enumerate(((MessageKind.SAMPLES, sweep), (MessageKind.EVENTS, chunk)), 1):
            message = wire.encode_batch(Batch(kind, spool.id, number, number - 1, 1_767_323_045_000, body, 1))
            (folder / f"{kind.name.lower()}.msgpack").write_bytes(message)
        (folder / "ack.msgpack").write_bytes(wire.encode_ack(Ack(spool.id, 2)))


def main():
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as name:
        record_state(Path(name), folder / "state")
        record_rolled_up(folder / "state" / "history", folder / "rolled-up")
        record_link(Path(name), folder)
        (folder / "expected.json").write_text(json.dumps(everything_in(folder, Path(name) / "copy")) + "\n")


if __name__ == "__main__":
    main()
