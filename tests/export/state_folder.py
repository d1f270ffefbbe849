"""A state folder, filled as the controller fills it, and an exporter that reads it, all in virtual time."""

import time

from htmedic.export.exporter import Exporter
from htmedic.export.settings import RemoteWriteSettings
from htmedic.pool.changes import Changes
from htmedic.store.database import open_store
from htmedic.store.history import HistoryWriter, segment_start
from htmedic.store.state import StateStore
from htmedic_protocol.eventlog.events import Code, Event
from htmedic_protocol.messages import NodeStatus, RunInfo, Sweep
from htmedic_protocol.metrics import Sample
from htmedic_protocol.wire import encode_sweep

START = segment_start(time.time()) - 4 * 3600  # real stores refuse what is far from their own time
SCHEDD = "ap.example"


class StateFolder:
    """Its methods take times in seconds after START. Run N belongs to job N.0, unless another is named."""

    def __init__(self, folder, url, **settings):
        self.folder, self.url, self.now = folder, url, 0
        self.store = StateStore(open_store(folder))
        self.history = HistoryWriter(folder / "history")
        self.pool = self.store.load(START)
        self.exporter = None
        self.restart(**settings)
        self.exporter._open(START)

    def restart(self, **settings):
        if self.exporter:
            self.exporter.close()
        settings = {f"remote_write_{key}": value for key, value in ({"url": self.url} | settings).items()}
        self.exporter = Exporter(self.folder, RemoteWriteSettings(**settings))

    def place(self, run, at=0, node="n1", cluster=None, owner="alice", batch=None):
        event = Event(Code.EXECUTE, cluster or run, 0, START + at)
        event.slot = f"slot{run}@{node}"
        self.pool.take_event(SCHEDD, event)
        job = self.pool.queues[SCHEDD].jobs[event.cluster, 0]
        job.owner, job.batch = owner, batch
        self._commit()

    def begin(self, run, at=0, node="n1", cluster=None, **job):
        self.place(run, at, node, cluster, **job)
        self.claim(run, at, node, cluster)

    def claim(self, run, at=0, node="n1", cluster=None, ended=None):
        job = f"{SCHEDD}#{cluster or run}.0#1"
        info = RunInfo(run, f"slot{run}@{node}", "cgroup v2", _ms(at), ended and _ms(ended), job)
        self.deliver(Sweep(runs=[info]), ended or at, node)

    def sweep(self, at, runs, node="n1", arrives=None, offset_s=0, ends=False, **figures):
        """Each run uses as many KiB as there have been seconds, and half a core."""
        figures = {"demand_kib": abs(at), "cpu_user_ms": abs(at) * 500, "oom_kills": 0, "processes": 2} | figures
        status = NodeStatus(_ms(at), "0", 10_000, "v2", (), (), 1.5, 8, 4096, 1024, 0)
        infos = [RunInfo(run, f"slot{run}@{node}", "cgroup v2", _ms(0), _ms(at)) for run in runs if ends]
        sweep = Sweep([Sample(run, _ms(at), **figures) for run in runs], infos, (), status)
        self.deliver(sweep, at + offset_s if arrives is None else arrives, node, offset_s)

    def deliver(self, sweep, at, node="n1", offset_s=0):
        self.now = max(self.now, at)
        for body in encode_sweep(sweep):
            self.history.add(node, body, offset_s, START + at + 0.001)
        self.pool.take_sweep(self.pool.node(node), sweep, START + at)
        self._commit()

    def _commit(self):
        self.history.commit()
        self.store.save(self.pool.changes, {}, {}, START + self.now)
        self.pool.changes = Changes()

    def export(self, at=None):
        """Until it has to wait; returns for how long."""
        self.now = at or self.now + 1
        for _ in range(1000):
            if pause_s := self.exporter.step(START + self.now):
                return pause_s
        raise AssertionError("it never rests")

    @property
    def status(self):
        return self.exporter.status(START + self.now)

    def close(self):
        self.exporter.close()
        self.history.close()
        self.store.db.close()


def _ms(at):
    return round((START + at) * 1000)
