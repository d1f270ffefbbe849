"""What a job's or a site's policy expressions do, in words."""

from collections.abc import Callable

from htmedic.pool.clauses import HoldClause, Subject
from htmedic.views.wording.requests import COMMANDS, command
from htmedic_protocol.text import printable
from htmedic_protocol.units import format_duration

_SUBJECTS = {
    Subject.MEMORY: "using more memory than",
    Subject.DISK: "using more disk than",
    Subject.RUNTIME: "running for longer than",
    Subject.STARTS: "starting too often",
    Subject.EXIT: "the way in which they exit",
    Subject.WAITING: "staying idle or held for too long",
    Subject.UNDERUSE: "using too little of what they ask for",
    Subject.OTHER: "a cause that is not understood; if you know it, set cause",
}
_REMEDIES = {
    Subject.STARTS: "It started too often. Find out why with htmedic why, mend that, and submit it again.",
    Subject.EXIT: "The site holds jobs that exit like this one. See its stderr.",
    Subject.WAITING: "It waited too long to start. Check what it asks for, and submit it again.",
    Subject.UNDERUSE: "It used far less than it asked for. Lower its requests, and release it.",
}


def about(subject: Subject, attribute: str | None) -> str:
    """Completes "It holds jobs for ..."."""
    if not subject.is_resource:
        return _SUBJECTS[subject]
    return f"{_SUBJECTS[subject]} {command(attribute) if attribute else 'a fixed limit'}"


def remedy_for(subject: Subject, attribute: str | None) -> str | None:
    """None where the usual one for the cause will do."""
    if not subject.is_resource:
        return _REMEDIES.get(subject)
    if attribute is None:
        return "The site's limit is fixed. Make the job need less, or ask the pool's administrator."
    return None if attribute in COMMANDS else f"Raise {command(attribute)}, and release it."


def remedy_by(clause: HoldClause) -> str | None:
    """For a limit that is not the job's request."""
    if clause.limit and clause.limit.capped:
        return remedy_for(clause.subject, None)
    if clause.subject.is_resource and clause.attribute is None and clause.setting.islower():
        return f"Raise the limit in its {clause.setting}, or make the job need less."
    return remedy_for(clause.subject, clause.attribute) if clause.subject.is_resource else None


def whose(setting: str) -> str:
    return f"its own {setting}" if setting.islower() else f"the site's {printable(setting)}"


def clause_text(setting: str, text: str) -> str:
    return f"In {whose(setting)}, this was true: {printable(text)}"


def _expression(setting: str, expression: str) -> str:
    return f"{whose(setting)}, `{printable(expression)}`,"


def _when(after_s: int) -> str:
    return f"once it has been held for {format_duration(after_s)}" if after_s else "at the schedd's next check"


def _limit_elsewhere(setting: str, attribute: str | None) -> str:
    if attribute is None:
        return f"the limit is fixed in {whose(setting)}, so a larger request would not lift it"
    return f"{whose(setting)} takes its limit from {command(attribute)}, and no rule raises that"


WORDS: dict[str, Callable[..., str]] = {
    "will_release": lambda after_s, **release: f"{_expression(**release)} will release it {_when(after_s)}",
    "may_release": lambda **release: f"{_expression(**release)} may release it; whether it will cannot be told",
    "release_overdue": lambda after_s, **release: (
        f"{_expression(**release)} should have released it {_when(after_s)}, and has not"
    ),
    "limit_elsewhere": _limit_elsewhere,
    "limit_capped": lambda setting, attribute: f"{whose(setting)} would hold it with any {command(attribute)}",
}
