"""`record`: samples one job on this node and prints what it sees, until the job's first process ends."""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

from htmedic_agent.condor_link import HELPER_COMMAND, BusySlot, CondorLink, HelperReply
from htmedic_agent.loop import Loop
from htmedic_agent.procfs import Procfs, now_ms
from htmedic_agent.record_output import Reading, as_json, as_text
from htmedic_agent.run import SampledRun, meter_runs
from htmedic_agent.sampler import Sampler
from htmedic_protocol.daemon import Signals, raise_descriptor_limit
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.jobid import parse_job_id
from htmedic_protocol.text import printable
from htmedic_protocol.units import parse_duration_s

AD_COMMAND = (sys.executable, "-P", "-m", "htmedic_agent.record_ad")
DEFAULT_INTERVAL_S = 300.0
SLOT_HELP = "1_7, slot1_7, slot1_7@host, a static slot such as 3, or a job id such as 12.0"
SECTIONS = {
    "--ps-tree": "the job's processes",
    "--cgroup-usage": "its CPU time, and its share of a core since it started",
    "--gpus-and-disk": "its GPUs and scratch disk, from the startd",
    "--classad": "its ad, from the schedd",
}
_STARTD_WAIT_S, _USAGE_WAIT_S, _SCHEDD_WAIT_S = 15, 2, 30
_ASK_USAGE_EVERY_S = 30.0


class Options(NamedTuple):
    slot: str
    interval: float = DEFAULT_INTERVAL_S
    ps_tree: bool = False
    cgroup_usage: bool = False
    classad: bool = False
    as_json: bool = False
    gpus_and_disk: bool = False


def parse_interval(value: object) -> float:
    if (seconds := parse_duration_s(value)) <= 0:
        raise ValueError("must be more than 0 seconds")
    return seconds


def record(options: Options) -> None:
    signals = Signals()
    raise_descriptor_limit()
    with closing(Recorder(lambda: signals.stop or signals.reload)) as recorder:
        recorder.loop.watch(signals.fileno(), signals.drain)
        for reading in recorder.readings(options):
            sections = options.cgroup_usage, options.gpus_and_disk
            print(as_json(reading) if options.as_json else as_text(reading, *sections), flush=True)


def slots_meant_by(wanted: str, jobs: dict[str, str | None]) -> list[str]:
    """`jobs` gives each busy slot's GlobalJobId. A bare number is a static slot if there is one, or else a cluster."""
    name, _, host = wanted.strip().lower().partition("@")
    numbered = re.fullmatch(r"\d+(_\d+)?", name)
    found = []
    for slot in jobs:
        its_name, _, its_host = slot.lower().partition("@")
        named = name == its_name or (numbered and re.sub(r"^\D*", "", its_name) == name)
        if named and (not host or f"{its_host}.".startswith(f"{host}.")):
            found.append(slot)
    return found or [slot for slot, job in jobs.items() if job and _is_job(wanted, job)]


def _is_job(wanted: str, job: str) -> bool:
    try:
        return all(mine in (None, its) for mine, its in zip(parse_job_id(wanted), parse_job_id(job), strict=True))
    except ValueError:
        return False


