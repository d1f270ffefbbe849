"""Nodes that fail jobs which do well elsewhere, or that run out of memory under them."""

import math
import time

from htmedic.diagnosis.kills import Verdict
from htmedic.diagnosis.suspects import BLACK_HOLE
from htmedic.policy.model import Action
from htmedic.pool.families import Suspect
from htmedic.pool.node_choices import NodeChoice
from htmedic.store.database import read_meta, select
from htmedic.store.learning import read_suspects
from htmedic.store.node_choices import read_choices
from htmedic.views.answers.nodes import ChosenNode, NodeVictims, SuspectNode, SuspectNodes
from htmedic.views.reading import Reader
from htmedic.views.selection import Selection, literal
from htmedic.views.wording.nodes import is_suspect, suspicion_today, was_suspect
from htmedic_protocol.jobid import parse_job_id

_VICTIMS = """
    SELECT node, count(*) AS victims, max(ended) AS last FROM attempts WHERE verdict = ? AND ended > ? AND node NOT NULL
    GROUP BY node ORDER BY victims DESC, node LIMIT 1000
"""


def suspects(reader: Reader) -> SuspectNodes:
    """Those of the last day that nobody has cleared, newest first, and each node's victims of the last day."""
    now, choices = time.time(), read_choices(reader.db)
    acts = reader.policy.acts_by(Action.AVOID) and not read_meta(reader.db, "paused")
    listed = sorted(read_suspects(reader.db).values(), key=lambda suspect: -suspect.since)
    listed = [each for each in listed if not (each.node in choices and choices[each.node].clears(each))]
    by_hand = {node: each for node, each in reversed(choices.items()) if each.avoids(now)}
    return SuspectNodes(
        suspects=[_suspect(reader, suspect, acts, suspect.node in by_hand, now) for suspect in listed],
        victims=[NodeVictims.of(row) for row in select(reader.db, _VICTIMS, (Verdict.VICTIM, now - 86400))],
        avoided=[chosen_node(reader, each) for each in by_hand.values()],
    )


def chosen_node(reader: Reader, choice: NodeChoice) -> ChosenNode:
    """An operator's reason may tell whose jobs led to it."""
    return ChosenNode(**choice._asdict() | ({"reason": None} if reader.owner else {}))


def victims_since(choice: NodeChoice | None) -> int:
    """A day ago, or when the node was cleared."""
    return math.ceil(max(time.time() - 86400, choice.cleared if choice else 0))


def count_jobs(reader: Reader, selection: Selection) -> int:
    where, parameters = selection.sql()
    return int(reader.db.execute(f"SELECT count(*) FROM jobs WHERE {where}", parameters).fetchone()[0])


def suspicion_text(reader: Reader, suspect: Suspect) -> str:
    """With the same count as the node's page. A cleared one has none there, and keeps that which raised it."""
    choice = read_choices(reader.db).get(suspect.node)
    if choice and choice.clears(suspect):
        return was_suspect(suspect, of_all=not reader.owner)
    return is_suspect(suspect, sum(_harmed(reader, suspect).values()), of_all=not reader.owner)


def _filters(suspect: Suspect) -> dict[str, str | float]:
    how = "failed_on" if suspect.kind == BLACK_HOLE else "victim_of"
    return {how: literal(suspect.node), "ended_since": int(suspect.first_failure)}


def _harmed(reader: Reader, suspect: Suspect) -> dict[str | None, int]:
    """Jobs, by owner."""
    where, parameters = Selection.model_validate(_filters(suspect)).sql()
    return dict(reader.db.execute(f"SELECT owner, count(*) FROM jobs WHERE {where} GROUP BY +owner", parameters))


def _suspect(reader: Reader, suspect: Suspect, acts: bool, by_hand: bool, now: float) -> SuspectNode:
    """A reader that is limited to one owner learns that a node is suspect, but not who else failed there, or how often."""
    steering = "over_cap" if not suspect.avoided else "avoided" if acts else "advised"
    steering = "avoided" if by_hand else steering
    own = "SELECT 1 FROM jobs WHERE schedd = ? AND cluster = ? AND proc = ?"
    by_owner = _harmed(reader, suspect)
    harmed = sum(by_owner.values())
    of_families = {family.owner for family in suspect.families}
    return SuspectNode(
        node=suspect.node,
        kind=suspect.kind,
        since=suspect.since,
        until=suspect.until,
        failures=harmed if reader.owner else suspect.failures,
        reason=suspicion_today(suspect, harmed, of_all=not reader.owner),
        harmed=harmed,
        filters=_filters(suspect),
        avoided_by_hand=by_hand,
        examples=[
            job
            for job in suspect.examples
            if not reader.owner or reader.db.execute(own, parse_job_id(job)[:3]).fetchone()
        ],
        state=steering if suspect.until > now else "expired",
        owners=sorted(filter(None, by_owner) if reader.owner else of_families.intersection(by_owner) or of_families),
    )
