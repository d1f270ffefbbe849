"""Reads what the guest left."""

import json

from htmedic.store.database import open_store
from htmedic.store.history import read_series


def result(guest, name):
    return json.loads((guest / f"{name}.json").read_text())


def stored_samples(guest, job, attempt):
    query = """SELECT runs.node, key, first_received - 1, last_received + 1 FROM jobs
        JOIN attempts ON job = jobs.serial JOIN runs ON (runs.node, key) = (attempts.node, attempts.run)
        WHERE cluster = ? ORDER BY attempts.started"""
    runs = open_store(guest / "state").execute(query, (int(job["id"].partition("#")[2].partition(".")[0]),)).fetchall()
    samples = read_series(guest / "state" / "history", *runs[attempt]).samples
    return [sample for _, sample in sorted(samples.items()) if sample.oom_kills is not None]
