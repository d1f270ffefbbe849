"""htmedic measures HTCondor jobs at the kernel, explains their trouble and repairs them.

The names exported here are the public Python interface. Everything else may change between releases.
"""

from htmedic_protocol import __version__
from htmedic_protocol.errors import HtmedicError

__all__ = ["HtmedicError", "__version__"]
