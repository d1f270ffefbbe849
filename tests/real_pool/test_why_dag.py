"""Stuck DAGs and healthy ones that look like them, planted together. A node that sleeps keeps a DAG in the queue."""

import re
from urllib.parse import quote

import pytest

from tests.support.asking import by_command
from tests.support.real_pool import COMPLETED, HELD, SCHEDD, SUITE, cluster_of
from tests.support.waiting import wait_for

pytestmark = pytest.mark.long

POOL_CONFIG = "NUM_CPUS = 32\nDAGMAN_QUEUE_UPDATE_INTERVAL = 2\nDAGMAN_MAX_SUBMIT_ATTEMPTS = 12\n"
NODES = {
    "ok": "executable = /bin/true",
    "bad": "executable = /bin/false",
    "long": "executable = /bin/sleep\narguments = 900",
    "huge": "executable = /bin/true\nrequest_cpus = 500",
    "held": "executable = /bin/true\nhold = true",
    "no_library": "executable = no_library\nerror = no_library.err",
    "second_try": "executable = /bin/sh\narguments = \"-c 'test $(RETRY) = 1'\"",
    "long_second_try": "executable = /bin/sh\narguments = \"-c 'test $(RETRY) = 1 && sleep 900'\"",
    "one_of_three": "executable = /bin/sh\narguments = \"-c 'test $(Process) != 1 && sleep 900'\"\nqueue 3",
    "wrong": "executable = /bin/true\nrequirements = (Memory >",
}
FORGIVEN = "JOB G bad.sub\nSCRIPT POST G /bin/true\nJOB H long.sub\nPARENT G CHILD H\n"
H_RUNS = r"ULOG_EXECUTE for HTCondor Node H "
EXITED = "EXITING WITH STATUS"
# Each has its file, what DAGMan's log shows once it has settled, the nodes that block it, and words of the answer.
STUCK = {
    "hung_pre": ("JOB P ok.sub\nSCRIPT PRE P /bin/sleep 900\n", "Running PRE", ["P"], "PRE script"),
    "unmatched": ("JOB N huge.sub\nJOB H long.sub\n", H_RUNS, ["N"], "500"),
    "failed_post": (
        FORGIVEN + "JOB Q ok.sub\nSCRIPT POST Q /bin/false\n",
        rf"(?=.*{H_RUNS})(?=.*POST for Node Q)",
        ["Q"],
        "its POST script failed with status 1, though its job succeeded",
    ),
    "failed_pre": ("JOB P ok.sub\nSCRIPT PRE P /bin/false\n", EXITED, ["P"], "its PRE script failed with status 1"),
    "no_submit_file": ("JOB M missing.sub\n", "submit try 1/|" + EXITED, ["M"], "missing.sub"),
    "wrong_submit_file": ("JOB W wrong.sub\n", "submit try 1/|" + EXITED, ["W"], "Parse error"),
    "held_node": ("JOB S held.sub\nJOB T ok.sub\nPARENT S CHILD T\n", "ULOG_SUBMIT", ["S"], "it is held"),
    "out_of_retries": ("JOB A ok.sub\nJOB R no_library.sub\nRETRY R 1\nPARENT A CHILD R\n", EXITED, ["R"], "libfoo"),
    "one_of_three": ("JOB M one_of_three.sub\n", EXITED, ["M"], "it exited with code 1"),
    "nested": (
        "SUBDAG EXTERNAL inner inner.dag\nSPLICE part part.dag\n",
        "Node part.X job proc",
        ["I", "part+X"],
        "sub-DAG inner",
    ),
    "failed_sub_dag": ("SUBDAG EXTERNAL inner failing.dag\n", EXITED, ["F"], "Node F of the sub-DAG inner"),
    "syntax": ("JOB A ok.sub\nPARENT A CHILD nobody\n", EXITED, [], "nobody"),
    "cycle": ("JOB A ok.sub\nJOB B ok.sub\nPARENT A CHILD B\nPARENT B CHILD A\n", EXITED, [], "cycle"),
    "aborted": ("JOB A bad.sub\nABORT-DAG-ON A 1\nJOB H long.sub\n", EXITED, ["A"], "ABORT-DAG-ON"),
    "halted": ("JOB H long.sub\nJOB B ok.sub\nPARENT H CHILD B\n", H_RUNS, [], "halted"),
}
HEALTHY = {
    "forgiven": (FORGIVEN, H_RUNS, "Nothing blocks"),
    "retried": ("JOB R second_try.sub\nRETRY R 2\nJOB H long.sub\nPARENT R CHILD H\n", H_RUNS, "Nothing blocks"),
    "retrying": ("JOB H long_second_try.sub\nRETRY H 2\n", f"Retrying.*{H_RUNS}", "on retry 1 of 2"),
    "throttled": ("JOB H long.sub\nJOB J long.sub\nCATEGORY ALL_NODES few\nMAXJOBS few 1\n", "ULOG_EXECUTE", "MAXJOBS"),
    "saved_by_final": ("JOB A bad.sub\nFINAL Z ok.sub\n", EXITED, "FINAL"),
    "finished": ("JOB A ok.sub\n", EXITED, "succeeded"),
}
INNER = {"inner": "JOB I held.sub\n", "part": "JOB X bad.sub\n", "failing": "JOB F bad.sub\n"}


