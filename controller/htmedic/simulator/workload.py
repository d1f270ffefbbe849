"""What the demo's made-up users submit. A job's ad says how it will behave."""

from typing import NamedTuple


class Submission(NamedTuple):
    owner: str
    name: str
    command: str
    jobs: int
    request_mb: int
    needs_mb: tuple[int, int]  # each job's need is drawn from this range
    seconds: tuple[int, int]
    fault: str = ""
    cpus: int = 1

    def ad(self) -> dict[str, object]:
        return {
            "Owner": self.owner,
            "JobBatchName": self.name,
            "Cmd": f"/home/{self.owner}/{self.command}",
            "RequestMemory": self.request_mb,
            "RequestCpus": self.cpus,
            "SimulatedFault": self.fault,
        }


SUBMISSIONS = (
    Submission("genomics", "align-reads", "align", 4, 1000, (1200, 3400), (4, 6)),
    Submission("physics", "detector-sim", "simulate", 6, 4000, (700, 1100), (15, 45)),
    Submission("climate", "fetch-and-regrid", "regrid", 2, 1000, (500, 800), (4, 8), "flaky transfer"),
    Submission("imaging", "segment-scans", "segment", 3, 2000, (900, 1500), (2, 4), "no output"),
    Submission("physics", "calibrate", "calibrate", 1, 1000, (400, 600), (60, 90), "held by its owner"),
    Submission("climate", "ensemble", "forecast", 1, 8000, (90_000, 90_000), (30, 30)),
    Submission("imaging", "train-model", "train", 2, 6000, (4500, 5500), (10, 20), "exits 1"),
    Submission("genomics", "call-variants", "call", 1, 100, (8000, 8000), (600, 600)),  # grows like a leak
    Submission("climate", "downscale", "downscale", 1, 1000, (600, 800), (40, 50), cpus=8),
)

POLICY = """\
act = true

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
