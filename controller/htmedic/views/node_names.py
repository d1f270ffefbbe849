"""The names of the nodes that are known, and which of them a person means."""

import threading
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path

from htmedic.ingest.enrolment import Enrolment
from htmedic.store.node_choices import read_choices
from htmedic.views import Ambiguous, NotFound
from htmedic.views.reading import Reader
from htmedic_protocol.jobid import host_of
from htmedic_protocol.text import listed, shorten

# It hops from name to name in the index, and so reads no job.
_HAVE_RUN_JOBS = """
    WITH names (name) AS (
        SELECT '' UNION ALL SELECT (SELECT min(node) FROM main.attempts WHERE node > name) FROM names WHERE name NOT NULL
    ) SELECT name FROM names WHERE name > ''
"""
_IS_KNOWN = "SELECT 1 FROM nodes WHERE name = ?1 UNION ALL SELECT 1 FROM main.attempts WHERE node = ?1 LIMIT 1"
_reading_enrolment = threading.Lock()


def enrolled_names(reader: Reader) -> set[str]:
    if reader.state_dir is None:
        return set()
    with _reading_enrolment:
        enrolment = _enrolment(reader.state_dir)
        enrolment.refresh()
        return set(enrolment.by_name)


@lru_cache(maxsize=1)
def _enrolment(state_dir: Path) -> Enrolment:
    """Kept, as it is a file for each node."""
    return Enrolment(state_dir)


def known_names(reader: Reader) -> set[str]:
    stored = reader.db.execute(f"{_HAVE_RUN_JOBS} UNION SELECT name FROM nodes")
    return {name for (name,) in stored} | enrolled_names(reader) | read_choices(reader.db).keys()


def node_named(reader: Reader, text: str, in_the_pool: Callable[[], Iterable[str]] = tuple) -> str:
    """By its name in any case, a slot's name, or its name without the domain. `in_the_pool` adds to those known."""
    name = host_of(text.strip()).removesuffix(".")
    if reader.db.execute(_IS_KNOWN, (name,)).fetchone():
        return name
    names = known_names(reader).union(in_the_pool())
    longer = [name] if name in names else sorted(each for each in names if each.startswith(f"{name}."))
    if len(longer) > 1:
        raise Ambiguous(f"{name} could be {listed(longer, 5)}; write the whole name")
    if not longer:
        near = _near(name, names)
        hint = f"did you mean {' or '.join(near)}?" if near else "htmedic nodes --all lists those that are"
        raise NotFound(f'no node "{shorten(name, 100)}" is known; {hint}')
    return longer[0]


def _near(name: str, names: set[str]) -> list[str]:
    """A domain that all share would make every name look near, so hosts are compared."""
    hosts = set(get_close_matches(name.partition(".")[0][:100], {each.partition(".")[0] for each in names}))
    return get_close_matches(name[:300], [each for each in names if each.partition(".")[0] in hosts], cutoff=0)
