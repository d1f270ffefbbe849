"""The one exception that reaches a user as a message, without a traceback."""


class HtmedicError(Exception):
    """Says what happened, where, and what to do."""


def describe_os_error(error: OSError) -> str:
    cause = error.strerror or str(error)
    return f"{error.filename}: {cause}" if error.filename else cause
