"""What is read from a job's and a site's hold and release expressions."""

import classad2
import pytest

from htmedic.diagnosis.expressions import syntax
from htmedic.diagnosis.expressions.alternatives import MOST_TERMS, alternatives
from htmedic.diagnosis.expressions.holding import quoted_clause, true_clause
from htmedic.diagnosis.expressions.releasing import coming_release
from tests.support.sites import UNIVERSITY, site

HELD_AT = 1_800_000_000
RAN = "time() - JobCurrentStartDate"


def held(attributes="", code=26, reason="held", ran_s=4000, held_s=0):
    ad = classad2.ClassAd(
        f"""[JobStatus = 5; LastJobStatus = 2; NumHolds = 1; NumJobStarts = 1; RequestMemory = 1000; RequestCpus = 1;
        QDate = {HELD_AT - 9000}; JobCurrentStartDate = {HELD_AT - ran_s}; EnteredCurrentStatus = {HELD_AT};
        ServerTime = {HELD_AT + held_s}; HoldReasonCode = {code}]"""
    )
    ad["HoldReason"] = reason
    ad.update(classad2.ClassAd(f"[{attributes}]"))
    return ad


def quoting(expression, what="system macro SYSTEM_PERIODIC_HOLD"):
    return f"The {what} expression '{expression}' evaluated to TRUE"


@pytest.mark.parametrize(
    ("expression", "subject", "attribute"),
    [
        ("MemoryUsage > RequestMemory", "memory", "RequestMemory"),
        ("MY.RequestMemory * 1024 * 1.5 < ResidentSetSize_RAW", "memory", "RequestMemory"),
        ("MemoryUsage / RequestMemory > 1.2 && time() - EnteredCurrentStatus > 300", "memory", "RequestMemory"),
        ("RequestMemory - MemoryUsage < 0", "memory", "RequestMemory"),
        ("!(MemoryUsage <= MemoryProvisioned)", "memory", "RequestMemory"),
        ("ifThenElse(isUndefined(MemoryUsage), false, MemoryUsage > SoftMem)", "memory", "SoftMem"),
        ("(MemoryUsage > 2000 * RequestCpus) =?= true", "memory", None),
        ("DiskUsage > 20000 && DiskUsage > RequestDisk", "disk", "RequestDisk"),
        ("JobStatus == 2 && CurrentTime - EnteredCurrentStatus > MaxWallTimeMins * 60", "runtime", "MaxWallTimeMins"),
        ("time() > JobCurrentStartDate + (MaxRuntime ?: 3600)", "runtime", "MaxRuntime"),
        (f'{RAN} > ifThenElse(Flavour == "long", 86400, 3600)', "runtime", None),
        (f"{RAN} > (LongJob ? 86400 : 3600)", "runtime", None),
        ("RemoteWallClockTime - CumulativeSuspensionTime > 72 * 3600", "runtime", None),
        ("NumShadowExceptions > 20", "starts", None),
        ("JobStatus == 1 && JobRunCount > MaxStarts", "starts", "MaxStarts"),
        ("NumJobStarts > 1 && time() - EnteredCurrentStatus > 1800", "starts", None),
        ("JobStatus == 1 && time() - EnteredCurrentStatus > 86400", "waiting", None),
        ("ExitBySignal == true || ExitCode != 0", "exit", None),
        (f"MemoryUsage < 0.1 * RequestMemory && {RAN} > 3600", "underuse", None),
        (f"RemoteUserCpu / ({RAN}) < 0.05 && {RAN} > 3600", "underuse", None),
        (f"CpusUsage > RequestCpus + 1 && {RAN} > 600", "other", None),
        ('Owner == "MemoryUsage > RequestMemory"', "other", None),
    ],
)
def test_a_quoted_expression_shows_its_subject_and_the_attribute_that_sets_its_limit(expression, subject, attribute):
    assert quoted_clause(quoting(expression))[2:4] == (subject, attribute)


@pytest.mark.parametrize(
    "expression", [f"MemoryUsage > RequestMemory || {RAN} > 60", "MemoryUsage >", "a && (" * 999 + "b" + ")" * 999]
)
def test_without_the_ad_nothing_is_made_of_an_expression_on_two_subjects_or_a_broken_one(expression):
    assert quoted_clause(quoting(expression)) is None


