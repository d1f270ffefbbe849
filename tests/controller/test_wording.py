"""Reasons are stored as codes with figures, and only `views/wording` has words for them."""

import math
import re
from pathlib import Path

import htmedic
from htmedic.diagnosis.detectors import DETECTORS
from htmedic.operations.replay import replay
from htmedic.views.overview import survey
from htmedic.views.wording import findings
from tests.support.busy_pool import Program
from tests.support.policies import rule
from tests.support.virtual_pool import HOUR


def test_every_code_that_is_used_has_words():
    sources = "".join(path.read_text() for path in Path(htmedic.__file__).parent.rglob("*.py"))
    used = set(re.findall(r'\bfinding\(\s*"(\w+)"', sources))
    assert len(used) > 50 and used | DETECTORS.keys() <= findings.WORDS.keys()


def test_rewording_every_reason_changes_the_words_of_stored_ones_and_no_answer(busy_pool, monkeypatch):
    def answers():
        reader = pool.controller.reader
        return (
            pool.job(stalled).attempts[0].stalled,
            [(each.rule, each.count) for each in survey(reader).flagged],
            replay(reader, pool.controller.policy, 0).different,
        )

    pool = busy_pool("[limits]\nper_minute = 1\n" + rule(name="stalled", mode="advise", after="10m"), nodes=1)
    stalled, (_, hungry) = pool.submit(Program(math.inf, cores=0)), pool.submit([Program(60, 1500)] * 2)
    pool.run(HOUR)
    before = answers()
    assert before == (True, [("stalled", 1)], 0) and "it has stalled" in pool.why(stalled)
    monkeypatch.setattr(findings, "WORDS", {code: f"<{code}>" for code in findings.WORDS})
    assert answers() == before
    assert "<stalled>" in pool.why(stalled) and "<held>" not in pool.why(hungry) and "<limit_was>" in pool.why(hungry)
