"""Looks for what would keep htmedic from working here, and says how to fix each thing. Changes nothing."""

import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from htmedic.ingest.enrolment import Enrolment
from htmedic.operations.check import Check
from htmedic.operations.doctor_holds import Daemon, site_checks
from htmedic.operations.doctor_releases import release_limit
from htmedic.operations.doctor_versions import refused_fs, versions
from htmedic.policy.model import Policy
from htmedic.schedd.checkup import (
    HostFacts,
    LocalVersions,
    ScheddFacts,
    host_facts,
    local_versions,
    schedd_facts,
    some_startds,
    startd_policy,
)
from htmedic.schedd.condor import CondorQueue, CondorSite, without_fs_refusal
from htmedic.schedd.queue import ScheddError, list_schedds
from htmedic.schedd.worker import Worker
from htmedic.views.answers.nodes import NodeSummary
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.jobid import host_of
from htmedic_protocol.keys import read_key_pair

_DEADLINE_S, _STARTD_DEADLINE_S = 25, 10
_RECONFIG = "then run condor_reconfig"
_EDITED = re.compile(r"Request(Memory|Disk)|Allowed(Job|Execute)Duration", re.IGNORECASE)


def examine(state_dir: Path, cgroups: str, nodes: list[NodeSummary] | None, policy: Policy) -> list[Check]:
    """`cgroups` is this host's kind; `nodes` is from the running controller, if there is one."""
    checks = list(_keys(state_dir))
    with Worker(CondorSite(), "the collector", _DEADLINE_S) as worker:
        local = LocalVersions("", None, {}, {})
        try:
            local = worker.call_and_wait(local_versions)
            names, host = worker.call_and_wait(list_schedds), worker.call_and_wait(host_facts)
            startds = worker.call_and_wait(some_startds)
        except ScheddError as error:
            fix = "check that condor_status -schedd works here; set CONDOR_CONFIG, and give this user a token with READ"
            failure = Check("error", "collector", without_fs_refusal(error), fix)
            return [*checks, versions(local, None), failure, *refused_fs(local, "COLLECTOR")]
    checks.append(versions(local, host.versions))
    if not host.startd_answers:
        checks += refused_fs(local, "STARTD")
    checks += _this_host(host, cgroups)
    checks += _agents(nodes, host.machines)
    if not names:
        checks.append(Check("error", "collector", "it lists no schedd", "start HTCondor on an access point"))
    with ThreadPoolExecutor(8) as threads:
        of_schedds = threads.map(lambda name: list(_schedd(name, nodes, local, policy)), names)
        of_startds = threads.map(_startd, startds, startds.values())
        found = [each for some in (*of_schedds, of_startds) for each in some]
    # Two schedds of a host share their version.
    checks += [each for each in dict.fromkeys(found) if isinstance(each, Check) and each not in checks]
    return [*checks, *site_checks([each for each in found if isinstance(each, Daemon)], policy)]


def _startd(machine: str, address: str) -> Check | Daemon:
    with Worker(CondorSite(), machine, _STARTD_DEADLINE_S) as worker:
        try:
            return Daemon(f"startd {machine}", worker.call_and_wait(startd_policy, address), is_schedd=False)
        except ScheddError:
            return Check("ok", f"startd {machine}", "it does not show its configuration, so its holds were not checked")


def _keys(state_dir: Path) -> Iterator[Check]:
    path = state_dir / "keys" / "controller.key"
    try:
        read_key_pair(path)
    except FileNotFoundError:
        yield Check(
            "warning", "keys", f"{state_dir} has no controller key", "htmedic up or htmedic keys create makes one"
        )
        return
    except (OSError, HtmedicError) as error:
        yield Check(
            "error",
            "keys",
            f"the controller's key cannot be read: {error}",
            "run as the controller's user, or restore it",
        )
        return
    if os.stat(path).st_mode & 0o077:
        yield Check("error", "keys", "other users can read the controller's secret key", f"chmod 600 {path}")
    enrolled = len(Enrolment(state_dir).by_name)
    if enrolled:
        yield Check("ok", "keys", f"the controller has a key; nodes enrolled: {enrolled}")
    else:
        yield Check(
            "warning",
            "keys",
            "no node is enrolled",
            "run htmedic-agent key on a node, then htmedic keys enrol NODE KEY",
        )


def _this_host(host: HostFacts, cgroups: str) -> Iterator[Check]:
    if not host.runs_jobs:
        yield Check("ok", "cgroups", "this host runs no jobs; htmedic nodes shows what each agent found")
    elif cgroups == "none":
        yield Check(
            "warning", "cgroups", "none is mounted, so figures are approximate", "mount cgroup2 at /sys/fs/cgroup"
        )
    elif not host.base_cgroup:
        fix = f"set BASE_CGROUP = htcondor, {_RECONFIG}"
        yield Check("warning", "cgroups", "HTCondor gives jobs no cgroup, so figures are approximate", fix)
    elif host.memory_policy == "none":
        fix = f"set CGROUP_MEMORY_LIMIT_POLICY = hard, {_RECONFIG}"
        yield Check("warning", "cgroups", "memory limits are not enforced, so one job can starve the rest", fix)
    else:
        yield Check("ok", "cgroups", f"{cgroups}, with a cgroup and a memory limit for each job")