@pytest.mark.parametrize(
    ("attributes", "subject"),
    [("MemoryUsage = 1200", "memory"), ("MaxRuntime = 3600", "runtime"), ("NumJobStarts = 11", "starts")],
)
def test_the_ad_shows_which_clause_was_true(attributes, subject):
    running = "MemoryUsage > RequestMemory || time() - EnteredCurrentStatus > MaxRuntime"
    ad = held(attributes, reason=quoting(f"JobStatus == 2 && ({running}) || NumJobStarts > 10"))
    assert true_clause(ad).subject == subject


@pytest.mark.parametrize(
    ("subcode", "attributes", "reason", "found"),
    [
        (1001, "MaxRuntime = 60", "Job exceeded its wall time limit of 60 seconds.", ("wall", "runtime", "MaxRuntime")),
        (1001, "MaxRuntime = 9000", "edited since", ("wall", "runtime", "MaxRuntime")),
        (1002, "SoftMem = 50; MemoryUsage = 98; MaxRuntime = 60", "too much", ("mem", "memory", "SoftMem")),
        (1003, "DiskUsage = 50000; RequestDisk = 10", "Disk usage exceeded request_disk", ("disk", "disk", "RequestDisk")),
        (1004, "LastJobStatus = 1; NumJobStarts = 11", "Job restarted more than 10 times", ("restarts", "starts", None)),
    ],
)  # fmt: skip
def test_a_sites_named_expression_is_known_by_its_subcode(subcode, attributes, reason, found):
    clause = true_clause(held(f"HoldReasonSubCode = {subcode}; {attributes}", reason=reason), site(UNIVERSITY))
    assert (clause.setting.removeprefix("SYSTEM_PERIODIC_HOLD_"), *clause[2:4]) == found


def test_a_hold_that_no_present_expression_would_have_worded_so_has_no_clause():
    assert true_clause(held("MaxRuntime = 60", reason="no matching routes"), site(UNIVERSITY)) is None


def test_a_jobs_own_expression_is_followed_through_its_attributes():
    own = f'PeriodicHold = TooLong; TooLong = Age > MaxTime; Age = {RAN}; MaxTime = 60; PeriodicHoldReason = "slow"'
    clause = true_clause(held(f"{own}; OnExitHold = ExitCode != 0", code=3, reason="slow"))
    assert (clause.setting, *clause[2:4]) == ("periodic_hold", "runtime", "MaxTime")


def test_on_exit_hold_is_told_from_periodic_hold_by_its_reason():
    own = f'PeriodicHold = {RAN} > 60; PeriodicHoldReason = "slow"; OnExitHold = ExitCode != 0; ExitCode = 84'
    ad = held(f'{own}; OnExitHoldReason = strcat("exit code ", ExitCode)', code=3, reason="exit code 84")
    assert true_clause(ad)[:3:2] == ("on_exit_hold", "exit")


@pytest.mark.parametrize(
    ("expression", "attributes", "limit"),
    [
        (f"{RAN} > Max", "Max = 3600", (3600, 4000, False)),
        (f"{RAN} > Max * 60", "Max = 60", (60, 67, False)),
        (f"{RAN} > Max", "Max = 7200", (7200, 4000, False)),
        (f"{RAN} > (Max ?: 3600)", "", (3600, 4000, False)),
        (f"{RAN} > 60 * ifThenElse(isUndefined(Max), 30, Max)", "", (30, 67, False)),
        (f"ifThenElse(Max is undefined, {RAN} > 3600, {RAN} > Max)", "", (3600, 4000, False)),
        (f"Max is undefined && {RAN} > 3600 || Max isnt undefined && {RAN} > Max", "", (3600, 4000, False)),
        (f"{RAN} > min({{Max, 3000}})", "Max = 3600", (3600, None, True)),
        (f"{RAN} > Max || {RAN} > 3900", "Max = 3600", (3600, None, True)),
    ],
)
def test_a_limit_is_given_in_its_attributes_unit_also_when_it_is_a_default_or_capped(expression, attributes, limit):
    assert true_clause(held(attributes, reason=quoting(expression))).limit == limit


WAITED = "time() - EnteredCurrentStatus"


