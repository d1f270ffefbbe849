"""What a digest says, and when one is due."""

import re
from contextlib import closing

import pytest

from htmedic.pool.ads import IDLE
from htmedic.views.advice import advise
from htmedic.views.holds import holds
from htmedic.views.why import why
from tests.mail.conftest import Mailed
from tests.support.busy_pool import BusyPool, Program
from tests.support.virtual_pool import HOUR, MINUTE, local_id

acting = pytest.mark.parametrize("mail", [True], indirect=True, ids=["acting"])
ALICE = 'Owner = "alice"'


def test_like_holds_are_one_paragraph_that_agrees_with_why_and_holds(mail):
    pool = mail.turn_on().pool
    for job in pool.submit(f'{ALICE}; RequestMemory = 1024; JobBatchName = "scan"', count=30):
        pool.kill_for_memory(job)
    (digest,) = mail.gathered()

    answer, (group,) = why(pool.controller.reader, "1.0"), holds(pool.controller.reader).groups
    assert (digest.recipients, digest["Subject"]) == (["alice@pool.example"], "[htmedic] 30 jobs held")
    assert digest.text.count("held (memory)") == 1
    assert answer.explanation.cause in digest.words
    assert next(iter(group.plans)) in digest.words
    assert f"\n    request_memory = {advise(pool.controller.reader, '1').guess_memory_mb} MB\n" in digest.text
    assert "-constraint '(ClusterId == 1 && (ProcId >= 0 && ProcId <= 29))' RequestMemory 2048\n" in digest.text
    assert digest.get_content_type() == "text/plain"


@acting
def test_it_tells_what_a_rule_did_what_came_of_it_and_the_line_to_change(mail):
    pool = mail.turn_on().pool
    first, second = (pool.held_for_memory(attributes=ALICE) for _ in range(2))
    pool.tend(10)
    pool.schedd.finish(pool.start(first), 0)
    (digest,) = mail.gathered()

    assert digest["Subject"] == "[htmedic] 2 jobs repaired"
    assert "2 jobs that had been held (memory)" in digest.words
    assert "raised its request and released it" in digest.words
    assert "What came of it: 1 completed, 1 still waiting." in digest.words
    assert f"    request_memory = {second['RequestMemory']} MB" in digest.text

    pool.schedd.finish(pool.start(second), 0)
    assert not mail.gathered(7 * HOUR)
    mail.held()
    (later,) = mail.gathered()
    assert "What came of it: 1 completed." in later.words.partition("What came of earlier repairs")[2]


def test_what_an_operator_did_by_hand_is_told_and_what_the_owner_did_is_not(mail):
    pool = mail.turn_on().pool
    (theirs,), (own,) = pool.submit(ALICE), pool.submit('Owner = "bob"')
    pool.tend()
    pool.by_hand("hold", theirs)
    bob = "bob@pool.example"
    pool.controller.apply(pool.controller.preview("hold", bob, ids=["{}.{}".format(*local_id(own))]), bob)
    (digest,) = mail.gathered()

    assert digest.recipients == ["alice@pool.example"]
    assert "by hand" in digest.words
    assert "operator held it" in digest.words


@pytest.mark.parametrize(
    ("code", "reason", "is_news"),
    [
        (1, "via condor_hold (by user alice)", False),
        (1, "via condor_hold (by user alice@pool.example)", False),
        (15, "submitted on hold at user's request", False),
        (16, "Spooling input data files", False),
        (1, "via condor_hold (by user root)", True),
        (1, "via condor_hold (by user alice@other.example)", True),
    ],
)
def test_an_owners_own_holds_are_no_news(mail, code, reason, is_news):
    mail.turn_on().pool.held(code, 0, reason, ALICE)
    assert len(mail.gathered()) == is_news


def test_a_crash_is_news_and_a_programs_own_exit_status_is_not(mail):
    pool = mail.turn_on().pool
    pool.schedd.finish(pool.start(*pool.submit(ALICE)), 1)
    pool.schedd.finish(pool.start(*pool.submit('Owner = "bob"')), 127)
    (digest,) = mail.gathered()
    assert (digest.recipients, digest["Subject"]) == (["bob@pool.example"], "[htmedic] 1 job failed")


