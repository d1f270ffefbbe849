"""A virtual pool with two days of every kind of trouble and long names, and its console in this process."""

import itertools
from contextlib import contextmanager
from unittest import mock

from fastapi.testclient import TestClient

from htmedic.console.app import make_app
from htmedic.console.settings import ConsoleSettings
from htmedic.console.tokens import Tokens
from htmedic.ingest.enrolment import Enrolment
from htmedic.pool.changes import Changes
from htmedic.pool.nodes import Node
from htmedic.simulator.schedd import slot_ad
from htmedic.store.state import StateStore
from htmedic_protocol.keys import new_key_pair
from htmedic_protocol.messages import NodeStatus
from tests.support.virtual_pool import HOUR, VirtualPool

SCHEDD = "submit-production-07.high-energy-physics.campus.example.org"
GOOD, OTHER, BAD = (f"worker-rack12-{name}.high-energy-physics.campus.example.org" for name in ("0001", "0002", "0666"))
OWNER, COLLEAGUE = "genomics-pipeline-service-account", "bob"
BATCH = "reconstruction-pass4-run2031-calibration-stream-B"
_tokens = itertools.count()
_POLICY = '[[rule]]\nname = "disk"\nmode = "advise"\n[[rule]]\nname = "black-hole"\nmode = "act"'


@contextmanager
def untidy_pool(state_dir):
    slots = [slot_ad(name, 64 * 1024) for name in (GOOD, OTHER, BAD)]
    with (
        mock.patch("tests.support.virtual_pool._names", iter([SCHEDD])),
        VirtualPool(_POLICY, slots=slots, state_dir=state_dir) as pool,
    ):
        _a_day(pool)
        pool.tend(30 * HOUR)
        _a_day(pool)
        _a_black_hole(pool)
        pool.controller.apply(pool.controller.preview("hold", batch="too-large", range="0.0-4.0"))
        pool.tend(60)
        _enrol(pool, state_dir)
        (state_dir / "console.token").write_text("the-local-token")
        pool.controller.note_status()
        yield pool


def console_of(pool, owner=None):
    """A client, which can read but not act."""
    state_dir = pool.controller.state_dir
    secret = Tokens(state_dir).create(f"token-{next(_tokens)}", "operator", owner)
    app = make_app(ConsoleSettings(state_dir=state_dir), lambda command, **given: None)
    return TestClient(app, "http://127.0.0.1:9632", headers={"Authorization": f"Bearer {secret}"})


def _submit(pool, owner, batch, count, more=""):
    return pool.submit(
        f'Owner = "{owner}"; JobBatchName = "{batch}"; Cmd = "/bin/{batch}"; RequestMemory = 1024; {more}', count
    )


def _start(pool, job, node=GOOD):
    pool.clock.now += 1
    pool.schedd.start(job, f"slot1_{job['ClusterId']}{job['ProcId']}@{node}", job.eval("RequestMemory"))
    return job


def _a_day(pool):
    schedd, repaired = pool.schedd, []
    for owner in (OWNER, COLLEAGUE):
        jobs = _submit(pool, owner, BATCH, 14)
        pool.tend()
        for job in jobs[:12]:
            _start(pool, job)
        pool.tend(200)
        for job in (jobs[0], jobs[1], jobs[4], jobs[5]):
            schedd.finish(job, 1)
        schedd.finish(jobs[2])
        for job in jobs[6:9]:
            schedd.hold_for_memory(job)
        repaired += jobs[6:9]
        schedd.hold(jobs[9], 12, 2, "Transfer output files failure: (errno 2) No such file or directory")
        schedd.hold(jobs[10], 34, 104, "Job has exceeded request_disk (1024 KB)")
        _submit(pool, owner, "too-large", 2, "RequestMemory = 900000")
        pool.tend()
        pool.by_hand("hold", jobs[13])
    for _ in range(3):
        schedd.finish(_start(pool, *_submit(pool, COLLEAGUE, "one-by-one", 1)), 127)
    pool.tend(5)
    for job in repaired:
        _start(pool, job, OTHER)
    pool.tend(200)
    for job in repaired[::3]:
        schedd.finish(job)
    pool.tend(120)


def _a_black_hole(pool):
    jobs = _submit(pool, OWNER, "scan", 16)
    pool.tend()
    for job in jobs[:8]:
        pool.schedd.requeue(_start(pool, job, BAD), 127)
        pool.tend()
    for number, job in enumerate(jobs):
        pool.schedd.finish(_start(pool, job, (GOOD, OTHER)[number % 2]))
        pool.tend()
    pool.tend(60)


def _enrol(pool, state_dir):
    status, nodes = NodeStatus(0, "1", 60_000, "v2", (), (), 1.0, 4, 8 << 20, 6 << 20, 0), set()
    for name, silent_s in ((GOOD, 0), (OTHER, HOUR)):
        Enrolment(state_dir).enrol(name, new_key_pair().public)
        nodes.add(Node(name, pool.clock.now - silent_s, status))
    StateStore(pool.controller.db).save(Changes(nodes=nodes), {}, {}, pool.clock.now)
