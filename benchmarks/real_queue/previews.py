"""The controller's memory before ten large previews, and after they have expired."""

import time
from collections import Counter
from typing import Any

from benchmarks.measuring import resident_mib
from htmedic.operations.by_hand import PREVIEW_LIFE_S
from tests.support.programs import Medic
from tests.support.real_pool import IDLE

_PREVIEWS, _JOBS = 10, 10_000
_SETTLE_S = 60


def let_previews_expire(schedd: Any, medic: Medic) -> None:
    sizes = Counter(ad["ClusterId"] for ad in schedd.query(f"JobStatus == {IDLE}", ["ClusterId"]))
    clusters: list[int] = []
    while sizes and sum(sizes[cluster] for cluster in clusters) < _JOBS:
        clusters.append(min(sizes.keys() - clusters))
    medic.wait_until_in_sync()
    before = _usual_mib(medic)
    for _ in range(_PREVIEWS):
        count = medic.post("previews", action="remove", selection={"ids": list(map(str, clusters))})["count"]
    kept = resident_mib(medic.process.pid)
    time.sleep(PREVIEW_LIFE_S)
    after = _usual_mib(medic)
    print(f"{_PREVIEWS} previews of {count:,} jobs: {before:.0f} MiB before, {kept:.0f} MiB with them,", end=" ")
    print(f"{after:.0f} MiB after they expired; ratio {after / before:.2f}")


def _usual_mib(medic: Medic) -> float:
    """The median of a minute, as workers come and go."""
    sizes = []
    for _ in range(_SETTLE_S):
        sizes.append(resident_mib(medic.process.pid))
        time.sleep(1)
    return sorted(sizes)[_SETTLE_S // 2]
