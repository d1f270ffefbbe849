"""Whatever a job, its files or a site's configuration say, it is understood or left, with no traceback and no hang."""

import json
import re
from pathlib import Path

from htmedic.control.receiving import MAX_EVENT_TEXT
from htmedic.diagnosis import holds
from htmedic.diagnosis.dagman_out import add_post_results, read_report
from htmedic.diagnosis.expressions.holding import quoted_clause, true_clause
from htmedic.diagnosis.expressions.kinds import default_of, in_its_unit, kinds_of
from htmedic.diagnosis.expressions.releasing import coming_release
from htmedic.diagnosis.expressions.syntax import BINDINGS_FAULTS
from htmedic.diagnosis.hold_groups import fold_reason
from htmedic.diagnosis.last_words import last_words
from htmedic.pool.holds import Hold
from htmedic.schedd.submit_file import read_submit_file
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.text import decode
from tests.cli.test_submit_files import SAMPLE
from tests.controller.test_dags import BEGINS, DAG, G_FAILS, explained, log_of, table
from tests.controller.test_policy_expressions import RAN, held, quoting
from tests.controller.test_reasons import REAL
from tests.fuzz.mutation import fuzz_bytes
from tests.support.sites import UNIVERSITY, site

EXPRESSIONS = [
    f"JobStatus == 2 && {RAN} > (MaxRuntime ?: 600) * 1.5",
    "(MemoryUsage > 2 * RequestMemory || DiskUsage / 1024 > 20000) && !(NumJobStarts >= 10)",
    f'ifThenElse(Owner is "a", {RAN} > min({{MaxRuntime, 7200}}), ResidentSetSize > 1024 * MaxRuntime)',
    "HoldReasonCode == 3 && NumHolds < 5 && time() - EnteredCurrentStatus > 60 * pow(2, NumHolds)",
]
USAGE = "MaxRuntime = 1000; MemoryUsage = 5000; ResidentSetSize = 5000000; DiskUsage = 9; HoldReasonSubCode = 1001"
DAG_LOG = [
    log_of(
        BEGINS,
        "Running PRE script of Node A...",
        "PRE Script of node A failed with status 2",
        "Submitting HTCondor Node G job(s)...",
        "Event: ULOG_SUBMIT for HTCondor Node G (8.0.0) {01/01/27 05:00:00}",
        G_FAILS,
        "Retrying node G (retry #1 of 2)...",
        "Running POST script of Node G...",
        "POST Script of node G failed with status 1",
        "Of 2 nodes total:",
        table(failed=2),
        "Writing Rescue DAG to a.dag.rescue001...",
        "**** condor_dagman (condor_DAGMAN) pid 12 EXITING WITH STATUS 1",
    ),
    log_of(G_FAILS, table(failed=1))
    + "016 (009.000.000) 2027-01-01 05:00:00 POST Script terminated.\n"
    + "\t(1) Normal termination (return value 1)\n    DAG Node: H\n...\n",
]
SUBMIT = """n = 2
if defined n
  +Big = $INT(n) * 512
endif
executable = fit
request_memory = MY.Big + 1
include ifexist : more.sub
queue $(n) a, b in [0:3:1] (x, y)
"""


def test_a_real_reason_that_is_bent():
    def attempt(data):
        reason = decode(data)[:MAX_EVENT_TEXT]
        found = [holds.classify(Hold(code, 2, reason)) for code in (None, 13, 26, 35)]
        figures = holds.stated_usage_mb(reason), holds.stated_limit_mb(reason), holds.stated_duration_s(reason)
        assert all(each is None or 0 <= each < 1 << 62 for each in figures)
        json.dumps([found, holds.classify_removal(reason), fold_reason(reason)], allow_nan=False)
        return found[0].cause != "unknown"

    fuzz_bytes(attempt, [each["reason"] for each in REAL if each["reason"]], 100)


def test_a_bent_expression_of_a_job():
    def attempt(data):
        source = decode(data)
        found = [quoted_clause(quoting(source))]
        try:
            ad = held(f"{USAGE}; PeriodicHold = {source}; PeriodicRelease = {source}", code=3)
        except BINDINGS_FAULTS:
            return False
        json.dumps([*found, true_clause(ad), coming_release(ad)], allow_nan=False)
        return any(found)

    fuzz_bytes(attempt, EXPRESSIONS, 500)


def test_a_bent_configuration_of_a_site():
    def attempt(data):
        policy, ad = site(decode(data)), held(USAGE, reason="Job exceeded its wall time limit of 1000 seconds.")
        kinds = [kind for each in (*policy.holds, *policy.removals) for kind in kinds_of(each)]
        limits = [(default_of(kind), in_its_unit(kind, 5000)) for kind in kinds if kind.topic.attribute]
        json.dumps([limits, policy.attributes, true_clause(ad, policy), coming_release(ad, policy)], allow_nan=False)
        return limits

    university = "".join(re.findall(r"SYSTEM_.*\n", UNIVERSITY)[:4])
    others = [
        f"SYSTEM_MAX_RELEASES = 3\nSYSTEM_PERIODIC_HOLD = {each}\nSYSTEM_PERIODIC_RELEASE = {EXPRESSIONS[-1]}\n"
        for each in EXPRESSIONS[:-1]
    ]
    fuzz_bytes(attempt, [university, *others], 400)


def test_a_bent_stderr():
    def attempt(data):
        words = last_words(decode(data[-65536:]), 1, None)
        json.dumps(words.meaning, allow_nan=False)
        return words.meaning

    seeds = re.split(r"^== .*\n", (Path(__file__).parents[1] / "why/last_words.txt").read_text(), flags=re.MULTILINE)
    fuzz_bytes(attempt, seeds, 500)


def test_a_bent_log_of_a_dag():
    def attempt(data):
        report = read_report(decode(data), 1_798_779_600, DAG)
        add_post_results(report, decode(data), DAG.cluster)
        return explained(report) and report.counts

    fuzz_bytes(attempt, DAG_LOG, 500)


def test_a_bent_submit_file(tmp_path, monkeypatch):
    """Few rounds, as each takes a process."""
    monkeypatch.setenv("CONDOR_CONFIG", "/dev/null")
    monkeypatch.chdir(tmp_path)

    def attempt(data):
        Path("job.sub").write_bytes(data)
        try:
            return read_submit_file(Path("job.sub")).jobs
        except HtmedicError as refusal:
            assert "job.sub" in str(refusal) and "does not get through" not in str(refusal)
            return False

    fuzz_bytes(attempt, [SAMPLE, SUBMIT], 8)
