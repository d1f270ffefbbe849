"""What `doctor` makes of a site's expressions, and that what it prints is policy that does the job."""

import tomllib

import pytest

from htmedic.diagnosis.expressions.site import PolicyExpression, SitePolicy
from htmedic.operations.doctor_holds import Daemon, site_checks
from htmedic.policy.parsing import parse_policy
from htmedic.pool.holds import Hold
from tests.support.sites import UNIVERSITY, site

RAN = "time() - JobCurrentStartDate"


def examine(*daemons, policy=""):
    """The findings, and the entries. With those pasted, nothing more is asked for."""
    daemons = [Daemon(f"ap{n}", site(each)) if isinstance(each, str) else each for n, each in enumerate(daemons)]
    checks = list(site_checks(daemons, parse_policy(policy.encode())))
    entries = "\n".join(dict.fromkeys(check.entries for check in checks if check.entries))
    again = site_checks(daemons, parse_policy(f"{policy}\n{entries}".encode()))
    assert [check for check in again if check.level != "ok"] == []
    return checks, entries


def tables(entries, kind, *keys):
    return [tuple(table.get(key) for key in keys) for table in tomllib.loads(entries).get(kind, [])]


def startd(*expression):
    return Daemon("startd", SitePolicy((PolicyExpression("WANT_HOLD", *expression),)), is_schedd=False)


def test_each_of_a_universitys_limits_gets_an_entry_and_its_own_attributes_a_rule():
    checks, entries = examine(UNIVERSITY, UNIVERSITY)
    assert len(checks) == 8 and "running for longer than +MaxRuntime; no rule raises that" in checks[0].text
    causes = [(1001, "runtime"), (1002, "memory"), (1003, "disk")]
    assert tables(entries, "hold", "subcode", "cause") == causes
    rules = [(1001, "MaxRuntime", 7 * 86400), (1002, "SoftMem", 32 * 1024)]
    assert tables(entries, "rule", "subcode", "attribute", "ceiling") == rules


@pytest.mark.parametrize(
    ("limit", "requirements", "ceiling"),
    [
        ("Max * 60", (), 1440),
        ("3600 * ifThenElse(isUndefined(Max), 2, Max)", (), 24),
        ("min({Max, 7200})", (), 7200),
        ("Max", ("RequestMemory < 9", "Max is undefined || Max <= 36000"), 36000),
    ],
)
def test_a_ceiling_is_the_policys_own_in_the_attributes_unit_and_within_the_sites(limit, requirements, ceiling):
    schedd = Daemon("ap", site(f"SYSTEM_PERIODIC_HOLD = {RAN} > {limit}"), submit_requirements=requirements)
    _, entries = examine(schedd, policy='[[rule]]\nname = "runtime"\nmax_runtime = "1d"')
    assert tables(entries, "rule", "attribute", "ceiling") == [("Max", ceiling)]


def test_a_rule_keeps_the_mode_that_the_built_in_one_was_given():
    _, entries = examine(UNIVERSITY, policy='[[rule]]\nname = "memory"\nmode = "advise"')
    assert tables(entries, "rule", "attribute", "mode") == [("MaxRuntime", None), ("SoftMem", "advise")]


def test_one_expression_for_several_things_is_told_apart_by_the_branches_of_its_reason():
    _, entries = examine(rf"""
SYSTEM_PERIODIC_HOLD = MemoryUsage > RequestMemory || {RAN} > Lifetime || NumJobStarts > 10
SYSTEM_PERIODIC_HOLD_REASON = ifThenElse(MemoryUsage > RequestMemory, strcat("A (\"it\"): ", MemoryUsage), {RAN} > Lifetime ? "Code B" : "Code C")
""")  # noqa: E501
    policy = parse_policy(entries.encode())
    causes = [policy.classify(Hold(26, 0, reason)).cause for reason in ('A ("it"): 2441', "Code B", "Code C")]
    assert causes == ["memory", "runtime", "unknown"]


def test_holds_that_only_their_ads_tell_apart_get_rules_and_no_entry():
    _, entries = examine(f"SYSTEM_PERIODIC_HOLD = MemoryUsage > RequestMemory || {RAN} > Max")
    assert tables(entries, "hold", "cause") == []
    assert tables(entries, "rule", "code", "cause", "attribute") == [(26, "memory", None), (26, "runtime", "Max")]


def test_two_schedds_that_use_one_subcode_for_different_things_are_told_apart_by_the_reason():
    def config(test, reason):
        return (
            f'SYSTEM_PERIODIC_HOLD = {test}\nSYSTEM_PERIODIC_HOLD_SUBCODE = 1\nSYSTEM_PERIODIC_HOLD_REASON = "{reason}"'
        )

    _, entries = examine(config("MemoryUsage > RequestMemory", "Rule A"), config("DiskUsage > RequestDisk", "Rule B"))
    assert tables(entries, "hold", "subcode", "reason", "cause") == [
        (None, "Rule A", "memory"),
        (None, "Rule B", "disk"),
    ]


def test_an_expression_that_is_not_understood_is_shown_and_gets_an_entry_to_fill_in():
    (check,), entries = examine('SYSTEM_PERIODIC_HOLD = Project == "closed"\nSYSTEM_PERIODIC_HOLD_SUBCODE = 7')
    assert 'does not understand: `Project == "closed"`' in check.text
    assert tables(entries, "hold", "code", "subcode", "cause") == [(26, 7, "unknown")]


def test_a_startds_usual_hold_for_memory_needs_nothing():
    (check,), entries = examine(startd("MemoryUsage > Memory", '"memory usage exceeded request_memory"', "102"))
    assert (check.level, entries) == ("ok", "")


def test_a_startds_default_goes_into_the_rule_and_its_fixed_limit_is_left_alone():
    late = "TotalJobRunTime > 60 * (TARGET.Minutes ?: 90)"
    _, entries = examine(startd(f"{late} || MemoryUsage > 4000", '"Policy"', f"ifThenElse({late}, 1, 2)"))
    rules = tables(entries, "rule", "code", "subcode", "action", "attribute", "default")
    assert rules == [(21, 1, "raise", "Minutes", 90), (21, 2, "leave", None, None)]


def test_releases_and_removals_are_described_and_broken_or_false_expressions_are_not():
    checks, entries = examine(f"""
SYSTEM_PERIODIC_HOLD_NAMES = off broken unset
SYSTEM_PERIODIC_HOLD_off = false
SYSTEM_PERIODIC_HOLD_broken = MemoryUsage >
SYSTEM_PERIODIC_RELEASE = NumHolds < 3
SYSTEM_PERIODIC_REMOVE = {RAN} > MaxRuntime || JobStatus == 5 && time() - EnteredCurrentStatus > 86400
""")
    release, removal = (check.text for check in checks)
    assert "`NumHolds < 3`" in release and entries == ""
    assert "removes jobs for running for longer than +MaxRuntime, and for staying idle or held for too long" in removal
