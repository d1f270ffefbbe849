"""Advice for jobs, batches and submit files, as the command, the API and the pages give it."""

import json
import re
from uuid import uuid4

import pytest
from click.testing import CliRunner
from fastapi.testclient import TestClient

from htmedic.cli.advise import advise as command
from htmedic.console.app import make_app
from htmedic.console.settings import ConsoleSettings
from htmedic.console.tokens import Tokens
from htmedic.views.advice import advise
from htmedic.views.batch import batch
from htmedic.views.jobs import jobs
from htmedic.views.selection import Selection
from htmedic.views.waste import waste
from htmedic.views.why import why
from tests.support.busy_pool import BusyPool, Program
from tests.support.virtual_pool import MINUTE

HOSTILE = "<b>[bold]x\x1b[31m' OR 1=1 --*"


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    with BusyPool(state_dir=tmp_path_factory.mktemp("state")) as pool:
        tight = [Program(memory_mb=lambda age_s, mb=mb: min(mb, 5 * age_s)) for mb in (120, 161, 303, 290, 250, 300)]
        pool.submit(tight, 128, JobBatchName="tight", Cmd="/home/alice/fit")
        pool.submit([Program(memory_mb=200)] * 6, 4096, JobBatchName="stages", Cmd="/home/alice/cut")
        pool.submit([Program(memory_mb=2000)] * 2, 4096, JobBatchName="stages", Cmd="/home/alice/merge")
        pool.submit([Program(memory_mb=900)] * 3, 8192, JobBatchName=HOSTILE, Cmd="/usr/bin/shared", Owner="bob")
        pool.submit([Program(memory_mb=3000)], 8192, JobBatchName=HOSTILE, Cmd="/usr/bin/shared", Owner="carol")
        rare = [Program(60, memory_mb=3000 if number == 20 else 400) for number in range(60)]
        pool.submit(rare, 4096, JobBatchName="rare", Cmd="/home/alice/rare")
        pool.drain()
        yield pool


@pytest.fixture
def run(pool, tmp_path):
    def run(*words, user="alice", file=None):
        (tmp_path / "job.sub").write_text(file or "")
        words = [*map(str, (tmp_path / "job.sub",) if file else ()), *words, "--state-dir", pool.controller.state_dir]
        env = {"CONDOR_CONFIG": "/dev/null", "LOGNAME": user, "SUDO_USER": None}
        return CliRunner(env=env).invoke(command, words, catch_exceptions=False)

    return run


@pytest.fixture
def web(pool):
    state_dir = pool.controller.state_dir
    (state_dir / "console.token").write_text("the-local-token")
    app = make_app(ConsoleSettings(state_dir=state_dir), lambda command, **given: {})

    def web(owner=None):
        secret = Tokens(state_dir).create(uuid4().hex, "viewer", owner)
        return TestClient(app, "http://127.0.0.1:9632", headers={"Authorization": f"Bearer {secret}"})

    return web


def requests_in(text):
    return {int(mb) for mb in re.findall(r"request_memory = (\d+) MB", text)}


def test_every_place_names_the_same_request_and_it_would_have_fitted(pool, run, web):
    reader, browser = pool.controller.reader, web()
    advised_mb = advise(reader, batch="tight").request_memory_mb
    assert pool.kills and 303 < advised_mb <= 1.5 * 303 + 128
    places = [run(*words).stdout for words in (["1"], ["1.0"], ["--batch", "tight"])]
    places += [run(file="executable = /home/alice/fit\nrequest_memory = 128\nqueue 9").stdout]
    places += [why(reader, f"1.{proc}").submit_line for proc in range(1, 6)]
    places += [browser.get(path).text for path in ("/batch?name=tight", "/jobs/1.0", "/jobs/1.1", "/jobs/1.2")]
    places += [line for row in waste(reader).batches if row.batch == "tight" for line in row.submit_lines]
    assert [requests_in(text) for text in places] == [{advised_mb}] * 14


def test_the_peaks_of_a_batch_are_those_of_its_list_of_jobs(pool):
    listed = jobs(pool.controller.reader, Selection(batch="tight")).jobs
    spread = batch(pool.controller.reader, name="tight").memory
    peaks, bounds = sorted(job.peak_memory_mb for job in listed), sorted(job.peak_bound_mb for job in listed)
    assert (spread.median_mb, spread.max_mb, spread.max_bound_mb) == (peaks[2], peaks[-1], bounds[-1])


def test_one_request_for_a_batch_does_for_each_of_its_kinds_and_owners(run):
    answer = json.loads(run("--batch", "stages", "--json").stdout)
    small, large = (kind["request_memory_mb"] for kind in answer["kinds"])
    assert 200 < small < 500 and 2000 < large == answer["request_memory_mb"]
    assert answer["saves"]["memory_mb"] == 4096 - large
    assert json.loads(run("--batch", HOSTILE, "--json").stdout)["request_memory_mb"] > 3000
    assert 900 < json.loads(run("--batch", HOSTILE, "--owner", "bob", "--json").stdout)["request_memory_mb"] < 1500
    assert re.search(r"6 +alice +\S+#2\.5 +cut +4096 MB", run("--batch", "stages").stdout)


