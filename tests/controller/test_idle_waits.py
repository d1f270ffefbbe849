"""Idle jobs that are limited or wait, pools whose nodes come and go, and what a look costs."""

import pickle
import subprocess
import sys

import classad2
import pytest

from htmedic.diagnosis.findings import Finding
from htmedic.operations.closer import CloserLook
from htmedic.operations.closer.idle import refine
from htmedic.pool.jobs import State
from htmedic.schedd.idle import analyse
from htmedic.schedd.queue import AdKind, ScheddError
from htmedic.views.answers.jobs import IdleFinding, JobDetail
from htmedic.views.answers.why import Explanation
from htmedic.views.explaining.idle import explanation_of
from tests.support.idle_ads import IdlePool, job, slot

HOUR, DAY = 3600, 86400
USER = "simulated@pool.example"
FULL = (16, 0, 0, 0)
HUGE = job(memory_mb=500_000)


@pytest.fixture
def site():
    return IdlePool(slot("a"))


def publish(pool, kind, *ads):
    pool.other_ads[kind] = [classad2.ClassAd(each) for each in ads]


def group(name, quota, used, surplus="no", **more):
    figures = {"EffectiveQuota": quota, "WeightedResourcesUsed": used, "SurplusPolicy": surplus}
    return {"Name": name, "IsAccountingGroup": True} | figures | more


def detail(ad, waiting=None):
    stored = waiting and IdleFinding(code=waiting.code, figures=waiting.figures)
    ids = {"schedd": "ap.example", "cluster": ad["ClusterId"], "proc": 0, "submitted": ad["QDate"]}
    return JobDetail.model_construct(**ids, state=State.IDLE, since=0, waiting=stored)


def closer(pool, job, found=None):
    return refine(CloserLook(job, lambda function, *rest: function(pool, *rest), True, None), found)


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        ({"JobStatus": 9}, "common_files"),
        ({"JobStatus": 10}, "preparing"),
        ({"JobCoolDownExpiration": 1_800_000_060}, "cool_down"),
        ({"JobCoolDownExpiration": 1_799_999_000}, "next_cycle"),
        ({"DeferralTime": 1_800_009_000, "DeferralPrepTime": 300}, "deferred"),
        ({"DeferralTime": 1_800_000_200, "DeferralPrepTime": 300}, "next_cycle"),
        ({"DeferralTime": 1_800_009_000, "CronMinute": "0"}, "cron"),
        ({"DeferralTime": classad2.ExprTree("time() + 2 * 3600"), "DeferralPrepTime": 300}, "receding"),
        ({"RoutedToJobId": "7.0", "Requirements": False}, "routed"),
    ],
)
def test_a_job_that_waits_says_for_what(site, more, reason):
    found = site.finding(job(**more))
    assert (found.code, found.figures["reason"]) == ("waiting", reason)


def test_a_deferred_job_that_could_never_start_is_told_now(site):
    assert site.finding(job(cpus=99, DeferralTime=site.now + DAY)).code == "never_matches"


def test_a_concurrency_limit_is_judged_by_its_size_and_use(site):
    site.configuration = {"MATLAB_LIMIT": "3", "CONCURRENCY_LIMIT_DEFAULT_DB": "1"}
    publish(site, AdKind.SLOT, {"State": "Claimed", "ConcurrencyLimits": "matlab:2,db.east"})
    limits = ("Matlab", "matlab:2", "db.west", "other, db.east")
    assert [site.finding(job(ConcurrencyLimits=each)).code for each in limits] == ["waiting", "limit"] * 2
    assert "only 3 in all" in site.told(site.finding(job(ConcurrencyLimits="matlab:4")))


def test_the_negotiators_word_to_one_job_holds_for_its_like_until_that_job_is_matched(site):
    first, _ = site.submit(job(ConcurrencyLimits="matlab"), count=2)
    first.update({"LastRejMatchReason": "concurrency limit matlab reached ", "LastRejMatchTime": site.now})
    assert [(found.code, len(jobs)) for found, jobs in analyse(site).shapes] == [("limit", 2)]
    first["LastMatchTime"] = site.now + 1
    assert site.look()[1].code == "waiting"


