"""What real condor_q and condor_history print, read back as `holds --ads` reads it."""

import pytest

from htmedic.reports.saved_ads import read_saved_ads
from htmedic_protocol.errors import HtmedicError
from tests.support.real_pool import HELD, SCHEDD, SCHEDD2
from tests.support.waiting import wait_for

COLUMNS = ["ClusterId", "ProcId", "Owner", "JobStatus", "HoldReason", "HoldReasonCode", "GlobalJobId"]
ODD_REASON = 'café <a & b> "q" C:\\dir x = 1 [y] {z'


@pytest.fixture(scope="module")
def held(module_pool):
    """By id, the code and reason of holds on two schedds that use the same ids."""
    pool = module_pool
    lost = [
        pool.submit({"executable": "/bin/true", "transfer_output_files": "no"}, schedd=s) for s in (SCHEDD, SCHEDD2)
    ]
    odd, gone = pool.submit({"hold": "true"}), pool.submit({"hold": "true"})
    pool.on(odd, "alice", "condor_qedit", "HoldReason", '"{}"'.format(ODD_REASON.replace('"', '\\"')))
    pool.on(gone, "alice", "condor_rm")
    wait_for(lambda: pool.history('JobStatus == 3 && Owner == "alice"'), "the removed job to reach the history")
    ads = {job: pool.wait_for_status(job, HELD) for job in (*lost, odd)}
    return {job: (ad["HoldReasonCode"], ad["HoldReason"]) for job, ad in ads.items()} | {odd: (15, ODD_REASON)}


def read(pool, *command):
    jobs, warnings = read_saved_ads(pool.run("medic", *command).encode(), "ads")
    return {
        f"{schedd}#{job.ad.cluster}.{job.ad.proc}": (job.ad.hold_code, job.ad.reason) for schedd, job in jobs
    }, warnings


@pytest.mark.parametrize("projection", [[], ["-attributes", ",".join(COLUMNS)]], ids=["whole", "projected"])
@pytest.mark.parametrize("form", ["-long", "-long:new", "-long:jsonl", "-json", "-xml"])
def test_every_form_of_whole_ads_gives_the_same_holds(module_pool, held, form, projection):
    assert read(module_pool, "condor_q", "-global", "-all", "-held", form, *projection) == (held, [])


@pytest.mark.parametrize("options", "ln lng jln lnV lrn lt h jh ht hV".split())
def test_af_is_read_where_its_values_have_names_and_clear_ends(module_pool, held, options):
    assert read(module_pool, "condor_q", "-global", "-all", "-held", f"-af:{options}", *COLUMNS) == (held, [])


def test_the_table_of_held_jobs_gives_their_reasons_and_a_warning(module_pool, held):
    found, warnings = read(module_pool, "condor_q", "-global", "-all", "-held")
    assert {job: reason for job, (_, reason) in found.items()} == {job: reason for job, (_, reason) in held.items()}
    assert all(code in (None, held[job][0]) for job, (code, _) in found.items()) and "-long" in warnings[0]


@pytest.mark.parametrize("form", ["-long", "-long:new", "-json", "-xml", "-held"])
def test_an_empty_answer_is_no_held_job(module_pool, form):
    assert read(module_pool, "condor_q", "-all", form, "-constraint", "ClusterId < 0") == ({}, [])


@pytest.mark.parametrize("form", ["-long", "-long:new", "-json", "-xml"])
def test_a_dump_that_is_cut_in_its_last_ad_says_so(module_pool, held, form):
    saved = module_pool.run("medic", "condor_q", "-all", "-held", form).encode()
    jobs, warnings = read_saved_ads(saved[: saved.rindex(b"\n", 0, -600) + 1], "ads")
    assert jobs and "cut short" in warnings[-1]
    assert len(jobs) == 1 or form == "-long"  # which keeps its last ad, if the cut spared the id


def test_held_jobs_saved_without_their_reasons_are_read_with_a_warning(module_pool, held):
    columns = "GlobalJobId,JobStatus"
    found, (warning,) = read(module_pool, "condor_q", "-global", "-all", "-held", "-long", "-attributes", columns)
    assert found.keys() == held.keys() and "no HoldReason or HoldReasonCode" in warning


def test_history_with_chosen_attributes_may_be_condor_qs_and_is_read_with_a_warning(module_pool, held):
    found, (warning,) = read(module_pool, "condor_history", "-long", "-attributes", ",".join(COLUMNS))
    assert found and "as from condor_history" in warning


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["condor_q", "-all"], "table of condor_q"),
        (["condor_q", "-all", "-af", *COLUMNS], "columns with no names"),
        (["condor_q", "-all", "-af:l", *COLUMNS], "-af:l"),
        (["condor_q", "-all", "-better-analyze"], "-analyze"),
        (["condor_history"], "table of condor_history"),
        *((["condor_history", form], "as from condor_history") for form in ("-long", "-json", "-jsonl", "-xml")),
        (["condor_status", "-long"], "condor_status"),
    ],
)
def test_other_output_is_refused_with_its_true_cause(module_pool, held, command, cause):
    with pytest.raises(HtmedicError, match=cause):
        read(module_pool, *command)
