"""Inputs that once gave a traceback."""

import pytest

from htmedic.control.settings import load_settings
from htmedic.policy.parsing import parse_policy
from htmedic.reports.production_rules import batch_name
from htmedic_protocol.errors import HtmedicError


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
