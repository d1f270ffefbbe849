"""What operators are told, and when. The sending itself is stood in for; test_receivers.py has that."""

import re
from types import SimpleNamespace

import pytest

from htmedic.control import gathering, receivers
from htmedic.control.errands import ErrandFailure
from htmedic.pool.ads import HELD, IDLE
from htmedic.simulator.schedd import USER_DOMAIN
from htmedic.store.database import write_meta
from htmedic.views.jobs import jobs as jobs_view
from htmedic.views.wording.notices import inert
from tests.support.policies import rule
from tests.support.virtual_pool import HOUR, MINUTE

HOOK, CHAT = "http://127.0.0.1:9/hook", "mmost://127.0.0.1:9/token"
ONE, BOTH = f'[notify]\nurl = "{HOOK}"\n', f'[notify]\nurl = "{HOOK}"\napprise = "{CHAT}"\n'
TELL = rule(name="tell", action="notify", cause=["memory", "permanent"])
DOWN, HUNG = ErrandFailure("answered 503"), "hung"


@pytest.fixture
def outside(monkeypatch):
    """`answers` says how each URL behaves, and `taken` has its messages."""
    world = SimpleNamespace(answers={}, taken={HOOK: [], CHAT: []})

    def send(receiver, message):
        answer = world.answers.get(receiver.url)
        if answer is None:
            world.taken[receiver.url].append(message)
        return SimpleNamespace(failure=answer, has_ended=lambda: answer != HUNG, stop=lambda: None)

    monkeypatch.setattr(receivers.NoticeReceiver, "send", send)
    return world


def hold(pool, owner="alice", domain=USER_DOMAIN):
    return pool.held_for_memory(attributes=f'Owner = "{owner}"; User = "{owner}@{domain}"')


def wait(pool, seconds):
    pool.tend(seconds)
    pool.tend()
    pool.tend()


def told(messages):
    return [record["job"] for message in messages for record in message.records]


def notices(pool):
    return [outcome for kind, outcome in pool.actions() if kind == "notify"]


def counts(pool):
    return pool.controller.drivers.notifier.counts()


def test_the_first_job_of_a_trickle_is_told_at_once_and_the_rest_in_a_few_messages(virtual_pool, outside):
    pool = virtual_pool(ONE + TELL, act=False)
    hold(pool)
    wait(pool, 3)
    assert len(told(outside.taken[HOOK])) == 1
    for _ in range(59):
        hold(pool)
        pool.tend(9)
    assert "pending" in notices(pool)
    wait(pool, 10 * MINUTE)
    assert len(outside.taken[HOOK]) == 6 and len(set(told(outside.taken[HOOK]))) == 60
    assert notices(pool) == ["done"] * 60


def test_after_a_lull_the_next_is_a_first_again(virtual_pool, outside):
    pool = virtual_pool(ONE + TELL, act=False)
    for _ in range(2):
        hold(pool)
        wait(pool, 3)
        wait(pool, HOUR)
    hold(pool)
    wait(pool, 3)
    hold(pool)
    wait(pool, 35)
    assert len(outside.taken[HOOK]) == 4


@pytest.mark.parametrize("policy", [TELL, rule(name="memory", notify=True)])
def test_each_line_names_the_owner_cause_and_count_and_its_link_opens_just_those_jobs(virtual_pool, outside, policy):
    pool = virtual_pool(ONE + policy, act=False)
    write_meta(pool.controller.db, "console_url", "https://medic.test/")
    for _ in range(2):
        for owner in (["alice"], ["bob"], ["alice"], ["alice", "other.test"], ["alice"]):
            hold(pool, *owner)
        pool.held(12, 2, "no such file", 'Owner = "alice"')
        wait(pool, 3)
        wait(pool, MINUTE)
    lines = [line for message in outside.taken[HOOK] for line in message.lines]
    assert sum(line.startswith("3 jobs of alice (") and "more memory than it asked" in line for line in lines) == 2
    for line in lines:
        count, named, link = re.fullmatch(r"(\d) .*?\((.*?)\)\. .* https://medic.test/jobs\?notice=(.*)", line).groups()
        opened = jobs_view(pool.controller.reader, notice=link)
        assert (opened.total, {job.id for job in opened.jobs}) == (int(count), set(named.split(", ")))


def test_many_owners_at_once_make_one_short_message(virtual_pool, outside):
    pool = virtual_pool(ONE + TELL, act=False)
    for number in range(25):
        hold(pool, f"user{number}")
    wait(pool, 3)
    (message,) = outside.taken[HOOK]
    assert (len(message.lines), message.lines[-1], len(message.records)) == (11, "And 15 more jobs of 15 owners.", 25)


def test_the_webhook_keeps_its_keys(virtual_pool, outside):
    pool = virtual_pool(ONE + TELL, act=False)
    hold(pool)
    wait(pool, 3)
    body = outside.taken[HOOK][0].as_json()
    assert [*body] == ["text", "rule", "notices"] and body["text"].startswith("htmedic rule tell: 1 job of alice")
    assert [*body["notices"][0]] == ["id", "time", "job", "owner", "rule", "kind", "reason", "detail"]


