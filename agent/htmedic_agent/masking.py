"""Makes a command line fit to leave the node: capped, and with obvious secrets masked."""

import re

from htmedic_protocol.text import shorten

MAX_COMMAND_LENGTH = 256
MASK = "***"

_NAME = r"(?:passw(?:or)?d|passphrase|pwd|secret|token|credential|(?:api|access|private|auth|secret)[_-]?key)s?"
_VALUE = r"""(?:"[^"]*"?|'[^']*'?|[^\s\0&]+)"""
_HINT = re.compile(
    r"pass|pwd|secret|token|cred|key|auth|bearer|://|eyj|akia|gh[pos]_|_pat_|glpat-|hf_|xox|-u|sig", re.IGNORECASE
)
_SECRETS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"((?:^|\0)--?[\w-]{{0,40}}{_NAME}[=\0])(?!-)[^\0]+",  # a whole argument, spaces and all
        rf"(\0\w{{0,40}}{_NAME}=)[^\0]+",  # as `env` takes one
        rf"(\s--?[\w-]{{0,40}}{_NAME} +)(?!-){_VALUE}",  # within the script of `sh -c`
        rf"""({_NAME}["']?(?:=|: *)){_VALUE}""",
        r"((?:authorization: *(?:basic|bearer|token)? *|bearer +))[^\s\0\"']+",
        r"(://[^/\s\0:@]{0,100}:)[^/\s\0]+(?=@)",
        r"([\s\0](?:-u|--user)[\s\0=][^\s\0:]{1,100}:)[^\s\0]+",
        r"([?&](?:authz|sig|signature|x-amz-signature)=)[^\s\0&]+",
        r"()\b(?:eyJ[\w-]{8,}\.[\w.-]+|AKIA[A-Z0-9]{16}|(?:gh[pos]_|github_pat_|glpat-|hf_|xox[abp]-)[\w-]{20,})",
    )
]


def safe_command(cmdline: bytes) -> str:
    """From the content of /proc/PID/cmdline. Masking comes before the cut, which could hide a secret's name or end."""
    text = cmdline.rstrip(b"\0").decode(errors="replace")
    if _HINT.search(text):
        for pattern in _SECRETS:
            text = pattern.sub(rf"\1{MASK}", text)
    return shorten(text.replace("\0", " "), MAX_COMMAND_LENGTH)
