import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from htmedic_protocol.eventlog.events import Code, Event
from htmedic_protocol.eventlog.follow import Follower
from htmedic_protocol.eventlog.framing import MAX_EVENT_BYTES
from htmedic_protocol.eventlog.parser import EventParser
from tests.eventlog.writing import FORMS, START, global_header, written


class Log:
    """A writer of numbered events, and a reader that follows it."""

    def __init__(self, folder, form="utc", headers=True, keep=1):
        self.path, self.form, self.headers, self.keep = Path(folder) / "EventLog", form, headers, keep
        self.count = self.sequence = self.gaps = self.ticks = 0
        self.pending, self.seen = b"", []
        self.parser, self.follower = EventParser(), Follower(self.path)
        self.begin()

    def append(self, data):
        with open(self.path, "ab") as file:
            file.write(data)
        self.ticks += 1
        os.utime(self.path, (START + self.ticks, START + self.ticks))

    def begin(self):
        self.sequence += 1
        self.append(global_header(self.sequence) if self.headers else b"")

    def write(self, part=None):
        """Finish the event that is half written, or begin the next."""
        if not self.pending:
            self.count += 1
            self.pending = written(Event(Code.HELD, self.count, 0, START + self.count, "why", hold_code=1), self.form)
        self.append(self.pending[:part])
        self.pending = self.pending[part:] if part else b""

    def rotate(self):
        self.write()
        if self.headers:
            with open(self.path, "r+b") as file:
                file.write(global_header(self.sequence, size=self.path.stat().st_size))
            self.append(b"")
        for number in range(self.keep - 1, 0, -1):
            if os.path.exists(f"{self.path}.{number}"):
                os.rename(f"{self.path}.{number}", f"{self.path}.{number + 1}")
        os.rename(self.path, f"{self.path}.{'old' if self.keep == 1 else 1}")
        self.begin()

    def truncate(self):
        self.pending = b""
        os.truncate(self.path, 0)
        self.begin()

    def poll(self):
        while piece := self.follower.read():
            self.gaps += piece.after_gap
            self.seen += [event.cluster for event in self.parser.parse(piece.data) if event.code == Code.HELD]
        return self.seen

    def restart(self):
        self.follower.close()
        self.follower = Follower(self.path, self.follower.position)

    def play(self, steps):
        self.poll()
        for step in steps:
            self.write(step) if isinstance(step, int) else getattr(self, step)()
        self.write()
        self.poll()
        self.follower.close()


def steps(*names):
    return st.lists(st.sampled_from(["write", "poll", "restart", *names]) | st.integers(1, 90), max_size=25)


@given(steps("rotate"), st.sampled_from(FORMS), st.booleans())
def test_each_event_comes_once_through_rotations_restarts_and_half_writes(steps, form, headers):
    with tempfile.TemporaryDirectory() as folder:
        log = Log(folder, form, headers, keep=30)
        log.play(steps)
    assert (log.seen, log.gaps, log.parser.skipped) == (list(range(1, log.count + 1)), 0, 0)


@given(steps("rotate", "truncate"), st.sampled_from(FORMS))
def test_what_is_lost_is_reported_and_nothing_comes_twice(steps, form):
    with tempfile.TemporaryDirectory() as folder:
        log = Log(folder, form)
        log.play(steps)
    assert log.seen == sorted(set(log.seen))
    assert log.seen[-1] == log.count
    assert log.gaps or len(log.seen) == log.count


@pytest.mark.parametrize("headers", [True, False])
@pytest.mark.parametrize("restart", [True, False])
def test_a_log_rewritten_past_its_old_length_is_read_from_the_start(tmp_path, headers, restart):
    log = Log(tmp_path, headers=headers)
    log.play(["write"])
    log.restart()
    if not restart:
        log.poll()
    log.truncate()
    for _ in range(4):
        log.write()
    assert (log.poll(), log.gaps) == ([1, 2, 3, 4, 5, 6], 1)


def test_two_rotations_while_stopped_are_reported_as_a_gap(tmp_path):
    log = Log(tmp_path)
    log.play(["write", "poll", "restart", "rotate", "rotate"])
    assert (log.seen, log.gaps) == ([1, 3, 4], 1)


def test_a_restored_copy_is_resumed(tmp_path):
    log = Log(tmp_path, headers=False)
    log.play(["write"])
    os.replace(shutil.copy(log.path, tmp_path / "copy"), log.path)
    log.restart()
    log.write()
    assert (log.poll(), log.gaps) == ([1, 2, 3], 0)


def test_a_log_that_an_editor_replaces_is_resumed_while_it_is_open(tmp_path):
    log = Log(tmp_path, headers=False)
    log.write()
    log.poll()
    os.replace(shutil.copy(log.path, tmp_path / "copy"), log.path)
    log.write()
    assert (log.poll(), log.gaps) == ([1, 2], 0)


def test_a_log_that_does_not_exist_yet_is_waited_for(tmp_path):
    follower = Follower(tmp_path / "EventLog")
    assert follower.read() is None
    Log(tmp_path, headers=False).write()
    assert follower.read().offset == 0


def test_endless_garbage_is_passed_over(tmp_path):
    log = Log(tmp_path)
    log.append(b"x" * (2 * MAX_EVENT_BYTES + 5) + b"\n")
    log.write()
    assert log.poll() == [1]
    assert log.parser.skipped


def test_a_first_read_can_begin_near_the_end(tmp_path):
    log = Log(tmp_path)
    for _ in range(50):
        log.write()
    log.follower = Follower(log.path, backlog_bytes=200)
    assert (log.poll(), log.parser.skipped) == ([49, 50], 0)
