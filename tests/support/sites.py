"""Sites' configurations."""

from pathlib import Path

UNIVERSITY = (Path(__file__).parents[1] / "testbed" / "university.config").read_text()


def settings_of(config):
    """By name, in upper case."""
    pairs = (line.partition(" = ") for line in config.splitlines())
    return {name.strip().upper(): value for name, _, value in pairs if value}
