"""How a local command finds the console. Light: imports no web framework."""

from pathlib import Path

ADDRESS_FILE = "console.json"
TOKEN_FILE = "console.token"


def local_token(state_dir: Path) -> str:
    return (state_dir / TOKEN_FILE).read_text().strip()
