"""The policy as a reader may see it. A rule can name people and their batches."""

from htmedic.policy.model import Policy, Rule, any_owner
from htmedic.pool.ads import JobAd
from htmedic.views.reading import Reader
from htmedic.views.selection import name_term

_NOT_SHOWN = '"not shown, as it may name other people"'
_OTHERS = "(other people)"


def policy_shown(reader: Reader) -> Policy:
    """One owner sees the rules that can apply to their jobs."""
    policy, owner = reader.policy, reader.owner
    if owner is None:
        return policy
    owners = policy.scope.owners and ((owner,) if _is_among(policy.scope.owners, owner) else (_OTHERS,))
    return policy.changed(
        scope=policy.scope.model_copy(update={"owners": owners}),
        rule=tuple(filter(None, (_own_rule(reader, rule, owner) for rule in policy.rule))),
    )


def _own_rule(reader: Reader, rule: Rule, owner: str) -> Rule | None:
    if not _is_among(rule.owner, owner):
        return None
    batches = tuple(each for each in rule.batch if _has_batch(reader, each))
    if rule.batch and not batches:
        return None
    when = _NOT_SHOWN if rule.when and '"' in rule.when else rule.when
    return rule.model_copy(update={"owner": rule.owner and (owner,), "batch": batches, "when": when})


def _is_among(globs: tuple[str, ...], owner: str) -> bool:
    return any_owner(globs, JobAd(0, 0, 0, 0, owner=owner))


def _has_batch(reader: Reader, pattern: str) -> bool:
    query = f"SELECT 1 FROM jobs WHERE {name_term('batch', pattern)} LIMIT 1"
    return reader.db.execute(query, (pattern,)).fetchone() is not None