@pytest.mark.parametrize(
    ("expression", "after_s"),
    [
        ("true", 0),
        ("HoldReasonCode == 34 && NumJobStarts < 3", 0),
        (f"NumJobStarts < 5 && {WAITED} > 600", 601),
        ("CurrentTime - MY.EnteredCurrentStatus >= 60 * pow(2, NumHolds)", 120),
        (f"HoldReasonCode == 13 || {WAITED} > 7200 || {WAITED} >= 900 && {WAITED} < 1000", 900),
        (f"ifThenElse(HoldReasonCode == 34, {WAITED} >= 300, false)", 300),
        ("Rested", 500),
        ('regexp("memory", HoldReason)', 0),
    ],
)
def test_a_release_is_foreseen_with_its_time(expression, after_s):
    ad = held(f"PeriodicRelease = {expression}; Rested = {WAITED} >= 500", 34, "over memory", held_s=100)
    assert coming_release(ad)[::2] == ("periodic_release", after_s)


@pytest.mark.parametrize(
    "expression",
    [
        "HoldReasonSubCode == 42",
        f"NumJobStarts < 1 && {WAITED} > 600",
        f"{WAITED} < 50",
        f"{WAITED} > 900 && time() - QDate < 9500",
        f"{WAITED} > Missing",
        "HoldReasonCode == 13 && random(10) == 1",
        '"yes"',
    ],
)
def test_a_release_that_is_for_other_holds_or_is_used_up_will_not_come(expression):
    assert coming_release(held(f"PeriodicRelease = {expression}", 34, held_s=100)) is None


@pytest.mark.parametrize("expression", [f"{WAITED} > random(600)", "time() % 3600 < 60", 'userMap("a", Owner) == "b"'])
def test_a_release_by_chance_or_by_the_schedds_own_files_cannot_be_told(expression):
    assert coming_release(held(f"PeriodicRelease = {expression}", 34)).after_s is None


def test_the_earliest_of_the_jobs_and_the_sites_named_releases_counts():
    config = f"SYSTEM_PERIODIC_RELEASE_NAMES = a, b\nSYSTEM_PERIODIC_RELEASE_b = {WAITED} >= 60"
    release = coming_release(held(f"PeriodicRelease = {WAITED} > 600", 34), site(config))
    assert release[:3] == ("SYSTEM_PERIODIC_RELEASE_b", f"{WAITED} >= 60", 60)


@pytest.mark.parametrize(
    ("code", "config"), [(1, ""), (34, "SYSTEM_MAX_RELEASES = 1"), (34, f"SYSTEM_PERIODIC_REMOVE = {WAITED} > 300")]
)
def test_no_release_comes_for_a_persons_hold_past_the_schedds_limit_or_after_a_removal(code, config):
    assert coming_release(held(f"PeriodicRelease = {WAITED} > 600", code), site(config)) is None


@pytest.mark.parametrize(("held_s", "overdue"), [(2400, False), (2402, True)])
def test_a_release_is_overdue_half_an_hour_after_its_time(held_s, overdue):
    assert coming_release(held(f"PeriodicRelease = {WAITED} > 600", 34, held_s=held_s))[2:] == (601, overdue)


SHAPES = {
    "product": lambda n: "(a > 1 || b > 1) && " * 6 + "&&".join(f"c{k}>1" for k in range(n)),
    "either": lambda n: "||".join(f"c{k}>1" for k in range(n)),
    "nested": lambda n: "(" * n + "c>1" + ")&&x" * n,
    "choices": lambda n: "".join(f"c{k}>1?d>1:" for k in range(n)) + "e",
    "sum": lambda n: "+".join("c" * n) + ">1",
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("size", [10, 15, 30, 55, 100, 200, 700])
def test_the_work_on_an_expression_in_a_reason_is_bounded_whatever_its_shape(shape, size, monkeypatch):
    read, outermost = [], syntax._outermost
    monkeypatch.setattr(syntax, "_outermost", lambda text: read.extend(syntax.tokens(text)) or outermost(text))
    quoted_clause(quoting(SHAPES[shape](size)))
    assert len(read) < 15_000
    assert sum(map(len, alternatives(SHAPES[shape](min(size, 55))))) <= MOST_TERMS


def test_an_expression_with_too_many_terms_is_left_whole_and_gets_no_subject_from_a_part():
    expression = "(MemoryUsage > 1 || DiskUsage > 1) && " * 6 + " && ".join(f"{RAN} > {k}" for k in range(20))
    assert true_clause(held("MemoryUsage = 2", reason=quoting(expression))).subject == "other"
