"""Past a limit comes a refusal or a marked cut. The decoder's and the sampler's own limits are tested beside them."""

import asyncio
import random
import time
import tracemalloc
from contextlib import closing
from types import SimpleNamespace

import pytest

from htmedic.console import guard
from htmedic.console.settings import ConsoleSettings
from htmedic.control.receiving import MAX_EVENT_TEXT
from htmedic.ingest.pacing import RECORDS_A_SECOND, REFUSE_AFTER_S, Pacing
from htmedic.pool.nodes import MAX_RUNS_PER_NODE
from htmedic_agent.config import AgentConfig
from htmedic_agent.masking import MAX_COMMAND_LENGTH
from htmedic_agent.sampler import MAX_RUNS
from htmedic_agent.spool import Spool
from htmedic_agent.tree import MAX_LISTED, MAX_READ
from htmedic_protocol import wire
from htmedic_protocol.messages import MessageKind, Process, Sweep, Tree
from htmedic_protocol.metrics import Sample
from htmedic_protocol.sockets import WINDOW
from tests.agent.machine import put
from tests.faults.fleet import EVERYTHING, Node, slow
from tests.fuzz.inlet import Inlet
from tests.fuzz.test_messages import REASON, message, story


def minute_of_sweeps(chance):
    """128 slots with every figure in use and random, and trees of five processes with commands as long as can be."""
    words = [chance.randbytes(4).hex() for _ in range(200)]
    runs, now_ms = [chance.getrandbits(62) for _ in range(128)], int(time.time() * 1000)

    def tree(run):
        commands = [" ".join(chance.choices(words, k=30))[:MAX_COMMAND_LENGTH] for _ in range(5)]
        figures = ([chance.getrandbits(22) for _ in range(4)] for _ in commands)
        processes = [
            Process(pid, parent, 4001, "S", now_ms - cpu_ms, cpu_ms, rss_kib, 1, 0, command)
            for (pid, parent, cpu_ms, rss_kib), command in zip(figures, commands, strict=True)
        ]
        return Tree(run, now_ms, 5, wire.pack_processes(processes))

    figures = Sample._fields[3 : Sample._fields.index("gpu_ids")]  # no node has a GPU for each of so many slots
    for sweep in range(6):
        samples = [Sample(run, now_ms, 0, *(chance.getrandbits(24) for _ in figures)) for run in runs]
        yield from wire.encode_sweep(Sweep(samples, [], [tree(run) for run in runs[sweep::6]]))


