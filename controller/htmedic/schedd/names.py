"""Which of a pool's schedds an access point means by the name that its configuration gives."""

from collections.abc import Iterable


def schedds_named(names: Iterable[str], given: str) -> list[str]:
    """In any case, and with or without the host's domain. `ap1` is not `ap10`, nor `schedd2@ap1`."""
    given = given.lower()
    return [name for name in names if f"{name.lower()}.".startswith(f"{given}.")]
