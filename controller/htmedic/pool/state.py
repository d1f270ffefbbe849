"""The whole pool: facts and a time go in, and what has changed is collected for the store and for the engine.

Events move a job's state, and the queue has the last word: an ad is overruled only by an event that arrived while the
query was under way, so the next query settles any disagreement.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from itertools import islice
from sys import intern
from typing import Protocol

from htmedic.pool.ads import JobAd, Snapshot
from htmedic.pool.changes import Changes, JobNews
from htmedic.pool.claims import Claims
from htmedic.pool.event_fold import FOLDED, fold_event, starts_another_job
from htmedic.pool.families import Family, FamilyKey, Suspect
from htmedic.pool.jobs import ACTIVE, FINISHED, ON_A_NODE, Attempt, Ending, Job, LocalId, State
from htmedic.pool.lesson import Lesson
from htmedic.pool.node_choices import NodeChoices
from htmedic.pool.nodes import MAX_RUNS_PER_NODE, Node, Run, silence_allowed_s
from htmedic.pool.placement import join
from htmedic.pool.queue_fold import fold_ad
from htmedic.pool.queues import KnownQueue
from htmedic.pool.retries import FaultKey, Retry, SharedFault
from htmedic.pool.run_saves import is_large, stale_before
from htmedic.pool.sharing import shared
from htmedic_protocol.eventlog.events import Code, Event
from htmedic_protocol.jobid import parse_job_id
from htmedic_protocol.messages import NodeStatus, Sweep
from htmedic_protocol.summary import Summary

KEEP_FINISHED_S = 600  # in memory; the archive has them after that
KEEP_SETTLED_S = 120  # the same, for a job that has completed, which no rule asks about, and its runs
_KEEP_UNHEARD_S = 3600  # a run whose node reports; after a restart, what is known of it can be half as old
_SAVE_NODE_EVERY_S = 3
_NODES_TIDIED_AT_ONCE = 30
_YOUNG_S = 30  # a run is saved at each sample for this long
_WRITERS_DISAGREE_S = 5  # the schedd and its shadows write to one log, not quite in order
_CLOCK_STEP_S = 60
_HELD_WHEN_SUBMITTED = (15, 16)  # no event tells of these holds, and a large submit is logged seconds after them
_LARGEST_ID = 1 << 31


class Archive(Protocol):
    """What has left memory, for news that arrives late."""

    def job(self, schedd: str, local_id: LocalId) -> Job | None: ...

    def run(self, node: str, key: int) -> Run | None: ...

    def lesson(self, family: FamilyKey) -> Lesson | None: ...


class Pool:
    def __init__(self, archive: Archive | None = None, last_serial: int = 0) -> None:
        self.queues: dict[str, KnownQueue] = defaultdict(KnownQueue)
        self.nodes: dict[str, Node] = {}
        self.families: dict[FamilyKey, Family] = {}
        self.suspects: dict[str, Suspect] = {}  # by node, also for a while after they have expired
        self.node_choices: NodeChoices = {}
        self.quiet: dict[Job, bool] = {}  # running jobs half-way to a stall, and whether they have got there
        self.faults: dict[FaultKey, SharedFault] = {}
        self.retries: dict[int, Retry] = {}  # by their jobs' serials
        self.changes = Changes()
        self.behind = False  # batches are queueing, so what can wait should
        self.lag_s = 0.0  # how far its runs may be behind their samples, as they are in a pool read from the store
        self._changed: dict[Job, bool] = {}
        self._archive = archive
        self._last_serial = last_serial
        self._claims = Claims()
        self._job_in_slot: dict[str, Job] = {}
        self._finished: set[Job] = set()
        self._running = 0  # by the nodes' own counts

    def restore(self, jobs: Iterable[Job], nodes: Iterable[Node] = (), runs: Iterable[Run] = ()) -> None:
        self.nodes |= {node.name: node for node in nodes}
        self._running = sum(node.running for node in self.nodes.values())
        unjoined = dict.fromkeys(runs)
        for each in unjoined:
            self.node(each.node).runs[each.key] = each
        for job in jobs:
            self.queues[job.schedd].jobs[job.cluster, job.proc] = job
            if not job.queue_time:  # if it has left the queue, no listing would bring it up
                self.queues[job.schedd].undescribed.add(job.local_id)
            self._index(job)
            for attempt in job.attempts:
                if run := self._in_memory(attempt):
                    unjoined.pop(run, None)
                    attempt.run = run.key  # equal already; now one object, as is the slot
                    run.slot = attempt.slot if attempt.slot == run.slot else run.slot
        for each in unjoined:
            self._claim(each)

    def collect_changed(self) -> dict[Job, bool]:
        """The jobs that have had news since the last call, each with whether the rules may now see it otherwise."""
        changed, self._changed = self._changed, {}
        return changed

    def node(self, name: str) -> Node:
        return self.nodes.get(name) or self.nodes.setdefault(name, Node(name))

    def family(self, key: FamilyKey) -> Family:
        if key not in self.families:
            self.families[key] = Family(key, self._archive.lesson(key) if self._archive else None)
        return self.families[key]

    def avoided_by(self, family: FamilyKey, now: float) -> list[Suspect]:
        return [
            each for each in self.suspects.values() if each.avoided and each.until > now and family in each.families
        ]

    def avoids_by_hand(self, now: float) -> bool:
        return any(each.avoids(now) for each in self.node_choices.values())

    def last_run(self, job: Job) -> Run | None:
        return self.run_of(job.attempts[-1]) if job.attempts else None

    def run_of(self, attempt: Attempt) -> Run | None:
        if attempt.node is None or attempt.run is None:
            return None
        return self._in_memory(attempt) or (self._archive.run(attempt.node, attempt.run) if self._archive else None)

    def is_in_its_slot(self, node: str, slot: str, key: int) -> bool:
        """Whether the run is joined to the job that the schedd has there now."""
        attempt = job.attempts[-1] if (job := self._job_in_slot.get(slot)) else None
        return attempt is not None and attempt.run == key and attempt.node == node and attempt.ended is None

    def _in_memory(self, attempt: Attempt) -> Run | None:
        node = self.nodes.get(attempt.node or "")
        return node.runs.get(attempt.run) if node and attempt.run is not None else None

    def take_batch(self, name: str, sent: float, arrived: float, clock: int, missing: int, now: float) -> None:
        node = self.node(name)
        offset_s = node.clock_offset_s
        node.heard(sent, arrived, clock)
        if abs(node.clock_offset_s - offset_s) > _CLOCK_STEP_S:
            # The jump in its runs' times is no time without progress.
            for run in node.runs.values():
                run.progressed = None
        if missing:
            node.missing_batches, node.last_gap = min(node.missing_batches + missing, 1 << 62), now
        if missing or now - node.saved > _SAVE_NODE_EVERY_S:
            node.saved = now
            self.changes.nodes.add(node)

    def take_event(self, schedd: str, event: Event) -> None:
        if event.code not in FOLDED or not (0 <= event.proc < _LARGEST_ID and 0 < event.cluster < _LARGEST_ID):
            return
        queue, local_id = self.queues[schedd], (event.cluster, event.proc)
        job = self.find(schedd, local_id)
        if job is None or starts_another_job(job, event):
            if job:
                self._give_up_its_id(job, event.time)
            job = self._create(schedd, local_id)
        elif job.queue_time and job.submitted and event.time < job.submitted - _WRITERS_DISAGREE_S:
            return  # about an earlier job with this id
        final = event.code in (Code.TERMINATED, Code.ABORTED)
        outdated = event.time < job.event_time - _WRITERS_DISAGREE_S or (event.time < job.queue_time and not final)
        outdated |= job.state in FINISHED and not final and event.time <= job.since + 1
        before = job.state
        fold_event(job, event, outdated)
        if event.code == Code.IMAGE_SIZE:
            self._note_usage(job)
            return
        if event.code == Code.TERMINATED and event.request_memory_mb and job.queue_time and not outdated:
            job.request_memory_mb = shared(event.request_memory_mb)  # no ad may have told of its last edit
        self.changes.jobs.add(job)
        job.event_time = max(job.event_time, event.time)
        self.changes.facts.append(JobNews(job, event.time, event))
        if not outdated:
            queue.overtake_queries(local_id)
        if not job.queue_time:
            queue.undescribed.add(local_id)
        self._index(job, moved=job.state is not before or event.code == Code.HELD)

    def take_snapshot(self, schedd: str, snapshot: Snapshot, overtaken: set[LocalId] | None = None) -> None:
        queue = self.queues[schedd]
        for ad in snapshot.ads:
            local_id = (ad.cluster, ad.proc)
            queue.undescribed.discard(local_id)
            job = self.find(schedd, local_id)
            if job is not None and _is_another_job(job, ad):
                if ad.state not in ACTIVE and ad.submitted < (job.submitted or 0):
                    # History's record of an earlier job with this id. It has none of this one, nor has the queue.
                    if overtaken is None or local_id not in overtaken:
                        self.take_vanished(schedd, [local_id], max(snapshot.as_of, job.since))
                    continue
                self._give_up_its_id(job, ad.submitted)
                job = None
            job = job or self._create(schedd, local_id)
            outdated = overtaken is not None and local_id in overtaken and job.state is not State.UNKNOWN
            before = (job.state, job.holds if job.state is State.HELD else None)
            first_sight, usage_mb = not job.queue_time, job.usage_mb
            if fold_ad(job, ad, snapshot.as_of, outdated):
                self.changes.jobs.add(job)
                if moved := before != (job.state, job.holds if job.state is State.HELD else None):
                    self.changes.facts.append(JobNews(job, ad.entered or snapshot.as_of, ad))
                    queue.overtake_queries(local_id)
                self._index(job, moved or (first_sight and job.state is State.IDLE))
            elif job.usage_mb != usage_mb:
                self._note_usage(job)
            is_old = max(job.event_time, ad.entered or 0) < snapshot.as_of - 1 or ad.hold_code in _HELD_WHEN_SUBMITTED
            if outdated and job.state is not ad.state and is_old:
                queue.undescribed.add(local_id)  # old news overtook it, and the change is too old for a poll to find

    def take_listing(self, schedd: str, present: set[LocalId], overtaken: set[LocalId]) -> None:
        """History may say how the jobs that it lacks have ended."""
        queue = self.queues[schedd]
        absent = (key for key in queue.jobs.keys() - present - overtaken if queue.jobs[key].state in ACTIVE)
        queue.undescribed.update(absent, present - queue.jobs.keys())

    def take_missing(self, schedd: str, local_ids: Iterable[LocalId]) -> None:
        """For jobs that are not as they were last described."""
        queue = self.queues[schedd]
        queue.undescribed.update(key for key in local_ids if key in queue.jobs)

    def take_vanished(self, schedd: str, local_ids: Iterable[LocalId], now: float) -> None:
        """For jobs that are in neither the queue nor its history."""
        for local_id in local_ids:
            self.queues[schedd].undescribed.discard(local_id)
            if job := self.queues[schedd].jobs.get(local_id):
                self._vanish(job, now)

    def take_sweep(self, node: Node, sweep: Sweep, now: float) -> None:
        offset_s, runs, changed = node.clock_offset_s, node.runs, self.changes.runs
        for info in sweep.runs:
            known = runs.get(info.run)
            goes_on = known and known.ended is None and info.ended_ms is None
            if known and goes_on and (info.slot, info.job) == (known.slot, known.claimed_job):
                continue  # agents repeat themselves
            if run := self._run(node, info.run, info.started_ms / 1000 + offset_s, now):
                self._claims.discard(run)
                run.slot, run.source, run.claimed_job = info.slot, intern(info.source), info.job or run.claimed_job
                run.started = min(run.started, info.started_ms / 1000 + offset_s)
                run.ended = None if info.ended_ms is None else info.ended_ms / 1000 + offset_s
                changed.add(run)
                self._claim(run)
                self._settle(run, now)
        if sweep.summaries is None:
            self._fold_samples(node, sweep, now)
        else:
            self._take_summaries(node, sweep.summaries, now)
        if sweep.status:
            self._take_status(node, sweep.status, now)
            if stale := stale_before(node, self._running, self.behind, now):
                changed.update(run for run in runs.values() if run.saved < min(stale, run.last_received))

    def _take_summaries(self, node: Node, summaries: Iterable[Summary], now: float) -> None:
        offset_s, runs, changed = node.clock_offset_s, node.runs, self.changes.runs
        save_each = not (self.behind or is_large(self._running))
        for summary in summaries:
            if run := runs.get(summary.run) or self._run(node, summary.run, summary.started + offset_s, now):
                run.adopt(summary, offset_s)
                run.last_received = now
                if save_each or not run.saved or run.closed or run.saw_end:
                    changed.add(run)

    def _fold_samples(self, node: Node, sweep: Sweep, now: float) -> None:
        offset_s, runs, changed, longest_wait_s = node.clock_offset_s, node.runs, self.changes.runs, node.longest_wait_s
        young_since, time_ms, time = now - _YOUNG_S, -1, 0.0
        for sample in sweep.samples:
            if sample[1] != time_ms:
                time_ms = sample[1]
                time = time_ms / 1000 + offset_s
            if run := runs.get(sample[0]) or self._run(node, sample.run, time, now):
                run.fold(sample, time, run.started, longest_wait_s)
                run.last_received = now
                if run.young:
                    run.young = run.started > young_since
                if not run.saved or run.young or not sample.processes:
                    changed.add(run)

    def _take_status(self, node: Node, status: NodeStatus, now: float) -> None:
        if (running := status.runs) is None:
            # Not from this sweep's samples: a status also comes by itself, and a large sweep comes in parts.
            sampled_since = now - silence_allowed_s(status.interval_ms / 1000)
            running = sum([run.ended is None and run.last_received >= sampled_since for run in node.runs.values()])
        running = min(running, MAX_RUNS_PER_NODE)
        self._running, node.running = self._running + running - node.running, running
        news = node.status is None or node.status[1:6] != status[1:6]
        if node.take_status(status) or news:
            self.changes.nodes.add(node)

    def nodes_in_turn(self, second: int, at_once: int = _NODES_TIDIED_AT_ONCE) -> list[Node]:
        """Each node once a minute or, if that would be more than `at_once` in a second, less often."""
        period_s = max(60, math.ceil(len(self.nodes) / at_once))
        return list(islice(self.nodes.values(), second % period_s, None, period_s))

    def tidy(self, now: float, nodes: Iterable[Node], jobs: bool = True) -> None:
        """Let go of finished jobs, and of these nodes' finished runs. Whatever is unsaved stays."""
        long_ago, lately = now - KEEP_FINISHED_S, now - KEEP_SETTLED_S
        unsaved = self.changes.jobs | self.changes.measured | self.changes.explained
        for job in [job for job in self._finished if job.since < lately and job not in unsaved] if jobs else ():
            if job.since >= long_ago and job.state is not State.COMPLETED:
                continue
            self._finished.discard(job)
            queued = self.queues[job.schedd].jobs
            if queued.get((job.cluster, job.proc)) is job:
                del queued[job.cluster, job.proc]
            for attempt in job.attempts:
                if attempt.slot and self._job_in_slot.get(attempt.slot) is job:
                    del self._job_in_slot[attempt.slot]
                if (run := self._in_memory(attempt)) and run.ended is not None:
                    self._let_go(run)
        for node in nodes:
            for run in [run for run in node.runs.values() if run.last_received < long_ago]:
                if 0 < run.saved < run.last_received:  # its node fell silent before its turn to be saved
                    self.changes.runs.add(run)
                if run.ended is not None or node.seen < long_ago or run.last_received < now - _KEEP_UNHEARD_S:
                    self._let_go(run)
        for run in self._claims.every_run() if jobs else ():
            self._settle(run, now)

    def _let_go(self, run: Run) -> None:
        if run not in self.changes.runs:
            self._claims.discard(run)
            del self.nodes[run.node].runs[run.key]

    def find(self, schedd: str, local_id: LocalId) -> Job | None:
        jobs = self.queues[schedd].jobs
        job = jobs.get(local_id)
        if job is None and self._archive and (job := self._archive.job(schedd, local_id)):
            jobs[local_id] = job
            self._index(job)
        return job

    def _create(self, schedd: str, local_id: LocalId) -> Job:
        self._last_serial += 1
        job = Job(intern(schedd), shared(local_id[0]), shared(local_id[1]), self._last_serial)
        self.queues[schedd].jobs[job.cluster, job.proc] = job
        return job

    def _give_up_its_id(self, job: Job, taken: float) -> None:
        """What it was told from that time on was about the later job, whose submit event may have been lost."""
        if taken > (job.submitted or 0) and max(job.event_time, job.since) > taken:
            job.attempts = [attempt for attempt in job.attempts if attempt.started < taken]
            if job.attempts and (last := job.attempts[-1]).ended and last.ended >= taken:
                last.ended, last.ending, last.reason = taken, Ending.UNKNOWN, None
            job.enter(State.UNKNOWN, taken)
            job.notes = job.last_error = None
            self.changes.facts = [each for each in self.changes.facts if each.job is not job or each.time < taken]
            self.changes.cut_short[job] = taken
            self.changes.jobs.add(job)
            self._index(job)
        self._vanish(job, max(taken, job.since))

    def rename(self, old: str, new: str) -> None:
        """Everything must have been saved. Jobs that the new name has from events alone give way."""
        queue = self.queues[new]
        for key, job in self.queues.pop(old).jobs.items():
            if double := queue.jobs.get(key):
                queue.held.discard(double)
            job.schedd, queue.jobs[key] = intern(new), job
            self._index(job)
        self.families = {key: family for key, family in self.families.items() if key.schedd != old}
        for suspect in self.suspects.values():
            suspect.families = [key._replace(schedd=new) if key.schedd == old else key for key in suspect.families]
        self.changes.suspects = self.suspects

    def _vanish(self, job: Job, time: float) -> None:
        if job.state in ACTIVE:
            job.enter(State.UNKNOWN, time)
            if job.attempts and job.attempts[-1].ended is None:
                job.attempts[-1].ended, job.attempts[-1].ending = time, Ending.UNKNOWN
            self.changes.jobs.add(job)
            self._index(job)

    def _index(self, job: Job, moved: bool = False) -> None:
        self._changed[job] = moved or self._changed.get(job, False)
        queue = self.queues[job.schedd]
        (queue.held.add if job.state is State.HELD else queue.held.discard)(job)
        queue.has_newly_idle |= job.state is State.IDLE and job.waiting is None
        (self._finished.discard if job.state in ACTIVE else self._finished.add)(job)
        if job.attempts:
            if (slot := job.attempts[-1].slot) and job.attempts[-1].ended is None:
                self._job_in_slot[slot] = job
            self._join(job)

    def _run(self, node: Node, key: int, started: float, now: float) -> Run | None:
        run = node.runs.get(key)
        if run is None and len(node.runs) < MAX_RUNS_PER_NODE:
            run = self._archive.run(node.name, key) if self._archive else None
            run = node.runs[key] = run or Run(node.name, key, started, now, now)
        if run:
            run.last_received = now
        return run

    def _claim(self, run: Run) -> None:
        if (claim := self._claims.add(run)) is None:
            return
        job = self._job_in_slot.get(claim)
        if run.claimed_job:
            schedd, cluster, proc, _ = parse_job_id(claim)
            job = self.find(schedd, (cluster, proc or 0)) if schedd in self.queues and schedd else None
            job = job or self._job_in_slot.get(run.slot or "")  # its schedd may have had another name
        if job:
            self._join(job)
            if run.ended is not None:
                self._changed.setdefault(job, False)

    def _settle(self, run: Run, now: float) -> None:
        """A run that has long been its job's needs no claim. It makes a new one when it ends."""
        old = run.ended is None and run.started < now - KEEP_SETTLED_S
        if old and run.claimed_job and self.is_in_its_slot(run.node, run.slot or "", run.key):
            self._claims.discard(run)

    def _join(self, job: Job) -> None:
        """Runs that have settled are weighed too, and claim the job again if anything moves."""
        if not job.attempts:
            return
        claiming = self._claims.on(job)
        if not claiming and len(job.attempts) == 1:
            return
        settled = [run for run in map(self._in_memory, job.attempts) if run and run not in claiming]
        if join(job, claiming + settled):
            self._note_measured(job)
            for run in settled:
                self._claims.add(run)

    def _note_usage(self, job: Job) -> None:
        """In a large pool, HTCondor's figure for a running job that an agent measures waits for its next change."""
        is_measured = job.state in ON_A_NODE and job.attempts and job.attempts[-1].run is not None
        if not (is_measured and is_large(self._running)):
            self._note_measured(job)

    def _note_measured(self, job: Job) -> None:
        """A job that the queue has not described yet may have no row to update."""
        (self.changes.measured if job.queue_time else self.changes.jobs).add(job)


def _is_another_job(job: Job, ad: JobAd) -> bool:
    if job.queue_time:  # an owner can edit a submit time, but not whose job it is
        return ad.submitted != job.submitted or bool(job.user and ad.user and job.user != ad.user)
    first_known = min(
        job.submitted or math.inf, job.attempts[0].started if job.attempts else math.inf, job.since or math.inf
    )
    if job.state in FINISHED and ad.submitted > job.since + 1:
        return True
    return ad.submitted > first_known + _WRITERS_DISAGREE_S
