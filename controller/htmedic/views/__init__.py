"""Read-only answers from a store, as the models in `answers`. The API serves them, and the CLI shows them."""

from htmedic_protocol.errors import HtmedicError


class NotFound(HtmedicError):
    pass


class Ambiguous(HtmedicError):
    pass
