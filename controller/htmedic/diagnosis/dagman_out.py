"""What DAGMan's own log, `.dagman.out`, says of one run of a DAG. Any end of the file will do, and says what it can.

Only DAGMan knows what it made of a node: a script can overrule the job, and some nodes fail before they have one.
"""

import re
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from htmedic.pool.counters import DagCounts
from htmedic.pool.jobs import FINISHED, Job, LocalId


class NodeStep(StrEnum):
    PRE = "pre"
    SUBMIT = "submit"
    JOB = "job"
    POST = "post"


class NodePhase(StrEnum):
    UNDER_WAY = "under_way"
    DEFERRED = "deferred"  # a script that has asked to be run again later, or has yet to have its turn
    PASSED = "passed"
    FAILED = "failed"  # unless a retry or a POST script follows
    FAILING = "failing"  # a submit that will be tried again
    RETRYING = "retrying"


@dataclass(slots=True)
class NodeNews:
    """The last that was said of a node."""

    step: NodeStep
    phase: NodePhase
    stamp: str
    detail: str = ""  # DAGMan's words: how it failed, or the script
    job: LocalId | None = None  # the first of its latest try to fail, or else the first
    job_failed: bool = False
    retry: int = 0
    retries: int = 0  # that it may have; known once it has had one
    is_service: bool = False


@dataclass
class DagmanReport:
    whole: bool  # it goes back to the start of the run
    written: float
    last_stamp: str = ""
    nodes: dict[str, NodeNews] = field(default_factory=dict)
    counts: DagCounts | None = None
    counts_stamp: str = ""  # of their last change
    failed_at_exit: list[str] = field(default_factory=list)
    throttles: dict[str, str] = field(default_factory=dict)  # that have made something wait, each with its limit
    errors: list[str] = field(default_factory=list)  # that are about no node
    halted: bool = False
    resumes_by_itself: bool = False  # once its halt file is gone, as older versions do
    rescue_used: str | None = None
    rescue_written: str | None = None
    final_node_started: bool = False
    longest_script_s: float = 0.0  # of those that have passed
    rerun: bool = False  # a later run follows it

    def age_s(self, stamp: str, now: float) -> float:
        """From the file's own times, so that DAGMan's time zone does not matter."""
        return max(0.0, now - self.written) + _between_s(stamp, self.last_stamp)


_STAMP = r"^(\d[\d/.-]*(?:[ T]\d\d:[\d:.]+)?) (?:\([^)\n]*\) )*"
_BEGINS = "(CONDOR_DAGMAN) STARTING UP"
_EXITING_S = 1
_OF = r"[Ss]cript of (?:[Nn]ode|Job)"
_ERRORS = "ERROR|Error|(?:submit|Processing|Parse) error|could not open|Failed to|Aborting (?:DAG )?because"
_MESSAGES = {
    "submitting": r"Submitting \w+ Node (\S+) job",
    "assigned": r"\s*assigned \w+ ID \((\d{1,18})\.",
    "submit_failing": r"Job submit try \d+/\d+ failed",
    "submit_refused": r"Event: ULOG_SUBMIT_FAILURE [^}\n]*} (.+)",
    "submit_failed": r"(?:Job|Node) submit failed after",
    "job_failed": r"Node (\S+) job proc \((\d{1,18})\.(\d{1,18})\.\d+\) (failed with \w+ -?\d+)",
    "job_removed": r"Event: ULOG_JOB_ABORTED for \w+ Node (\S+) \((\d{1,18})\.(\d{1,18})\.",
    "job_passed": r"Node (\S+) job proc \((\d{1,18})\.(\d{1,18})\.\d+\) completed successfully",
    "script_started": rf"Running (PRE|POST) {_OF} (\S+)\.\.\.",
    "spawned": r"\s*spawned pid \d+: (.*)",
    "script_deferred": rf"(?:Max .*; d|D)eferring (PRE|POST) {_OF} (\S+)",
    "script_ended": rf"(PRE|POST) {_OF} (\S+) (completed successfully|failed with status -?\d+|died on .*)",
    "skipped": r"PRE_SKIP return value .* with node (\S+)",
    "retrying": r"(?:Retrying|Looking for retry of) node (\S+) \(retry #(\d{1,18}) of (\d{1,18})",
    "service": r"Starting service node (\S+)\.\.\.",
    "final": r"Starting final node",
    "counts": r" *(\d{1,18}(?: +\d{1,18}){6,7})$",
    "throttle": r"Note: [1-9]\d* total .*deferrals because of (?:-(\w+) limit \((\d{1,18})\)|node category)",
    "halted": r"(?:(DAG is halted because halt file)|Exiting because DAG is halted|Restoring halted state)",
    "resumed": r"DAG going from halted to running",
    "rescue_used": r"USING RESCUE DAG (.*)",
    "rescue_written": r"Writing Rescue DAG to (.*)\.\.\.",
    "listed": r" *Node Name: (\S+)",
    "listed_error": r" +Error: (.*)",
    "error": rf"((?:\.\.\. |From submit: )?(?:{_ERRORS}).*)",
}
_ANY = re.compile(_STAMP + "(?:" + "|".join(f"(?P<{name}>{form})" for name, form in _MESSAGES.items()) + ")", re.M)
_GROUPS = {name: (_ANY.groupindex[name], re.compile(form).groups) for name, form in _MESSAGES.items()}
# A submit error may lack its newline.
_RUN_ON = re.compile(r"(\d\d/\d\d/\d\d \d\d:\d\d:\d\d (?:Job|Node) submit )")
_ONLY_A_HEADING = re.compile(r"the following|submit attempt failed|Failed to run condor_submit|checking for a cycle")
_POST_EVENT = re.compile(
    r"^016 \((\d{1,18})\..*\n\s*\(\d\) \w+ termination \((return value|signal) (\d{1,18})\)\s+DAG Node: (\S+)",
    re.M,
)
_MOST_ERRORS = 20


