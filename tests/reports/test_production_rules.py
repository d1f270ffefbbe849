"""The batch that `remediate --config` takes from a production rule."""

import pytest
import yaml

from htmedic.reports.production_rules import batch_name
from htmedic_protocol.errors import HtmedicError

PARAMS = {"dsttype": "DST_RECO", "dataset": "run3", "build": "new", "dbtag": "tag1", "version": 1}


@pytest.fixture
def named(tmp_path):
    def name(template, **params):
        rule = {
            "params": {name: value for name, value in (PARAMS | params).items() if value is not None},
            "input": {"intriplet": "new_tag0_v000", "dataset": "older"},
            "job": {"batch_name": template, "neventsper": 500},
        }
        (tmp_path / "rules.yaml").write_text(yaml.dump({"RECO_run3": rule}))
        return batch_name(tmp_path / "rules.yaml", "RECO_run3")

    return name


@pytest.mark.parametrize(
    ("template", "params", "name"),
    [
        ("{rule_name}_{dataset}_{outtriplet}", {}, "RECO_run3_run3_new_tag1_v001"),
        ("{dsttype}_{outtriplet}", {"build": "ana.540", "version": 0}, "DST_RECO_ana540_tag1_v000"),
        ("{rule_name}", {"version": None}, "RECO_run3"),
        ("{buildarg}_{tag}_{version:02d}", {"build": "ana.540"}, "ana.540_tag1_01"),
        ("{intriplet}_{neventsper}_{nevents}_{cut_segment}", {}, "new_tag0_v000_500_0_1"),
        ("{{dataset}}_{run}_{dataset!s:_>6}", {}, "{dataset}_{run}___run3"),
    ],
)
def test_a_name_is_built_as_the_production_system_builds_it(named, template, params, name):
    assert named(template, **params) == name


@pytest.mark.parametrize(
    ("template", "params", "cause"),
    [
        ("{outtriplet}", {"version": "VERSION"}, "version 'VERSION' is not a whole number"),
        ("{outtriplet}", {"dbtag": None}, "params has no dbtag"),
        ("$(name)_$(build)", {}, "written for slurp"),
        ("{outdir}", {}, "no value for {outdir}"),
        ("{dataset.__class__}", {}, "no value for {dataset.__class__}"),
        ("{dataset", {}, "unmatched brace"),
        ("{dataset:03d}", {}, "does not fit"),
        ("{version:9999999999d}", {}, "does not fit"),
        (None, {}, "no batch_name"),
    ],
)
def test_a_rule_that_gives_no_sure_name_is_refused_with_the_cause(named, template, params, cause):
    with pytest.raises(HtmedicError, match="--base_batchname") as refusal:
        named(template, **params)
    assert cause in str(refusal.value)


def test_an_autopilot_file_is_refused_with_the_name_of_its_rule_file(tmp_path):
    (tmp_path / "pilot.yaml").write_text("host1:\n  RECO_run3: {config: reco.yaml, submit: on}\n")
    with pytest.raises(HtmedicError, match=r"autopilot.*reco\.yaml"):
        batch_name(tmp_path / "pilot.yaml", "RECO_run3")