def test_the_default_spool_holds_a_day_of_a_node_with_128_slots(tmp_path):
    bodies, limit_bytes = list(minute_of_sweeps(random.Random(1))), AgentConfig.spool_size << 20
    assert len(bodies) * AgentConfig.interval == 60
    print(f"a day is {sum(map(len, bodies)) * 1440 >> 20} MB")
    minutes = 1440 if EVERYTHING else 10
    with closing(Spool(tmp_path / "spool.db", limit_bytes * minutes // 1440)) as spool:
        assert all(spool.add(MessageKind.SAMPLES, body) for body in bodies * minutes) and not spool.dropped
    (tmp_path / "spool.db").unlink()


@slow
def test_a_job_with_50000_processes_and_hostile_names_harms_neither_side(tmp_path, medic):
    node = Node(tmp_path, "n1", medic, jobs=1, interval=0.5)
    (run,) = node.machine.runs.values()
    proc, pids = node.machine.root / "proc", [*run.pids, *range(10_000, 59_998)]
    stat = (proc / f"{run.pids[1]}/stat").read_bytes().partition(b") ")[2]
    for pid in pids[2:MAX_READ]:
        put(proc / f"{pid}/stat", b"%d () R 1 (\n\xff\x1b[2J) %b" % (pid, stat))
        put(proc / f"{pid}/cmdline", b"\x1b]0;\xff<script>\0" * 100)
    put(run.cgroup / "cgroup.procs", "\n".join(map(str, pids)))
    started = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(run.started))
    with node.log_file.open("a") as log:
        log.write(f"001 (1.000.000) {started} Job executing on host: <192.0.2.1:1>\n\tSlotName: {run.slot}\n...\n")
    with node:
        shown = medic.wait_for_job("1.0", lambda found: found["attempts"] and found["attempts"][0]["processes"])
        (attempt,) = shown["attempts"]
        assert (attempt["processes_total"], len(attempt["processes"])) == (50_000, MAX_LISTED)
        text = medic.run("job", "1.0").stdout
        assert "<script>" in text and "\x1b" not in text
        node.wait_for_more()
        assert node.memory_mb() < 75 and medic.memory_mb() < 150


def test_the_worst_body_is_refused_in_bounded_memory():
    row = b"\xdc\x00\x40" + (b"\x91" * 30 + b"\x00") * 64
    rows = wire.MAX_BODY_BYTES // len(row) // 10
    tracemalloc.start()
    try:
        with pytest.raises(wire.BadMessage):
            wire.sweep_from(b"\xdc" + rows.to_bytes(2) + row * rows)
        assert 10 * tracemalloc.get_traced_memory()[1] < 200 << 20
    finally:
        tracemalloc.stop()


def test_a_long_reason_is_cut_with_a_mark(tmp_path):
    kind, chunk = story(1)[-1]
    with closing(Inlet(tmp_path)) as inlet:
        assert inlet.take(message(kind, chunk._replace(text=chunk.text.replace(REASON.encode(), b"x" * 900_000))))
        inlet.commit()
        assert inlet.show("1.0")["reason"] == "x" * (MAX_EVENT_TEXT - 1) + "…"


def test_runs_past_the_limit_are_counted_and_told_of(tmp_path):
    with closing(Inlet(tmp_path)) as inlet:
        assert inlet.take(message(MessageKind.SAMPLES, Sweep([Sample(run, 1) for run in range(MAX_RUNS_PER_NODE + 5)])))
        assert (len(inlet.pool.node("n1").runs), inlet.intake.counts["samples_over_limit"]) == (MAX_RUNS_PER_NODE, 5)
        assert "too_many_runs" in inlet.intake.incidents


def test_a_node_is_refused_for_its_records_or_for_the_time_that_it_takes_and_an_honest_window_is_not():
    pacing = Pacing()
    pacing.charge("honest", 0, messages=WINDOW, records=WINDOW * 3 * MAX_RUNS)
    pacing.charge_work("honest", 0, took_s=600)  # the controller was stopped meanwhile
    pacing.charge("many", 0, records=int(RECORDS_A_SECOND * (REFUSE_AFTER_S + 1)))
    for step in range(40):
        pacing.charge_work("slow", step / 1000, took_s=0.1)
    assert [pacing.is_flooding(node, 0.1) for node in ("honest", "many", "slow")] == [False, True, True]


def test_the_console_refuses_an_address_that_asks_too_fast(tmp_path, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0.0)
    monkeypatch.setattr(guard, "time", clock)

    async def app(_scope, _receive, send):
        await send({"type": "http.response.start", "status": 200, "headers": []})

    guarded = guard.Guard(app, ConsoleSettings(state_dir=tmp_path))

    async def ask(address, count):
        sent = []

        async def send(part):
            sent.append(part.get("status"))

        scope = {"type": "http", "scheme": "http", "method": "GET", "path": "/", "headers": [(b"host", b"localhost")]}
        for _ in range(count):
            await guarded(scope | {"client": (address, 1)}, None, send)
        return sent.count(200), sent.count(429)

    assert asyncio.run(ask("192.0.2.1", 5000)) == pytest.approx((4000, 1000), abs=1)
    assert asyncio.run(ask("192.0.2.2", 1)) == (1, 0)
    clock.monotonic = lambda: 1.0
    assert asyncio.run(ask("192.0.2.1", 300)) == pytest.approx((200, 100), abs=1)
