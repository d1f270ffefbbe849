"""`htmedic holds --ads`."""

import bz2
import gzip
import io
import json
import lzma
import tarfile
import time
import zipfile
from pathlib import Path
from xml.sax.saxutils import escape

import classad2
import pytest

from htmedic.reports.saved_ads import read_saved_ads
from htmedic_protocol.errors import HtmedicError

MEMORY = "Error from slot1_{0}@n{0}.example: Job has gone over memory limit of 1024 megabytes."
ADS = [
    {"ClusterId": 12, "ProcId": proc, "JobStatus": 5, "Owner": "alice", "HoldReasonCode": 34}
    | {"HoldReason": MEMORY.format(proc), "RequestMemory": 1024, "MemoryProvisioned": 1024}
    for proc in range(3)
] + [
    {"ClusterId": 13, "ProcId": 0, "JobStatus": 5, "Owner": "bob", "HoldReasonCode": 1, "HoldReason": "café"},
    {"ClusterId": 14, "ProcId": 0, "JobStatus": 2, "Owner": "bob"},
]
CAUSES = {"12.0": "memory", "12.1": "memory", "12.2": "memory", "13.0": "user"}
LONG = "".join("".join(f"{k} = {json.dumps(v, ensure_ascii=False)}\n" for k, v in ad.items()) + "\n" for ad in ADS)
NEW = "{\n" + ",\n".join(f"{classad2.ClassAd(ad)}\n" for ad in ADS) + "}\n"
DUMPS = Path(__file__).with_name("dumps")
COLUMNS = ["ClusterId", "ProcId", "Owner", "HoldReason", "HoldReasonCode", "JobStatus"]
ROWS = [[str(ad.get(name, "undefined")) for name in COLUMNS] for ad in ADS]
LABELLED = [[f"{name} = {cell}" for name, cell in zip(COLUMNS, row, strict=True)] for row in ROWS]


def in_xml(name, value):
    return f'<a n="{name}">' + (f"<s>{escape(value)}</s>" if isinstance(value, str) else f"<i>{value}</i>") + "</a>\n"


def lines(rows, between, end="\n"):
    return "".join(between.join(row) + end for row in rows)


def zipped(text):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("ads", text)
    return file.getvalue()


def tarred(text):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w:gz") as archive:
        member = tarfile.TarInfo("ads")
        member.size = len(text.encode())
        archive.addfile(member, io.BytesIO(text.encode()))
    return file.getvalue()


XML = "".join(f"<c>\n{''.join(in_xml(*each) for each in ad.items())}</c>\n" for ad in ADS)
XML = f'<?xml version="1.0"?>\n<!DOCTYPE classads SYSTEM "classads.dtd">\n<classads>\n{XML}</classads>\n'
SAVED = {
    "long": LONG,
    "long:new": NEW,
    "json": json.dumps(ADS, indent=2),
    "jsonl": "".join(json.dumps(ad) + "\n" for ad in ADS),
    "xml": XML,
    "af:ln": lines(LABELLED, "\n", "\n\n"),
    "af:lt": lines(LABELLED, "\t"),
    "af:h": lines([COLUMNS, *ROWS], "  "),
    "af:ht": lines([COLUMNS, *ROWS], "\t"),
}


@pytest.fixture
def holds(htmedic, tmp_path):
    def run(content, *words):
        (tmp_path / "ads").write_bytes(content)
        return htmedic("holds", "--ads", "ads", *words)

    return run


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("latin-1", "replace"),
        lambda text: f"\n-- Schedd: ap.example : <192.0.2.1:9618>\n{text}".encode(),
        lambda text: f"[alice@ap ~]$ condor_q -all -held -af ClusterId\n{text}\n[alice@ap ~]$ ".encode(),
        lambda text: ("\n" * 200_000 + text).encode(),  # which would take minutes, were the work quadratic
        lambda text: gzip.compress(text.encode()),
        lambda text: bz2.compress(text.encode()),
        lambda text: lzma.compress(text.encode("utf-16")),
        lambda text: text.replace(" ", "\xa0").replace("Hold", "\x1b[01;31m\x1b[KHold\x1b[m\x1b[K").encode(),
    ],
)
def test_a_dump_as_people_save_it(holds, text, save):
    done = holds(save(text), "--json")
    assert {key: job["cause"] for key, job in json.loads(done.stdout)["jobs"].items()} == CAUSES
    assert done.stderr == ""


def test_each_group_says_how_many_whose_what_htmedic_will_do_and_what_to_change(holds):
    shown = " ".join(holds(LONG.encode()).stdout.split())
    for part in ("4 held jobs, 2 problems", "3 jobs memory", "owners alice", "raise", "request_memory"):
        assert part in shown


