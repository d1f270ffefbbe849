"""Every command is readable in 80 columns, with whole ids and names."""

import io
import re
import sys
import urllib.request
from pathlib import Path

import click
import pytest
from rich.text import Text

from htmedic.cli import htmedic as commands
from htmedic.cli.output import paging_note, say
from htmedic.cli.tables import laid_out
from tests.support.untidy_pool import BAD, BATCH, GOOD, OWNER, SCHEDD, console_of, untidy_pool

EVENTS = Path(__file__).parents[1] / "eventlog/specimens/htcondor-25.14.log"
JOB = f"{SCHEDD}#1.6"
# Each command, and the names that it must show.
READING = {
    "status": [SCHEDD],
    "jobs": [JOB, OWNER, GOOD],
    "holds": [f"{SCHEDD}#1.9", OWNER],
    "job 1.6": [JOB, OWNER, BATCH, GOOD],
    "why 1.6": [JOB],
    "why 1": [f"{SCHEDD}#1.9"],
    "why --owner *": [f"{SCHEDD}#1.9"],
    "advise 1.6": [OWNER],
    f"advise --batch {BATCH}": [f"{SCHEDD}#"],
    "actions": [JOB],
    "nodes": [GOOD],
    "report": [BAD],
    "repairs": [],
    "nodes --all": [BAD],
    f"nodes {BAD}": [BAD, f"{SCHEDD}#"],
    "actions --all": [],
    "replay --policy policy.toml --state-dir STATE": [JOB],
    "suspects": [BAD],
    "waste": [OWNER, BATCH],
    "policy show --running": ["problem-never-matches"],
    "keys list --state-dir STATE": [GOOD],
    "tokens list --state-dir STATE": ["token-"],
    "logs summary EVENTS": [],
    "logs holds EVENTS": [],
}


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    with untidy_pool(tmp_path_factory.mktemp("untidy")) as pool:
        pool.web = console_of(pool)
        yield pool


@pytest.fixture
def terminal(htmedic, monkeypatch):
    """Gives the lines that a command prints."""

    def run(*words):
        monkeypatch.setenv("COLUMNS", "80")
        monkeypatch.setenv("TERM", "xterm")
        monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
        done = htmedic(*words)
        assert done.status == 0, done.stderr
        return click.unstyle(done.stdout).splitlines()

    return run


@pytest.fixture
def controller(pool, terminal, monkeypatch):
    def answer(_opener, request, **_):
        response = pool.web.get(request.full_url)
        assert response.status_code == 200, response.text
        return io.BytesIO(response.content)

    monkeypatch.setattr(urllib.request.OpenerDirector, "open", answer)
    monkeypatch.setenv("HTMEDIC_URL", str(pool.web.base_url))
    monkeypatch.setenv("HTMEDIC_TOKEN", "the client has it")


def every_command(group=commands, *path):
    yield path
    if isinstance(group, click.Group):
        for name in group.list_commands(None):
            yield from every_command(group.get_command(None, name), *path, name)


def test_every_help_fits(terminal):
    assert not [line for path in every_command() for line in terminal(*path, "--help") if len(line) > 80]


@pytest.mark.parametrize("command", READING)
def test_a_reading_command_fits_and_cuts_no_name(pool, controller, terminal, command):
    Path("policy.toml").write_text('[[rule]]\nname = "memory"\nfactor = 3')
    paths = {"STATE": pool.controller.state_dir, "EVENTS": EVENTS}
    lines = terminal(*(paths.get(word, word) for word in command.split()))
    to_paste = re.compile(r" +(condor_\w+|htmedic|requirements =) ")
    assert not [line for line in lines if len(line) > 80 and not to_paste.match(line)]
    text = "\n".join(lines)
    assert not [name for name in READING[command] if name not in text], text
    for name in (SCHEDD, BATCH, OWNER):
        assert text.count(name[:12]) == text.count(name), text
    assert not re.search(r"#\d*\.?(\N{HORIZONTAL ELLIPSIS}|\n)", text)


@pytest.mark.parametrize("command", ["jobs", "holds", "waste"])
def test_a_list_that_goes_on_says_so_and_its_next_page_has_other_rows(controller, terminal, command):
    first, second = terminal(command, "--limit", 1), terminal(command, "--limit", 1, "--offset", 1)
    assert re.fullmatch(r"1-1 of \d+ \w+; --offset 1 or a larger --limit shows more\.", first[-1])
    assert second[-1].startswith("2-2 of") and second[:-1] != first[:-1]
    assert "past the last" in terminal(command, "--offset", 5000)[-1]


def test_a_node_lists_the_jobs_that_failed_there_and_went_on_elsewhere(controller, terminal):
    def listed(*filters):
        return sum(line.startswith(SCHEDD) for line in terminal("jobs", *filters))

    assert listed("--node", BAD) == listed("--failed-on", BAD, "--state", "completed") == 8
    assert listed("--node", BAD, "--state", "completed") == 0


def test_a_policy_is_listed_with_durations_as_they_are_written(terminal, tmp_path):
    (tmp_path / "policy.toml").write_text("")
    assert "after 2d" in " ".join(" ".join(terminal("policy", "check", "policy.toml")).split())


@pytest.mark.parametrize("width", [20, 80, 10_000])
def test_the_further_lines_of_a_cell_are_indented(width):
    lines = [line.plain for line in laid_out(("ID", "REASON"), [[Text("1"), Text("held\nHold 15/0")]], width, True)]
    assert lines[-1] == "    Hold 15/0"


def test_a_size_is_not_parted_from_its_unit(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "12")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    say("back to 64 MB")
    assert capsys.readouterr().err == "back to\n64 MB\n"


def test_a_list_of_unknown_length_says_which_rows_these_are():
    assert paging_note("actions", 0, 1, more=True).startswith("Row 1 of the actions; --offset 1")
    assert paging_note("actions", 2, 2) == "Rows 3-4 of the actions."
