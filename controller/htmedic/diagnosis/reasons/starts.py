"""A program or a container that did not start: for a fault of the job's, of a registry or of the node."""

from htmedic.diagnosis.reasons import signs
from htmedic.diagnosis.reasons.text import any_of
from htmedic.pool.holds import Cause, Diagnosis, Stage

_KILLED_AT_ONCE = 666670  # the starter's own errno for a process that the kernel killed for memory
_NODES_ERRNOS = (*signs.FLAKY_STORAGE, *signs.BROKEN_LINK, *signs.EXHAUSTED, *signs.FULL)
_OUT_OF_MEMORY = any_of(r"oom[ -]?kill|minimum memory limit|memory limit too low")
IN_A_CONTAINER = any_of(r"docker|container|singularity|apptainer|oci\b|runc\b|image\b|podman")
_BAD_PROGRAM = any_of(
    r"executable (file )?not found|exec format error|bad interpreter|command not found|not executable",
    r"exec\b.{0,80}(no such file|permission denied|is a directory)|no command specified",
)
_REFUSED_IMAGE = any_of(
    r"manifest\b.{0,80}(unknown|not found|invalid)|no matching manifest|repository\b.{0,40}(not exist|not found|lowercase)",
    r"pull access denied|access to the resource is denied|unauthori[sz]ed|authentication required|no such image",
    r"invalid reference",
)
_BAD_IMAGE = any_of(
    r"invalid (image|tag)|architecture|platform\b.{0,60}not match|image format|not a valid|bad superblock",
    r"image\b.{0,80}(no such file|not found|not exist)",
)
_OF_THE_NODE = any_of(
    signs.NO_SPACE.pattern,
    signs.SHORT_OF_SOMETHING.pattern,
    r"docker daemon|daemon socket|mount|namespace|loop device|cgroup|nvidia|driver|overlay|fuse|shim\b|already in use",
    r"read-only file system|unknown (user|group)|cannot inspect|register layer",
)
_NOT_FETCHED = any_of(
    r"(cannot|could not|unable to|failed to|error) (\w+ or )?(pull|find|download|build)\w*( \w+){0,3} image"
)
_FETCHING = any_of(r"pull|download|registry|manifest|http|get \W?~|dial tcp|tls\b|too ?many ?requests|image\b")


def start_fault(code: int | None, subcode: int | None, reason: str, words: str) -> Diagnosis:
    """For codes 6, 19, 35 and 45, and for a text like theirs that has no code."""
    if "failed to execute" in words and (errnos := signs.errnos_in(subcode, words)) and subcode != _KILLED_AT_ONCE:
        return _the_nodes("node_start") if errnos[0] in _NODES_ERRNOS else _lasting("code_6")
    if subcode == _KILLED_AT_ONCE or _OUT_OF_MEMORY.search(words):
        return Diagnosis(Cause.MEMORY, "memory_at_start", stage=Stage.START)
    if "failed to execute" in words or not (code in (19, 35, 45) or IN_A_CONTAINER.search(words)):
        return _of_a_program(subcode, words)
    default = f"code_{code}" if code in (19, 45) else "container"
    if signs.PASSING.search(words) and not _OF_THE_NODE.search(words):
        fetching = _FETCHING.search(words)
        return Diagnosis(Cause.TRANSIENT, "image_fetch", stage=Stage.START) if fetching else _the_nodes(default)
    if _BAD_PROGRAM.search(words) and code != 19:
        return _lasting("container_program")
    bad_image = _lasting("code_35" if code == 35 else "bad_image")
    if _REFUSED_IMAGE.search(words):
        return bad_image
    if _OF_THE_NODE.search(words) or ("/cvmfs/" in reason and signs.MISSING.search(words)):
        return _the_nodes(default)
    return bad_image if _BAD_IMAGE.search(words) or _NOT_FETCHED.search(words) else _the_nodes(default)


def _of_a_program(subcode: int | None, words: str) -> Diagnosis:
    if subcode in _NODES_ERRNOS or signs.SHORT_OF_SOMETHING.search(words) or signs.PASSING.search(words):
        return _the_nodes("node_start")
    return _lasting("code_6")


def _lasting(code: str) -> Diagnosis:
    return Diagnosis(Cause.PERMANENT, code, stage=Stage.START)


def _the_nodes(code: str) -> Diagnosis:
    return Diagnosis(Cause.TRANSIENT, code, stage=Stage.START, of_a_node=True)
