"""Each diagnosis of a hold: what it is, and what the job's owner should change."""

from typing import NamedTuple

from htmedic.diagnosis.reasons.figures import Stated
from htmedic.pool.holds import Cause, Diagnosis
from htmedic_protocol.units import format_duration, format_size


class _Words(NamedTuple):
    what: str
    remedy: str | None
    is_noun: bool = False  # and not a clause


_ASK = "Ask the administrator."
_RETRY = "Release it to try again; if it keeps happening, tell the administrator."
_READ = "Read the hold reason, and ask the administrator if it is unclear."
_ELSEWHERE = "Release it; it may do well on another node. If one node keeps failing, tell the administrator."
_STDERR = "See the job's stderr for why it ended so."
_DEFAULT = "Give a default, as in $$(Name:default), or require a slot that has the attribute."
_SITE_REMEDIES = {
    Cause.MEMORY: "Raise request_memory.",
    Cause.DISK: "Raise request_disk.",
    Cause.TRANSIENT: "Release it to try again.",
}
_POLICIES = {"job": "its own periodic_hold or on_exit_hold", "node": "the node's policy", "site": "the site's policy"}
_BY_CODE = {
    1: _Words("someone ran condor_hold", "Run condor_release when it should go on."),
    2: _Words("Globus reported an error", "Check grid_resource and the proxy."),
    4: _Words("its credential is damaged or has expired", "Renew the proxy or token, then release it."),
    5: _Words("one of its policy expressions is undefined", "Correct its periodic_* and on_exit_* expressions."),
    6: _Words("its executable could not be started", "Check the executable's path, #! line and architecture."),
    11: _Words("a file transfer was not acknowledged", _RETRY),
    15: _Words("it was submitted on hold", "Run condor_release when it should start."),
    16: _Words("its input files are still being spooled", "Wait; it releases itself."),
    17: _Words("no shadow matches its requirements", _ASK),
    18: _Words("a file transfer was not given leave to start", _RETRY),
    19: _Words("the node's prepare-job hook failed", _RETRY),
    20: _Words("it missed its deferred start time", "Change deferral_time or widen deferral_window."),
    22: _Words("its log file cannot be opened", "Correct log, and check that folder's permissions."),
    23: _Words("its owner's account cannot be used", _ASK),
    24: _Words("no compatible shadow is installed", _ASK),
    25: _Words("its cron settings are invalid", "Correct the cron_* commands."),
    27: _Words("one of the site's policy expressions is undefined for it", _ASK),
    **dict.fromkeys(range(28, 32), _Words("the node could not hand its sandbox to the job's user", _ASK)),
    32: _Words("its input is larger than may be transferred", "Send less input, or raise max_transfer_input_mb."),
    33: _Words("its output is larger than may be transferred", "Return less, or raise max_transfer_output_mb."),
    35: _Words("its Docker image cannot be used", "Correct docker_image, and check that it can be pulled."),
    36: _Words("its checkpoint could not be stored", _RETRY),
    37: _Words("EC2 refused its request", "Correct the ec2_* commands."),
    **dict.fromkeys(range(38, 43), _Words("an error at EC2", "Look at the instance before releasing it.", True)),
    43: _Words("its pre script failed", "Correct the script."),
    44: _Words("its post script failed", "Correct the script."),
    45: _Words("the node could not start its container", _RETRY),
    46: _Words("it ran past its allowed_job_duration", "Raise allowed_job_duration."),
    47: _Words("it ran past its allowed_execute_duration", "Raise allowed_execute_duration."),
    48: _Words("the access point's prepare-job hook failed", _ASK),
    49: _Words("it cannot switch to the group that it names", "Name a group that its owner belongs to."),
}
_WORDS = {
    "memory": _Words("it used more memory than it asked for", "Raise request_memory."),
    "disk": _Words("it used more disk than it asked for", "Raise request_disk."),
    "runtime": _Words("it ran for longer than is allowed", "Split the work, or ask for a longer limit."),
    "some_resource": _Words("it ran out of some resource", _READ),
    "not_understood": _Words("something that htmedic does not recognise", _READ, True),
    "held_by_rule": _Words("one of htmedic's rules held it", "Read the reason, then release it."),
    "held_by_hand": _Words("an operator held it through htmedic", "Ask the operator named in the reason."),
    "transfer": _Words("a file transfer failed", _RETRY),
    "file_system": _Words("a shared file system did not answer", _RETRY),
    "no_output": _Words(
        "an output file was never made, which usually means that the program failed",
        "See the job's stderr for why it failed, and check transfer_output_files.",
    ),
    "no_input": _Words("an input file does not exist", "Create the file or correct transfer_input_files."),
    "not_found": _Words("a file that it needs does not exist", "Correct the path or URL in the submit file."),
    "denied": _Words("access to a file was refused", "Check the file's permissions and the job's credentials."),
    "no_space": _Words("a disk or a quota is full", "Free some space where the files go, then release it."),
    "bad_path": _Words("a file cannot be written or read at that path", "Correct the path in the submit file."),
    "bad_plugin": _Words(
        "a file-transfer plugin failed without saying why", "Check the URL, and tell the administrator."
    ),
    "exists": _Words(
        "a file of that name is already there, and cannot be replaced",
        "Delete that file or choose another name. Released as it is, the job would run again and fail again.",
    ),
    "no_folder": _Words(
        "the folder for its output does not exist",
        "Create the folder, or correct where the output goes; then release it.",
    ),
    "transfer_retry": _Words("a file transfer failed, and its plugin asks for another try", _RETRY),
    "transfer_refused": _Words(
        "a file transfer failed, and its plugin says that another try would too", "Check the URL and the credentials."
    ),
    "too_large": _Words("a file is larger than may be transferred", "Send less, or write it straight to storage."),
    "untrusted": _Words(
        "the server's certificate was not accepted", "Check the URL, and tell whoever runs that server."
    ),
    "no_answer": _Words("a service that it needs did not answer", _RETRY),
    "node_disk": _Words(
        "the node's disk could not take its input", f"{_ELSEWHERE} Check that request_disk covers the input."
    ),
    "node_sandbox": _Words("one of HTCondor's own files went missing on the node", _ELSEWHERE),
    "node_start": _Words("the node could not start it", _ELSEWHERE),
    "node_short": _Words("its node ran short of memory or disk", _ELSEWHERE),
    "container": _Words("the node's container runtime failed", _ELSEWHERE),
    "image_fetch": _Words("its image could not be fetched, for a fault of the network or the registry", _RETRY),
    "bad_image": _Words(
        "its container image cannot be used", "Correct container_image, and check that it can be fetched."
    ),
    "container_program": _Words(
        "its executable cannot be run in its container", "Check that the image has the executable and its interpreter."
    ),
    "memory_at_start": _Words("it was killed for memory before it could start", "Raise request_memory."),
    "no_attribute": _Words("the slot lacks the attribute {}, which a $$() in its submit file names", _DEFAULT),
    "unexpanded": _Words("the slot lacks an attribute that a $$() in its submit file names", _DEFAULT),
    "exit": _Words("its program exited in a way that a policy holds jobs for", _STDERR),
    "exit_code": _Words("its program exited with code {}", _STDERR),
    "exit_signal": _Words("its program was killed by signal {}", _STDERR),
    "policy_cpus": _Words("a policy objects to its use of CPUs or GPUs", "Make the request match what the job uses."),
    "policy_starts": _Words(
        "it has started more often than is allowed", "Its log tells what ended each start; mend that."
    ),
    "policy_waiting": _Words(
        "it has waited for longer than is allowed", "Find what kept it from running; its log may tell."
    ),
    "removed_by_hand": _Words("someone removed it", "Submit it again if it is still wanted."),
    **{f"code_{code}": words for code, words in _BY_CODE.items()},
    **{f"{whose}_policy": _Words(f"{policy} held it", _READ) for whose, policy in _POLICIES.items()},
    **{
        f"{whose}_underuse": _Words(f"{policy} found that it asks for more than it uses", "Lower the request.")
        for whose, policy in _POLICIES.items()
    },
    **{
        f"unopened_{key}": _Words(f"its {key} cannot be opened", f"Correct {key}, and check the path's permissions.")
        for key in ("input", "output", "initialdir")
    },
    **{
        f"site_{each}": _Words(f"a hold that this site classes as {each}", _SITE_REMEDIES.get(each), True)
        for each in Cause
        if each is not Cause.UNKNOWN
    },
    "site_unknown": _Words("a policy of this site, which the hold reason describes", None, True),
}


