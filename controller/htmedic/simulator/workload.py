"""What the demo's made-up users submit. A job's ad says how it will behave."""

from enum import StrEnum
from typing import NamedTuple


class Mishap(StrEnum):
    NONE = ""
    SERVER_DOWN = "its input's server is down for a while"
    NO_OUTPUT = "it does not write its output"
    HELD_BY_ITS_OWNER = "its owner holds it"
    OVER_QUOTA = "the site's policy holds it"
    EXITS_1 = "it exits with 1"
    NO_COMMAND = "its script names a missing command"
    CRASHES = "it crashes"
    NEVER_ENDS = "it fails, and its own policy starts it again"
    BROKEN_NODE = "it fails at once on one node, and is tried again"


class Submission(NamedTuple):
    owner: str
    name: str
    command: str
    jobs: int
    request_mb: int
    needs_mb: tuple[int, int]  # each job's need is drawn from this range
    seconds: tuple[int, int]
    fault: Mishap = Mishap.NONE
    cpus: int = 1

    def ad(self) -> dict[str, object]:
        return {
            "Owner": self.owner,
            "JobBatchName": self.name,
            "Cmd": f"/home/{self.owner}/{self.command}",
            "RequestMemory": self.request_mb,
            "RequestCpus": self.cpus,
            "SimulatedFault": self.fault.value,
        }


NEVER_STARTS = "stack-images"  # it asks for more than any node has
QUOTA_REASON = "The project is over its storage quota"
SUBMISSIONS = (
    Submission("genomics", "align-reads", "align", 4, 1000, (1200, 3400), (4, 6)),
    Submission("physics", "detector-sim", "simulate", 6, 4000, (700, 1100), (15, 45)),
    Submission("climate", "fetch-and-regrid", "regrid", 6, 1000, (500, 800), (4, 8), Mishap.SERVER_DOWN),
    Submission("imaging", "segment-scans", "segment", 3, 2000, (900, 1500), (2, 4), Mishap.NO_OUTPUT),
    Submission("physics", "calibrate", "calibrate", 1, 1000, (400, 600), (60, 90), Mishap.HELD_BY_ITS_OWNER),
    Submission("climate", "ensemble", "forecast", 1, 8000, (90_000, 90_000), (30, 30)),
    Submission("imaging", "train-model", "train", 2, 6000, (4500, 5500), (10, 20), Mishap.EXITS_1),
    Submission("genomics", "call-variants", "call", 1, 100, (8000, 8000), (600, 600)),  # grows like a leak
    Submission("climate", "downscale", "downscale", 1, 1000, (600, 800), (40, 50), cpus=8),
    Submission("astronomy", "scan-sky", "scan", 24, 500, (200, 300), (3, 4), Mishap.BROKEN_NODE),
    Submission("astronomy", NEVER_STARTS, "stack", 2, 200_000, (90_000, 90_000), (30, 30)),
    Submission("chemistry", "dock-ligands", "dock", 2, 1000, (300, 500), (3, 5), Mishap.OVER_QUOTA),
    Submission("chemistry", "relax-crystal", "relax", 1, 1000, (300, 500), (2, 3), Mishap.NEVER_ENDS),
    Submission("chemistry", "plot-spectra", "plot", 1, 500, (10, 20), (1, 2), Mishap.NO_COMMAND),
    Submission("physics", "fit-tracks", "fit", 1, 1000, (300, 500), (3, 5), Mishap.CRASHES),
)

POLICY = f"""\
act = true

[[hold]]
code = 26
reason = "{QUOTA_REASON}"
cause = "permanent"
remedy = "Free some space in the project's folder, then release it."

[[rule]]
name = "black-hole"
mode = "act"

[[rule]]
name = "transient"
backoff = "5s"

[[rule]]
name = "memory"
max_memory = "16 GB"

[[rule]]
name = "cores"
after = "20s"
"""