@pytest.mark.parametrize(
    ("accounts", "code"),
    [
        ([group("physics.cms", 4, 4)], "limit"),
        ([group("physics.cms", 4, 3)], "waiting"),
        ([group("physics.cms", 4, 9, "byquota")], "waiting"),
        ([group("physics.cms", 4, 9, "byquota"), group("physics", 1, 1, SubtreeQuota=10)], "limit"),
        ([group("physics.cms", 4, 8, "byquota"), group("physics", 1, 1, SubtreeQuota=10)], "waiting"),
        ([group("<none>", 0, 5), group("bio", 1, 1)], "waiting"),
        ([{"Name": "physics.cms.ann@pool.example", "Ceiling": 2, "WeightedResourcesUsed": 2}], "limit"),
        ([{"Name": "physics.cms.ann@pool.example", "Ceiling": -1, "WeightedResourcesUsed": 2}], "waiting"),
    ],
)
def test_quotas_and_ceilings_limit_only_when_they_are_reached(site, accounts, code):
    publish(site, AdKind.ACCOUNTING, *accounts)
    assert site.finding(job(AccountingGroup="physics.cms.ann")).code == code


@pytest.mark.parametrize(
    ("figures", "setting"),
    [
        ({"MaxJobsRunning": 10, "TotalRunningJobs": 10}, "MAX_JOBS_RUNNING"),
        ({"SwapSpaceExhausted": True}, "RESERVED_SWAP"),
        ({"CurbMatchmaking": classad2.ExprTree("Duty > 0.98"), "Duty": 0.99}, "CURB_MATCHMAKING"),
    ],
)
def test_the_schedds_own_limits_name_their_setting(site, figures, setting):
    publish(site, AdKind.SCHEDD, {"Name": site.name} | figures)
    assert (found := site.finding(job())).code == "limit" and setting in site.told(found)


def test_a_users_own_limit_on_the_schedd_is_theirs_alone(site):
    site.owner_records = [classad2.ClassAd({"User": USER, "MaxJobsRunning": 2, "NumRunning": 2})]
    assert [site.finding(job(Owner=owner)).code for owner in ("simulated", "bob")] == ["limit", "waiting"]


def test_a_dag_waits_while_its_owner_runs_as_many_as_are_allowed(site):
    site.configuration = {"ARCH": "X86_64", "OPSYS": "LINUX", "MAX_RUNNING_SCHEDULER_JOBS_PER_OWNER": "1"}
    dag = {"JobUniverse": 7, "Requirements": True}
    assert site.finding(dag).code == "waiting"
    site.jobs[1, 0]["JobStatus"] = 2
    assert site.finding(dag).figures["reason"] == "owner_dags"


@pytest.mark.parametrize(("version", "code"), [("24.0.9", "never_matches"), ("25.0.1", "waiting")])
def test_only_a_newer_schedd_starts_a_dag_that_asks_for_several_cores(site, version, code):
    site.configuration = {"DETECTED_CPUS": "16"}
    publish(site, AdKind.SCHEDD, {"Name": site.name, "CondorVersion": f"$CondorVersion: {version} 2025-01-01 $"})
    dag = {"JobUniverse": 7, "RequestCpus": 8, "Requirements": classad2.ExprTree("TARGET.Cpus >= RequestCpus")}
    assert site.finding(dag).code == code


def test_a_busy_pool_names_those_who_wait_with_a_better_priority():
    pool = IdlePool(slot("a", used=FULL))
    priorities = {USER: 50.0, "ann@x": 5.0, "idle@x": 1.0, "zed@x": 900.0}
    publish(pool, AdKind.ACCOUNTING, *({"Name": name, "Priority": each} for name, each in priorities.items()))
    publish(pool, AdKind.SUBMITTER, *({"Name": name, "IdleJobs": int(name != "idle@x")} for name in priorities))
    assert pool.finding(job()).figures["ahead"] == ["ann@x"]


def test_a_node_that_has_left_is_waited_for_until_it_has_been_gone_for_days(site):
    site.slot_ads.append(slot("big", memory_mb=600_000))
    assert site.finding(HUGE).code == "waiting"
    site.slot_ads.pop()
    for _ in range(2):
        site.now += DAY
        assert (found := site.look()[1]).code == "unsettled" and "big" in site.told(found)
    assert site.finding(job(memory_mb=700_000)).code == "never_matches"
    site.now += 2 * DAY
    assert site.look()[1].code == "never_matches"


@pytest.mark.parametrize("ad", [job("HasTape"), job(gpus=1, require_gpus="Capability >= 7.5")])
def test_a_node_that_left_before_anyone_asked_may_have_had_the_attribute_and_is_waited_for_as_long(site, ad):
    site.slot_ads.append(slot("special", HasTape=True, gpus=[(8.0, 40000)]))
    site.finding(job())
    site.slot_ads.pop()
    left, site.now = site.now, site.now + 60
    first = site.finding(ad)
    assert (first.code, first.figures["doubt"], first.figures["left"]) == ("unsettled", "away", left)
    site.now = left + 3 * DAY - 1
    assert site.look()[2] == first
    site.now += 1
    assert site.look()[2].code == "never_matches"


