"""The batch that `remediate --config` takes from a production rule."""

import pytest
import yaml

from htmedic.reports.production_rules import batch_name
from htmedic_protocol.errors import HtmedicError

PARAMS = {"dsttype": "DST_RECO", "dataset": "run3", "build": "new", "dbtag": "tag1", "version": 1}
REST_OF_JOB = {"script": "run.sh", "payload": ["."], "log": "job.log", "priority": 1}


@pytest.fixture
def named(tmp_path):
    def name(template, complete=True, **params):
        params |= {"period": "run3" if complete else None}
        rule = {
            "params": {name: value for name, value in (PARAMS | params).items() if value is not None},
            "input": {"intriplet": "new_tag0_v000", "dataset": "older"},
            "job": {"batch_name": template, "neventsper": 500} | REST_OF_JOB,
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
        ("{dataset:03d}", {}, "does not fit"),
        ("{dataset}", {"dataset": ["run3"]}, "does not fit"),
        (None, {}, "no batch_name"),
    ],
)
def test_a_rule_that_gives_no_sure_name_is_refused_with_the_cause(named, template, params, cause):
    with pytest.raises(HtmedicError, match="--base_batchname") as refusal:
        named(template, **params)
    assert cause in str(refusal.value)


OWN_KEYS = {"run": "run3", "comment": "abc", "neventsper": 5}


@pytest.mark.parametrize(
    ("template", "params", "name"),
    [
        ("x_{run}_{comment}_{neventsper}", OWN_KEYS | {"complete": False}, "x_run3_abc_5"),
        ("{site}_{run}_{neventsper}", OWN_KEYS | {"site": "bnl"}, "bnl_run3_5"),
        ("{rule_name}_{nevents}", {"rule_name": "mine", "nevents": 7, "complete": False}, "mine_7"),
        ("{rule_name}_{outtriplet}", {"complete": False}, "RECO_run3_new_tag1_v001"),
        ("{dataset}", {"dataset": None}, "older"),
        ("{{dataset}}", {"complete": False}, "{run3}"),
        ("{dataset", {}, "{dataset"),
    ],
)
def test_in_a_rule_that_the_production_system_would_refuse_every_key_counts_as_written(named, template, params, name):
    assert named(template, **params) == name


def test_a_rule_that_the_production_system_loads_loses_the_params_that_it_discards(named):
    assert named("x_{run}_{comment}_{neventsper}", **OWN_KEYS) == "x_{run}_None_500"


def test_a_template_cannot_reach_into_a_value_or_fill_the_memory(named):
    assert named("{dataset.__class__}") == "run3"
    assert len(named("{version:9999999999d}")) < 10_000


def test_an_autopilot_file_is_refused_with_the_name_of_its_rule_file(tmp_path):
    (tmp_path / "pilot.yaml").write_text("host1:\n  RECO_run3: {config: reco.yaml, submit: on}\n")
    with pytest.raises(HtmedicError, match=r"autopilot.*reco\.yaml"):
        batch_name(tmp_path / "pilot.yaml", "RECO_run3")