def _warn(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


class Recorder:
    """`proc` and `helper` stand for the machine and for HTCondor, as they do for the agent."""

    def __init__(
        self, stopped: Callable[[], bool], proc: str = "/proc", helper: Sequence[str] = HELPER_COMMAND
    ) -> None:
        self.loop = Loop()
        self._stopped = stopped
        self._procfs = Procfs(proc)
        self._sampler = Sampler(self.loop, proc, True, lambda: None, lambda: None)
        self._busy: dict[str, BusySlot] = {}
        self._problem: str | None = None
        self._answers = 0
        self._condor = CondorLink(self.loop, helper, self._answered)

    def close(self) -> None:
        self._condor.close()
        self._sampler.close()
        self.loop.close()

    def readings(self, options: Options) -> Iterator[Reading]:
        """The first at once, and the rest on a fixed schedule. Turns that a slow one overran are skipped."""
        run = self._find(options.slot)
        if run is None:
            return
        slot, began = self._busy.get(run.slot), time.monotonic()
        if run.job is None:
            _warn(f"the job's id is unknown: {self._problem or 'the startd does not name it'}")
        if options.as_json or options.gpus_and_disk:  # also between readings, to see that the GPUs' monitor is alive
            self.loop.every(_ASK_USAGE_EVERY_S, lambda: self._condor.ask("usage"), first_s=_ASK_USAGE_EVERY_S)
        while not self._stopped() and (reading := self._read(run, slot, options)):
            yield reading
            self._wait(lambda: self._is_over(run), options.interval - (time.monotonic() - began) % options.interval)
        if not self._stopped():
            _warn(f"the job has left {run.slot}")

    def _answered(self, question: str, answer: HelperReply, asked_ms: int) -> None:
        if "refusal" in answer:
            self._problem = answer["refusal"]
        elif "error" in answer:
            self._problem = f"cannot ask the startd ({answer['error']})"
        elif question == "host":
            self._sampler.start(answer["execute_dirs"])
            return
        else:
            self._busy, self._problem = {slot[0]: BusySlot(*slot) for slot in answer["slots"]}, None
            self._sampler.identify(list(self._busy.values()), asked_ms)
            if question == "usage":
                meter_runs(self._sampler.runs.values(), answer, 2 * _ASK_USAGE_EVERY_S + _STARTD_WAIT_S)
        self._answers += 1

    def _wait(self, condition: Callable[[], object], longest_s: float) -> None:
        deadline = time.monotonic() + longest_s
        while not condition() and not self._stopped() and (left_s := deadline - time.monotonic()) > 0:
            self.loop.turn(min(left_s, 1.0))
            self._sampler.take()  # what it gathers about other jobs is of no use here

    def _look(self) -> dict[str, SampledRun]:
        """By slot, the runs that have a process."""
        answers = self._answers
        self._problem = f"the startd gave no answer within {_STARTD_WAIT_S} s"
        self._condor.ask("slots")
        self._wait(lambda: self._answers > answers, _STARTD_WAIT_S)
        if self._sampler.discovery is None:
            self._sampler.start(execute_dirs=())
        return {run.slot: run for run in self._sampler.runs.values() if run.trees.first}

    def _find(self, wanted: str) -> SampledRun | None:
        """None if told to stop first."""
        runs = self._look()
        if self._stopped():
            return None
        jobs = {name: run.job for name, run in runs.items()} | {name: slot.job for name, slot in self._busy.items()}
        meant = slots_meant_by(wanted, jobs)
        if len(meant) != 1:
            listed = ", ".join(f"{name} ({jobs[name] or 'job unknown'})" for name in sorted(meant or jobs))
            if meant:
                raise HtmedicError(f'"{wanted}" could be any of: {listed}')
            busy = f"the busy slots are {listed}" if jobs else "no slot on this node is busy"
            asked = f'no job is running in "{wanted}"' if wanted.strip() else "no slot was named"
            raise HtmedicError(f"{asked}; {busy}" + (f"; {self._problem}" if self._problem else ""))
        (name,) = meant
        if name not in runs:
            _warn(f"waiting for the first process of {jobs[name]} in {name}")
        while not self._stopped():
            if name in runs and runs[name].job == jobs[name]:
                return runs[name]
            if name not in self._busy or self._busy[name].job != jobs[name]:
                raise HtmedicError(f"{jobs[name]} left {name} before any process of its was seen")
            self._wait(lambda: False, 0.5)
            runs = self._look()
        return None

    def _is_over(self, run: SampledRun) -> bool:
        root = run.trees.first
        now = root and self._procfs.stat(root.pid)
        return run.ended_ms is not None or not root or not now or now.started_ms != root.started_ms or now.state == "Z"

    def _read(self, run: SampledRun, slot: BusySlot | None, options: Options) -> Reading | None:
        if options.as_json or options.gpus_and_disk:
            answers = self._answers
            self._condor.ask("usage")
            self._wait(lambda: self._answers > answers, _USAGE_WAIT_S)
        taken = None if self._is_over(run) else run.sample()
        if taken is None or run.trees.first is None or not run.pids:
            return None
        # A sample's tree is read only when its pids change, and its times would be stale.
        processes = run.trees.read(run.pids, now_ms(), seek_orphans=True) if options.ps_tree else None
        started_s = slot.started if slot and slot.started else run.trees.first.started_ms / 1000
        reading = Reading(
            time.time(), run.job, run.slot, run.trees.first.pid, run.source.kind, started_s, taken[0], processes, run.trees.total
        )  # fmt: skip
        return reading._replace(ad=_ad_of(run.job)) if options.classad else reading


def _ad_of(job: str | None) -> dict[str, str]:
    """Empty, with a warning, if it cannot be had."""
    problem = "its id is unknown"
    try:
        if job:
            # In a session of its own, so that Ctrl-C is ours to handle.
            done = subprocess.run(
                [*AD_COMMAND, job], stdin=subprocess.DEVNULL, capture_output=True, timeout=_SCHEDD_WAIT_S, start_new_session=True
            )  # fmt: skip
            if done.returncode == 0:
                return dict(json.loads(done.stdout.splitlines()[-1]))
            problem = os.fsdecode(done.stderr).strip().rpartition("\n")[2]
    except subprocess.TimeoutExpired:
        problem = f"the schedd gave no answer within {_SCHEDD_WAIT_S} s"
    _warn(f"cannot get the job's ad: {problem}")
    return {}