def test_a_file_with_a_kind_that_has_never_run_gets_no_figure(run):
    file = "executable = /home/alice/cut\nqueue\nexecutable = /home/alice/new\nqueue"
    answer = json.loads(run("--json", file=file).stdout)
    assert (answer["request_memory_mb"], answer["lines"]) == (None, [])
    assert [bool(kind["lines"]) for kind in answer["kinds"]] == [True, False]
    assert "too early to say" in run(file=file).stdout


def test_a_file_goes_by_the_jobs_of_one_owner_only(run):
    def ask(*words, user):
        return json.loads(run("--json", *words, user=user, file="executable = /usr/bin/shared\nqueue").stdout)

    assert 900 < ask(user="bob")["request_memory_mb"] < 3000 < ask(user="carol")["request_memory_mb"]
    assert ask(user="alice")["request_memory_mb"] is None
    assert ask("--owner", "bob", user="admin")["lines"] == ask(user="bob")["lines"]
    stranger = ask(user="admin")
    assert stranger["lines"] == [] and "run by bob, carol; name one with --owner" in stranger["missing"][0]


def test_a_token_for_one_owner_is_advised_by_her_jobs_alone(web):
    planned = {"jobs": [{"executable": "/usr/bin/shared"}], "caller": "carol"}
    bob, dave = web("bob"), web("dave")
    assert 900 < bob.post("/api/v1/advice", json=planned).json()["request_memory_mb"] < 3000
    assert bob.get("/api/v1/advice", params={"batch": HOSTILE}).json()["owners"] == ["bob"]
    assert bob.post("/api/v1/advice", json=planned | {"owner": "carol"}).status_code == 403
    assert not re.search("bob|carol|request_memory =", dave.post("/api/v1/advice", json=planned).text)


def test_a_ladder_stays_out_of_the_lines_unless_the_schedd_is_known_to_take_it(run):
    answer = json.loads(run("--batch", "rare", "--json").stdout)
    safe_mb = answer["request_memory_mb"]
    assert safe_mb > 3000 and answer["lines"][0] == f"request_memory = {safe_mb} MB"
    assert answer["ladder"][:2] == ["request_memory = 512 MB", f"retry_request_memory = {safe_mb} MB"]
    assert "HTCondor 25.2 or later" in run("--batch", "rare").stdout
    assert json.loads(run("2", "--json").stdout)["ladder"] == []


def test_waste_has_a_line_and_the_ladder_for_a_batch_that_one_large_job_keeps_wasteful(pool):
    (row,) = (row for row in waste(pool.controller.reader).batches if row.batch == "rare")
    assert requests_in(" ".join(row.submit_lines)) == {advise(pool.controller.reader, batch="rare").request_memory_mb}
    assert "ladder" in row.remark


def test_what_follows_from_kills_alone_is_called_a_guess(busy_pool):
    pool = busy_pool(act=False)
    pool.submit([Program(memory_mb=5000)] * 4, 128, JobBatchName="b")
    pool.run(2 * MINUTE)
    advice, explained = advise(pool.controller.reader, batch="b"), why(pool.controller.reader, "1.0")
    assert advice.request_memory_mb is None and advice.lines == [] and advice.guess_memory_mb > 128
    assert explained.guess and explained.sentences[-1].startswith("As a guess")
    assert requests_in(explained.submit_line) == {advise(pool.controller.reader, job="1.0").guess_memory_mb}


def test_what_jobs_that_never_ran_ask_for_is_not_given_as_a_guess(busy_pool):
    pool = busy_pool(act=False)
    pool.submit([Program(memory_mb=5000)] * 4, 128, JobBatchName="b")
    pool.submit([Program(memory_mb=50)], 900_000, JobBatchName="b", Cmd="/home/other")
    pool.run(2 * MINUTE)
    advice = advise(pool.controller.reader, batch="b")
    assert advice.guess_memory_mb is None
    assert [128 < (kind.guess_memory_mb or 0) < 900_000 for kind in advice.kinds] == [True, False]


def test_why_does_not_pass_off_what_was_seen_of_a_run_as_its_peak(busy_pool):
    pool = busy_pool(nodes=1)
    pool.submit(Program(memory_mb=lambda age_s: 38 if age_s < 100 else 150))
    pool.run(MINUTE)
    pool.machines[0].reports = False
    pool.drain()
    told = " ".join(why(pool.controller.reader, "1.0").sentences)
    assert "needed at least 38 MB" in told and "was not watched from start to end" in told
    assert advise(pool.controller.reader, job="1.0").request_memory_mb is None


@pytest.mark.parametrize("words", [(), ("1.0", "--batch", "tight"), ("--batch", "")])
def test_it_takes_one_thing_to_advise_on(run, words):
    assert run(*words).exit_code == 2
