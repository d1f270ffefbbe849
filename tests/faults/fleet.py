"""A controller and agents as real processes, and the audit that compares what was acknowledged with what is kept."""

import json
import os
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from htmedic.ingest.enrolment import Enrolment, controller_keys
from htmedic.pool.event_fold import FOLDED
from htmedic.simulator.machine import SimulatedMachine
from htmedic.store.database import open_store
from htmedic.store.history import RAW, open_segment, read_series, segment_path, segments
from htmedic_protocol.eventlog.events import Code
from htmedic_protocol.eventlog.parser import EventParser
from htmedic_protocol.eventlog.times import zone_from
from htmedic_protocol.keys import ensure_key_pair
from htmedic_protocol.messages import MessageKind
from htmedic_protocol.wire import decode_chunk, decode_sweep
from tests.support.programs import Medic, Service
from tests.support.real_pool import free_port
from tests.support.waiting import wait_for

EVERYTHING = os.environ.get("HTMEDIC_FAULTS") == "all"
SEED = int(os.environ.get("HTMEDIC_SEED", 1))
LOG_HEADER = "008 (-01.-01.-01) 2026-01-01T00:00:00Z Global JobLog: ctime=1 id=one.1 sequence=1\n...\n"
slow = pytest.mark.skipif(not EVERYTHING, reason="make test-faults runs this")


