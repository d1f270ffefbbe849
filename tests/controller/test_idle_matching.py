"""Idle jobs against slots: what can never match, what is refused, and what mends it."""

import classad2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from htmedic.diagnosis.expressions.syntax import sources_of
from htmedic.schedd.idle import analyse
from htmedic.schedd.idle.shapes import Applicant
from htmedic.schedd.idle.table import Clause, SlotTable, indexes_of
from tests.support.idle_ads import IdlePool, job, slot

V100, A100 = (7.0, 16000), (8.0, 40000)
STARTS = ("waiting", "pool_busy")


@pytest.fixture
def site():
    return IdlePool(
        slot("big", 64, 512 << 10, OpSysAndVer="AlmaLinux9", OpSysMajorVer=9, Site="A", HasCvmfs=True, has_avx2=True),
        slot("old", 8, 16 << 10, OpSysAndVer="CentOS7", OpSysMajorVer=7, Site="B", used=(8, 9000, 0, 0)),
        slot("gpu4", 32, 128 << 10, gpus=[V100] * 4, used=(4, 0, 0, 4)),
        slot("gpu2", 32, 64 << 10, gpus=[A100] * 2),
    )


@pytest.mark.parametrize(
    ("ad", "says", "lines"),
    [
        (job(memory_mb=600 << 10), "the largest slot has 512 GB", ["request_memory = 512 GB"]),
        (job(memory_mb=2 << 20), "2 GB may have been meant", ["request_memory = 2 GB"]),
        (job(memory_mb=4 << 30), "4 GB may have been meant", ["request_memory = 4 GB"]),
        (job("OpSysMajorVer == 7", memory_mb=8 << 20), "suits it otherwise has 16 GB", ["request_memory = 8 GB"]),
        (job(disk_kb=900 << 20), "request_disk asks for 900 GB", ["request_disk = 500 GB"]),
        (job(cpus=100), "has 64 cores", ["request_cpus = 64"]),
        (job(gpus=8), "has 4 GPUs", ["request_gpus = 4"]),
        (job(gpus=4, memory_mb=500 << 10), "also suits request_gpus = 4 has 128 GB", ["request_memory = 128 GB"]),
        (
            job(cpus=100, memory_mb=600 << 10),
            "also fails on request_memory",
            ["request_cpus = 64", "request_memory = 512 GB"],
        ),
        (job(gpus=4, require_gpus="Capability >= 8"), "4 GPUs with Capability >= 8", ["request_gpus = 2"]),
        (job(gpus=1, require_gpus="Capability > 8.5"), "at most 8", ["require_gpus = Capability >= 8"]),
        (
            job(gpus=1, require_gpus="GlobalMemoryMb >= GPUsMinMemory", GPUsMinMemory=80000),
            "gpus_minimum_memory",
            ["gpus_minimum_memory = 40000"],
        ),
        (
            job(gpus=1, require_gpus="MaxSupportedVersion >= GPUsMinRuntime", GPUsMinRuntime=13000),
            "gpus_minimum_runtime",
            ["gpus_minimum_runtime = 12.4"],
        ),
        (job(gpus=1, require_gpus="Capabilty > 7"), "do have Capability", ["require_gpus = Capability > 7"]),
        (job("CUDACapability > 7", gpus=1), "tested with require_gpus", ["requirements = true"]),
        (job("time() < 1000"), "that time has passed", ["requirements = true"]),
        (job(memory_mb=classad2.ExprTree("MemoryUsage ?: 600000")), "has 512 GB", ["request_memory = 512 GB"]),
        (job("Memory >= 1000000"), "at most 524288", ["requirements = Memory >= 524288"]),
        (job('OpSysAndVer =?= "AlmaLinux8"'), '"AlmaLinux9"', ['requirements = OpSysAndVer =?= "AlmaLinux9"']),
        (job('OpSysAndVer =?= "centos7"'), '"CentOS7"', ['requirements = OpSysAndVer =?= "CentOS7"']),
        (job("OpSysAndVer == CentOS7"), "no quotes", ['requirements = OpSysAndVer == "CentOS7"']),
        (job('OpSysMajorVer == "9"'), "is 9", ["requirements = OpSysMajorVer == 9"]),
        (job("TARGET.HasCvfms"), "Slots do have HasCvmfs", ["requirements = TARGET.HasCvmfs"]),
        (job('has_avx512 && Site == "A"'), "no slot has has_avx512", ['requirements = Site == "A"']),
        (job('Site == "A" && Site == "B"'), "||", ['requirements = Site == "A" || Site == "B"']),
        (
            job('Site == "C" && Site == "B" && Site == "A"'),
            "||",
            ['requirements = Site == "C" || Site == "B" || Site == "A"'],
        ),
        (job("Tape =!= true && Tape =!= false", cpus=100), "has 64 cores", ["request_cpus = 64"]),
        (job("Cpus > 16 && Cpus < 8"), "both", ["requirements = Cpus > 16"]),
        (job("HasCvmfs && !HasCvmfs"), "both", ["requirements = HasCvmfs"]),
        (job('HasCvmfs && Site == "B"'), "not on one slot", ['requirements = (HasCvmfs) && (Site == "A")']),
        (job("MY.Ready", Ready=False), "MY.Ready", ["requirements = true"]),
        (job('regexp("^z", Machine)'), "regexp", ["requirements = true"]),
        (job("TARGET.Fpgas >= RequestFpgas", RequestFpgas=1), "no slot has any", ["request_fpgas = 0"]),
    ],
)
def test_a_job_that_fits_no_slot_is_told_its_fault_and_a_change_that_works(site, ad, says, lines):
    found = site.finding(ad)
    assert found.code == "never_matches" and says in site.told(found)
    assert found.figures["lines"] == lines
    assert site.mended(ad, found).code in STARTS


