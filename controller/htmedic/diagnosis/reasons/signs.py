"""The kinds of fault that any server, plugin or container runtime can report, each in the many ways that it is put."""

import errno
import re

from htmedic.diagnosis.reasons.text import any_of

# As os.strerror gives them. This layer may not import os.
ERROR_TEXTS = {
    errno.ENOENT: "no such file or directory",
    errno.EIO: "input/output error",
    errno.EAGAIN: "resource temporarily unavailable",
    errno.ENOMEM: "cannot allocate memory",
    errno.EACCES: "permission denied",
    errno.EEXIST: "file exists",
    errno.ENOTDIR: "not a directory",
    errno.EISDIR: "is a directory",
    errno.ENFILE: "too many open files in system",
    errno.EMFILE: "too many open files",
    errno.ETXTBSY: "text file busy",
    errno.EFBIG: "file too large",
    errno.ENOSPC: "no space left on device",
    errno.EROFS: "read-only file system",
    errno.EPIPE: "broken pipe",
    errno.ENAMETOOLONG: "file name too long",
    errno.ELOOP: "too many levels of symbolic links",
    errno.ENETUNREACH: "network is unreachable",
    errno.ECONNRESET: "connection reset by peer",
    errno.ENOTCONN: "transport endpoint is not connected",
    errno.ETIMEDOUT: "connection timed out",
    errno.ECONNREFUSED: "connection refused",
    errno.EHOSTDOWN: "host is down",
    errno.EHOSTUNREACH: "no route to host",
    errno.ESTALE: "stale file handle",
    errno.EDQUOT: "disk quota exceeded",
}
_ERRNO = re.compile(r"\(errno[ =](\d{1,3})\b")


def _status(codes: str) -> str:
    """An HTTP status, where the words around it show that it is one."""
    named = r"(?:https?(?:/[\d.]+)?|status|code|error|returned|response|responded(?: with)?)"
    return rf"{named}[:= (]{{1,3}}(?:{codes})\b|(?<=: )(?:{codes}):"


def _errors(*numbers: int) -> str:
    """By number or by name. The numbers are Linux's."""
    texts = "|".join(ERROR_TEXTS[number] for number in numbers)
    return rf"errno[ =:]+(?:{'|'.join(map(str, numbers))})\b|{texts}"


def errnos_in(subcode: int | None, words: str) -> list[int]:
    """The subcode if it is one, then those that HTCondor quotes. No name can pass for these."""
    return [each for each in (subcode or 0, *map(int, _ERRNO.findall(words))) if each in errno.errorcode]


FLAKY_STORAGE = (errno.EIO, errno.ESTALE, errno.ENOTCONN, errno.ETIMEDOUT, errno.EHOSTDOWN)
BROKEN_LINK = (errno.ECONNRESET, errno.ECONNREFUSED, errno.EPIPE, errno.EHOSTUNREACH, errno.ENETUNREACH)
EXHAUSTED = (errno.EAGAIN, errno.ENOMEM, errno.ENFILE, errno.EMFILE, errno.ETXTBSY)
BAD_PATHS = (errno.ENOTDIR, errno.EISDIR, errno.EFBIG, errno.EROFS, errno.ENAMETOOLONG, errno.ELOOP)
FULL = (errno.ENOSPC, errno.EDQUOT)

NO_ADDRESS = any_of(
    r"(could not|cannot|unable to|failed to) resolve (host|proxy|address|name)|host ?(name)? not found|no such host",
    r"name (resolution|or service not known)|server misbehaving|dns\b",
)
PASSING = any_of(
    NO_ADDRESS.pattern,
    _status(r"408|425|429|50[0234]|52\d"),
    _errors(*FLAKY_STORAGE, *BROKEN_LINK),
    r"timed? ?out(?! ?= ?\d| \d+ ?s\))",  # but not the setting
    r"deadline exceeded|temporar|try again|too ?many ?requests|rate limit|slow ?down|throttl|overloaded",
    r"(service|server|currently) (is )?(unavailable|busy|down)|bad gateway|internal (server )?error|unreachable",
    r"connection (was )?(refused|reset|closed|lost|aborted)|(could not|cannot|unable to|failed to|error) (connect|contact)",
    r"(unexpected )?eof\b|empty reply|(no|lack of) progress|too slow|slow transfer|stalled|stopped transfer|handshake",
    r"(checksum|size) (mismatch|does not match)|does not match expected|partial file|transfer closed|stale (nfs )?file",
    r"failure (when )?(receiving|sending)|(recv|send) failure|request cancell?ed|operation expired",
)
NO_SPACE = any_of(
    _errors(*FULL), _status("507"), r"(no|out of) (free |disk )?space\b|quota\b[\w ]{0,12}exceeded",
    r"(over|exceed\w*( \w+){0,2}) quota|insufficient (storage|space)|(disk|file ?system) (is )?full|not enough (free |disk )?space",
)  # fmt: skip
EXISTS = any_of(_errors(errno.EEXIST), _status("412"), r"already exists?|(not|refus\w+ to) overwrit|object exists")
DENIED = any_of(
    _errors(errno.EACCES), _status("40[13]"), r"operation not permitted|forbidden|unauthori[sz]ed|not authori[sz]ed",
    r"denied\b|(authori[sz]|authentic)ation\b[\w .]{0,25}(error|fail|required)|auth failed",
    r"(insufficient|no|lacks?|missing)( \w+)? (permission|privilege|scope|rights)|not (permitted|allowed to)",
    r"signature does not match|invalid access key",
    r"(token|credential|proxy)s?\b[\w ~]{0,30}(expired|invalid|not found|required|rejected)",
    r"(expired|invalid|missing|no|(find|get|read|generate|discover)( or \w+)?( an?| the)?) (valid |bearer )?(token|credential)",
)  # fmt: skip
MISSING = any_of(
    _errors(errno.ENOENT), _status("404|410"), r"no such (file|key|bucket|object|directory)|not ?found|does not exist",
    r"(could not|cannot|unable to) (find|stat)|no namespace|non-?existent",
)  # fmt: skip
BAD_PATH = any_of(
    _errors(*BAD_PATHS), _status("400|405|409|413|414|501"),
    r"(cannot|could not|unable to|failed to) (open\b.{0,20} for writing|(open|read)( an?)? (file|~))",
    r"(cannot|could not|unable to|failed to) (create|make) (\w+ )?(dir|folder)",
    r"(malformed|invalid|illegal|bad) (\w+ )?(url|uri|path|bucket|file ?name)|url (\w+ ){0,2}(malformed|bad/illegal)",
    r"(unsupported|unknown) (url )?(protocol|scheme)|protocol \S+ not supported|(failed|unable) to parse|method not allowed",
    r"is a (directory|collection)|symlinks? to director|not (support|allow)\w* (write|upload)|redirects",
)  # fmt: skip
TOO_LARGE = any_of(r"too large|max\w*( \w+){0,3} (bytes|size) exceeded")
UNTRUSTED = any_of(r"certificate (problem|verif\w+ fail|has expired|signed by unknown|is not valid)|self.signed")
SHORT_OF_SOMETHING = any_of(_errors(*EXHAUSTED))