def test_holds_that_keep_arriving_are_gathered_but_not_for_ever(mail):
    mail.turn_on()
    sent = []
    for _ in range(14):
        mail.held()
        sent.append(mail.round(5 * MINUTE))
    assert [len(each) for each in sent] == [0] * 12 + [1, 0]
    assert sent[12][0]["Subject"] == "[htmedic] 13 jobs held"


def test_the_same_holds_are_told_once_and_new_ones_wait_for_the_interval(mail):
    job = mail.turn_on().held()
    assert len(mail.gathered()) == 1
    mail.held()
    assert not mail.gathered()
    (second,) = mail.gathered(6 * HOUR)
    assert second["Subject"] == "[htmedic] 1 job held"
    assert "Still held from before: 1 job" in second.words

    mail.pool.restart()
    mail.restart()
    assert not [each for _ in range(5) for each in mail.gathered(48 * HOUR)]
    mail.pool.by_hand("release", job)
    mail.pool.schedd.hold(mail.pool.start(job), 13, 2, "Transfer input files failure: No such file or directory")
    assert "1 job held" in mail.gathered()[0]["Subject"]


@acting
def test_turning_it_on_mails_no_history(mail):
    mail.held()
    mail.pool.held_for_memory(attributes=ALICE)
    mail.pool.tend(10)
    mail.pool.tend(10)
    assert not mail.turn_on().gathered()


def test_many_unlike_holds_with_long_reasons_make_a_short_mail(mail):
    mail.turn_on()
    for first in "abcde":
        for second in "abcdef":
            mail.held(
                attributes=f'JobBatchName = "{first * 3000}{second}"', reason=f"{first}x{second} went wrong " * 400
            )
    (digest,) = mail.gathered()
    assert "And 22 jobs with other problems" in digest.words
    assert len(digest.raw) < 16_000


def test_a_jobs_text_is_only_ever_quoted(mail):
    pool = mail.turn_on().pool
    job = pool.start(*pool.submit(f"{ALICE}; RequestMemory = 1024"))
    job["JobBatchName"] = "x\r\nBcc: MARK@pool.example\r\n\r\n    request_MARK = 1"
    reason = "over é\r\n.\r\nRCPT TO:<MARK@pool.example>\n    condor_rm MARK \x1b[2J\u202e <b>MARK</b> https://MARK.example/ "
    pool.schedd.hold_for_memory(job)
    job["HoldReason"] += reason + "MARK " * 30
    (digest,) = mail.gathered(20 * MINUTE)

    marked = [line for line in digest.text.splitlines() if "MARK" in line]
    assert len(marked) >= 3
    assert all(line.startswith("  > ") and line.isprintable() and "://" not in line for line in marked)
    assert digest.recipients == ["alice@pool.example"]
    assert b"MARK" not in digest.raw.partition(b"\r\n\r\n")[0]
    assert digest.raw.isascii()


def test_no_sentence_or_command_carries_a_jobs_link_and_the_sites_own_stays(mail):
    pool = mail.turn_on(contact="Ask at https://help.pool.example").pool
    pool.submit(f'{ALICE}; Requirements = TARGET.Machine == "https://MARK.example"')
    pool.submit(f'{ALICE}; Requirements = TARGET.Machine == "x" && TARGET.Name != "https://MARK.example"; Cmd = "b"')
    mail.held(reason="see WWW.MARK.example or mailto:MARK@far.example")
    pool.tend(15 * MINUTE)
    (digest,) = mail.gathered(15 * MINUTE)

    assert 'TARGET.Machine == "https[:]//MARK.example", and no slot has that' in digest.words
    assert not re.search(r"(://|WWW\.|mailto:)MARK", digest.text)
    assert digest.text.endswith("\nAsk at https://help.pool.example\n")