@pytest.mark.parametrize(
    ("clause", "command"),
    [
        ("TARGET.HasDocker", "universe = docker"),
        ("TARGET.HasContainer && TARGET.HasSIF", "container_image"),
        ("TARGET.FileSystemDomain == MY.FileSystemDomain", "should_transfer_files = NO"),
        ('stringListIMember("osdf", TARGET.HasFileTransferPluginMethods)', "a URL"),
    ],
)
def test_a_clause_of_condor_submits_is_told_by_its_command_and_never_edited_away(site, clause, command):
    found = site.finding(job(clause, FileSystemDomain="ap"))
    assert found.code == "never_matches" and command in site.told(found) and "edits" not in found.figures


def test_a_request_that_is_not_a_number_is_named(site):
    assert 'request_memory is "2GB"' in site.told(site.finding(job(memory_mb="2GB")))


@pytest.mark.parametrize(
    ("ad", "code"),
    [
        (job(), "waiting"),
        (job(cpus=64, memory_mb=512 << 10), "waiting"),
        (job('Site == "a" && Site != "B" && Cpus > 1 && Cpus < 100'), "waiting"),
        (job('Site == "C" || HasCvmfs'), "waiting"),
        (job("NoSuchThing =!= true && (Tape ?: 1) > 0 && other.Cpus > 1 && Machine =!= LastRemoteHost"), "waiting"),
        (job(memory_mb=classad2.ExprTree("TARGET.Memory / 2")), "waiting"),
        (job("time() > 4000000000"), "waiting"),
        (job('Site == "B"'), "pool_busy"),
        (job(gpus=4), "pool_busy"),
        (job(gpus=3, require_gpus="Capability < 7.5"), "pool_busy"),
    ],
)
def test_a_job_that_would_fit_an_empty_slot_is_never_called_impossible(site, ad, code):
    assert site.finding(ad).code == code


def test_a_claimed_static_slot_is_busy_and_no_larger_than_it_is():
    pool = IdlePool(slot("a", 1, 2000, PartitionableSlot=False, State="Claimed", Requirements=False))
    assert pool.finding(job(memory_mb=2000)).code == "pool_busy"
    assert pool.finding(job(memory_mb=2001)).figures["largest"] == 2000


def test_a_consumption_policy_that_rounds_up_lowers_the_most_that_can_be_asked():
    rounding = {"ConsumptionMemory": "quantize(TARGET.RequestMemory, {1024})"}
    rounding["WithinResourceLimits"] = "MY.ConsumptionMemory <= MY.Memory"
    pool = IdlePool(slot("a", memory_mb=8000, **{name: classad2.ExprTree(each) for name, each in rounding.items()}))
    assert [pool.finding(job(memory_mb=mb)).figures["edits"] for mb in (7500, 9000)] == [["RequestMemory=7168"]] * 2


def test_the_nearest_value_is_that_of_a_slot_which_will_have_the_job():
    pool = IdlePool(slot("theirs", memory_mb=900_000, start='TARGET.Owner == "carol"'), slot("ours", memory_mb=4096))
    assert pool.finding(job(memory_mb=1_000_000)).figures["edits"] == ["RequestMemory=4096"]
    found = pool.finding(job(memory_mb=8000))
    assert (found.code, found.figures["edits"]) == ("refused", ["RequestMemory=4096"])


