"""Operators' notices in words. Chat services and mail readers find markup, mentions and links in any text."""

import re
from collections.abc import Sequence

from htmedic.policy.decisions import Kind, Reason
from htmedic.pool.inspections import NODE_NAME
from htmedic.views.wording.findings import reason_text
from htmedic_protocol.text import counted, listed, shorten

_PART_OF_THE_CAUSE = ("put_down_to", "exhausted", "for_over")
_LIVE = re.compile(r"[^\w ,;.:()'-]|(?<![^\W_])_|_(?![^\W_])|:(?! )")
_DOT_OF_A_HOST = re.compile(r"\.(?=[^\W\d])|\.(?=\d+\.\d)")


def inert(text: str, length: int = 64) -> str:
    """Letters, digits and plain punctuation. A dot that could make an address becomes one that only looks the same."""
    return _DOT_OF_A_HOST.sub("\N{ONE DOT LEADER}", shorten(_LIVE.sub("?", text[: length + 1]), length))


def title(rule: str, count: int, noun: str) -> str:
    return f"htmedic rule {rule}: {counted(count, noun)}"


def of_jobs(jobs: Sequence[str], owner: str, reason: Reason, kind: Kind) -> str:
    cause = reason_text([reason[0], *(clause for clause in reason[1:] if clause.code in _PART_OF_THE_CAUSE)])
    done = "" if kind is Kind.NOTIFY else f" Done: {kind.replace('_', ' ')}."
    whose = inert(owner.replace("@", " at ")) or "an unknown owner"
    return f"{counted(len(jobs), 'job')} of {whose} ({listed(jobs)}). Cause: {inert(cause, 300)}.{done}"


def of_a_node(node: str, steered: bool, reason: str, owners: Sequence[str]) -> str:
    named = f"node {node}" if NODE_NAME.fullmatch(node) else "a node"
    names = list(dict.fromkeys(inert(owner.partition("@")[0]) for owner in owners if owner))
    whose = f" The jobs are of {listed(names)}." if names else ""
    return f"{named} is suspect{', and is avoided' * steered}: {reason}.{whose}"


def of_the_rest(count: int, noun: str, owners: int) -> str:
    whose = f" of {counted(owners, 'owner')}" if owners else ""
    return f"And {counted(count, 'more ' + noun)}{whose}."