def test_submit_lines_name_only_the_jobs_that_need_them(mail):
    pool = mail.turn_on().pool
    for _ in range(2):
        mail.held()
    pool.submit(f'{ALICE}; Requirements = TARGET.Machine == "gone.example"')
    pool.kill_for_memory(*pool.submit(ALICE))
    pool.tend(15 * MINUTE)
    (digest,) = mail.gathered(15 * MINUTE)

    paragraphs = re.findall(r"For (.*), of the batch or program:\n.*\n.*\n((?:    .*\n)+)", digest.text)
    assert {jobs: re.findall(r"^ +(\w+) =", lines, re.MULTILINE) for jobs, lines in paragraphs} == {
        "1 job in cluster 3": ["requirements"],
        "1 job in cluster 4": ["request_memory"],
    }


@acting
def test_each_job_counts_once_and_one_that_is_held_again_is_not_repaired(mail):
    pool = mail.turn_on().pool
    cured, hungry = map(pool.kill_for_memory, pool.submit(f"{ALICE}; RequestMemory = 1024", count=2))
    pool.tend(10)
    pool.schedd.finish(pool.start(cured), 0)
    while hungry["JobStatus"] == IDLE:
        pool.kill_for_memory(hungry)
        pool.tend(15 * MINUTE)
    (digest,) = mail.gathered()

    assert digest["Subject"] == "[htmedic] 1 job held, 1 job repaired"
    assert "What came of it: 1 completed, 1 held again." in digest.words


def test_news_outlasts_a_long_interval(mail):
    mail.turn_on(interval="14d").held()
    assert len(mail.gathered()) == 1
    mail.held()
    assert not mail.gathered()
    assert [each["Subject"] for each in mail.gathered(14 * 24 * HOUR)] == ["[htmedic] 1 job held"]
    assert not mail.gathered(15 * 24 * HOUR)


def test_a_job_with_the_same_id_and_submit_time_on_another_schedd_is_news(mail):
    mail.turn_on(email_domain="pool.example").held()
    assert len(mail.gathered()) == 1
    db = mail.pool.controller.db
    columns = [name for (name,) in db.execute("SELECT name FROM pragma_table_info('jobs')")]
    twin = ", ".join({"schedd": "'twin.example'", "serial": "1000"}.get(name, name) for name in columns)
    db.execute(f"INSERT INTO jobs ({', '.join(columns)}) SELECT {twin} FROM jobs")
    (digest,) = mail.gathered(7 * HOUR)
    assert "twin.example#1.0" in digest.text


def test_twins_that_were_held_at_different_times_are_each_told_once_across_a_restart(mail):
    mail.turn_on(email_domain="pool.example").held()
    mail.pool.tend(5)
    db = mail.pool.controller.db
    columns = [name for (name,) in db.execute("SELECT name FROM pragma_table_info('jobs')")]
    other = {"schedd": "'twin.example'", "serial": "1000", "since": "since + 4"}
    db.execute(
        f"INSERT INTO jobs ({', '.join(columns)}) SELECT {', '.join(map(other.get, columns, columns))} FROM jobs"
    )
    assert [each["Subject"] for each in mail.gathered()] == ["[htmedic] 2 jobs held"]
    mail.restart()
    assert not mail.gathered(7 * HOUR)


@pytest.mark.parametrize("needs_mb", [(200, 161, 303, 290, 250, 300), (140, 150, 250, 145)])
def test_the_line_for_measured_jobs_is_the_one_that_advise_gives(server, tmp_path, needs_mb):
    with BusyPool(state_dir=tmp_path) as pool, closing(Mailed(pool, server, tmp_path)) as mail:
        mail.turn_on()
        programs = [Program(memory_mb=lambda age_s, mb=mb: min(mb, 5 * age_s)) for mb in needs_mb]
        pool.submit(programs, 128, JobBatchName="tight", Cmd="/home/alice/fit")
        pool.drain()
        (digest,) = mail.gathered()
        advice = advise(pool.controller.reader, batch="tight")
    assert advice.request_memory_mb >= max(needs_mb)
    assert f"Next time, write:\n    {advice.lines[0]}\n" in digest.text