def test_a_reason_cannot_drive_the_terminal(holds):
    shown = holds(json.dumps([ADS[3] | {"HoldReason": "\x1b[2J[bold]x"}]).encode(), "--full").stdout
    assert "\x1b" not in shown and "[bold]x" in shown


def test_what_cannot_be_read_is_named(holds):
    assert "holds no job ads" in holds(b"Dear colleague,\n").stderr
    assert "cut short" in holds(json.dumps(ADS).encode()[:-20]).stderr
    assert "ads:1: skipped 1 line" in holds(b"garbage\n" + LONG.encode()).stderr
    assert holds(b"").stdout == "0 held jobs\n"


@pytest.mark.parametrize("name", ["af-unquoted.txt", "dump.xml", "hold-table.txt"])
def test_a_reason_is_read_whole_in_every_form(holds, name):
    job = json.loads(holds((DUMPS / name).read_bytes(), "--json").stdout)["jobs"]["1.0"]
    assert job["cause"] == "memory"
    assert job["reason"].startswith("Error from slot1@") and job["reason"].endswith("usage: 2100 megabytes.")


def test_a_table_with_no_codes_says_that_it_is_judged_by_text_alone(holds):
    assert "from the text alone" in holds((DUMPS / "hold-table.txt").read_bytes()).stderr


def test_a_table_with_codes_gives_them():
    table = " ID  OWNER  HELD_SINCE CODE/SUB HOLD_REASON\n 7.1000 bob  1/2  09:00   13/2   No such file\n"
    ((_, job), (_, other)), _ = read_saved_ads(f"{table} 8.0  bob  1/2  09:00   15  on hold\n".encode(), "ads")
    assert (other.ad.hold_code, other.ad.reason) == (15, "on hold")
    assert (job.ad.local_id, job.ad.hold_code, job.ad.hold_subcode, job.ad.reason) == ((7, 1000), 13, 2, "No such file")


@pytest.mark.parametrize("form", SAVED)
def test_a_banner_names_the_schedd_of_the_ads_below_it(form):
    saved = "".join(f"\n-- Schedd: {name} : <192.0.2.1:9618?... @ 12/01/26\n{SAVED[form]}" for name in ("ap1", "ap2"))
    saved += "\n-- Failed to fetch ads from: <192.0.2.3:9618> : ap3\n"
    jobs, warnings = read_saved_ads(saved.encode(), "ads")
    assert [schedd for schedd, _ in jobs] == ["ap1"] * 5 + ["ap2"] * 5
    assert warnings == ["ads lacks the jobs of ap3, which condor_q could not reach"]


def test_expressions_in_a_whole_ad_do_not_make_it_pass_for_af():
    saved = 'ClusterId = 1\nProcId = 0\nOwner = "bob"\nHoldReason = strcat("a", "b")\nPick = 1 + [ x = 1 ].x\n'
    ((_, job),), _ = read_saved_ads(saved.encode(), "ads", ["Pick == 2"])
    assert (job.ad.reason, job.conditions) == ("ab", (("Pick == 2", True),))


def test_a_repeated_id_is_one_job_only_if_it_names_one_schedd():
    jobs, (warning,) = read_saved_ads((LONG * 2).encode(), "ads")
    assert len({(schedd, job.ad.local_id) for schedd, job in jobs}) == 10 and "other schedds" in warning
    twice = [ADS[0] | {"GlobalJobId": "ap1#12.0#1", "JobStatus": status} for status in (5, 1)]
    ((_, job),), (warning,) = read_saved_ads(json.dumps(twice).encode(), "ads")
    assert job.ad.status == 1 and "come again" in warning


@pytest.mark.parametrize("form", [form for form in SAVED if form not in ("long", "af:ln", "af:lt")])
def test_a_file_that_is_cut_inside_a_reason_gives_the_ads_before_it_and_says_so(form):
    saved = SAVED[form][: SAVED[form].index("n2.example")]
    jobs, warnings = read_saved_ads(saved.encode(), "ads")
    assert [job.ad.proc for _, job in jobs] == [0, 1] and "cut short" in warnings[0]


@pytest.mark.parametrize("form", ["long", "af:ln", "af:lt"])
def test_a_last_ad_with_no_closing_mark_is_kept_with_a_warning_if_it_looks_cut(form):
    jobs, warnings = read_saved_ads(SAVED[form][: SAVED[form].index("n2.example")].encode(), "ads")
    assert [job.ad.proc for _, job in jobs] == [0, 1, 2]
    assert "ads may be cut short, so its last job may lack attributes" in warnings


