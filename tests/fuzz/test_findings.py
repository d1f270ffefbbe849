"""Inputs that once gave a traceback, or took for ever."""

import classad2
import pytest

from htmedic.cli.client_config import remote_controller
from htmedic.diagnosis.dagman_out import read_report
from htmedic.mail.addresses import plain_address
from htmedic.policy.parsing import parse_policy
from htmedic.pool.mail_wishes import wish_from
from htmedic.reports.autopsy.slurm import read_sacct
from htmedic.reports.production_rules import batch_name
from htmedic.schedd.mailing import mail_wish
from htmedic.settings import load_settings
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.eventlog.parser import EventParser
from tests.controller.test_dags import DAG, G_FAILS, log_of, table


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


def test_a_rule_file_whose_merges_multiply_its_keys(tmp_path):
    keys, merges = ", ".join(f"k{n}: 1" for n in range(1000)), "".join(f"r{n}: {{<<: *all}}\n" for n in range(1000))
    (path := tmp_path / "rules.yaml").write_text(f"all: &all {{{keys}}}\n{merges}")
    with pytest.raises(HtmedicError, match="over 1,000,000 keys"):
        batch_name(path, "r0")


@pytest.mark.parametrize("url", ["http://[::\t]:1", "https://a..example", f"https://{'a' * 64}.example", "https://a/é"])
def test_a_controllers_address_that_no_request_could_have(tmp_path, monkeypatch, url):
    monkeypatch.setenv("HTMEDIC_URL", url)
    with pytest.raises(HtmedicError, match="write an address such as"):
        remote_controller(tmp_path)


def test_a_notify_user_that_is_cut_in_its_spaces_does_not_become_an_address():
    wish = wish_from(mail_wish(classad2.ClassAd({"NotifyUser": f"kim@lab{' ' * 400}.example.org"})))
    assert plain_address(wish.notify_user) is None


@pytest.mark.parametrize("digits", [400, 5000])
def test_a_dags_log_with_a_number_that_is_too_long(digits):
    report = read_report(log_of(G_FAILS, G_FAILS.replace("8", "8" * digits), "9" * digits + table()), 1, DAG)
    assert (report.nodes["G"].job, report.counts) == ((8, 0), None)
