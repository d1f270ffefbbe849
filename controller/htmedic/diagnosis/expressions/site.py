"""The expressions with which a daemon's configuration holds, releases and removes jobs."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import classad2

from htmedic.diagnosis.expressions.syntax import evaluated, literal, normalised, number, references

HOLD, RELEASE, REMOVE = (f"SYSTEM_PERIODIC_{verb}" for verb in ("HOLD", "RELEASE", "REMOVE"))
_MAX_RELEASES = "SYSTEM_MAX_RELEASES"
Settings = Callable[[Sequence[str]], Mapping[str, str]]  # gives those of these names that are set


class PolicyExpression(NamedTuple):
    setting: str
    source: str
    reason: str = ""  # an expression too, as is the subcode. Empty if it is not set
    subcode: str = ""


class SitePolicy(NamedTuple):
    """A schedd's, each kind in the order in which it tries them."""

    holds: tuple[PolicyExpression, ...] = ()
    releases: tuple[PolicyExpression, ...] = ()
    removals: tuple[PolicyExpression, ...] = ()
    max_releases: int | None = None

    @property
    def attributes(self) -> list[str]:
        """Of a job, which it takes to work out why it is held and whether it will be released."""
        expressions = (*self.holds, *self.releases, *self.removals)
        return list({name.spelt: None for each in expressions for source in each[1:] for name in references(source)})


NO_POLICY = SitePolicy()


def read_site_policy(settings: Settings) -> SitePolicy:
    first = settings([*(f"{kind}_NAMES" for kind in (HOLD, RELEASE, REMOVE)), _MAX_RELEASES])
    names = [
        [*(f"{kind}_{tag}" for tag in dict.fromkeys(re.findall(r"[^\s,]+", first.get(f"{kind}_NAMES", "")))), kind]
        for kind in (HOLD, RELEASE, REMOVE)
    ]
    holds, releases, removals = read_expressions(settings, names)
    most = number(evaluated(first.get(_MAX_RELEASES, "-1"), classad2.ClassAd()))
    return SitePolicy(holds, releases, removals, int(most) if most is not None and most >= 0 else None)


def read_expressions(settings: Settings, groups: Sequence[Sequence[str]]) -> list[tuple[PolicyExpression, ...]]:
    """For each group of settings' names. As in HTCondor, one that is false or cannot be parsed is left out."""
    parts = ("", "_REASON", "_SUBCODE")
    found = settings([name + part for names in groups for name in names for part in parts])

    def is_live(name: str) -> bool:
        source = normalised(found[name]) if name in found else None
        return source is not None and literal(source) != 0

    return [
        tuple(
            PolicyExpression(name, *(found.get(name + part, "") for part in parts)) for name in filter(is_live, names)
        )
        for names in groups
    ]
