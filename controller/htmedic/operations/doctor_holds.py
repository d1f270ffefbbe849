"""What `doctor` says of a site's hold, release and removal expressions, and what the policy needs for them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from htmedic.diagnosis.expressions.holding import BY_THE_SITE
from htmedic.diagnosis.expressions.kinds import HoldKind, kinds_of
from htmedic.diagnosis.expressions.site import PolicyExpression, SitePolicy
from htmedic.diagnosis.expressions.subjects import is_sites_own
from htmedic.operations.check import Check
from htmedic.operations.hold_entries import Placed, entries_for
from htmedic.policy.model import Policy
from htmedic.pool.clauses import Subject
from htmedic.views.wording.site_policy import about
from htmedic_protocol.text import shorten

_BY_THE_STARTD = 21
_LONGEST_SHOWN = 200
_PASTE = "add its entries, which are printed last, to the policy file"


class Daemon(NamedTuple):
    name: str
    policy: SitePolicy
    is_schedd: bool = True
    submit_requirements: tuple[str, ...] = ()


def site_checks(daemons: Sequence[Daemon], policy: Policy) -> Iterator[Check]:
    """All daemons together, as an entry must not take another's holds."""
    placed = {
        daemon.name: [
            Placed(BY_THE_SITE if daemon.is_schedd else _BY_THE_STARTD, kind)
            for expression in daemon.policy.holds
            for kind in kinds_of(expression)
        ]
        for daemon in daemons
    }
    every = list(dict.fromkeys(each for some in placed.values() for each in some))
    requirements = [each for daemon in daemons for each in daemon.submit_requirements]
    entries = entries_for(every, policy, requirements)
    for daemon in daemons:
        yield from (_hold(daemon, each, entries[each]) for each in placed[daemon.name])
        for release in daemon.policy.releases:
            text = f"{release.setting} is `{_shown(release)}`; rules leave the holds that it will release"
            yield Check("ok", daemon.name, text)
        yield from (_removal(daemon.name, each) for each in daemon.policy.removals)


def _shown(expression: PolicyExpression) -> str:
    return shorten(" ".join(expression.source.split()), _LONGEST_SHOWN)


def _about(kind: HoldKind) -> str:
    return about(kind.topic.subject, kind.topic.attribute)


def _hold(daemon: Daemon, placed: Placed, entries: str) -> Check:
    kind = placed.kind
    if kind.topic.subject is Subject.OTHER:
        source = next(each for each in daemon.policy.holds if each.setting == kind.setting)
        text = f"{kind.setting} holds jobs for something that htmedic does not understand: `{_shown(source)}`"
    else:
        text = f"{kind.setting} is understood: it holds jobs for {_about(kind)}"
    if not entries:
        return Check("ok", daemon.name, text)
    if kind.topic.subject.is_resource and kind.topic.attribute:
        own = is_sites_own(kind.topic.attribute)
        text += "; no rule raises that" if own else "; no rule acts on such a hold until the policy names it"
    return Check("warning", daemon.name, text, _PASTE, entries)


def _removal(schedd: str, expression: PolicyExpression) -> Check:
    kinds = kinds_of(expression)
    known = [_about(kind) for kind in kinds if kind.topic.subject is not Subject.OTHER]
    unknown = [f"something that htmedic does not understand: `{_shown(expression)}`"] * (len(known) < len(kinds))
    text = f"{expression.setting} {'' if unknown else 'is understood: it '}removes jobs for {', and for '.join(known + unknown)}"
    if any(kind.topic.subject.is_resource and kind.topic.attribute for kind in kinds):
        return Check("ok", schedd, f"{text}; if it held them instead, a rule could raise the limit")
    return Check("ok", schedd, text)