@pytest.mark.parametrize("extra", ["RequestMemory = 5\n", "CommittedSlotTime = 0\n"])
def test_a_last_ad_may_lack_what_the_others_have_and_its_blank_line(extra):
    ad = 'ClusterId = 1\nProcId = {}\nHoldReason = "x"\nHoldReasonCode = 3\n'
    jobs, (warning,) = read_saved_ads(f"{ad.format(0)}{extra}\n{ad.format(1)}".encode(), "ads")
    assert [job.ad.proc for _, job in jobs] == [0, 1] and "may be cut short" in warning


def test_json_that_is_cut_anywhere_gives_the_whole_ads_and_says_so():
    first, second = json.dumps(ADS[0]), json.dumps(ADS[3] | {"A": [True, None, -1.5e30, {"B": '}"'}]})
    for length in range(len(second)):
        jobs, (warning,) = read_saved_ads(f"[{first},{second[:length]}".encode(), "ads")
        assert len(jobs) == 1 and "is cut short" in warning


@pytest.mark.parametrize("empty", ["[]", "[],", "[ ] []", "[\n]\n"])
def test_a_schedds_empty_list_may_come_first(empty):
    jobs, warnings = read_saved_ads((empty + json.dumps(ADS)).encode(), "ads")
    assert (len(jobs), warnings) == (5, [])


@pytest.mark.parametrize(
    ("form", "owner", "nested"),
    [
        ("json", '"Owner"', '"A": ' + '{"A": ' * 600 + "1" + "}" * 600 + ", "),
        ("long:new", "Owner", "A = " + "[A = " * 40 + "1" + "]" * 40 + "; "),
        ("xml", '<a n="Owner">', '<a n="A"><c>' * 5000 + "</c></a>" * 5000),
    ],
    ids=["json", "long:new", "xml"],
)
def test_a_deeply_nested_value_costs_no_job(form, owner, nested):
    jobs, warnings = read_saved_ads(SAVED[form].replace(owner, nested + owner, 1).encode(), "ads")
    assert (len(jobs), warnings) == (5, [])


@pytest.mark.parametrize(
    ("start", "repeated"), [('a = "', '\\"'), ("<c></c>\n", "<!\n"), ("[a = 1]\n[", " "), ("", "[]\n")]
)
def test_the_time_to_refuse_a_file_grows_with_its_size_and_no_faster(start, repeated):
    began = time.process_time()
    with pytest.raises(HtmedicError, match="holds no job ads"):
        read_saved_ads(f"{start}{repeated * 100_000}!\n\n".encode(), "ads")
    assert time.process_time() - began < 5


def test_files_that_were_joined_with_their_byte_order_marks_lose_no_job():
    parts = [f"ClusterId = {n}\nProcId = 0\nHoldReasonCode = 1\n".encode("utf-8-sig") for n in (1, 2)]
    assert [job.ad.cluster for _, job in read_saved_ads(b"".join(parts), "ads")[0]] == [1, 2]


def test_finished_jobs_that_may_be_from_condor_q_are_read_with_a_warning(holds):
    done = holds(b"ClusterId = 1\nProcId = 0\nJobStatus = 4\n\n", "--json")
    assert json.loads(done.stdout)["total"] == 0
    assert "ads: has only 1 finished job, as from condor_history; for what is held now, save" in done.stderr


def test_a_whole_ad_of_a_finished_job_is_refused_unless_condor_q_has_stamped_it():
    whole = "ClusterId = 1\nProcId = 0\nJobStatus = 4\nCommittedSlotTime = 0\n"
    whole += "".join(f"Other{n} = 0\n" for n in range(60))
    jobs, warnings = read_saved_ads(f"{whole}ServerTime = 1\n\n".encode(), "ads")
    assert (len(jobs), warnings) == (1, [])
    with pytest.raises(HtmedicError) as refusal:
        read_saved_ads(f"{whole}\n".encode(), "ads")
    assert str(refusal.value) == (
        "ads has only 1 finished job, as from condor_history, which does not say what is held now; "
        "save the output of condor_q -all -held -long"
    )


def test_a_held_job_with_no_reason_or_code_is_listed_with_one_warning(holds):
    done = holds(b"ClusterId = 1\nProcId = 0\nJobStatus = 5\n", "--json")
    assert json.loads(done.stdout)["jobs"]["1.0"]["cause"] == "unknown"
    assert "no HoldReason or HoldReasonCode for 1 job" in done.stderr and "alone" not in done.stderr


