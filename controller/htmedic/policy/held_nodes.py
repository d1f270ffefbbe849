"""A DAG's hold protects every node beneath it, so its held nodes are judged again when it changes state."""

from collections import defaultdict

from htmedic.pool.jobs import Job, State
from htmedic.pool.state import Pool


class HeldNodes:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._by_dag: dict[tuple[str, int], set[Job]] = defaultdict(set)

    def add(self, node: Job) -> None:
        jobs, dag_id = self._pool.queues[node.schedd].jobs, node.dag_id
        above: set[int] = set()
        while dag_id is not None and dag_id not in above:  # an owner can edit them into a loop
            above.add(dag_id)
            self._by_dag[node.schedd, dag_id].add(node)
            dag = jobs.get((dag_id, 0))
            dag_id = dag.dag_id if dag else None

    def take_beneath(self, job: Job) -> list[Job]:
        """Empty unless the job is a DAG."""
        return [node for node in self._by_dag.pop((job.schedd, job.cluster), ()) if node.state is State.HELD]
