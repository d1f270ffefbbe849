"""What `htmedic doctor` says about the versions of the daemons and of the bindings."""

from collections import Counter

from htmedic.operations.check import Check
from htmedic.schedd.checkup import LocalVersions
from htmedic.schedd.versions import FS_RELEASES, CondorVersion

_WAYS_OUT = (
    "give this user a token, made with condor_token_create -identity USER@DOMAIN -authz READ -authz WRITE and saved in "
    f"its SEC_TOKEN_DIRECTORY; or upgrade HTCondor here to {FS_RELEASES}, or a later release of that series; or give "
    "up the security check that those added, with _condor_SEC_FS_ENFORCE_CHANNEL_BINDING=false in htmedic's environment"
)


def versions(local: LocalVersions, pool: dict[str, Counter[CondorVersion]] | None) -> Check:
    """`pool` is None if the collector could not be asked."""
    parts = [f"bindings {local.bindings or 'unknown'}"]
    if pool is None:
        parts += [f"this host's {daemon.lower()} {version}" for daemon, version in local.daemons.items()]
    else:
        parts += [f"{daemon.lower()} {_counted(counts)}" for daemon, counts in pool.items() if counts]
    return Check("ok", "versions", "; ".join(parts))


def _counted(counts: Counter[CondorVersion]) -> str:
    return ", ".join(
        f"{version} ({count})" if counts.total() > 1 else str(version) for version, count in sorted(counts.items())
    )


def refused_fs(local: LocalVersions, daemon: str) -> list[Check]:
    """For a daemon of this host that has turned htmedic away. Empty unless their versions explain that."""
    refusal = local.fs_refusals.get(daemon)
    return [Check("error", "versions", refusal, _WAYS_OUT)] if refusal else []
