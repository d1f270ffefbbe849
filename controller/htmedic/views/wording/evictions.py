"""Each kind of eviction, in words."""

from htmedic.diagnosis.evictions import Eviction

_BECAUSE: dict[str, str] = {
    Eviction.MEMORY: "it ran out of memory",
    Eviction.DISK: "it used more disk than it asked for",
    Eviction.NODE_MEMORY: "the kernel killed it for memory, which HTCondor put down to the node",
    Eviction.TRANSFER: "a file transfer failed",
    Eviction.NOT_STARTED: "the node could not start it",
    Eviction.SCRATCH: "the node could not provide its scratch directory",
    Eviction.CONTAINER: "the node could not run its container or virtual machine",
    Eviction.NODE_ERROR: "HTCondor failed on the node",
    Eviction.LOST: "its access point lost hold of it",
    Eviction.PREEMPTED: "its slot was given to another job",
    Eviction.NODE_CLOSED: "its node was drained, vacated or shut down",
    Eviction.POLICY: "its own policy, the node's or the site's said so",
    Eviction.ASKED_FOR: "someone, or its schedd, asked for that",
    Eviction.CHECKPOINTED: "it had written a checkpoint, and could not go on in the same slot",
    Eviction.CLAIM_REFUSED: "its slot was no longer to be had",
    Eviction.OTHER: "of something that htmedic does not recognise",
}


def eviction_text(eviction: str) -> str:
    return f"evicted because {_BECAUSE[eviction]}"
