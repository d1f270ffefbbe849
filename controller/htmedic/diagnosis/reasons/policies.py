"""A hold or a removal that a policy made, in a site's or an owner's own words.

The true clause of the policy's expression comes first, then the text, then the subcode. The ad's figures settle only what
those leave open: many a job is over its request without being stopped for that.
"""

import re

from htmedic.diagnosis.reasons.limits import Complaint, Matter, complaint_in, resources_in
from htmedic.diagnosis.reasons.text import any_of, plain_words
from htmedic.pool.clauses import Subject
from htmedic.pool.holds import BY_A_NODE, Cause, Clues, Diagnosis, Hold

_BY_THE_JOB, _OUT_OF_RESOURCES = 3, 34
_WHOSE: dict[int | None, str] = {3: "job", 21: "node", 26: "site"}
_SUBCODES: dict[int | None, Cause] = {102: Cause.MEMORY, 104: Cause.DISK}
_QUOTED_EXPRESSION = re.compile(r"expression '(.*)' evaluated", re.DOTALL)
_OF_AN_EXIT = any_of(r"on exit hold|exit(ed)? (with|by|code|status|signal)|non-?zero (exit|return)|return (code|value)")
_EXIT_CODE = re.compile(r"(?:exit(?:ed with)?|return)(?: exit)? (?:code|status|value)[ :=]+(\d{1,3})\b")
_SIGNAL = re.compile(r"signal[ :=]+(\d{1,2})\b")
_NO_CLUES = Clues()


def by_a_policy(hold: Hold, words: str) -> Diagnosis | None:
    """None if it says nothing that htmedic understands."""
    clues, quoted = hold.clues or _NO_CLUES, _QUOTED_EXPRESSION.search(hold.reason or "")
    if hold.code != _BY_THE_JOB or quoted or (clues.clause and clues.clause.subject is not Subject.EXIT):
        clues = clues._replace(holds_on_exit=False)  # true or not, it did not place this hold
    if clues.clause and (clues.clause.subject.is_resource or quoted):
        return _about(clues.clause.subject, hold, clues)
    if quoted:
        return _of_an_expression(quoted[1], hold, clues) or _its_exit(words.partition("expression")[0], clues)
    complaint = complaint_in(words)
    if complaint.matter:
        return _its_exit(words, clues) or _another_matter(complaint.matter, hold.code)
    if cause := _named(complaint, hold):
        return _too_much(cause, hold)
    if exited := _its_exit(words, clues):
        return exited
    if clues.clause:
        return _about(clues.clause.subject, hold, clues)
    cause = _measured(complaint, clues)
    return _too_much(cause, hold)._replace(needs_naming=hold.code != _OUT_OF_RESOURCES) if cause else None


def unexplained(code: int | None) -> Diagnosis:
    name = f"{_WHOSE[code]}_policy" if code in _WHOSE else "some_resource" if code == _OUT_OF_RESOURCES else None
    return Diagnosis(Cause.UNKNOWN, name or "not_understood", needs_naming=True)


def _too_much(cause: Cause, hold: Hold) -> Diagnosis:
    return Diagnosis(cause, cause.value, needs_naming=hold.code not in BY_A_NODE)


def _only(causes: frozenset[Cause]) -> Cause | None:
    return next(iter(causes)) if len(causes) == 1 else None


def _named(complaint: Complaint, hold: Hold) -> Cause | None:
    """Sites reuse subcodes, so text that plainly names one resource outweighs the subcode."""
    if complaint.resources and (complaint.of_excess or hold.code == _OUT_OF_RESOURCES):
        return _only(complaint.resources)
    expected = _SUBCODES.get(hold.subcode) if hold.code in BY_A_NODE else None
    if expected and (complaint.resources == {expected} or complaint.is_vague or hold.code == _OUT_OF_RESOURCES):
        return expected
    return _only(complaint.advised) if complaint.is_vague or complaint.of_excess else None


def _measured(complaint: Complaint, clues: Clues) -> Cause | None:
    over = frozenset(each.cause for each in clues.overused)
    if complaint.resources:
        return _only(over & complaint.resources)
    return _only(over) if complaint.is_vague else None


def _of_an_expression(expression: str, hold: Hold, clues: Clues) -> Diagnosis | None:
    """HTCondor quotes the whole of one that has no reason of its own."""
    # Here, as the tools that read logs would otherwise load the ClassAd library at every start.
    from htmedic.diagnosis.expressions.holding import quoted_clause

    if clause := quoted_clause(hold.reason):
        return _about(clause.subject, hold, clues)
    cause = _only(resources_in(plain_words(expression)) & {each.cause for each in clues.overused})
    return _too_much(cause, hold) if cause else None


def _about(subject: Subject, hold: Hold, clues: Clues) -> Diagnosis | None:
    if subject.is_resource:
        return _too_much(Cause(subject.value), hold)
    if subject is Subject.EXIT:
        return _its_exit("", clues._replace(holds_on_exit=True))
    return _another_matter(Matter(subject.value), hold.code)


def _its_exit(words: str, clues: Clues) -> Diagnosis | None:
    """The program's own failure has no cause that a hold can name, but its owner is the one to look."""
    if not (_OF_AN_EXIT.search(words) or clues.holds_on_exit):
        return None
    said_code, said_signal = _EXIT_CODE.search(words), _SIGNAL.search(words)
    exit_code = int(said_code[1]) if said_code else None if said_signal else clues.exit_code
    signal = int(said_signal[1]) if said_signal else clues.signal
    code = "exit_code" if exit_code else "exit_signal" if signal else "exit"
    return Diagnosis(Cause.UNKNOWN, code, needs_naming=True, quoted=exit_code or signal)


def _another_matter(matter: Matter, code: int | None) -> Diagnosis | None:
    match matter:
        case Matter.NODE:
            return Diagnosis(Cause.TRANSIENT, "node_short", needs_naming=True, of_a_node=True)
        case Matter.CREDENTIAL:
            return Diagnosis(Cause.PERMANENT, "code_4", needs_naming=True)
        case Matter.UNDERUSE:
            return Diagnosis(Cause.UNKNOWN, f"{_WHOSE.get(code, 'site')}_underuse", needs_naming=True)
        case Matter.OTHER:
            return None
    return Diagnosis(Cause.UNKNOWN, f"policy_{matter}", needs_naming=True)
