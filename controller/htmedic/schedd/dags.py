"""Questions to a schedd about DAGs."""

from collections.abc import Sequence

from htmedic.pool.ads import JobAd
from htmedic.schedd.ads import TRACKED, job_ad
from htmedic.schedd.queue import Queue
from htmedic.schedd.reading import find_ads
from htmedic.schedd.site_policy import current_reading
from htmedic.schedd.time_shares import in_shares
from htmedic.schedd.values import text

_MOST_FROM_HISTORY = 20_000


def dagman_ads(queue: Queue, clusters: Sequence[int], names: Sequence[str]) -> list[tuple[JobAd, dict[str, str]]]:
    """From the queue or history, each with these attributes of text."""
    queued, gone = find_ads(queue, [(cluster, 0) for cluster in clusters], list(dict.fromkeys([*TRACKED, *names])))
    ads = ((job_ad(ad, current_reading(queue).domain), ad) for ad in (*queued, *gone))
    return [(job, {name: text(ad, name) or "" for name in names}) for job, ad in ads if job]


def node_history(queue: Queue, dag: int, submitted: int) -> list[JobAd]:
    """Its nodes' jobs, in the queue too."""
    nodes = f"DAGManJobId =?= {dag} && QDate >= {submitted}"
    ads = [*queue.query(nodes, TRACKED), *queue.history(nodes, TRACKED, _MOST_FROM_HISTORY)]
    return [job for ad, in_full in in_shares(ads) if (job := job_ad(ad, in_full=in_full))]
