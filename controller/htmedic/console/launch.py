"""How a local command finds the console. Light: imports no web framework."""

from pathlib import Path

ADDRESS_FILE = "console.json"
TOKEN_FILE = "console.token"
SELF_SERVICE_KEY_FILE = "self-service.key"


def local_token(state_dir: Path) -> str:
    return (state_dir / TOKEN_FILE).read_text().strip()


def self_service_key(state_dir: Path) -> str:
    """It goes when self-service is turned off, so turning that on again revives no sign-in."""
    try:
        return (state_dir / SELF_SERVICE_KEY_FILE).read_text().strip()
    except FileNotFoundError:
        return ""
