"""The real controller is killed in an undo, in a trial's waves and while it sends digests, on the real pool."""

import itertools
import random
import signal
from collections import Counter

import psutil
import pytest

from tests.faults.fleet import SEED, Controller, slow
from tests.real_pool.test_undo import NEVER_STARTS, a_batch, facts
from tests.support import fused
from tests.support.flaky_server import Batch, FlakyServer
from tests.support.mail_server import MailServer
from tests.support.real_pool import HELD, IDLE, SCHEDD
from tests.support.waiting import wait_for

pytestmark = slow
SETTINGS = f'schedds = ["{SCHEDD}"]\npoll_interval = 0.2\n'


def fused_controller(pool, fuse, **options):
    env = pool.env() | fused.environment(fuse)
    return Controller(fuse.parent, env=env, settings=SETTINGS, program=fused.COMMAND, **options)


def restart(medic):
    """Once it has been killed. Returns when every call that was under way is settled."""
    assert medic.process.wait(90) == -signal.SIGKILL
    medic.start().wait_until_in_sync(schedds=1)

    def open_entries():
        return [
            each for each in medic.get("actions?limit=1000")["actions"] if each["outcome"] in ("pending", "unknown")
        ]

    wait_for(lambda: not open_entries(), open_entries)


@pytest.mark.parametrize("action", ["remove", "hold", "release"])
def test_an_undo_is_killed_at_every_step(pool, tmp_path, action):
    fuse = tmp_path / "fuse"
    with fused_controller(pool, fuse) as medic:
        medic.wait_until_in_sync(schedds=1)
        for step in itertools.count():
            name = f"{action}{step}"
            ours = f'JobBatchName == "{name}"'
            if action == "release":
                first = pool.submit(NEVER_STARTS | {"batch_name": name}, count=6)
                pool.on(first.removesuffix(".0"), "alice", "condor_hold", "-reason", "mine")
            else:
                a_batch(pool, name)
            before = facts(pool.queue(ours))
            more = ["--memory", "200MB"] * (action == "release")
            done = medic.json(action, "--batch", name, *more, "-y", status=None)["action_id"]
            wait_for(lambda ours=ours: action != "remove" or not pool.queue(ours), "them to leave the queue")
            assert facts(pool.queue(ours)) != before
            fused.arm(fuse, step)
            medic.run("undo", done, "-y", status=None)
            if not (survived := fuse.exists()):
                restart(medic)
            fuse.unlink(missing_ok=True)
            again = medic.run("undo", done, "-y", status=None)  # as a person would, who got no answer
            after = pool.queue(ours)
            assert facts(after) == before, f"step {step}: {again.stdout} {again.stderr}"
            assert len({ad["ClusterId"] for ad in after}) == 1
            if survived:
                break
        assert step >= 2


def test_a_wave_is_killed_and_keeps_its_width(pool, tmp_path):
    """A released job stays idle until the test lets it go. The first that passes makes room for four, and each later
    one for three more."""
    fuse, ran, count = tmp_path / "fuse", pool.write("alice", "wave.ran", ""), 18
    steps = random.Random(SEED).sample([0, 1, 1], 3)
    with FlakyServer() as server:
        commands = {"arguments": f"\"-c 'echo $(Process) >> {ran}'\"", "transfer_input_files": f"{server.url}/in"}
        batch = Batch(pool, count, commands | {"requirements": "MY.Go", "MY.Go": "true", "batch_name": "wave"})
        ours, cluster = 'JobBatchName == "wave"', batch.first.removesuffix(".0")
        wait_for(lambda: len(pool.queue(f"{ours} && JobStatus == {HELD}")) == count, "every hold", timeout_s=300)
        pool.on(cluster, "alice", "condor_qedit", "Go", "false")
        server.down = False

        def out():
            return [ad["ProcId"] for ad in pool.queue(f"{ours} && JobStatus == {IDLE} && !Go")]

        policy = '[[rule]]\nname = "transient"\nmode = "act"\nbackoff = 1\n[[rule]]\nname = "memory"\nmode = "act"\n'
        with fused_controller(pool, fuse, policy=policy) as medic:
            wait_for(out, lambda: f"the trial: {medic.run('holds').stdout}")
            for passed, step in enumerate(steps, 1):
                job = f"{cluster}.{out()[0]}"
                medic.wait_for_action(job)
                fused.arm(fuse, step)
                pool.on(job, "alice", "condor_qedit", "Go", "true")
                restart(medic)
                width = 1 + 3 * passed
                wait_for(lambda width=width: len(out()) >= width, lambda width=width: f"{width} out, not {out()}")
                medic.wait_for_action(pool.submit_held_for_memory())  # so what was due before it is done
                assert (len(out()), batch.releases) == (width, width + passed)
            pool.on(cluster, "alice", "condor_qedit", "Go", "true")
            wait_for(lambda: batch.completed == count, lambda: f"the rest: {medic.run('holds').stdout}", timeout_s=300)
    assert sorted(map(int, ran.read_text().split())) == list(range(count))
    assert batch.releases == count


class KillingServer(MailServer):
    """Kills the controller at some digests: before one is offered, or once it is taken and before that is said."""

    def __init__(self, moments):
        super().__init__()
        self.moments, self.medic, self.in_flight = moments, None, []

    def _kills(self, step):
        if (moment := (len({each["Message-ID"] for each in self.received}), step)) not in self.moments:
            return False
        self.moments.remove(moment)
        children = psutil.Process(self.medic.process.pid).children()
        self.medic.process.kill()
        wait_for(lambda: all(map(has_ended, children)), "its children to end with it")
        return True

    async def handle_RCPT(self, *arguments):
        self._kills("offered")
        return await super().handle_RCPT(*arguments)

    async def handle_DATA(self, *arguments):
        answer = await super().handle_DATA(*arguments)
        if self._kills("taken"):
            self.in_flight.append(self.received[-1]["Message-ID"])
        return answer


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_digests_are_killed_and_only_the_one_in_flight_is_repeated(pool, tmp_path):
    chance, held = random.Random(SEED), {}
    for user, number in itertools.product(("alice", "bob"), (1, 2, 3)):
        held[address := f"{user}{number}@pool.test"] = number
        pool.submit_held_for_memory(NEVER_STARTS | {"notify_user": address}, count=number, user=user)
    moments = [(number, step) for step in ("offered", "taken") for number in chance.sample(range(1, len(held)), 2)]
    with KillingServer(list(moments)) as server:
        mail = f'server = "127.0.0.1"\nport = {server.port}\nsender = "htmedic@pool.test"\ndomains = ["pool.test"]'
        server.medic = Controller(tmp_path, env=pool.env(), settings=f"{SETTINGS}[mail]\n{mail}\ngather = 2")
        with server.medic as medic:
            for _ in moments:
                assert medic.process.wait(90) == -signal.SIGKILL
                medic.start()
            wait_for(lambda: medic.get("mail")["sent_last_day"] >= len(held), lambda: medic.get("mail"))
    digests = {each["Message-ID"]: each for each in server.received}
    told = sorted((each.recipients[0], int(each["Subject"].split()[1])) for each in digests.values())
    assert told == sorted(held.items())
    assert Counter(each["Message-ID"] for each in server.received) == Counter([*digests, *server.in_flight])
