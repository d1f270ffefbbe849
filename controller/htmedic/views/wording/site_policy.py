"""What a job's or a site's policy expressions do, in words."""

from collections.abc import Callable

from htmedic.views.wording.requests import command
from htmedic_protocol.text import printable
from htmedic_protocol.units import format_duration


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
