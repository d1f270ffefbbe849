"""Job ids: `12.0`, `schedd#12.0` and HTCondor's GlobalJobId, `schedd#12.0#1700000000`."""

import re
from typing import NamedTuple

_JOB_ID = re.compile(r"(?:([^#]+)#)?(\d{1,10})(?:\.(\d{1,10}))?(?:#(\d{1,12}))?", re.ASCII)


class JobId(NamedTuple):
    schedd: str | None
    cluster: int
    proc: int | None
    submitted: int | None = None

    def __str__(self) -> str:
        local = str(self.cluster) if self.proc is None else f"{self.cluster}.{self.proc}"
        return f"{self.schedd}#{local}" if self.schedd else local


def parse_job_id(text: str) -> JobId:
    """A bare cluster number gives `proc=None`. Raises ValueError with a message for the user."""
    match = _JOB_ID.fullmatch(text.strip())
    if not match:
        raise ValueError(f'"{text}" is not a job id; write 12.0, or schedd#12.0 to name the schedd')
    schedd, cluster, proc, submitted = match.groups()
    return JobId(schedd, int(cluster), int(proc) if proc else None, int(submitted) if submitted else None)


def host_of(name: str) -> str:
    """The machine in a slot's or a daemon's name: `slot1_2@node` and `schedd2@node` give `node`."""
    return name.rpartition("@")[2].lower()
