"""For whom a schedd may vouch. Its administrator can make a token in any name, and must not get another's jobs by it."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from htmedic.views.reading import open_reader

Domains = Mapping[str, Sequence[str]]  # by pattern of schedds' names


def domains_of(schedd: str, own_domain: str, given: Domains) -> set[str]:
    """Those that the site gives it or, if the site gives none to any, its UID_DOMAIN."""
    if not given:
        return {own_domain.lower()}
    return {domain.lower() for glob, domains in given.items() if fnmatchcase(schedd, glob) for domain in domains}


def may_vouch(state_dir: Path, schedd: str, own_domain: str, given: Domains, user: str) -> bool:
    """By default also for a guest from another domain whose jobs are all its own, as it can show them anyway."""
    if user.rpartition("@")[2].lower() in domains_of(schedd, own_domain, given):
        return True
    if given:
        return False
    with open_reader(state_dir, user) as reader:
        return [row[0] for row in reader.db.execute("SELECT DISTINCT schedd FROM jobs LIMIT 2")] == [schedd]
