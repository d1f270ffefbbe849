"""How much of the controller one node may take.

Each handshake, message and byte puts a node in debt by some time, which the clock pays off. A node a little in debt waits
for its acknowledgement, which slows an agent that is emptying its spool. One deep in debt has ignored that, and is refused.
"""

MESSAGES_A_SECOND = 200
BYTES_A_SECOND = 2 << 20  # after inflating
RECORDS_A_SECOND = 5000  # samples, runs and trees: a nearly empty one is few bytes and as much work
HANDSHAKES_A_SECOND = 10
SHARE_OF_CONTROLLER = 0.1  # of its time, for when it is so busy that no rate above is ever reached
WAIT_AFTER_S = 5.0
REFUSE_AFTER_S = 30.0  # beyond what an agent's whole window of the largest batches can add


class Pacing:
    def __init__(self) -> None:
        self._paid_at: dict[str, float] = {}

    def charge(
        self, node: str, now: float, messages: int = 0, size_bytes: int = 0, handshakes: int = 0, records: int = 0
    ) -> None:
        cost_s = messages / MESSAGES_A_SECOND + size_bytes / BYTES_A_SECOND + handshakes / HANDSHAKES_A_SECOND
        cost_s += records / RECORDS_A_SECOND
        self._paid_at[node] = max(now, self._paid_at.get(node, now)) + cost_s

    def charge_work(self, node: str, now: float, took_s: float) -> None:
        """At most a few seconds for each message: the controller may have been held up by something else."""
        self._paid_at[node] = max(now, self._paid_at.get(node, now)) + min(took_s / SHARE_OF_CONTROLLER, WAIT_AFTER_S)

    def must_wait(self, node: str, now: float) -> bool:
        return self._paid_at.get(node, now) - now > WAIT_AFTER_S

    def is_flooding(self, node: str, now: float) -> bool:
        return self._paid_at.get(node, now) - now > REFUSE_AFTER_S
