"""For commands that ask the schedds themselves. It is imported only when needed, as the bindings are slow to load."""

import asyncio
import os
from collections.abc import Callable, Coroutine
from contextlib import closing
from pathlib import Path
from typing import Any

from htmedic.cli.output import say
from htmedic.control.settings import load_policy
from htmedic.operations.connecting import Connection, chosen_policy, connect, engine_on, readable_store
from htmedic.operations.dry_run import dry_run
from htmedic.pool.inspections import Inspection
from htmedic.reports.saved_ads import read_saved_ads
from htmedic.schedd.condor import CondorSite
from htmedic.store.database import scratch_store
from htmedic.views.reading import Reader

FoundJobs = list[tuple[str, Inspection]]


def judge_the_queue(
    policy_file: Path | None, state_dir: Path, finder: Callable[[Connection], Coroutine[Any, Any, FoundJobs]]
) -> tuple[FoundJobs, Reader]:
    db = readable_store(state_dir)
    if db is None and (
        os.environ.get("HTMEDIC_URL") or (os.path.isdir(state_dir) and not os.access(state_dir, os.R_OK))
    ):
        say("The controller's store cannot be read here, so this knows nothing of its verdicts and earlier attempts.")
    with connect(CondorSite(), db, chosen_policy(policy_file, db)) as connection:
        jobs = asyncio.run(finder(connection))
        for warning in connection.warnings:
            say(warning)
        return jobs, dry_run(connection.engine, connection.journal.db, jobs)


def judge_saved_ads(policy_file: Path | None, content: bytes, name: str) -> Reader:
    policy = load_policy(policy_file)
    policy = policy.changed(limits=policy.limits.model_copy(update={"check_slots": False}))
    jobs, warnings = read_saved_ads(content, name)
    for warning in warnings:
        say(warning)
    with closing(scratch_store()) as db:
        return dry_run(engine_on(db, policy), db, jobs)
