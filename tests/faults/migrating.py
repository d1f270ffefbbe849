"""`htmedic`, which kills itself at a chosen statement of its store's migration. The number is its first argument."""

import os
import signal
import sys

from htmedic.store import database


def tracing(note, migrate=database.migrate):
    """A `migrate` that calls `note` before each statement, and once after the last."""

    def traced(db, *migrations):
        db.execute("PRAGMA cache_size = 10")  # as with a large store, pages reach the disk before the commit
        db.set_trace_callback(note)
        migrate(db, *migrations)
        db.set_trace_callback(None)
        note("")

    return traced


if __name__ == "__main__":
    from htmedic.cli import main

    ahead = iter(range(int(sys.argv.pop(1))))
    database.migrate = tracing(lambda _: next(ahead, None) is None and os.kill(os.getpid(), signal.SIGKILL))
    main()
