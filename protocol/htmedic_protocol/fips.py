"""Refuses to load HTCondor's bindings where FIPS mode would make them abort the process.

The wheel carries a copy of Red Hat's OpenSSL. In FIPS mode that checks itself as it is loaded, fails because it was
renamed and patched for the wheel, and aborts. Bindings from HTCondor's own packages use the system's OpenSSL, and load.
"""

import functools
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress

from htmedic_protocol.errors import HtmedicError

_KERNEL_FLAG = "/proc/sys/crypto/fips_enabled"
_FORCING_VARIABLE = "OPENSSL_FORCE_FIPS_MODE"  # any value turns it on, even 0
_BINDINGS = ("classad2", "htcondor2")  # either loads that OpenSSL
_TRIAL = (
    "import resource, sys; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); sys.path[:] = sys.argv[1:]; "
    "import classad2, htcondor2"
)


class FipsRefusal(HtmedicError):
    pass


def refuse_fips_mode() -> None:
    """Call it before importing the bindings. Outside FIPS mode it costs one small read."""
    if (cause := _why_in_fips_mode()) and _import_aborts():
        raise FipsRefusal(
            f"FIPS mode is on ({cause}), and the OpenSSL inside the htcondor wheel aborts under it; "
            "install htmedic beside the bindings of HTCondor's python3-condor package, which use the system's OpenSSL, "
            "or use a host that is not in FIPS mode"
        )


def guard_bindings() -> None:
    """From now on, an import of the bindings in this process calls `refuse_fips_mode` first."""
    if _why_in_fips_mode():
        sys.meta_path.insert(0, _Guard())


class _Guard:
    def find_spec(self, name: str, _path: Sequence[str] | None = None, _target: object = None) -> None:
        if name in _BINDINGS:
            refuse_fips_mode()


def _why_in_fips_mode() -> str | None:
    with suppress(OSError), open(_KERNEL_FLAG, "rb") as flag:
        if flag.read(1) == b"1":
            return f"{_KERNEL_FLAG} is 1"
    return f"{_FORCING_VARIABLE} is set" if _FORCING_VARIABLE in os.environ else None


@functools.cache
def _import_aborts() -> bool:
    """Tried in another process, as it depends on how these bindings were built."""
    trial = subprocess.run(
        [sys.executable, "-I", "-c", _TRIAL, *sys.path], stdin=subprocess.DEVNULL, capture_output=True
    )
    return trial.returncode == -signal.SIGABRT
