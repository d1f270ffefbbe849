"""Pieces of a policy file."""


def rule(**keys):
    """A rule as TOML; it acts unless told otherwise."""
    keys = {"name": "ours", "mode": "act"} | keys
    values = {key: str(value).lower() if isinstance(value, bool) else repr(value) for key, value in keys.items()}
    return "[[rule]]\n" + "".join(f"{key} = {value}\n" for key, value in values.items())