def read_report(text: str, written: float, dag: Job) -> DagmanReport | None:
    """None if the text has nothing of this run. Each run, and each recovery of one, adds to the same file."""
    if written < (dag.attempts[-1].started if dag.attempts else dag.submitted or 0):
        return None
    runs, ended = text.split(_BEGINS), dag.since if dag.state in FINISHED else written
    own = len(runs) - 1 if written <= ended + _EXITING_S else _last_begun_by(runs, ended, written)
    if own is None:
        return None
    text = _RUN_ON.sub(r"\n\1", runs[own]) if "submit error" in runs[own] else runs[own]
    reading = _Reading(DagmanReport(own > 0, written, rerun=own < len(runs) - 1))
    for match in _ANY.finditer(text):
        name = match.lastgroup or ""
        first, count = _GROUPS[name]
        reading.stamp = match[1]
        getattr(reading, name)(*(match[first + number] for number in range(1, count + 1)))
    reading.report.last_stamp = _last_stamp(text)
    return reading.report


def add_post_results(report: DagmanReport, nodes_log: str, since_cluster: int) -> None:
    """From the nodes' event log, for nodes of which the report has nothing."""
    last = {name: (int(cluster), how, int(number)) for cluster, how, number, name in _POST_EVENT.findall(nodes_log)}
    for name, (cluster, how, number) in last.items():
        if name not in report.nodes and cluster > since_cluster:
            detail = f"died on signal {number}" if how == "signal" else f"failed with status {number}"
            phase = NodePhase.FAILED if number else NodePhase.PASSED
            report.nodes[name] = NodeNews(NodeStep.POST, phase, "", detail, (cluster, 0))


def _last_begun_by(runs: list[str], moment: float, written: float) -> int | None:
    """By time, as newer versions do not write their job's id. The first is only the end of a run, or nothing."""
    last, first = _last_stamp(runs[-1]), re.search(_STAMP, runs[0], re.M)
    stamps = [first[1] if first else last, *map(_last_stamp, runs[:-1])]
    begun = (place for place, stamp in enumerate(stamps) if int(written) - _between_s(stamp, last) <= moment + 1)
    return max(begun, default=None)


def _last_stamp(text: str) -> str:
    return str(next(reversed(re.findall(_STAMP, text[-8192:], re.M)), ""))


def _between_s(earlier: str, later: str) -> float:
    """0 for times in a form of the site's own."""
    try:
        first, last = (datetime.strptime(stamp[:17], "%m/%d/%y %H:%M:%S") for stamp in (earlier, later))
    except ValueError:
        return 0.0
    return max(0.0, (last - first).total_seconds())