def held_for_files(mail, names):
    jobs = mail.turn_on().pool.submit(ALICE, count=len(names))
    for job, name in reversed(list(zip(jobs, names, strict=True))):
        reason = f"Transfer input files failure: reading from file /home/{name}: (errno 2) No such file or directory"
        mail.pool.schedd.hold(mail.pool.start(job), 13, 2, reason)
    return jobs


@pytest.mark.parametrize("names", [["in_0.dat", "in_1.dat", "in_2.dat"], ["in.dat"] * 3])
def test_the_reason_that_is_quoted_is_the_examples_own(mail, names):
    jobs = held_for_files(mail, names)
    jobs[0]["RequestCpus"] = 2  # so the first job is not the commonest kind
    (digest,) = mail.gathered(20 * MINUTE)
    (proc,) = re.findall(r"For example, \S+#1\.(\d)", digest.words)
    assert proc != "0"
    assert re.findall(r"/home/(\S+):", digest.text) == [names[int(proc)]]
    assert ("reasons differ" in digest.words) == (len(set(names)) > 1)
    (group,) = holds(mail.pool.controller.reader).groups
    assert f"\n    htmedic release --owner alice --group {group.group}\n" in digest.text


def test_releases_can_be_pasted_and_one_covers_all_the_like_holds(mail):
    held_for_files(mail, ["in.dat"] * 8)
    (digest,) = mail.gathered()
    assert re.findall(r"(?m)^(.*)condor_release -name \S+ (.*)$", digest.text) == [
        ("    ", "1.0"),
        ("    ", "-constraint '(ClusterId == 1 && (ProcId >= 0 && ProcId <= 7))'"),
    ]


def test_a_caution_is_not_quoted_as_a_jobs_text(mail):
    pool = mail.turn_on().pool
    pool.submit(f"{ALICE}; RequestMemory = 900000000; Requirements = TARGET.Memory >= RequestMemory", count=2)
    pool.tend(15 * MINUTE)
    (digest,) = mail.gathered(15 * MINUTE)
    cautions = why(pool.controller.reader, "1.0").explanation.cautions
    own_words = " ".join(" ".join(line for line in digest.text.splitlines() if not line.startswith("  >")).split())
    assert cautions
    assert all(each in own_words for each in cautions)


def test_a_programs_own_exit_status_goes_once_with_the_next_digest(mail):
    pool = mail.turn_on().pool
    for job in pool.submit(ALICE, count=2):
        pool.schedd.finish(pool.start(job), 3)
    assert not mail.gathered()
    mail.held()
    (digest,) = mail.gathered()
    assert digest["Subject"] == "[htmedic] 2 jobs failed, 1 job held"
    assert "2 jobs failed (program_error)" in digest.words
    assert why(pool.controller.reader, "1.0").explanation.cause in digest.words
    mail.held()
    assert "failed" not in mail.gathered(7 * HOUR)[0]["Subject"]


@acting
def test_no_guess_is_a_size_that_a_job_has_outgrown(mail):
    pool = mail.turn_on().pool
    hungry, *_ = map(pool.kill_for_memory, pool.submit(f"{ALICE}; RequestMemory = 1024", count=8))
    pool.tend(10)
    while hungry["JobStatus"] == IDLE:
        pool.kill_for_memory(hungry)
        pool.tend(15 * MINUTE)
    (digest,) = mail.gathered()

    guess_mb = 2 * hungry.eval("RequestMemory")
    assert [advise(pool.controller.reader, id).guess_memory_mb for id in ("1.0", "1")] == [guess_mb] * 2
    assert f"    request_memory = {guess_mb} MB\n" in digest.text


def test_each_cause_of_failure_has_a_paragraph_in_the_words_of_why(mail):
    pool = mail.turn_on().pool
    for code in (127, 127, 139):
        pool.schedd.finish(pool.start(*pool.submit(ALICE)), code)
    (digest,) = mail.gathered()
    for id, jobs in (("1.0", "2 jobs"), ("3.0", "1 job")):
        found = why(pool.controller.reader, id).explanation
        assert f"{jobs} failed ({found.problem})" in digest.words
        assert found.cause in digest.words