@pytest.mark.parametrize("form", SAVED)
def test_a_last_line_with_no_end_is_doubted_only_where_text_has_no_quotes(form):
    jobs, warnings = read_saved_ads(SAVED[form].rstrip().encode(), "ads")
    assert len(jobs) == 5
    assert warnings == ["ads: the last line has no end, so its job may be cut short"] * form.startswith("af")


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_a_compressed_file_that_is_cut_or_damaged_is_refused(compress):
    packed = compress(LONG.encode())
    for content in (packed[:-30], packed[:60] + b"damage" + packed[66:]):
        with pytest.raises(HtmedicError, match="cut short or damaged"):
            read_saved_ads(content, "ads")


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (zipped(LONG), "my ads", "my ads is a zip archive; run unzip -p 'my ads'"),
        (tarred(LONG), "ads", "ads is a tar archive; run tar -xOf ads"),
        (b"\x28\xb5\x2f\xfd....", "-", "- is compressed with zstd; run zstd -dc FILE"),
    ],
    ids=["zip", "tar", "zstd"],
)
def test_an_archive_is_refused_with_the_pipe_that_reads_it(content, name, message):
    with pytest.raises(HtmedicError) as refusal:
        read_saved_ads(content, name)
    assert str(refusal.value) == f"{message} | htmedic holds --ads -"


@pytest.mark.parametrize(
    "saved",
    [
        '{"ClusterId": 1, "ProcId": 0, "HoldReason": "x", "Stats": [{"Tries": 2}], "Next": "\\/Expr(1 + 2)\\/"}',
        '[ ClusterId = 1; ProcId = 0; HoldReason = "]"; Stats = { [ Tries = 2 ] }; Next = 1 + 2 ]',
        f"<c>{in_xml('ClusterId', 1)}{in_xml('ProcId', 0)}{in_xml('HoldReason', 'x')}"
        f'<a n="Stats"><l><c>{in_xml("Tries", 2)}</c></l></a><a n="Next"><e>1 + 2</e></a></c>',
    ],
)
def test_nested_ads_and_expressions_are_kept(saved):
    condition = "Stats[0].Tries == 2 && Next == 3"
    ((_, job),), _ = read_saved_ads(saved.encode(), "ads", [condition])
    assert job.conditions == ((condition, True),)


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (lines(ROWS, " "), "columns with no names"),
        (lines(LABELLED, " "), "-af:l"),
        (lines(LABELLED, ", "), "-af:l"),
        ("ID JobBatchName HoldReason\n1.0 my batch Some reason\n", "JobBatchName cannot be told from HoldReason"),
        ("OWNER BATCH_NAME  SUBMITTED  DONE  RUN  IDLE  HOLD  TOTAL JOB_IDS\n", "table of condor_q"),
        (" ID  OWNER  SUBMITTED  RUN_TIME  ST COMPLETED  CMD\n", "table of condor_history"),
        ('ClusterId = 1\nProcId = 0\nJobStatus = 3\nLastHoldReason = "x"\n*** Offset = 0\n', "condor_history"),
        ("ClusterId = 1\nProcId = 0\nJobStatus = 2\nEpochWriteDate = 1\n", "condor_history -epochs"),
        ('HoldReason = "x"\nHoldReasonCode = 3\n', "ClusterId and ProcId"),
        ('MyType = "Machine"\nName = "slot1@n1"\n', "condor_status"),
        ("000 (001.000.000) 2026-01-01 00:00:00 Job submitted from host: <192.0.2.1>\n...\n", "event log"),
        ("-- Failed to fetch ads from: <192.0.2.1:9618> : ap1\nCEDAR:6001:Failed to connect\n", "could not reach ap1"),
        ('[\n{"ClusterId": 1,, }]', "line 2 that is not valid JSON"),
        (lines([COLUMNS, *ROWS], ", "), "commas between its columns"),
        ("Error: unrecognized argument -jsonl\nUsage: condor_q\n", "unrecognized argument -jsonl"),
        ("001.000:  Job is held.\n\nHold reason: x\n", "-analyze"),
        ("ClusterId ProcId HoldReason\nsome other words\n", "line 2 does not fit"),
        (XML[:120], "cut short"),
        ("Disk use is at 120%\n", "holds no job ads"),
    ],
)
def test_a_file_that_cannot_answer_is_refused_with_the_cause_and_a_better_command(saved, cause):
    with pytest.raises(HtmedicError, match="condor_q -all -held -long") as refusal:
        read_saved_ads(saved.encode(), "ads")
    assert cause in str(refusal.value)
