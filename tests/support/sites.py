"""Sites' configurations."""

from pathlib import Path

from htmedic.diagnosis.expressions.site import read_site_policy

UNIVERSITY = (Path(__file__).parents[1] / "testbed" / "university.config").read_text()


def settings_of(config):
    """By name, in upper case."""
    pairs = (line.partition(" = ") for line in config.splitlines())
    return {name.strip().upper(): value for name, _, value in pairs if value}


def site(config):
    settings = settings_of(config)
    return read_site_policy(lambda names: {name: settings[name.upper()] for name in names if name.upper() in settings})
