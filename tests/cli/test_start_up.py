"""Short commands are quick because of what they leave unloaded. `benchmarks/start_up.py` times them."""

import importlib
import pkgutil

import click

from htmedic import cli
from htmedic.cli.command_list import SUMMARIES
from htmedic.views.answers import Answer
from tests.support.programs import run

NETWORK_AND_DAEMONS = {"asyncio", "fastapi", "http.client", "psutil", "ssl", "structlog", "zmq"}


class Described(Answer):
    first: int
    """Of the parent."""
    second: int


class Derived(Described):
    third: int
    """Of the child."""


def loaded_by(*words):
    told = run(*words, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    modules = {line.rpartition("|")[2].strip() for line in told.splitlines()}
    assert "htmedic.cli" in modules
    return modules


def test_help_loads_no_command():
    assert not loaded_by("--help") & {*NETWORK_AND_DAEMONS, "classad2", "pydantic", "rich", "htmedic.cli.options"}


def test_saved_ads_are_read_without_what_talks_to_a_controller_or_a_schedd(tmp_path):
    (ads := tmp_path / "ads").write_text('ClusterId = 1\nProcId = 0\nOwner = "a"\nJobStatus = 5\nHoldReasonCode = 34\n')
    assert not loaded_by("holds", "--ads", ads) & {*NETWORK_AND_DAEMONS, "htmedic.views.answers.pool"}


def test_help_lists_every_command_with_the_first_sentence_of_its_own_help():
    modules = [importlib.import_module(f"htmedic.cli.{each.name}") for each in pkgutil.iter_modules(cli.__path__)]
    commands = {each for module in modules for each in vars(module).values() if isinstance(each, click.Command)}
    commands -= {each for group in commands for each in getattr(group, "commands", {}).values()}
    assert {command.name: command.get_short_help_str(1000) for command in commands} == SUMMARIES
    assert {cli.htmedic.get_command(None, name) for name in SUMMARIES} == commands


def test_a_schema_describes_fields_by_their_docstrings():
    fields = Derived.model_json_schema()["properties"]
    assert [each.get("description") for each in fields.values()] == ["Of the parent.", None, "Of the child."]