@pytest.mark.parametrize(
    ("before", "after", "ad", "verdict"),
    [
        ({"HasCvmfs": True}, {"HasCvmfs": False}, job("HasCvmfs"), "never_matches"),
        ({"HasCvmfs": True}, {}, job("HasCvmfs"), "never_matches"),
        ({"start": "Healthy", "Healthy": True}, {"start": "Healthy", "Healthy": False}, job(), "refused"),
        ({}, {"start": "false"}, job(), "refused"),
        ({"gpus": [(8.0, 40000)]}, {}, job(gpus=1, require_gpus="Capability > 7"), "never_matches"),
        ({}, {"disk_kb": 1000}, job(), "never_matches"),
    ],
)
def test_a_slot_that_suited_a_job_and_has_changed_is_given_days_to_recover(before, after, ad, verdict):
    pool = IdlePool(slot("a", **before))
    assert pool.finding(ad).code == "waiting"
    pool.slot_ads, left = [slot("a", **after)], pool.now
    for _ in range(2):
        pool.now += DAY
        found = pool.look()[1]
        assert (found.code, found.figures["doubt"], found.figures["left"]) == ("unsettled", "away", left)
    assert "a suited it lately and has changed" in pool.told(found)
    assert pool.finding(job("NoSuchThing")).code == "never_matches"
    pool.now += DAY
    assert pool.look()[1].code == verdict


def test_slots_that_left_or_changed_and_would_refuse_it_too_raise_no_doubt():
    def node(name, **more):
        return slot(name, start="Healthy && WantLab", Healthy=True, **more)

    pool = IdlePool(node("a"), node("b"))
    pool.finding(job())
    pool.slot_ads, pool.now = [node("a", disk_kb=400 << 20)], pool.now + 60
    assert pool.look()[1].code == "refused"


def test_the_memory_of_changes_is_bounded_and_outlasts_a_figure_that_changes_at_every_look(site):
    site.submit(job("HasCvmfs && Scratch > 0"))
    for look in range(5):
        site.slot_ads = [slot(f"n{n}", HasCvmfs=look == 0, Scratch=1 + n + 1000 * look) for n in range(700)]
        site.now += 60
        found = site.look()[1]
    assert found.code == "unsettled" and found.figures["changed"]
    assert len(site.seen.former([], frozenset(), site.now)) == 2000


def test_a_slot_with_gpus_is_read_whole_only_when_it_is_new_or_has_restarted():
    def node(used, started):
        return slot("g", gpus=[(8.0, 40000)] * 2, used=(0, 0, 0, used), DaemonStartTime=started)

    pool, whole = IdlePool(node(2, 1)), []
    listing = pool.slots
    pool.slots = lambda constraint, projection: whole.append(not projection) or listing(constraint, projection)
    pool.submit(job(gpus=1, require_gpus="Capability > 7"))
    pool.look()
    told = []
    for used, started in ((2, 1), (1, 1), (1, 2)):
        pool.slot_ads, pool.now = [node(used, started)], pool.now + 60
        whole.clear()
        told.append((pool.look()[1].code, sum(whole)))
    assert told == [("pool_busy", 0), ("waiting", 0), ("waiting", 1)]


def test_among_glideins_never_takes_hours_of_watching_except_for_a_contradiction():
    pool = IdlePool(slot("pilot", GLIDEIN_Site="A"))
    assert pool.finding(job('GLIDEIN_Site == "A" && GLIDEIN_Site == "B"')).code == "never_matches"
    codes = [pool.finding(job('GLIDEIN_Site == "B"')).code]
    for _ in range(6):
        pool.now += HOUR
        codes.append(pool.look()[2].code)
    assert codes == ["unsettled"] * 6 + ["never_matches"]
    pool.now += DAY
    assert pool.look()[2].code == "unsettled"


def test_a_job_whose_last_node_is_missing_is_not_condemned_at_one_look(site):
    assert site.finding(job('Machine == "b"', LastRemoteHost="slot1_2@b")).code == "unsettled"


def test_a_node_that_sleeps_is_waited_for(site):
    site.slot_ads.append(slot("big", memory_mb=600_000, Offline=True))
    assert site.finding(HUGE).figures == {"reason": "offline", "node": "big"}


def test_nothing_is_claimed_of_an_empty_pool_or_of_a_job_that_may_flock(site):
    assert IdlePool().finding(HUGE).code == site.finding(job(cpus=99, FlockTo="cm.example")).code == "unsettled"
    site.configuration, site.seen = {"FLOCK_TO": "other.example"}, None
    assert (found := site.finding(HUGE)).code == "unsettled" and "other.example" in site.told(found)


