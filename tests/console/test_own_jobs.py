"""Whatever other people's jobs do, nothing that a researcher is shown changes: no name, count, id or error."""

import itertools
import json
import re
import socket
import threading
import time
from contextlib import closing, contextmanager

import pytest
import uvicorn
from click.testing import CliRunner
from fastapi.routing import iter_route_contexts

from htmedic.cli import htmedic
from htmedic.console.app import make_app
from htmedic.console.kept import Kept
from htmedic.console.settings import ConsoleSettings
from htmedic.console.tokens import researcher
from htmedic.diagnosis.findings import finding
from htmedic.mail.ledger import Choice, Ledger
from htmedic.policy.parsing import parse_policy
from htmedic.pool.families import FamilyKey, Suspect
from htmedic.pool.node_choices import NodeChoice
from htmedic.pool.retries import Remedy, Tally
from htmedic.pool.usage import Spent, Usage
from htmedic.store.node_choices import write_choice
from htmedic.views.answers.mail import MailDelivery
from tests.console.filled_store import AP, IN_SYNC, LOCAL_TOKEN

OTHER_AP = "ap.other.test"
# Each person's `owner` and schedd. A user of another domain has it in their `owner`, unless it is the schedd's own.
PEOPLE = {"bob@pool.test": ("bob", AP), "bob@other.test": ("bob@other.test", AP), "zelda@pool.test": ("zelda", AP)}
MARKER = "private"
RULES = """
[[rule]]
name = "{0}-rule"
action = "leave"
owner = "zelda"
[[rule]]
name = "{0}-batch-rule"
action = "leave"
batch = "{0}-*"
"""
NOT_READING = """
    backup controller demo edit hold keys pause release remove restore resubmit resume tokens undo up
    autopsy glideins logs record remediate replay doctor console notify
""".split()
READING = {
    "actions": [[], ["--json"], ["--owner", "zelda"], ["--action", "9"]],
    "advise": [[], ["--json"], ["700"], ["--batch", f"{MARKER}-batch"]],
    "holds": [[], ["--json"], ["--owner", "*"]],
    "job": [["1.1"], ["700.1"], ["800.0"]],
    "jobs": [[], ["--json"], ["--owner", "*"]],
    "mail": [["status"], ["status", "zelda"], ["preview"], ["preview", "bob@other.test"], ["off", "zelda"]],
    "nodes": [[], ["--all"], ["n1"], ["n1", "--json"]],
    "policy": [["show", "--running"]],
    "repairs": [[]],
    "report": [[], ["--json"]],
    "status": [[], ["--json"]],
    "suspects": [[], ["--json"]],
    "waste": [[], ["--json"]],
    "why": [[], ["700.1"]],
}
PARAMETERS = {"id": ["1.0", "1.1", "1.2", "1.3", "700.1", "701.1", "702.1", "800.0"], "name": ["n1"], "schedd": [AP]}
PARAMETERS["local_id"] = PARAMETERS["id"]
QUERIES = [
    "", "owner=zelda", "owner=*", "search=e", "search=700", f"name={MARKER}-batch", "name=shared", "batch=shared",
    "cluster=700", "dag=1", "job=1", "job=700.1", "action=9",
]  # fmt: skip


@pytest.fixture(autouse=True)
def _stopped_clock(monkeypatch):
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now)


