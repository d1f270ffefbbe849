"""Whom a person means by an owner's name, which they may have typed in another case, with spaces or with a domain."""

from collections.abc import Iterable
from typing import NamedTuple

from htmedic.views import Ambiguous
from htmedic.views.reading import Reader
from htmedic.views.selection import Selection, is_pattern, literal

_MOST_NAMED = 8
_TABLES = ("jobs", "journal")


class Person(NamedTuple):
    owner: str
    user: str | None = None  # `name@domain`, where that is known


def owner_among(text: str, people: Iterable[Person]) -> str:
    """A name that someone has exactly means them. One that could mean nobody is returned as it is."""
    known, typed = set(people), text.strip()
    if any(text in each for each in known):
        return text
    if not typed or is_pattern(typed) or any(typed in each for each in known):
        return typed or text
    with_domain = {each.owner for each in known if each.user}
    known = {each for each in known if each.user or each.owner not in with_domain}
    meant = [each for each in known if _could_mean(typed, each)]
    if len(meant) > 1:
        names = sorted(each.user or each.owner for each in meant)[:_MOST_NAMED]
        raise Ambiguous(f'the owner "{typed}" could be several people; write {" or ".join(names)}')
    if not meant:
        return text
    has_namesake = sum(each.owner == meant[0].owner for each in known) > 1
    return literal((has_namesake and meant[0].user) or meant[0].owner)


def _could_mean(typed: str, person: Person) -> bool:
    """A domain may be cut short, or be a host's within it. Another domain altogether is another person's."""
    name, _, domain = typed.casefold().partition("@")
    own_name, _, own_domain = (person.user or person.owner).casefold().partition("@")
    if name not in (own_name, person.owner.casefold()):
        return False
    return not (domain and own_domain) or f"{own_domain}.".startswith(f"{domain}.") or domain.endswith(f".{own_domain}")


def owner_meant(reader: Reader, text: str | None, also: Iterable[Person] = ()) -> str | None:
    """Among the owners that the reader may see, and those in `also`."""
    if text is None or _is_exact(reader, text):
        return text
    people = set(also)
    for table in () if is_pattern(text) else _TABLES:
        for owner in distinct(reader, "owner", table):
            if bare_name(owner) == bare_name(text):
                users = reader.db.execute(f"SELECT DISTINCT user FROM {table} WHERE owner = ?", (owner,))
                people |= {Person(owner, user) for (user,) in users}
    return owner_among(text, people)


def with_owner_meant(reader: Reader, selection: Selection, also: Iterable[Person] = ()) -> Selection:
    return selection.model_copy(update={"owner": owner_meant(reader, selection.owner, also)})


def owner_in_tables(reader: Reader, text: str | None, also: Iterable[Person] = ()) -> str | None:
    """For a query by the column `owner`, which leaves out a schedd's own domain."""
    meant = owner_meant(reader, text, also)
    if meant is None or "@" not in meant:
        return meant
    local = " UNION ALL ".join(f"SELECT owner FROM {table} WHERE owner = ?1 AND user = ?2" for table in _TABLES)
    row = reader.db.execute(f"{local} LIMIT 1", (meant.partition("@")[0], meant)).fetchone()
    return literal(row[0]) if row else meant


def is_the_readers_owner(reader: Reader, text: str | None) -> bool:
    """Whether a name, or its absence, means all of the jobs that a reader is limited to."""
    if text is None or reader.owner is None or text in (reader.owner, literal(reader.owner)):
        return True
    meant = owner_meant(reader, text, [Person(reader.owner)])
    query = "SELECT min(? IN (owner, coalesce(user, owner))) FROM jobs"
    return meant == literal(reader.owner) or bool(reader.db.execute(query, (meant,)).fetchone()[0])


def bare_name(text: str) -> str:
    """What all the spellings of one person's name share."""
    return text.strip().casefold().partition("@")[0]


def _is_exact(reader: Reader, text: str) -> bool:
    """In the whole pool: a token's holder who names someone else does not mean their own jobs."""
    query = "SELECT 1 FROM main.jobs WHERE owner IN (?1, ?2) AND ?1 IN (owner, user) LIMIT 1"
    return reader.db.execute(query, (text, text.partition("@")[0])).fetchone() is not None


def distinct(reader: Reader, column: str, table: str = "jobs") -> list[str]:
    """Of the whole pool. It hops from name to name in the column's index."""
    following = f"SELECT min({column}) FROM main.{table} WHERE {column} > name"
    query = f"WITH names (name) AS (SELECT '' UNION ALL SELECT ({following}) FROM names WHERE name IS NOT NULL)"
    return [name for (name,) in reader.db.execute(f"{query} SELECT name FROM names WHERE name > ''")]