@pytest.mark.parametrize(
    ("start", "more", "lines"),
    [
        ("TARGET.WantGPULab", {}, ["+WantGPULab = true"]),
        ("TARGET.IsStaff =?= true || TARGET.AllowEviction =?= true", {}, ["+AllowEviction = true"]),
        ("TARGET.RequestMemory <= 512", {}, ["request_memory = 512 MB"]),
        ("KeyboardIdle > 900 && TARGET.WantDesktop =?= true", {}, ["+WantDesktop = true"]),
        ('TARGET.Owner == "carol"', {}, None),
        ('TARGET.ProjectName == "lab"', {}, None),
        ("TARGET.RequestCpus >= 8", {}, None),
    ],
)
def test_a_refusal_names_the_clause_and_what_the_job_may_set(start, more, lines):
    pool, ad = IdlePool(slot("a", start=start, MaxHours=48, KeyboardIdle=0)), job(**more)
    found = pool.finding(ad)
    assert found.code == "refused" and found.figures.get("lines") == lines
    assert not lines or pool.mended(ad, found).code in STARTS


@pytest.mark.parametrize(
    ("start", "more", "wanted"),
    [
        ('stringListMember(TARGET.Length, "short,medium")', {"Length": "long"}, 'Length = "short"'),
        ("ifThenElse(isUndefined(Hours), false, Hours < MaxHours)", {"Hours": 99}, "Hours = 47"),
        ("TARGET.RequestRuntime <= 86400", {"RequestRuntime": 604800}, "RequestRuntime = 86400"),
        ("TARGET.ContainsPHI =!= true", {"ContainsPHI": True}, "ContainsPHI = false"),
        ("TARGET.IsPriorityUser =?= true", {}, "IsPriorityUser = true"),
        ('TARGET.ConcurrencyLimits =?= "none"', {"ConcurrencyLimits": "matlab"}, 'ConcurrencyLimits = "none"'),
        ('TARGET.SingularityImage =?= "/el9"', {"SingularityImage": "/mine"}, 'SingularityImage = "/el9"'),
        ("TARGET.WantGPULab", {"WantGPULab": False}, "WantGPULab = true"),
        ("TARGET.WantGPULab && TARGET.Hours < 9", {"Hours": 99}, "WantGPULab = true and Hours = 8"),
    ],
)
def test_no_command_changes_what_a_job_says_of_itself(start, more, wanted):
    pool = IdlePool(slot("a", start=start, MaxHours=48))
    found = pool.finding(job(**more))
    assert found.code == "refused" and not found.figures.keys() & {"edits", "lines"}
    assert f"with {wanted}; set that only if that is true of the job" in pool.told(found)


@pytest.mark.parametrize(
    ("start", "requirements"),
    [
        ("TARGET.RequestGPUs > 0 || MY.GPUs == 0", None),
        ("TARGET.RequestCpus >= 8 || MY.Cpus < 8", None),
        ("TARGET.RequestCpus * 4 >= Cpus", None),
        ("true", "TARGET.Cpus <= 4"),
        ("true", "Cpus == 4"),
        ("true", "Memory / Cpus > 8000"),
    ],
)
def test_what_is_left_of_a_partitionable_slot_may_change(start, requirements):
    def finding(used):
        return IdlePool(slot("a", gpus=[A100] * 2, start=start, used=used)).finding(job(requirements))

    assert finding((12, 1000, 0, 2)).figures["reason"] == "next_cycle"
    assert finding((0, 0, 0, 0)).figures["reason"] == ("own_clause" if requirements else "not_now")
    assert finding((16, 1000, 0, 0)).code == "pool_busy"


@pytest.mark.parametrize(
    ("node", "requirements"),
    [(slot("a"), "Cpus == 17"), (slot("a"), "Memory * 2 > 999999"), (slot("a", PartitionableSlot=False), "Cpus <= 4")],
)
def test_no_use_makes_a_slot_larger_or_a_static_one_smaller(node, requirements):
    assert IdlePool(node).finding(job(requirements)).code == "never_matches"


def test_a_job_that_matches_a_slot_as_it_is_gets_no_lasting_verdict():
    pool = IdlePool(
        slot("a", disk_kb=2 << 20, start="Disk < 1500000", used=(0, 0, 1 << 20, 0), PartitionableSlot=False)
    )
    assert pool.finding(job()).figures["reason"] == "next_cycle"


