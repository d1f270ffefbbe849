"""A fault with the change that mends it, in the job's ad and in its submit file."""

import re
from dataclasses import dataclass, field

from htmedic.diagnosis.expressions.syntax import all_of, readable
from htmedic.diagnosis.findings import Figure
from htmedic.schedd.idle.shapes import Applicant
from htmedic_protocol.text import shorten

_LONGEST_CLAUSE = 200
_LONGEST_EDIT = 2000
# The clauses that condor_submit adds, with the command that makes it add each.
_COMMANDS = {
    r"TARGET\.HasDocker": "universe = docker",
    r"TARGET\.Has(Container|DockerURL|SIF|SandboxImage)": "container_image",
    r"StringListMember\(My\.DockerNetworkType.*": "docker_network_type",
    r"TARGET\.HasJava": "universe = java",
    r"TARGET\.(HasVM|VM_\w+).*": "universe = vm",
    r"TARGET\.FileSystemDomain == MY\.FileSystemDomain": "should_transfer_files = NO",
    r".*TARGET\.HasFileTransferPluginMethods.*": "a URL among its files",
    r"(\(TARGET\.FileSystemDomain == MY\.FileSystemDomain\) \|\| \()?TARGET\.HasFileTransfer\b.*": "file transfer",
    r"TARGET\.HasJobTransferPlugins": "transfer_plugins",
    r"TARGET\.HasEncryptExecuteDirectory": "encrypt_execute_directory",
    r"TARGET\.HasPerFileEncryption": "encrypt_input_files",
    r"TARGET\.HasSelfCheckpointTransfers": "checkpoint_exit_code",
    r"TARGET\.HasJobDeferral|.*time\(\).*\(DeferralTime [-+] Deferral\w+\)": "deferral_time",
    r"TARGET\.HasCommonFilesTransfer.*": "common files",
    r"TARGET\.DedicatedScheduler =\?= MY\.Scheduler": "universe = parallel",
}
_OF_REQUESTS_AND_PLATFORM = re.compile(
    r'TARGET\.(\w+) >= Request\1|versionGE\(split\(TARGET\.CondorVersion\).*|TARGET\.(Arch|OpSys) == "\w+"'
    r"|countMatches\(MY\.Require\w+,\s*TARGET\.Available\w+\) >= Request\w+|versioncmp\(split\(TARGET\.CondorVersion\).*",
    re.IGNORECASE,
)


@dataclass
class Fault:
    figures: dict[str, Figure]  # with `reason`, and `subject`: the command or clause at fault
    edits: dict[str, str] = field(default_factory=dict)  # by attribute
    lines: dict[str, str] = field(default_factory=dict)  # by submit command
    takes: dict[str, float] = field(default_factory=dict)  # by resource, what the mended job needs to be free


def brief(source: str) -> str:
    return shorten(readable(source), _LONGEST_CLAUSE)


def command_behind(clause: str) -> str | None:
    return next((command for pattern, command in _COMMANDS.items() if re.fullmatch(pattern, clause, re.I)), None)


def is_generated(clause: str) -> bool:
    return bool(_OF_REQUESTS_AND_PLATFORM.fullmatch(clause) or command_behind(clause))


def is_platform(clause: str) -> bool:
    """condor_submit writes these unless the user has, in the very same form."""
    return bool(re.fullmatch(r'TARGET\.(Arch|OpSys) == "\w+"', clause, re.IGNORECASE))


def request_command(request: str, amount: float | None) -> str:
    """`request` is an attribute's name in lower case, and `amount` is in its unit."""
    resource = request.removeprefix("request")
    if amount is None:
        return f"request_{resource}"
    if resource not in ("memory", "disk"):
        return f"request_{resource} = {amount:.15g}"
    mb = int(amount if resource == "memory" else -(-amount // 1024))
    return f"request_{resource} = " + (f"{mb >> 10} GB" if mb and mb % 1024 == 0 else f"{mb} MB")


def with_clause(job: Applicant, old: str, new: str | None, /, **figures: Figure) -> Fault:
    """A fault in a clause of Requirements, which is mended by another, or by leaving it out."""
    figures |= {"subject": brief(old), "clause": brief(old), "dropped": new is None}
    clauses = [found for each in job.clauses if (found := new if each == old else each)]
    if len(edit := readable(all_of(clauses))) > _LONGEST_EDIT:
        return Fault(figures)
    own = [each for each in clauses if not is_generated(each) or (each == new and is_platform(each))]
    return Fault(figures, {"Requirements": edit}, {"requirements": readable(all_of(own))})
