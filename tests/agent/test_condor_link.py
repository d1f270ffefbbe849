"""The agent's child, with a stand-in that answers with its own pid."""

import sys

from htmedic_agent import condor_link
from htmedic_agent.loop import Loop

STAND_IN = """
import json, os, sys
while print(json.dumps({"pid": os.getpid()}), flush=True) or sys.stdin.readline():
    pass
"""


def test_the_child_is_replaced_after_many_answers_and_no_question_is_lost(monkeypatch):
    monkeypatch.setattr(condor_link, "ANSWERS_A_CHILD", 20)
    loop, answers = Loop(), []
    link = condor_link.CondorLink(loop, [sys.executable, "-c", STAND_IN], lambda *answer: answers.append(answer))

    def pids():
        return [answer["pid"] for question, answer, _ in answers if question == "slots"]

    for asked in range(30):
        link.ask("slots")
        while len(pids()) == asked:
            loop.turn()
    link.close()
    assert [pids().count(pid) for pid in dict.fromkeys(pids())] == [20, 10]