_IN_GROUP = 'userMap("Groups", Owner, "physics") =?= "physics"'


@pytest.mark.parametrize(
    ("node", "ad"),
    [
        (slot("a", start=_IN_GROUP), job()),
        (slot("a", start="Ours =?= true", Ours=classad2.ExprTree(_IN_GROUP)), job()),
        (slot("a"), job(_IN_GROUP)),
        (slot("a"), job('Home == "/home/a"', Home=classad2.ExprTree("userHome(Owner)"))),
        (slot("a"), job("siteFunction(Machine)")),
        (slot("a", HasFoo=True), job("TARGET[Feature] =?= true", Feature="HasFoo")),
        (slot("a"), job(memory_mb=classad2.ExprTree("siteMemory(Owner)"))),
    ],
)
def test_what_cannot_be_evaluated_settles_nothing(node, ad):
    pool = IdlePool(node)
    assert (found := pool.finding(ad)).code == "unsettled" and "cannot evaluate" in pool.told(found)


def test_what_cannot_be_evaluated_hides_no_other_answer():
    pool = IdlePool(slot("theirs", start=_IN_GROUP), slot("ours", used=(16, 0, 0, 0)))
    assert [pool.finding(ad).code for ad in (job(), job(cpus=99))] == ["pool_busy", "never_matches"]


@pytest.mark.parametrize(
    "node",
    [
        slot("desktop", start="KeyboardIdle > 900", KeyboardIdle=3, State="Owner"),
        slot("nights", start="AtNight", AtNight=classad2.ExprTree("ClockMin < 360"), ClockMin=700),
        slot("draining", start="false", Draining=True, State="Drained", Requirements=False),
    ],
)
def test_a_start_that_is_false_only_for_now_refuses_nothing(node):
    assert IdlePool(node).finding(job()).code == "pool_busy"


def test_a_node_closed_by_its_health_check_matters_only_if_there_is_no_other():
    sick = slot("sick", start="NodeIsHealthy =?= true", NodeIsHealthy=False)
    alone, beside = IdlePool(sick), IdlePool(sick, slot("busy", used=(16, 0, 0, 0)))
    assert "Nothing in the job is at fault" in alone.told(alone.finding(job()))
    assert (found := beside.finding(job())).code == "pool_busy" and "NodeIsHealthy" in beside.told(found)


def test_jobs_of_one_cluster_whose_requirements_name_their_number_are_judged_apart():
    pool = IdlePool(slot("n0"))
    pool.submit(job('Machine == strcat("n", ProcId)'), count=2)
    assert {found.code: jobs for found, jobs in analyse(pool).shapes} == {
        "waiting": [(1, 0)],
        "never_matches": [(1, 1)],
    }


_ATTRIBUTES = st.sampled_from(["TARGET.Size", "Size", "Label", "Mixed", "Absent1", "Own", "MY.Own", "Size + Own"])
_VALUES = st.sampled_from(["7", "7.0", "-1", '"n7"', '"N7"', "undefined", "true", "Own", "Label"])
_OPERATORS = st.sampled_from(["<", "<=", ">", ">=", "==", "!=", "=?=", "=!="])
_TESTS = st.tuples(_ATTRIBUTES, _OPERATORS, _VALUES, st.sampled_from([1, -1])).map(lambda t: " ".join(t[:3][:: t[3]]))
_CLAUSES = st.recursive(
    _TESTS,
    lambda inner: st.builds(str.format, st.sampled_from(["({}) && ({})", "{} || {}", "!({}) && {}"]), inner, inner),
)
_VARIED = [
    classad2.ClassAd({"Size": n, "Label": f"n{n}", "Mixed": [n, f"n{n}", True][n % 3]} if n % 9 else {})
    for n in range(90)
]


@given(_CLAUSES, st.sampled_from([7, "n7"]))
def test_the_table_finds_every_slot_that_the_bindings_would_and_others_only_past_an_error(source, own):
    ad = classad2.ClassAd({"Own": own})
    table = SlotTable([sources_of(each) for each in _VARIED], hopeful=0)
    found = set(indexes_of(table.satisfying(Clause(source), Applicant(sources_of(ad)))))
    results = [classad2.ExprTree(source).eval(ad, each) for each in _VARIED]
    true = {n for n, each in enumerate(results) if each is True}
    errors = {n for n, each in enumerate(results) if each is classad2.Value.Error and "||" in source}
    assert true <= found <= true | errors