def plant(stored, cluster, user, owner, schedd, word, **more):
    """A job in each state, with its journal and sums. `word` is in every text."""
    names = {"owner": owner, "user": user, "schedd": schedd, "batch": "shared", "command": "/bin/work"} | more
    stored.job(cluster, 0, "running", "n1", 100 + cluster, **names | {"batch": f"{word}-batch"})
    hold = {"hold_code": 13, "hold_subcode": 2, "reason": f"Transfer input files failure: reading from file /{word}"}
    held = stored.job(cluster, 1, "held", "n1", 200, killed="victim", **hold, **names)
    stored.job(cluster, 2, "failed", "n1", 300, exit_code=1, **names)
    idle = stored.job(cluster, 3, problem="pool_busy", **names)
    stored.entry(held, user=user, reason=f"{word} reason")
    stored.entry(idle, "hold", rule=None, who="kim", token=f"token-{cluster}", user=user, reason=f"{word} by hand")
    used = Usage(int(stored.now // 3600), schedd, owner, f"{word}-old", 128, *[cluster * 3600] * 15)
    (group,) = stored.db.execute("SELECT hold_group FROM jobs WHERE serial = ?", (held.serial,)).fetchone()
    stored.save(
        usage=[used], spent=[Spent(stored.now - 60, user, used)], tallies=[Tally(group, user, Remedy.RELEASED, 7)]
    )


def set_the_pools_figures(stored, number, word):
    """What the controller and the agents sum up over everyone, and say of anyone."""
    jobs = f"{word} {AP}#{number}.1"
    due = [{"waits_for": "budget", "jobs": number, "oldest_s": 999}]
    stored.report(
        problems=[jobs], policy_error=jobs, messages={"accepted": number}, received={"samples": number},
        schedds=[IN_SYNC | {"due": due, "charged_s": number}, IN_SYNC | {"name": OTHER_AP, "in_sync": False, "error": jobs}],
    )  # fmt: skip
    stored.db.execute(
        "UPDATE nodes SET running = ?, status = json_set(status, '$.problems', json_array(?))", (number, jobs)
    )
    families = [FamilyKey(AP, owner, "", "", 0) for owner in ("bob", "bob@other.test", word)]
    since, examples = stored.now - 900, [f"{AP}#{number}.1", f"{AP}#1.1"]
    suspect = Suspect("n1", "black_hole", since, int(stored.now + 99), since, *[number] * 3, examples, True, families)
    stored.save({"policy": parse_policy(RULES.format(word).encode()).model_dump(mode="json")}, suspects={"n1": suspect})
    stored.db.execute("DELETE FROM meta WHERE key LIKE 'node_choices%'")
    write_choice(stored.db, NodeChoice("n1", stored.now, "kim", jobs, int(stored.now + 99), 0, stored.now + 99))
    waiting = finding("pool_busy", reason="full", clause=None, ahead=[word], users=[f"{word} ({number})"])
    stored.db.execute("UPDATE jobs SET waiting = ? WHERE state = 'idle'", (json.dumps(waiting),))
    evidence = finding("suspect_node", node="n1", kind="black_hole", streak=number, successes=number)
    stored.db.execute("UPDATE journal SET evidence_codes = ?", (json.dumps([evidence]),))


def alone(stored, user):
    """Gives their ticket."""
    stored.node("n1")
    plant(stored, 1, user, *PEOPLE[user], "own")
    set_the_pools_figures(stored, 50, "earlier")
    return stored.tokens.ticket(researcher(user), "session", 600)


def add_everyone_else(stored, user):
    for cluster, other in enumerate(sorted(PEOPLE.keys() - {user}), 700):
        plant(stored, cluster, other, *PEOPLE[other], MARKER, dag_id=1, dag_node=MARKER)
    plant(stored, 1, "bob@third.test", "bob", OTHER_AP, MARKER)  # the same name and the same ids
    stored.job(702, 1, owner=user, user="zelda@pool.test", batch=MARKER)  # its Owner claims to be them
    stored.job(800, owner=None, notes=MARKER)  # known only from events
    stored.job(801, owner="bob", batch=MARKER)  # stored by a release that kept no User
    set_the_pools_figures(stored, 700, MARKER)
    with closing(Ledger(stored.state_dir)) as ledger:
        for other in {*PEOPLE, "bob@third.test"} - {user}:
            ledger.choose([other], Choice(True, stored.now, MARKER))
            refused = MailDelivery(owner=other, address=other, time=stored.now, outcome="refused", detail=MARKER)
            ledger.post(other, {}, [(refused, None)], stored.now)


def every_request(app):
    for route in iter_route_contexts(app._app.app.routes):
        paths = [route.path]
        for name in re.findall(r"{(\w+)", route.path):
            values = PARAMETERS.get(name, ["zelda@pool.test"])
            paths = [re.sub(rf"{{{name}\b.*?}}", value, path) for path in paths for value in values]
        dependant = getattr(route, "dependant", None)
        takes = {name for each in (dependant.query_params if dependant else ()) for name in _names(each)}
        queries = [each for each in QUERIES if not each or each.partition("=")[0] in takes]
        for method in route.methods - {"HEAD"}:
            yield from ((method, f"{path}?{query}") for path in paths for query in queries)


def _names(parameter):
    return getattr(parameter.field_info.annotation, "model_fields", [parameter.name])


def answers(client, requests):
    body = {"action": "release", "selection": {"owner": "*"}}
    found = {}
    for method, address in requests:
        response = client.request(method, address, json=body if method != "GET" else None, follow_redirects=False)
        assert response.status_code < 500, address
        text = re.sub(r"~[0-9a-f]+~[0-9a-f.~]+", "a ticket", response.text)
        found[f"{method} {address}"] = f"{response.status_code} {response.headers.get('location')} {text}"
    return found


@pytest.mark.parametrize("user", ["bob@pool.test", "bob@other.test"])
def test_no_route_shows_a_researcher_any_sign_of_other_peoples_jobs(stored, user):
    told = {"ad": {"User": '"zelda@pool.test"', "Cmd": MARKER}, "email_domain": ""}  # the ad's id has been reused
    app = make_app(ConsoleSettings(state_dir=stored.state_dir), lambda command, **given: told[command])
    app._app.app.state.kept = Kept(time.time)
    bob, requests = stored.client(alone(stored, user), app), list(every_request(app))
    before = answers(bob, requests)
    add_everyone_else(stored, user)
    reading = [each for each in requests if each[0] == "GET" and each[1].endswith("?")]
    operators = answers(stored.client(LOCAL_TOKEN, app), reading)
    for request, answer in answers(bob, requests).items():
        assert answer == before[request], request
        assert MARKER in request or MARKER not in answer, request
    assert sum(MARKER in answer for answer in operators.values()) > 40
    for path in ("/jobs", "/waste", "/nodes/n1", "/api/v1/jobs.csv", "/api/v1/jobs/1.0"):
        assert "own-batch" in before[f"GET {path}?"], path
    assert not [request for request, answer in before.items() if "earlier " + AP in answer or "earlier-" in answer]
    assert before["GET /metrics?"].startswith("403")
    assert "1.1" in before["GET /api/v1/mail/preview?"] and MARKER in operators["GET /api/v1/mail?"]


def test_a_slow_answer_that_is_kept_for_one_person_is_not_given_to_another(stored):
    bob = stored.client(alone(stored, "bob@pool.test"))
    add_everyone_else(stored, "bob@pool.test")
    stored.app._app.app.state.kept = Kept(itertools.count(time.time(), 0.2).__next__)
    namesake = stored.client(stored.tokens.ticket(researcher("bob@other.test"), "session", 600))
    pages = ("/", "/holds", "/waste", "/report", "/batch?name=shared")
    for client in (stored.web, namesake):
        assert sum(MARKER in client.get(page).text for page in pages) >= 3
    assert not [page for page in pages if re.search(f"{MARKER}|zelda|bob@other", bob.get(page).text)]


@contextmanager
def serving(app, **tls):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off", **tls))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def as_bob(stored, tmp_path):
    """Runs a command, and gives its status and all that it printed."""
    env = {"HTMEDIC_TOKEN": alone(stored, "bob@pool.test"), "HTMEDIC_STATE_DIR": str(tmp_path / "none")}

    def run(*words):
        done = CliRunner().invoke(htmedic, words, env=env | {"HTMEDIC_URL": url, "CONDOR_CONFIG": "/dev/null"})
        return done.exit_code, done.output + str(done.exception or "")

    with serving(stored.app) as url:
        yield run


def test_no_command_shows_a_researcher_any_sign_of_other_peoples_jobs(stored, as_bob):
    assert set(htmedic.list_commands(None)) <= {*READING, *NOT_READING}, "a new command belongs in one of the lists"
    lines = [(name, *words) for name, variants in READING.items() for words in variants]
    before = {line: as_bob(*line) for line in lines}
    add_everyone_else(stored, "bob@pool.test")
    for line in lines:
        assert as_bob(*line) == before[line], line
    for bare, own in {
        "why": "4 jobs",
        "jobs": "1.3",
        "holds": "bob",
        "advise": "4 jobs of bob",
        "waste": "own-old",
    }.items():
        assert before[bare,][0] == 0 and own in before[bare,][1], before[bare,]
    assert before["why", "700.1"][0] == 1 and "no job 700.1 of yours is known" in before["why", "700.1"][1]


@pytest.mark.parametrize(
    ("line", "instead"),
    [
        ("release 1.1", "run: condor_release 1.1"),
        ("release --batch shared", f"run: condor_release -name {AP} 1.1"),
        (f"hold {AP}#1", f"run: condor_hold -name {AP} 1"),
        ("remove 1.1 1.3", "run: condor_rm 1.1 1.3"),
        ("release 1.1 --memory 2GB", "run: condor_qedit 1.1 RequestMemory 2048; condor_release 1.1"),
        ("remove --constraint true", "run condor_rm ID, with ids from htmedic jobs"),
        ("resubmit 1.2", "condor_submit"),
        ("undo", "condor_qedit"),
    ],
)
def test_a_researcher_who_may_not_act_is_given_the_htcondor_command(as_bob, line, instead):
    status, said = as_bob(*line.split(), "--yes")
    assert status == 1 and "does not let owners act" in said and instead in said


def test_a_researchers_pages_offer_only_what_they_can_use(stored):
    bob = stored.client(alone(stored, "bob@pool.test"))
    for path in ("/", "/holds", "/jobs", "/jobs/1.1", "/batch?cluster=1", "/nodes", "/nodes/n1", "/actions", "/policy"):
        page = bob.get(path)
        assert page.status_code == 200
        assert not re.search("data-act|data-pause|data-node-action|--act|SIGHUP|htmedic (keys|doctor)", page.text), path
    assert f"condor_release -name {AP} 1.1" in bob.get("/jobs/1.1").text


def test_a_researcher_sees_the_rules_that_name_them_without_the_other_names(stored):
    bob = stored.client(alone(stored, "bob@pool.test"))
    text = """
        scope.owners = ["b*", "zelda"]
        rule = [{name = "pair", action = "leave", owner = ["zelda", "bob"], when = 'Owner != "zelda"', batch = "own-*"}]
    """
    stored.save({"policy": parse_policy(text.encode()).model_dump(mode="json")})
    shown = bob.get("/api/v1/policy")
    (rule,) = (each for each in shown.json()["rule"] if each["name"] == "pair")
    assert (rule["owner"], rule["batch"]) == (["bob@pool.test"], ["own-*"]) and "zelda" not in shown.text
