"""Inputs that once gave a traceback, or took for ever."""

import pytest

from htmedic.policy.parsing import parse_policy
from htmedic.reports.autopsy.slurm import read_sacct
from htmedic.reports.production_rules import batch_name
from htmedic.settings import load_settings
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.eventlog.parser import EventParser


def test_a_toml_number_with_thousands_of_digits(tmp_path):
    (path := tmp_path / "file.toml").write_text("keep_jobs = " + "9" * 5000)
    for read in (lambda: parse_policy(path.read_bytes()), lambda: load_settings(path, {}, {})):
        with pytest.raises(HtmedicError, match="thousands of digits"):
            read()


@pytest.mark.parametrize("value", ["!!int ''", "!!bool x", "!!timestamp x"])
def test_a_yaml_value_that_does_not_fit_its_tag(tmp_path, value):
    (path := tmp_path / "rules.yaml").write_text(f"rule: {value}")
    with pytest.raises(HtmedicError, match="is not valid YAML"):
        batch_name(path, "rule")


def test_a_line_from_sacct_whose_id_has_thousands_of_digits():
    array = read_sacct("1_0|COMPLETED\n" + "9" * 5000 + "_1|FAILED", "1")
    assert list(array.tasks) == [0] and "no task's" in array.warnings[0]


def test_an_event_that_is_cut_short_after_many_indented_lines():
    """Each such line once doubled the time."""
    torn = b"004 (1.000.000) 2026-01-01T00:00:00Z Job was evicted.\n" + b"\tline\n" * 3000
    parser = EventParser()
    events = parser.parse(torn + b"012 (1.000.000) 2026-01-01T00:00:01Z Job was held.\n...\n")
    assert ([event.code for event in events], parser.skipped) == ([12], 1)
