"""What suggests that a new token's owner or folder was mistyped. Either may be right, and only not in use yet."""

import difflib
import sqlite3
from pathlib import Path

from htmedic.store.database import STATE_FILE
from htmedic.views.owners import bare_name, distinct
from htmedic.views.reading import open_reader
from htmedic_protocol.errors import HtmedicError


def token_warnings(state_dir: Path, owner: str | None) -> list[str]:
    if not (state_dir / STATE_FILE).exists():
        return [f"no controller has run in {state_dir}, so none knows this token yet; check --state-dir"]
    if owner is None:
        return []
    try:
        with open_reader(state_dir, owner) as reader:
            if reader.db.execute("SELECT 1 FROM jobs LIMIT 1").fetchone():
                return []
            owners = distinct(reader, "owner")
    except (HtmedicError, sqlite3.Error) as error:
        return [f"the owner {owner} could not be checked: {error}"]
    by_bare_name = {bare_name(each): each for each in owners}
    close = difflib.get_close_matches(bare_name(owner), by_bare_name, 1)
    hint = f"; if you meant {by_bare_name[close[0]]}, revoke it and create it again" if close else ""
    return [f"no known job is {owner}'s, so this token sees none yet{hint}"]
