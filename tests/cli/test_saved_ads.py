"""`htmedic holds --ads`."""

import json

import pytest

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


@pytest.fixture
def holds(htmedic, tmp_path):
    def run(content, *words):
        (tmp_path / "ads").write_bytes(content)
        return htmedic("holds", "--ads", "ads", *words)

    return run


@pytest.mark.parametrize("text", [LONG, json.dumps(ADS, indent=2)], ids=["long", "json"])
@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: text.rstrip().replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("latin-1", "replace"),
        lambda text: f"\n-- Schedd: ap.example : <192.0.2.1:9618>\n{text}".encode(),
        lambda text: ("\n" * 1_000_000 + text).encode(),  # which would take hours, were the work quadratic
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