_AFTER_REMOVAL = {
    "memory": "Ask for more memory, and submit it again.",
    "disk": "Ask for more disk or write less, and submit it again.",
    "runtime": "Ask for a longer limit or split the work, and submit it again.",
    "code_4": "Renew the proxy or token, and submit it again.",
    "node_short": "Submit it again; it may do well on another node.",
}
_UNQUOTED = {"no_attribute": "unexpanded", "exit_code": "exit", "exit_signal": "exit"}


def what(code: str, quoted: int | str | None = None) -> str:
    return _WORDS[_UNQUOTED.get(code, code) if quoted is None else code].what.format(quoted)


def because(code: str, quoted: int | str | None = None) -> str:
    """Completes "The job is held because ..."."""
    return f"of {what(code)}" if _WORDS[code].is_noun else what(code, quoted)


def remedy(diagnosis: Diagnosis) -> str:
    return diagnosis.remedy or _WORDS[diagnosis.code].remedy or _WORDS[diagnosis.built_in or ""].remedy or _READ


def remedy_for_removal(diagnosis: Diagnosis) -> str:
    return _AFTER_REMOVAL.get(diagnosis.code) or remedy(diagnosis)


def figures(cause: Cause, stated: Stated) -> list[str]:
    """A sentence, if the limit is known. A use below it was measured too early to be worth telling."""
    used, limit = stated
    if not limit:
        return []
    if used is None or used < limit:
        return [f"Its limit was {_amount(cause, limit)}."]
    return [f"It had used {_amount(cause, used)}, against a limit of {_amount(cause, limit)}."]


def _amount(cause: Cause, figure: int) -> str:
    if cause is Cause.RUNTIME:
        return format_duration(figure)
    return (
        format_size(figure)
        if cause is Cause.MEMORY
        else f"{figure} KB"
        if figure < 10240
        else format_size(figure / 1024)
    )
