"""Nodes that fail jobs which do well elsewhere, or that run out of memory under them."""

import time
from typing import Any

from htmedic.diagnosis.kills import Verdict
from htmedic.policy.model import Action, Mode
from htmedic.pool.families import Suspect
from htmedic.store.database import read_meta, select
from htmedic.store.learning import read_suspects
from htmedic.views.source import Source

_VICTIMS = """
    SELECT node, count(*) AS victims, max(ended) AS last FROM attempts WHERE verdict = ? AND ended > ? AND node NOT NULL
    GROUP BY node ORDER BY victims DESC, node LIMIT 1000
"""


def suspects(source: Source) -> dict[str, Any]:
    """`suspects` are those of the last day, newest first. `victims` counts each node's victims of the last day.

    A suspect's `state` is `avoided`; `advised`, if no rule acts on it; `over_cap`, if too many are avoided already; or
    `expired`. Its `kind` is `black_hole` or `short_of_memory`.
    """
    now, policy = time.time(), source.policy
    acts = any(policy.mode_of(rule) is Mode.ACT for rule in policy.rules_that(Action.AVOID))
    acts = acts and not read_meta(source.db, "paused")
    listed = sorted(read_suspects(source.db).values(), key=lambda suspect: -suspect.since)
    return {
        "suspects": [_suspect(suspect, acts, now) for suspect in listed],
        "victims": select(source.db, _VICTIMS, (Verdict.VICTIM, now - 86400)),
    }


def _suspect(suspect: Suspect, acts: bool, now: float) -> dict[str, Any]:
    steering = "over_cap" if not suspect.avoided else "avoided" if acts else "advised"
    return {
        **{
            name: getattr(suspect, name)
            for name in ("node", "kind", "since", "until", "failures", "reason", "examples")
        },
        "state": steering if suspect.until > now else "expired",
        "owners": sorted({family.owner for family in suspect.families}),
    }
