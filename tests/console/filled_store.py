"""A store that the test fills by hand, and the console's application in this process, with no controller behind it."""

import json
import time

from fastapi.testclient import TestClient

from htmedic.console.app import make_app
from htmedic.console.settings import ConsoleSettings
from htmedic.console.tokens import Tokens
from htmedic.diagnosis.findings import Finding, finding
from htmedic.ingest.enrolment import Enrolment
from htmedic.policy.parsing import parse_policy
from htmedic.pool.changes import Changes
from htmedic.pool.jobs import Attempt, Ending, Job, State
from htmedic.pool.nodes import Node, Run
from htmedic.store.database import open_store, placeholders
from htmedic.store.state import StateStore
from htmedic_protocol.keys import new_key_pair
from htmedic_protocol.messages import NodeStatus
from htmedic_protocol.summary import Latest, pack

AP = "ap.example"
LOCAL_TOKEN = "the-local-token"
IN_SYNC = {"name": AP, "in_sync": True, "error": None, "answered": None, "reconciled": None, "events": True}
_POLICY = parse_policy()


class FilledStore:
    def __init__(self, folder):
        self.state_dir = folder
        self.db = open_store(folder)
        self.db.execute("PRAGMA synchronous = OFF")
        (folder / "console.token").write_text(LOCAL_TOKEN)
        self.tokens, self.now, self._serial = Tokens(folder), time.time(), 0
        self.report()
        self.app = self.application()
        self.web = self.client(LOCAL_TOKEN)

    def application(self, **settings):
        def controller(command, **given):
            return "" if command == "email_domain" else {"paused": None}

        return make_app(ConsoleSettings(state_dir=self.state_dir, **settings), controller)

    def client(self, secret=None, app=None, url="http://127.0.0.1:9632"):
        return TestClient(app or self.app, url, headers={"Authorization": f"Bearer {secret}"} if secret else {})

    def client_for(self, name, role="viewer", owner=None):
        return self.client(self.tokens.create(name, role, owner))

    def get(self, path, **parameters):
        response = self.web.get(f"/api/v1/{path}", params=parameters)
        assert response.status_code == 200, response.text
        return response.json()

    def save(self, meta=None, **changes):
        StateStore(self.db).save(Changes(**changes), {}, meta or {}, self.now)

    def report(self, **changed):
        status = {"version": "1", "started": self.now, "updated": time.time(), "simulated": True, "listen": "here"}
        status |= {"policy_file": None, "breaker_open": False, "problems": [], "schedds": [IN_SYNC], "enrolled": 0}
        self.save({"controller": status | {"messages": {}, "received": {}} | changed})

    def job(self, cluster, proc=0, state="idle", node=None, peak_mb=None, killed=False, schedd=AP, use=None, **fields):
        self._serial += 1
        fields = {"owner": "alice", "since": self.now - 600, "request_memory_mb": 1000, "request_cpus": 1} | fields
        job, runs = Job(schedd, cluster, proc, self._serial, int(self.now - 900), State(state), **fields), set()
        job.diagnosis = job.hold and _POLICY.classify(job.hold)
        if node:
            began, ended = self.now - 600, None if state == "running" else self.now - 300
            how = {"ended": ended, "ending": ended and Ending.UNKNOWN, "verdict": killed or None}
            job.attempts.append(Attempt(0, began, node, f"slot1_{proc}@{node}", **how))
            if peak_mb:
                job.attempts[0].run = self._serial
                run = Run(node, self._serial, began, began, self.now, ended=ended, saw_end=ended is not None)
                run.packed = pack(
                    Latest(
                        ended or self.now,
                        *[peak_mb << 10] * 2,
                        cpu_ms=300_000,
                        cores=0.5,
                        known_kib=peak_mb << 10,
                        bound_kib=peak_mb << 10,
                    )
                )
                run.oom_kills = int(bool(killed))
                if use:
                    run.source, run.packed_use = "cgroup v2", pack(use)
                runs.add(run)
        self.save(jobs={job}, runs=runs)
        return job

    def node(self, name, silent_s=0, problems=(), **fields):
        Enrolment(self.state_dir).enrol(name, new_key_pair().public)
        status = NodeStatus(0, "1", 60_000, "v2", problems, (), 1.0, 4, 8 << 20, 6 << 20, 0)
        self.save(nodes={Node(name, self.now - silent_s, status, **fields)})

    def entry(self, job, kind="release", outcome="done", rule="transient", reason="it seemed right", **fields):
        row = {name: getattr(job, name) for name in ("schedd", "cluster", "proc", "submitted", "owner")}
        row |= {"time": self.now - 60, "lineage": job.id, "occasion": "5/None/0", "rule": rule, "who": "htmedic"}
        row |= {"kind": kind, "outcome": outcome, "reason": "", "evidence": "[]", "judged": "[]"}
        row |= {
            "reason_codes": json.dumps([reason if isinstance(reason, Finding) else finding("by_hand", reason=reason)])
        }
        row |= {"token": "", "note": "", "notify": 0, "pid": 0} | fields
        self.db.execute(f"INSERT INTO journal ({', '.join(row)}) VALUES ({placeholders(row)})", [*row.values()])