@pytest.fixture(scope="module")
def dags(module_pool, medic):
    pool, cases = module_pool, STUCK | HEALTHY
    said = "prog: error while loading shared libraries: libfoo.so.1: cannot open shared object file"
    pool.write("alice", "no_library", f"#!/bin/sh\necho '{said}' >&2\nexit 127\n")
    for name, commands in NODES.items():
        queue = "" if "queue" in commands else "queue\n"
        pool.write("alice", f"{name}.sub", f"should_transfer_files = YES\nrequest_memory = 32\n{commands}\n{queue}")
    for name, text in (INNER | {name: case[0] for name, case in cases.items()}).items():
        pool.write("alice", f"{name}.dag", text)
    dags = {name: submitted(pool.run("alice", "condor_submit_dag", f"{name}.dag")) for name in cases}
    for name, case in cases.items():
        wait_until_logged(pool, name, case[1])
    wait_until_logged(pool, "inner", "ULOG_SUBMIT")
    pool.write("alice", "halted.dag.halt", "")
    return dags


def submitted(output):
    return f"{SCHEDD}#" + re.search(r"submitted to cluster (\d+)", output)[1] + ".0"


def wait_until_logged(pool, name, pattern):
    log = pool.home("alice") / f"{name}.dag.dagman.out"
    wait_for(
        lambda: log.exists() and re.search(r"\A.*?(?:" + pattern + ")", log.read_text(), re.DOTALL),
        f"{pattern} in {log}",
    )


def blockers(answer):
    return sorted(each["node"] for each in answer["blocking"])


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_dag_has_no_problem(dags, alone, medic, name):
    answer, stored = alone(dags[name]), medic.get(f"jobs/{quote(dags[name])}/why")
    assert (answer["problem"], blockers(answer)) == (None, []), answer["sentences"]
    assert (stored["problem"], blockers(stored)) == (None, []), stored["sentences"]
    assert HEALTHY[name][2] in " ".join(answer["sentences"])


@pytest.mark.parametrize("name", [name for name in STUCK if name != "hung_pre"])
def test_a_stuck_dag_names_what_blocks_it(dags, alone, name):
    answer = wait_for(lambda: (found := alone(dags[name]))["problem"] and found, "a problem", 40)
    assert (answer["problem"], blockers(answer)) == ("blocked", STUCK[name][2]), answer["sentences"]
    assert STUCK[name][3] in " ".join(answer["sentences"])


@pytest.mark.parametrize("name", ["unmatched", "failed_post", "nested", "out_of_retries"])
def test_the_answer_is_the_same_with_a_controller(dags, medic, name):
    answer = medic.json("why", dags[name])
    assert (answer["problem"], blockers(answer)) == ("blocked", STUCK[name][2]), answer["sentences"]


def test_the_command_gives_the_same_answer(module_pool, dags):
    answer = by_command(module_pool, dags["nested"])
    assert (answer["problem"], blockers(answer)) == ("blocked", STUCK["nested"][2]), answer["sentences"]


def test_a_nodes_job_says_what_dagman_made_of_it(module_pool, dags, alone):
    for dag, node, words in (("forgiven", "G", "counts the node as done"), ("failed_post", "Q", "node as failed")):
        (ad,) = module_pool.history(f'DAGManJobId == {cluster_of(dags[dag])} && DAGNodeName == "{node}"')
        assert words in " ".join(alone(f"{SCHEDD}#{ad['ClusterId']}.0")["sentences"])


def test_a_preview_counts_the_nodes_that_go_with_a_dag_or_go_on_without_it(dags, medic):
    def preview(action):
        return medic.post("previews", action=action, selection={"ids": [dags["unmatched"]]})

    nodes = "2 other jobs of it in the queue (1 running)"
    assert f"HTCondor also removes {nodes}" in preview("remove")["irreversible"][-1]
    assert f"{nodes} will go on" in preview("hold")["summary"][-1]


def test_the_printed_commands_let_stuck_dags_finish(module_pool, dags, alone):
    def mend(job):
        commands = alone(job)["explanation"]["commands"]
        assert commands
        return module_pool.run("alice", "sh", "-ec", "\n".join(commands))

    module_pool.write("alice", "no_library", "#!/bin/sh\n")
    module_pool.write("alice", "cycle.dag", "JOB A ok.sub\n")
    reruns = [submitted(mend(dags[name])) for name in ("out_of_retries", "cycle")]
    mend(dags["held_node"])
    for dag in (*reruns, dags["held_node"]):
        assert module_pool.wait_for_status(dag, COMPLETED)["ExitCode"] == 0
    rerun = alone(reruns[0])
    assert rerun["problem"] is None and "went on from out_of_retries.dag.rescue001" in " ".join(rerun["sentences"])
    first = alone(dags["out_of_retries"])
    assert blockers(first) == ["R"] and "since been submitted again" in " ".join(first["sentences"])

    mend(dags["halted"])
    wait_for(lambda: alone(dags["halted"])["problem"] is None, "the halt to end")

    module_pool.on(dags["forgiven"], "alice", "condor_hold")
    module_pool.wait_for_status(dags["forgiven"], HELD)
    assert "DAGMan itself is held" in alone(dags["forgiven"])["explanation"]["cause"]
    mend(dags["forgiven"])
    if SUITE == "trixie":  # later versions let a released DAGMan cool down for five minutes
        wait_until_logged(module_pool, "forgiven", "done with RECOVERY")
    assert alone(dags["forgiven"])["problem"] in (None, "waiting")


def test_a_script_that_has_run_for_a_minute_blocks_its_dag(dags, alone):
    """It comes last, so that the others use that minute."""
    answer = wait_for(lambda: (found := alone(dags["hung_pre"]))["problem"] and found, "a problem")
    assert (answer["problem"], blockers(answer)) == ("blocked", ["P"]), answer["sentences"]
    assert STUCK["hung_pre"][3] in " ".join(answer["sentences"])
