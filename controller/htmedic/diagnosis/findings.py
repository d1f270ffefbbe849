"""A finding is a code with figures. It is stored so, and `views/wording` alone puts it into words."""

from typing import NamedTuple

Figure = str | int | float | bool | list[str] | None


class Finding(NamedTuple):
    """A released code keeps its meaning and its figures."""

    code: str
    figures: dict[str, Figure]


def finding(code: str, /, **figures: Figure) -> Finding:
    return Finding(code, figures)
