"""Every node that has an agent or has run a job, a page at a time."""

import time
from collections.abc import Sequence

from htmedic.pool.jobs import ON_A_NODE
from htmedic.store.learning import read_suspects
from htmedic.store.node_choices import read_choices
from htmedic.views.answers.nodes import KnownNode, KnownNodes
from htmedic.views.node_names import known_names
from htmedic.views.nodes import NO_AGENT, Glance, fleet, nodes
from htmedic.views.reading import Reader
from htmedic.views.selection import Selection, literal
from htmedic.views.suspects import count_jobs
from htmedic_protocol.jobid import host_of

_RUNNING = f"""
    SELECT count(*) FROM jobs WHERE serial IN (SELECT job FROM main.attempts WHERE node = ?1 AND ended IS NULL)
        AND +node = ?1 AND +state IN ({", ".join(f"'{state}'" for state in sorted(ON_A_NODE))})
"""


def glances(reader: Reader) -> list[Glance]:
    """By name."""
    now = time.time()
    suspect = {node for node, each in read_suspects(reader.db).items() if each.until > now}
    found = {each.name: each for each in fleet(reader, suspect)}
    for name in known_names(reader) - found.keys():
        found[name] = Glance(name, NO_AGENT, ["suspect"] * (name in suspect), 0)
    for choice in read_choices(reader.db).values():
        if choice.avoids(now):
            found[choice.node].flaws.append("avoided")
    return [found[name] for name in sorted(found)]


def known_nodes(
    reader: Reader, search: str | None = None, limit: int = 100, offset: int = 0, flaw: str | None = None
) -> KnownNodes:
    return page_of(reader, glances(reader), search, limit, offset, flaw)


def page_of(
    reader: Reader, every: Sequence[Glance], search: str | None, limit: int, offset: int, flaw: str | None
) -> KnownNodes:
    """Those that need a look come first, and then those with an agent."""
    part, since = host_of((search or "").strip()), int(time.time()) - 86400
    matching = [each for each in every if part in each.name and (not flaw or flaw in each.flaws)]
    matching.sort(key=lambda each: (not each.flaws, each.state == "revoked", each.state == NO_AGENT))
    shown = matching[offset : offset + limit]
    listed = [
        KnownNode.of(
            summary,
            state=glance.state,
            flaws=glance.flaws,
            running_jobs=reader.db.execute(_RUNNING, (glance.name,)).fetchone()[0],
            failed_jobs=count_jobs(reader, Selection(failed_on=literal(glance.name), ended_since=since)),
        )
        for glance, summary in zip(shown, nodes(reader, [each.name for each in shown]).nodes, strict=True)
    ]
    return KnownNodes(total=len(matching), nodes=listed, failed_since=since)
