"""Everything that a message passes through in the controller, without the sockets and processes."""

import json
import time
from types import SimpleNamespace

from htmedic.control.log_marks import LogMarks
from htmedic.control.receiving import Intake
from htmedic.export.jobs import job_labels
from htmedic.export.reading import Place, arrivals
from htmedic.export.series import NodeTracks, Page
from htmedic.ingest.decoding import checked_batch, checked_sweep
from htmedic.ingest.enrolment import Enrolled
from htmedic.ingest.server import Delivery
from htmedic.policy.parsing import parse_policy
from htmedic.policy.watch import Watch
from htmedic.pool.state import Changes
from htmedic.store.database import open_store
from htmedic.store.history import HistoryWriter, segments
from htmedic.store.rollup import roll_up
from htmedic.store.state import StateStore
from htmedic.views.job import job
from htmedic.views.overview import overview
from htmedic.views.source import Source
from htmedic.views.status import nodes
from htmedic.views.why import why
from htmedic_protocol import wire
from htmedic_protocol.messages import MessageKind

NODE = "n1"
POLICY = parse_policy()


class Inlet:
    def __init__(self, folder):
        self.folder, self.store = folder, StateStore(open_store(folder))
        self.store.db.execute("PRAGMA synchronous = OFF")
        self.history, self.source = HistoryWriter(folder / "history"), Source(self.store.db, folder)
        self.restart()

    def restart(self):
        self.pool, self.marks = self.store.load(time.time()), LogMarks(self.store.db)
        enrolment = SimpleNamespace(by_name={NODE: Enrolled(NODE, ())})
        self.intake = Intake(self.pool, self.history, enrolment, {}, lambda: None, self.marks)
        self.watch = Watch(self.pool)

    def take(self, message):
        """False if the decoder refused it."""
        try:
            batch = checked_batch(message)
            content = (checked_sweep if batch.kind == MessageKind.SAMPLES else wire.chunk_from)(
                wire.inflate(batch.body)
            )
        except wire.BadMessage:
            return False
        self.intake.take(Delivery(NODE, batch, content, batch.number - 1, time.time()))
        return True

    def commit(self):
        self.watch.step(POLICY, time.time())
        self.watch.review(POLICY, time.time() + 60)
        self.history.commit()
        self.store.save(self.pool.changes, {(NODE, bytes(16)): 1}, self.marks.unsaved, time.time())
        self.pool.changes = Changes()

    def show(self, job_id):
        """As the API does, which refuses what JSON cannot hold."""
        shown = job(self.source, job_id)
        json.dumps([shown, why(self.source, job_id), nodes(self.source), overview(self.source)], allow_nan=False)
        return shown

    def export_and_roll_up(self):
        self.history.close()
        for _ in range(2):
            page, node = Page(1, {}, lambda *run: job_labels(self.store.db, *run), time.time() + 7200), NodeTracks()
            for arrival in arrivals(self.folder / "history", Place.at(0)):
                page.take(arrival, node)
            for start, kind in segments(self.folder / "history"):
                if kind == "raw":
                    roll_up(self.folder / "history", start)

    def close(self):
        self.history.close()
        self.store.db.close()
