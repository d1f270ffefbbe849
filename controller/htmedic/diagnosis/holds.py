"""Why a job is held or was removed, from the code, the subcode, the text and the ad together. What is in doubt is unknown."""

import re
from functools import lru_cache

from htmedic.diagnosis.reasons import signs
from htmedic.diagnosis.reasons.figures import Stated, stated
from htmedic.diagnosis.reasons.limits import resources_in
from htmedic.diagnosis.reasons.policies import by_a_policy, unexplained
from htmedic.diagnosis.reasons.starts import IN_A_CONTAINER, start_fault
from htmedic.diagnosis.reasons.text import LONGEST_TEXT, any_of, plain_words
from htmedic.diagnosis.reasons.transfers import HTCONDORS_OWN_FILE, transfer_fault, transfer_stage
from htmedic.pool.holds import HELD_BY_HAND, HELD_BY_RULE, Cause, Clues, Diagnosis, Hold, Stage

# The holds that HTCondor's code alone settles.
_BY_CODE: dict[int | None, Diagnosis] = {
    code: Diagnosis(cause, f"code_{code}", stage={32: Stage.INPUT, 33: Stage.OUTPUT, 36: Stage.OUTPUT}.get(code))
    for cause, codes in {
        Cause.USER: (1, 15),
        Cause.SPOOLING: (16,),
        Cause.RUNTIME: (46, 47),
        Cause.TRANSIENT: (11, 18, 36),
        Cause.PERMANENT: (2, 4, 5, 17, 20, *range(22, 26), *range(27, 34), *range(37, 45), 48, 49),
    }.items()
    for code in codes
}
_OWN_HOLDS = {
    HELD_BY_RULE: Diagnosis(Cause.USER, "held_by_rule", needs_naming=True),
    HELD_BY_HAND: Diagnosis(Cause.USER, "held_by_hand"),
}
_UNOPENED = {7: "output", 8: "input", 9: "output", 10: "input", 14: "initialdir"}
_OF_TRANSFERS, _OF_STARTS, _OF_POLICIES = (12, 13), (6, 19, 35, 45), (3, 21, 26, 34)
_BY_A_PERSON = re.compile(r"\(by user \S+\)|via condor_rm|^\W*(python-initiated action|htmedic)", re.IGNORECASE)
# HTCondor's own words for the holds that people place, with the code that it gives each.
_PEOPLES_WORDS = {
    1: re.compile(r"\(by user [^()]{1,200}\)\W*$|^\W*(via condor_hold|python-initiated action)", re.IGNORECASE),
    15: re.compile(r"^\W*submitted on hold", re.IGNORECASE),
    16: re.compile(r"^\W*spooling input data files", re.IGNORECASE),
}
_UNEXPANDED = re.compile(r"Cannot expand \$\$(?: expression)? ?\(?([A-Za-z_][\w.]{0,63}(?=\)))?")
_OF_A_POLICY = any_of(r"periodic|policy|removed|held\b|expression")
_OF_A_PROGRAM = any_of("failed to execute|executable (file )?not found|exec format error")
_OF_A_FILE = any_of(r"file|director|errno|url\b|server")
_OF_A_TRANSFER = any_of("transfer|download|upload|plugin|(read|writ)ing (from|to)")


@lru_cache(maxsize=4096)
def classify(hold: Hold) -> Diagnosis:
    """As htmedic knows it. `Policy.classify` adds the site's own holds."""
    code, subcode, reason = hold.code, hold.subcode, (hold.reason or "")[:LONGEST_TEXT]
    code = code or next((each for each, said in _PEOPLES_WORDS.items() if said.search(hold.reason or "")), None)
    if code == 1 and subcode in _OWN_HOLDS and reason.lstrip().startswith("htmedic"):
        return _OWN_HOLDS[subcode]
    if code in _BY_CODE:
        return _BY_CODE[code]
    words = plain_words(reason)
    if code in _UNOPENED:
        if HTCONDORS_OWN_FILE.search(reason):
            return Diagnosis(Cause.TRANSIENT, "node_start", stage=Stage.START, of_a_node=True)
        if subcode in signs.FLAKY_STORAGE or (not subcode and signs.PASSING.search(words)):
            return Diagnosis(Cause.TRANSIENT, "file_system", stage=Stage.START)
        return Diagnosis(Cause.PERMANENT, f"unopened_{_UNOPENED[code]}", stage=Stage.START)
    if code in _OF_TRANSFERS:
        stage, clues = transfer_stage(code, words), hold.clues or Clues()
        words = f"{words} {plain_words(clues.transfer_error)}"
        found = transfer_fault(stage, subcode, reason, words, clues.retryable)
        return found or Diagnosis(Cause.TRANSIENT, "transfer", stage=stage)
    if code in _OF_STARTS:
        return start_fault(code, subcode, reason, words)
    if code in _OF_POLICIES:
        return by_a_policy(hold, words) or unexplained(code)
    found = None if code else _by_the_text_alone(hold, reason, words)
    return found._replace(needs_naming=True) if found else unexplained(None)


def _by_the_text_alone(hold: Hold, reason: str, words: str) -> Diagnosis | None:
    if unexpanded := _UNEXPANDED.search(reason):
        name = unexpanded[1]
        return Diagnosis(Cause.PERMANENT, "no_attribute" if name else "unexpanded", stage=Stage.START, quoted=name)
    if _OF_A_PROGRAM.search(words):
        return start_fault(None, None, reason, words if "failed to execute" in words else f"container {words}")
    stage = transfer_stage(None, words)
    if not _OF_A_POLICY.search(words) and (stage or _OF_A_TRANSFER.search(words)):
        return transfer_fault(stage, None, reason, words)
    if (found := by_a_policy(hold, words)) or _OF_A_POLICY.search(words):
        return found
    if IN_A_CONTAINER.search(words):
        return start_fault(None, None, reason, words)
    fault = transfer_fault(None, None, reason, words)
    if fault and fault.cause is Cause.TRANSIENT:
        return fault._replace(code="no_answer")
    return fault if _OF_A_FILE.search(words) else None


@lru_cache(maxsize=4096)
def classify_removal(reason: str | None, clues: Clues | None = None) -> Diagnosis:
    """Whatever a person gives as the reason, that person's choice is the cause."""
    if _BY_A_PERSON.search((reason or "")[-LONGEST_TEXT:]):
        return Diagnosis(Cause.USER, "removed_by_hand")
    found = by_a_policy(Hold(None, None, reason, clues), plain_words(reason)) if reason else None
    return found or unexplained(None)


def overuse_in(reason: str | None, clues: Clues | None, cause: Cause) -> Stated:
    """The figures that it was stopped for: the reason's own, unless it names another resource too, or else the ad's."""
    said = stated(reason, cause) if resources_in(plain_words(reason)) <= {cause} else Stated()
    measured = [Stated(each.used, each.limit) for each in (clues.overused if clues else ()) if each.cause is cause]
    return measured[0] if measured and said == Stated() else said


def stated_usage_mb(reason: str | None) -> int | None:
    return overuse_in(reason, None, Cause.MEMORY).used


def stated_limit_mb(reason: str | None) -> int | None:
    return overuse_in(reason, None, Cause.MEMORY).limit


def stated_duration_s(reason: str | None) -> int | None:
    return stated(reason, Cause.RUNTIME).limit