class Measured:
    def memory_mb(self):
        """The most that the main process has ever held."""
        return int(Path(f"/proc/{self.process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


class Controller(Medic, Measured):
    """Keeps its port through restarts."""

    def __init__(self, folder, address=None, **options):
        self.address = address or f"127.0.0.1:{free_port()}"
        super().__init__(folder, "controller", "--listen", self.address, **options)

    def start(self):
        assert super().start().url
        return self

    def node(self, name):
        return next(each for each in self.get("nodes")["nodes"] if each["name"] == name)

    def wait_for_node(self, name, condition):
        """`condition` is a state, or a function of the node."""
        holds = (lambda found: found["state"] == condition) if isinstance(condition, str) else condition
        return wait_for(lambda: holds(found := self.node(name)) and found, lambda: f"{condition}: {self.node(name)}")

    def wait_for_status(self, condition):
        return wait_for(lambda: condition(found := self.get("status")) and found, lambda: f"{self.get('status')}")

    def wait_for_problem(self, text):
        return self.wait_for_status(lambda status: any(text in problem for problem in status["problems"]))

    def wait_for_notice(self, kind):
        """Its particulars, once the overview shows it."""
        status = self.wait_for_status(lambda status: any(each["kind"] == kind for each in status["notices"]))
        notice = next(each for each in status["notices"] if each["kind"] == kind)
        assert notice["title"] in self.attention()
        return notice["detail"]

    def attention(self):
        return "\n".join(item["title"] for item in self.get("overview")["attention"])


class Node(Service, Measured):
    """A real agent. Unless it is on the real pool, it reads a simulated machine, and ships `log_file`."""

    def __init__(self, folder, name, medic, real=False, jobs=2, address=None, state_dir=None, env=None, **settings):
        self.name, self.medic, self.real = name, medic, real
        self.folder = folder / name
        self.folder.mkdir()
        self.state_dir, self.log_file = state_dir or self.folder / "state", self.folder / "EventLog"
        self.key = ensure_key_pair(self.state_dir / "node.key").public
        self.enrol()
        schedd = settings.pop("schedd", name)
        settings = {
            "interval": 0.1,
            "controller": address or medic.address,
            "state_dir": str(self.state_dir),
        } | settings
        settings["controller_key"] = controller_keys(medic.state_dir).public
        config = "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items())
        if not real:
            self.machine = SimulatedMachine(self.folder / "machine", name)
            for cluster in range(1, jobs + 1):
                self.machine.begin(f"{name}#{cluster}.0#1", ["work"], 1024)
            self.log_file.write_text(LOG_HEADER)
            config += f'event_logs = {{ "{schedd}" = "{self.log_file}" }}\n'
        (self.folder / "agent.toml").write_text(config)
        (self.folder / "ledger").touch()
        self._clusters = self._read_to = 0
        self.batches, self._acknowledged = {}, Counter()
        command = [
            sys.executable,
            "-m",
            "tests.faults.witness",
            self.folder / "ledger",
            "" if real else self.machine.root,
        ]
        env = (env or {}) | {"PYTHONPATH": str(Path(__file__).parents[2])}
        super().__init__([*command, "run", "--config", self.folder / "agent.toml"], self.folder / "agent.log", env)

    def enrol(self):
        Enrolment(self.medic.state_dir).enrol(self.name, self.key)

    def log_events(self, count=3, notes=lambda: ""):
        with self.log_file.open("a") as log:
            for _ in range(count):
                self._clusters += 1
                log.write(f"000 ({self._clusters}.000.000) 2026-01-01T00:00:00Z Job submitted\n    {notes()}\n...\n")

    def _read_ledger(self):
        with (self.folder / "ledger").open() as ledger:
            ledger.seek(self._read_to)
            text = ledger.read()
        text = text[: text.rfind(".") + 1]
        self._read_to += len(text)
        for line in text.split("\n"):
            if line.endswith("."):  # or else a kill tore it
                spool, number, kind, body, _ = line.split(" ")
                if int(kind) == MessageKind.ACK:
                    self._acknowledged[spool] = max(self._acknowledged[spool], int(number))
                else:
                    self.batches[spool, int(number)] = (int(kind), bytes.fromhex(body))

    def acknowledged(self, kind=None):
        """The bodies of the batches that the agent was told are safe, or were counted as missing."""
        self._read_ledger()
        return [
            body
            for (spool, number), (its_kind, body) in self.batches.items()
            if number <= self._acknowledged[spool] and kind in (None, its_kind)
        ]

    def waiting(self):
        acknowledged = len(self.acknowledged())
        return len(self.batches) - acknowledged

    def sweeps(self):
        return [decode_sweep(body) for body in self.acknowledged(MessageKind.SAMPLES)]

    def wait_for_more(self, count=3):
        """Until `count` batches that were spooled after this call, and so all before them, are acknowledged."""
        self._read_ledger()
        before = set(self.batches)

        def done():
            assert self.process.poll() is None, self.log.read_text()
            self._read_ledger()
            return sum(number <= self._acknowledged[spool] for spool, number in self.batches.keys() - before) >= count

        wait_for(done, lambda: f"acknowledgements for {self.name}: {self.log.read_text()[-2000:]}")

    def wait_for_backlog(self, count=10):
        self.log_events()
        wait_for(lambda: self.waiting() >= count, "batches to wait in the spool")

    def wait_until_spooled(self):
        def last_clusters():
            self._read_ledger()
            bodies = [body for kind, body in self.batches.values() if kind == MessageKind.EVENTS]
            return [event[1] for body in bodies[-1:] for event in _events_in(body)]

        wait_for(lambda: self._clusters in last_clusters(), "the last event to be spooled")

    def audit(self, missing=False, stored_twice=False, also=()):
        """Every acknowledged batch is kept once, or counted. A crash may store samples twice; they still read once."""
        if not self.real:
            self.log_events()
            self.wait_until_spooled()
        self.wait_for_more()
        sweeps, chunks = [*self.acknowledged(MessageKind.SAMPLES), *also], self.acknowledged(MessageKind.EVENTS)
        stored, facts = self._stored_sweeps(), self._facts()
        kept = [sweep for sweep in sweeps if sweep in stored]
        assert stored_twice or max(stored.values()) == 1, "a batch is stored twice"
        events = [Counter(_events_in(body)) for body in chunks]
        arrived = [each for each in events if all(event in facts for event in each)]
        expected = Counter()
        for each in arrived:
            expected.update(each)
        if not self.real:  # its log holds no event twice, though a new spool sends some again
            expected = Counter(set(expected))
        assert {event: facts[event] for event in expected} == expected, "an event is stored twice"
        lost = len(sweeps) - len(kept) + len(events) - len(arrived)
        assert bool(lost) == missing, f"{lost} acknowledged batches are missing"
        assert self.medic.node(self.name)["missing_batches"] == lost
        if not self.real and not missing:
            submitted = sorted(event[1] for event in facts.elements() if event[0] == self.name)
            assert submitted == list(range(1, self._clusters + 1))
        self._check_reading(map(decode_sweep, kept))
        return lost

    def _check_reading(self, kept):
        samples = sorted({(sample.run, sample.time_ms) for sweep in kept for sample in sweep.samples})
        assert samples or self.real, "nothing was measured"  # a real job can come and go while a busy agent waits
        folder = self.medic.state_dir / "history"
        first, last = segments(folder)[0][0], segments(folder)[-1][0] + 3600
        for run in sorted({run for run, _ in samples})[:5]:
            times = [time_ms for its_run, time_ms in samples if its_run == run]
            assert set(read_series(folder, self.name, run, first, last).samples) >= set(times)

    def _stored_sweeps(self):
        stored, folder = Counter(), self.medic.state_dir / "history"
        for start, kind in segments(folder):
            if kind == RAW:
                with closing(open_segment(segment_path(folder, RAW, start))) as db:
                    stored.update(
                        body for (body,) in db.execute("SELECT body FROM batches WHERE node = ?", (self.name,))
                    )
        return stored

    def _facts(self):
        query = "SELECT schedd, cluster, proc, time, news FROM facts JOIN jobs ON job = serial WHERE source = 'event'"
        with closing(open_store(self.medic.state_dir, read_only=True)) as db:
            return Counter((*row[:4], json.loads(row[4])["code"]) for row in db.execute(query))


def _events_in(body):
    chunk = decode_chunk(body)
    events = EventParser(zone_from(chunk.zone, chunk.utc_offset_s)).parse(chunk.text)
    kept = (event for event in events if event.code in FOLDED - {Code.IMAGE_SIZE} and event.proc >= 0)
    return [(chunk.schedd, event.cluster, event.proc, event.time, event.code) for event in kept]
