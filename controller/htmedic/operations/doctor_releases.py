"""Compares the policy with a schedd's SYSTEM_MAX_RELEASES, from which a queue superuser is exempt."""

from htmedic.operations.check import Check
from htmedic.policy.case import MOST_EXCUSED
from htmedic.policy.model import Action, Mode, Policy, any_glob


def release_limit(schedd: str, max_releases: int, policy: Policy) -> Check:
    text, attempts = f"SYSTEM_MAX_RELEASES is {max_releases}", policy.limits.max_attempts
    if not _releases_at(policy, schedd):
        return Check("ok", schedd, f"{text}, and no rule releases jobs there")
    if attempts > max_releases:
        return Check(
            "warning",
            schedd,
            f"{text}, but it does not bind a queue superuser, and the policy allows a job {attempts} attempts",
            f"set max_attempts = {max_releases} under [limits] in the policy",
        )
    text += ", and the policy's attempts are within it"
    if attempts + MOST_EXCUSED > max_releases:
        text += f"; a job that fails through its node's fault may still be released up to {MOST_EXCUSED} more times"
    return Check("ok", schedd, text)


def _releases_at(policy: Policy, schedd: str) -> bool:
    """Now, or once htmedic runs with --act."""
    return any_glob(policy.scope.schedds, schedd) and any(
        rule.action in (Action.RAISE, Action.RELEASE)
        and rule.mode in (None, Mode.ACT)
        and any_glob(rule.schedd, schedd)
        for rule in policy.rule
    )
