"""For whom a schedd may vouch. Its administrator can make a token in any name, and must not get another's jobs by it."""

from fnmatch import fnmatchcase

from htmedic.console.settings import ConsoleSettings
from htmedic.views.reading import open_reader


def may_vouch(settings: ConsoleSettings, schedd: str, own_domain: str, user: str) -> bool:
    """For the domains that the site gives it. With none given: for its UID_DOMAIN, and for users who are only there."""
    domain = user.rpartition("@")[2].lower()
    if given := settings.self_service_domains:
        return any(fnmatchcase(schedd, glob) and domain in map(str.lower, domains) for glob, domains in given.items())
    if domain == own_domain.lower():
        return True
    with open_reader(settings.state_dir, user) as reader:
        return [row[0] for row in reader.db.execute("SELECT DISTINCT schedd FROM jobs LIMIT 2")] == [schedd]