class _Reading:
    """A method for each of `_MESSAGES`, which is given that pattern's groups."""

    def __init__(self, report: DagmanReport) -> None:
        self.report, self.stamp = report, ""
        self._last = NodeNews(NodeStep.JOB, NodePhase.PASSED, "")  # some lines go on from the one before
        self._listed = ""

    def _move(self, name: str, step: NodeStep, phase: NodePhase, detail: str = "") -> NodeNews:
        node = self._last = self.report.nodes.setdefault(name, NodeNews(step, phase, self.stamp))
        node.step, node.phase, node.stamp, node.detail = step, phase, self.stamp, detail
        return node

    def _job_ended(self, name: str, job: LocalId, failure: str | None) -> None:
        known = self.report.nodes.get(name)
        if known and known.job_failed and known.job and known.job[0] == job[0]:
            return  # DAGMan removes the node's other jobs
        node = self._move(name, NodeStep.JOB, NodePhase.FAILED if failure else NodePhase.PASSED, failure or "")
        node.job, node.job_failed = job, failure is not None

    def submitting(self, name: str) -> None:
        node = self._move(name, NodeStep.SUBMIT, NodePhase.UNDER_WAY)
        node.job, node.job_failed = None, False

    def assigned(self, cluster: str) -> None:
        self._last.step, self._last.job = NodeStep.JOB, (int(cluster), 0)

    def submit_failing(self) -> None:
        self._last.phase = NodePhase.FAILING

    def submit_refused(self, reason: str) -> None:
        self._last.detail = reason

    def submit_failed(self) -> None:
        self._last.phase = NodePhase.FAILED

    def job_failed(self, name: str, cluster: str, proc: str, how: str) -> None:
        self._job_ended(name, (int(cluster), int(proc)), how)

    def job_removed(self, name: str, cluster: str, proc: str) -> None:
        self._job_ended(name, (int(cluster), int(proc)), "was removed")

    def job_passed(self, name: str, cluster: str, proc: str) -> None:
        self._job_ended(name, (int(cluster), int(proc)), None)

    def script_started(self, kind: str, name: str) -> None:
        self._move(name, NodeStep(kind.lower()), NodePhase.UNDER_WAY)

    def spawned(self, script: str) -> None:
        if self._last.step in (NodeStep.PRE, NodeStep.POST) and not self._last.detail:
            self._last.detail = script

    def script_deferred(self, kind: str, name: str) -> None:
        self._move(name, NodeStep(kind.lower()), NodePhase.DEFERRED)

    def script_ended(self, kind: str, name: str, how: str) -> None:
        passed, report = how == "completed successfully", self.report
        if passed and (known := report.nodes.get(name)) and known.stamp != self.stamp:
            report.longest_script_s = max(report.longest_script_s, _between_s(known.stamp, self.stamp))
        self._move(name, NodeStep(kind.lower()), NodePhase.PASSED if passed else NodePhase.FAILED, how)

    def skipped(self, name: str) -> None:
        self._move(name, NodeStep.POST, NodePhase.PASSED)

    def retrying(self, name: str, retry: str, retries: str) -> None:
        node = self._move(name, NodeStep.JOB, NodePhase.RETRYING)
        node.retry, node.retries = int(retry), int(retries)

    def service(self, name: str) -> None:
        self._move(name, NodeStep.JOB, NodePhase.UNDER_WAY).is_service = True

    def final(self) -> None:
        self.report.final_node_started = True

    def counts(self, row: str) -> None:
        done, pre, queued, post, ready, _, failed, *_ = figures = [int(each) for each in row.split()]
        counts = DagCounts(sum(figures), done, pre, queued, post, ready, failed)
        if counts != self.report.counts:  # DAGMan also repeats them
            self.report.counts, self.report.counts_stamp = counts, self.stamp

    def throttle(self, name: str | None, limit: str | None) -> None:
        if limit != "0":  # then it is a script's own DEFER
            self.report.throttles[(name or "category").lower()] = limit or ""

    def halted(self, by_a_file: str | None) -> None:
        self.report.halted, self.report.resumes_by_itself = True, bool(by_a_file)

    def resumed(self) -> None:
        self.report.halted = False

    def rescue_used(self, path: str) -> None:
        self.report.rescue_used = path

    def rescue_written(self, path: str) -> None:
        self.report.rescue_written = path

    def listed(self, name: str) -> None:
        self._listed = name

    def listed_error(self, message: str) -> None:
        """As DAGMan exits, it lists every node that failed."""
        self.report.failed_at_exit.append(self._listed)
        known = self.report.nodes.get(self._listed)
        if known and known.phase is NodePhase.FAILED:
            return
        job = re.search(r"\((\d{1,18})\.(\d{1,18})\.\d+\)", message)
        script = re.search(r"(PRE|POST) [Ss]cript (.*?)(?: \(after|$)", message)
        step = NodeStep(script[1].lower()) if script else NodeStep.JOB if job else NodeStep.SUBMIT
        node = self._move(self._listed, step, NodePhase.FAILED, script[2] if script else message)
        if job:
            node.job, node.job_failed = (int(job[1]), int(job[2])), True

    def error(self, message: str) -> None:
        if _ONLY_A_HEADING.search(message):
            return
        node = self._last
        if node.step is NodeStep.SUBMIT and node.phase is NodePhase.UNDER_WAY:
            node.detail = f"{node.detail} {message.removeprefix('From submit: ')}".strip()
        elif len(self.report.errors) < _MOST_ERRORS:
            self.report.errors.append(message.removeprefix("... "))