def _agents(nodes: list[NodeSummary] | None, machines: list[str]) -> Iterator[Check]:
    if nodes is None:
        yield Check("warning", "controller", "none is running here, so agents were not checked", "start htmedic up")
        return
    for node in nodes:
        name = node.name
        if node.state in ("silent", "never seen"):
            yield Check("warning", name, f"its agent is {node.state}", "start htmedic-agent there, and read its log")
        elif node.state == "reporting" and node.running and name not in machines:
            fix = "enrol it under the name that condor_status -af Machine prints"
            yield Check("error", name, "no slot has this Machine, so its samples are joined to no job", fix)
        for problem in node.problems if node.state == "reporting" else ():
            yield Check("warning", name, problem, "the agent's log there may say more")
    reporting = {node.name for node in nodes if node.state == "reporting"}
    if bare := sorted(set(machines) - {node.name for node in nodes}):
        text = f"{len(bare)} of {len(machines)} execute nodes have no agent, such as {bare[0]}; their holds are still repaired"
        yield Check("warning", "agents", text, "install and enrol htmedic-agent to get their samples")
    elif reporting:
        yield Check("ok", "agents", f"{len(reporting)} reporting")


def _schedd(
    name: str, nodes: list[NodeSummary] | None, local: LocalVersions, policy: Policy
) -> Iterator[Check | Daemon]:
    too_old = refused_fs(local, "SCHEDD") if host_of(name) == local.host else []
    with Worker(CondorQueue(name), name, _DEADLINE_S) as worker:
        try:
            facts = worker.call_and_wait(schedd_facts)
        except ScheddError as error:
            fix = f"check that condor_q -name {name} works for this user"
            yield Check("error", name, without_fs_refusal(error), fix)
            yield from too_old
            return
    yield Daemon(name, facts.site.policy, submit_requirements=tuple(facts.submit_requirements.values()))
    if facts.site.error:
        text = f"its hold and release expressions cannot be read, so rules do not allow for them: {facts.site.error}"
        yield Check(
            "warning", name, text, f"check that condor_config_val -name {name} -schedd -dump works, and is UTF-8"
        )
    yield _rights(name, facts)
    if facts.identity is None:
        yield from too_old
    if facts.superuser and facts.max_releases is not None:
        yield release_limit(name, facts.max_releases, policy)
    yield _event_log(name, facts, nodes)
    if not facts.history:
        yield Check(
            "warning", name, "it keeps no history, so some endings will be unknown", f"set HISTORY there, {_RECONFIG}"
        )
    for requirement, expression in facts.submit_requirements.items():
        text = f"SUBMIT_REQUIREMENT_{requirement} is `{expression}`"
        if _EDITED.search(expression):
            fix = "set max_memory, max_disk and max_runtime in the policy within it"
            yield Check("warning", name, f"{text}, and edits are not checked against it", fix)
        else:
            yield Check("ok", name, f"{text}; resubmitted jobs must meet it")


def _rights(name: str, facts: ScheddFacts) -> Check:
    if facts.identity is None:
        fix = "make a token with condor_token_create -identity USER@DOMAIN -authz READ -authz WRITE, and add it to ALLOW_WRITE"
        return Check("error", name, "it refuses this user WRITE access, so htmedic can only advise", fix)
    user = facts.identity.partition("@")[0]
    if not facts.superuser:
        fix = f"set QUEUE_SUPER_USERS = $(QUEUE_SUPER_USERS) {user} there, {_RECONFIG}"
        return Check("error", name, f"{facts.identity} may act only on its own jobs", fix)
    if facts.has_user_record is False:
        fix = f"as {user}, submit one job there with hold = true, and remove it"
        return Check("error", name, f"{facts.identity} has no user record there, and no powers until it has", fix)
    return Check("ok", name, f"{facts.identity} may act on every job")


def _event_log(name: str, facts: ScheddFacts, nodes: list[NodeSummary] | None) -> Check:
    slower = "so holds are noticed only by polling, and very short jobs are missed"
    if not facts.event_log:
        fix = (
            f"set EVENT_LOG = $(LOG)/EventLog and EVENT_LOG_FORMAT_OPTIONS = ISO_DATE UTC SUB_SECOND there, {_RECONFIG}"
        )
        return Check("warning", name, f"it has no EVENT_LOG, {slower}", fix)
    if nodes is not None and not any(name in node.schedds and node.state == "reporting" for node in nodes):
        fix = f"run htmedic-agent on {host_of(name)}, with the right to read {facts.event_log}"
        return Check("warning", name, f"no agent sends its EVENT_LOG, {slower}", fix)
    return Check("ok", name, f"EVENT_LOG is {facts.event_log}")