@pytest.mark.parametrize(
    "name",
    ["<!channel>", "@all", "[a](http://b.test)", "www.b.test", "10.0.0.1", "*a*", "_a_", "`a`", ":tada:", "~town",
     "<at>bob</at>", "a\r\nBcc: b@b.test", "#tag", "&lt;", "a\u202eb", "a\\b|c"],
)  # fmt: skip
def test_a_name_cannot_become_markup_a_mention_or_a_link(name):
    assert not re.search(r"[<>@*`~#&\[\]\\|/\r\n\u202e]|^_|:\w|\.[a-z]|\d\.\d+\.\d", inert(name))


def test_ordinary_names_are_left_as_they_are():
    assert [*map(inert, names := ["alice", "cms_prod-2", "zoë"])] == names


@pytest.mark.parametrize("answer", [DOWN, HUNG])
def test_a_bad_receiver_delays_neither_the_repair_nor_the_other_receiver(virtual_pool, outside, answer):
    outside.answers[HOOK] = answer
    pool = virtual_pool(BOTH + TELL)
    job = hold(pool)
    wait(pool, 3)
    assert (job["JobStatus"], len(outside.taken[CHAT]), notices(pool), counts(pool).waiting) == (IDLE, 1, ["done"], 1)


def test_a_pending_notice_keeps_nobody_from_acting_or_undoing(virtual_pool, outside):
    outside.answers[HOOK] = HUNG
    pool = virtual_pool(ONE + TELL, act=False)
    job = hold(pool)
    wait(pool, 20 * MINUTE)
    assert [each.outcome for each in pool.by_hand("release", job, memory_mb=2048)[1]] == ["done"]
    assert [each.outcome for each in pool.controller.apply(pool.controller.preview_undo())] == ["done"]
    assert (job["JobStatus"], notices(pool), pool.controller.drivers.problems["journal"]) == (HELD, ["pending"], None)


def test_what_waited_through_an_outage_goes_as_one_message(virtual_pool, outside):
    outside.answers[HOOK] = DOWN
    pool = virtual_pool(ONE + TELL, act=False)
    for _ in range(5):
        hold(pool)
        wait(pool, MINUTE)
    assert pool.controller.drivers.problems["notices"] == "the webhook answered 503, with 5 notices still to send"
    outside.answers.clear()
    wait(pool, 2 * MINUTE)
    assert ([len(each.records) for each in outside.taken[HOOK]], notices(pool)) == ([5], ["done"] * 5)
    assert pool.controller.drivers.problems["notices"] is None


@pytest.mark.parametrize(("answer", "after_s"), [(DOWN, HOUR + MINUTE), (ErrandFailure("answered 404", True), 1)])
def test_a_loss_is_journalled_and_counted_also_after_a_restart(virtual_pool, outside, answer, after_s):
    outside.answers[HOOK] = answer
    pool = virtual_pool(ONE + TELL, act=False)
    hold(pool)
    wait(pool, 3)
    wait(pool, after_s)
    assert f"the webhook {answer.problem}" in [entry.detail for entry in pool.journal()]
    pool.restart()
    wait(pool, 3)
    assert (notices(pool), counts(pool).lost, counts(pool).waiting) == (["failed"], 1, 0)


def test_what_waits_is_bounded(virtual_pool, outside, monkeypatch):
    monkeypatch.setattr(gathering, "MOST_WAITING", 3)
    outside.answers[HOOK] = HUNG
    pool = virtual_pool(ONE + TELL, act=False)
    for _ in range(5):
        hold(pool)
    wait(pool, 3)
    assert (sorted(notices(pool)), counts(pool).lost) == (["failed"] * 2 + ["pending"] * 3, 2)


@pytest.mark.parametrize("policy", [TELL, rule(name="memory", notify=True)])
@pytest.mark.parametrize("down", [[HOOK], [HOOK, CHAT]])
def test_after_a_restart_each_receiver_gets_what_it_lacks(virtual_pool, outside, policy, down):
    outside.answers = dict.fromkeys(down, DOWN)
    pool = virtual_pool(BOTH + policy, act=False)
    hold(pool)
    wait(pool, 3)
    pool.restart()
    outside.answers.clear()
    wait(pool, 3)
    wait(pool, MINUTE)
    assert [len(told(each)) for each in outside.taken.values()] == [1, 1] and "pending" not in notices(pool)


def test_what_waited_for_a_wrong_address_goes_to_the_mended_one(virtual_pool, outside):
    outside.answers[HOOK] = DOWN
    pool = virtual_pool(ONE + TELL, act=False)
    hold(pool)
    wait(pool, 3)
    notify = pool.controller.policy.notify.model_copy(update={"url": None, "apprise": (CHAT,)})
    pool.controller.drivers.adopt(pool.controller.policy.changed(notify=notify))
    wait(pool, 3)
    assert (len(outside.taken[CHAT]), notices(pool), counts(pool).lost) == (1, ["done"], 0)
