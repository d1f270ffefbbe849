"""One schedd's jobs, and the queries about them that are under way."""

from dataclasses import dataclass, field

from htmedic.pool.jobs import Job, LocalId


@dataclass
class KnownQueue:
    jobs: dict[LocalId, Job] = field(default_factory=dict)
    undescribed: set[LocalId] = field(default_factory=set)  # no query has seen them, or one lacked them
    held: set[Job] = field(default_factory=set)
    has_newly_idle: bool = False  # since its idle jobs were last analysed
    _queries: list[set[LocalId]] = field(default_factory=list)

    def begin_query(self, overtaken: set[LocalId]) -> None:
        """The set collects the jobs that news reaches until `end_query`."""
        self._queries.append(overtaken)

    def end_query(self, overtaken: set[LocalId]) -> None:
        self._queries = [query for query in self._queries if query is not overtaken]

    def overtake_queries(self, local_id: LocalId) -> None:
        for query in self._queries:
            query.add(local_id)