def test_a_contradiction_needs_no_slot_to_be_told():
    assert IdlePool().finding(job('Site == "A" && Site == "B"')).code == "never_matches"


def test_a_job_that_matches_nothing_may_be_meant_for_the_job_router(site):
    site.configuration = {"JOB_ROUTER_ROUTE_NAMES": "Slurm"}
    assert site.finding({"Requirements": False}).code == site.finding(HUGE).code == "unsettled"


def test_a_collector_that_has_just_restarted_is_given_time_to_hear_from_every_node():
    pool = IdlePool(slot("a", DaemonStartTime=1_700_000_000))
    publish(pool, AdKind.COLLECTOR, {"DaemonStartTime": pool.now - 30})
    assert pool.finding(HUGE).code == "unsettled"
    pool.now += 600
    assert pool.look()[1].code == "never_matches"


def test_a_collector_that_is_down_settles_nothing_and_is_not_asked_while_no_job_is_idle(site):
    asked = []

    def refuse(*arguments):
        asked.append(arguments)
        raise ScheddError("down")

    site.slots = site.pool_ads = refuse
    site.submit(job(JobStatus=2))
    assert site.look() == {} and not asked
    assert site.finding(HUGE).code == "unsettled" and len(asked) == 1
    assert closer(site, detail(site.submit(HUGE)[0], Finding("never_matches", {"reason": "request"}))) is None


def test_importing_the_analysis_does_not_read_htcondors_configuration():
    """A broken one would end the process, which may be the controller."""
    code = "import sys, htmedic.schedd.idle; sys.exit('htcondor2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_figures_stay_the_same_while_the_pools_use_changes():
    pool = IdlePool(slot("a", disk_kb=512_345_678, used=FULL))
    for ad in (job(), HUGE, job(disk_kb=900 << 20)):
        pool.submit(ad)
    before = pool.look()
    pool.slot_ads = [slot("a", disk_kb=511_999_000, used=(16, 77, 88, 0)), slot("b", 1, 9, 9)]
    pool.now, pool.seen = pool.now + 60, pickle.loads(pickle.dumps(pool.seen))
    assert pool.look() == before


def test_the_memory_of_slots_is_bounded_and_keeps_the_rare_kind(site):
    site.slot_ads.append(slot("big", memory_mb=600_000))
    site.submit(HUGE)
    for wave in range(3):
        site.look()
        site.slot_ads, site.now = [slot(f"pilot{wave}-{n}") for n in range(1100)], site.now + 60
    assert site.look()[1].figures["where"] == "big"
    assert len(site.seen.away([], site.now)) == 2000


@pytest.mark.parametrize(
    "odd",
    [
        {"Requirements": classad2.ExprTree("Loop"), "Loop": classad2.ExprTree("Loop + 1")},
        {"Requirements": classad2.ExprTree(" && ".join(f"A{n}" for n in range(400)))},
        {"Requirements": classad2.ExprTree('\'a b\' == "\\\\\\"é" && {1, 2}[9]')},
        {"Requirements": "text", "RequestMemory": [1], "RequestCpus": 1e300, "ConcurrencyLimits": "a:b:,,:"},
        {"RequestMemory": classad2.ExprTree('real("INF")'), "DeferralTime": "x", "LastRejMatchTime": "y"},
        {"RequestMemory": classad2.ExprTree('real("NaN")'), "RequireGPUs": 3, "AccountingGroup": 1},
    ],
)
def test_an_odd_ad_costs_only_its_own_job(site, odd):
    site.submit(job(), odd)
    assert site.finding(HUGE).figures["largest"] == 65536
    assert site.told(site.look()[1])


def test_a_users_text_is_inert_in_the_answer_and_quoted_in_the_command(site):
    found = site.finding(job('Machine == "\x1b[2J" && Machine != "$(reboot)\'"'))
    answer = explanation_of(found, detail(site.jobs[1, 0]))
    assert "\x1b" not in answer.model_dump_json().encode().decode("unicode_escape")
    assert answer.commands[0].startswith("condor_qedit -name ap.example 1.0 Requirements '")


def test_a_closer_look_keeps_what_the_controller_knows_of_a_node_that_is_away(site):
    (ad,) = site.submit(HUGE)
    away = Finding("unsettled", {"reason": "request", "doubt": "away", "where": "big"})
    assert closer(site, detail(ad, away)) is None
    assert closer(site, detail(ad, Finding("waiting", {"reason": "next_cycle"}))).problem == "never_matches"
    assert closer(site, detail(ad), Explanation(problem="restart_loop", cause="")) is None
