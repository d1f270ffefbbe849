"""What this version reads from a folder of fixtures, as plain data."""

import dataclasses
import json
import shutil
from contextlib import closing

from htmedic.console.tokens import Tokens
from htmedic.ingest.enrolment import Enrolment
from htmedic.store.database import open_store
from htmedic.store.journal import Journal
from htmedic.store.state import StateStore
from htmedic.views.actions import actions
from htmedic.views.job import job
from htmedic.views.reading import Reader
from htmedic_agent.spool import Spool
from htmedic_protocol import wire

_ACTION = ("job", "time", "rule", "who", "kind", "outcome", "reason", "change")
_ATTEMPT = ("node", "started", "ended", "ending", "limit_mb", "peak_memory_mb", "samples", "processes")


def everything_in(fixtures, copy):
    shutil.copytree(fixtures, copy)
    found = {"state": _state(copy / "state"), "spool": _spool(copy / "spool.db"), "wire": _wire(copy)}
    shutil.rmtree(copy / "state" / "history")
    shutil.copytree(copy / "rolled-up", copy / "state" / "history")
    found["rolled up"] = _state(copy / "state")["repaired"]
    return json.loads(json.dumps(found, default=bytes.hex))


def _state(folder):
    with closing(open_store(folder)) as db:
        store, source = StateStore(db), Reader(db, folder)
        jobs = [each for queue in store.load(0).queues.values() for each in queue.jobs.values()]
        return {
            "jobs": {each.id: [each.state, each.owner, each.request_memory_mb, len(each.attempts)] for each in jobs},
            "repaired": [
                {key: each[key] for key in _ATTEMPT} for each in job(source, "1.0", points=8).model_dump()["attempts"]
            ],
            "journal": [{key: each[key] for key in _ACTION} for each in actions(source).model_dump()["actions"]],
            "acting": source.policy.acts,
            "paused": Journal(db).paused_by(),
            "marks": sorted((*key, number) for key, number in store.marks().items()),
            "nodes": {name: node.keys for name, node in Enrolment(folder).by_name.items()},
            "tokens": {name: [token.role, token.sha256] for name, token in Tokens(folder).named().items()},
        }


def _spool(path):
    with closing(Spool(path, 1 << 20)) as spool:
        batches = [(each.number, each.kind, len(each.body)) for each in spool.after(0, 10)[1]]
        return {"id": spool.id, "batches": batches, "position": dataclasses.asdict(spool.position("log"))}


def _wire(folder):
    samples, events = (wire.decode_batch((folder / f"{name}.msgpack").read_bytes()) for name in ("samples", "events"))
    sweep = wire.decode_sweep(samples.body)
    return {
        "ack": wire.decode_ack((folder / "ack.msgpack").read_bytes())._asdict(),
        "batch": events._asdict(),
        "chunk": wire.decode_chunk(events.body)._asdict(),
        "samples": [sample._asdict() for sample in sweep.samples],
        "runs": [run._asdict() for run in sweep.runs],
        "processes": [each._asdict() for tree in sweep.trees for each in wire.unpack_processes(tree.packed)],
        "status": sweep.status and sweep.status._asdict(),
    }
