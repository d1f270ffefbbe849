"""How far each event log has been taken in.

An access point whose spool is new or old (rebuilt, damaged, restored from an image) sends again what the controller has
had, under other batch numbers. A log with a header has an id of its own and only grows, so an offset says what is new.
"""

from htmedic.store.database import Database, read_meta
from htmedic_protocol.messages import LogChunk

_FILES_REMEMBERED = 4


class LogMarks:
    def __init__(self, db: Database, unsaved: dict[str, object]) -> None:
        """`unsaved` takes entries of `meta`, to be committed with the events."""
        self._db, self._unsaved = db, unsaved
        self._ends: dict[str, dict[str, int]] = {}

    def news_in(self, chunk: LogChunk) -> LogChunk:
        if chunk.file_id.startswith("inode "):  # no header, and inodes are used again
            return chunk
        key = f"log_ends {chunk.schedd}"
        if key not in self._ends:
            self._ends[key] = read_meta(self._db, key, {})
        ends = self._ends[key]
        had = ends.pop(chunk.file_id, chunk.offset)
        ends[chunk.file_id] = max(had, chunk.offset + len(chunk.text))
        self._unsaved[key] = self._ends[key] = dict(list(ends.items())[-_FILES_REMEMBERED:])
        text = chunk.text[max(0, had - chunk.offset) :]
        return chunk._replace(text=text, after_gap=chunk.after_gap or chunk.offset > had)
