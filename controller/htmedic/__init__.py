"""htmedic measures HTCondor jobs at the kernel, explains their trouble and repairs them.

The names exported here are the public Python interface. Everything else may change between releases.
"""

import importlib
from typing import TYPE_CHECKING

from htmedic_protocol import __version__
from htmedic_protocol.errors import HtmedicError

if TYPE_CHECKING:
    from htmedic.reports.glideins import GlideinLogs
    from htmedic.reports.pilot_output import read_pilot_output
    from htmedic.reports.tracking import JobTracker

__all__ = ["GlideinLogs", "HtmedicError", "JobTracker", "__version__", "read_pilot_output"]

# Every command imports this package, so these are loaded when first asked for.
_MODULES = {"GlideinLogs": "glideins", "JobTracker": "tracking", "read_pilot_output": "pilot_output"}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.reports.{_MODULES[name]}"), name)
