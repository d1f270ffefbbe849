"""People's choices about nodes: those that still matter, and a record of who made each and why."""

from htmedic.pool.node_choices import NodeChoice
from htmedic.store.database import Database, read_meta, transaction, write_meta

_KEPT_FOR_S = 86400  # after it has ceased to matter to any job: longer than a failure counts against a node
_RECORDED = 1000


def read_choices(db: Database) -> dict[str, NodeChoice]:
    return {each["node"]: NodeChoice(**each) for each in read_meta(db, "node_choices", [])}


def read_record(db: Database) -> list[NodeChoice]:
    """Oldest first."""
    return [NodeChoice(**each) for each in read_meta(db, "node_choices_made", [])]


def write_choice(db: Database, choice: NodeChoice) -> None:
    with transaction(db):
        choices = (read_choices(db) | {choice.node: choice}).values()
        kept = [each._asdict() for each in choices if each.matters_until > choice.time - _KEPT_FOR_S]
        write_meta(db, "node_choices", kept)
        write_meta(db, "node_choices_made", [each._asdict() for each in (*read_record(db), choice)][-_RECORDED:])
