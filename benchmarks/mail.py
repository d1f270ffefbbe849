"""The CPU time of the mail process's rounds, with 1,000 owners who have 100 simulated holds each.

The store also has 900,000 finished jobs, a tenth of which failed before mail was turned on. The digests go to a real
SMTP server on loopback, whose time is not counted.
"""

import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import structlog

from benchmarks.interrupting import run_tidily
from htmedic.diagnosis.holds import classify
from htmedic.mail.ledger import Ledger
from htmedic.mail.rounds import Rounds
from htmedic.mail.settings import MailSettings
from htmedic.mail.watching import BEGAN, Beginning
from htmedic.pool.changes import Changes
from htmedic.pool.jobs import Job, State
from htmedic.store.database import Database, open_store, write_meta
from htmedic.store.state import StateStore
from tests.support.mail_server import MailServer

_OWNERS, _HOLDS_EACH, _FINISHED = 1000, 100, 900_000
_REASON = "Error from slot1_1@n1.example: Job has gone over cgroup memory limit of 2048 megabytes."


def held_job(cluster: int, proc: int, now: float) -> Job:
    job = Job("ap.example", cluster, proc, cluster * _HOLDS_EACH + proc, int(now), State.HELD, now, int(now))
    job.owner, job.user, job.command = f"user{cluster}", f"user{cluster}@pool.example", "/bin/run"
    job.hold_code, job.hold_subcode, job.reason, job.holds, job.request_memory_mb = 34, 102, _REASON, 1, 2048
    job.diagnosis = classify(job.hold)
    job.problem = job.diagnosis.cause
    return job


def fill(db: Database, now: float) -> None:
    db.execute("PRAGMA synchronous = OFF")
    db.execute("PRAGMA cache_size = -400000")
    store = StateStore(db)
    for cluster in range(1, _OWNERS + 1):
        store.save(Changes(jobs={held_job(cluster, proc, now) for proc in range(_HOLDS_EACH)}), {}, {}, now)
    finished = """
        WITH RECURSIVE numbers (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < :count)
        INSERT INTO jobs ({columns}) SELECT {values} FROM numbers, (SELECT * FROM jobs LIMIT 1)
    """
    owner = f"'user' || (1 + n / 100 % {_OWNERS})"
    changed = {"serial": "1000000 + n", "cluster": "10000 + n / 100", "proc": "n % 100", "owner": owner}
    changed |= {"user": f"{owner} || '@pool.example'", "since": ":now - 7200 - (:count - n) * 30 * 86400 / :count"}
    changed |= {"state": "iif(n % 10, 'completed', 'failed')", "problem": "iif(n % 10, NULL, 'program_error')"}
    changed |= dict.fromkeys(("hold_group", "hold_code", "hold_subcode", "cause", "reason", "diagnosis"), "NULL")
    columns = [name for (name,) in db.execute("SELECT name FROM pragma_table_info('jobs')")]
    values = ", ".join(changed.get(name, name) for name in columns)
    db.execute(finished.format(columns=", ".join(columns), values=values), {"count": _FINISHED, "now": now})
    write_meta(db, BEGAN, Beginning(now - 60, 0))


def cpu_s_of(rounds: Rounds) -> float:
    began_s = time.thread_time()
    rounds.run()
    assert not rounds.problem(), rounds.problem()
    return time.thread_time() - began_s


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, MailServer() as server, structlog.testing.capture_logs():
        state_dir = Path(folder)
        with closing(open_store(state_dir)) as db:
            fill(db, time.time())
        usual = {"server": "127.0.0.1", "port": server.port, "sender": "htmedic@pool.example", "per_hour": 1_000_000}
        usual |= {"domains": "pool.example", "email_domain": "pool.example"}
        with closing(Ledger(state_dir)) as ledger:
            waiting, sending = (
                Rounds(state_dir, ledger, MailSettings.model_validate(usual | {"gather": gather}), None, print)
                for gather in (3600, 0)
            )
            print(f"A round in which every hold is new: {cpu_s_of(waiting):.2f} s")
            print(f"A round in which nothing has changed: {cpu_s_of(waiting):.2f} s")
            total_s = 0.0
            while len(server.received) < _OWNERS:
                total_s += cpu_s_of(sending)
            subjects = Counter(each["Subject"] for each in server.received)
            assert subjects == {f"[htmedic] {_HOLDS_EACH} jobs held": _OWNERS}, subjects
            print(f"Starting, and writing and sending {len(server.received):,} digests: {total_s:.1f} s")


if __name__ == "__main__":
    run_tidily(main)
