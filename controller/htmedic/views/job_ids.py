"""How a stored job is named."""

from htmedic.store.database import Row


def job_id(row: Row) -> str:
    return f"{row['schedd']}#{row['cluster']}.{row['proc']}"
