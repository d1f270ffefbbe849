"""What the controller does to start the console, and how a local command finds it. Light: imports no web framework."""

import json
import secrets
import socket
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.files import write_atomically

ADDRESS_FILE = "console.json"
TOKEN_FILE = "console.token"


def open_console(state_dir: Path, port: int) -> tuple[socket.socket, str]:
    """The listening socket and its URL. The controller holds it, so requests wait while the console restarts."""
    try:
        listener = socket.create_server(("127.0.0.1", port), backlog=128)
    except OSError as error:
        raise HtmedicError(f"cannot use port {port} for the console: {error.strerror}; change --console-port") from None
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    if not (state_dir / TOKEN_FILE).exists():
        write_atomically(state_dir / TOKEN_FILE, secrets.token_urlsafe(32) + "\n")
    write_atomically(state_dir / ADDRESS_FILE, json.dumps({"url": url}) + "\n")
    return listener, url


def withdraw_console(state_dir: Path, listener: socket.socket) -> None:
    (state_dir / ADDRESS_FILE).unlink(missing_ok=True)
    listener.close()


def local_token(state_dir: Path) -> str:
    return (state_dir / TOKEN_FILE).read_text().strip()


def console_server(connection: "Connection[Any, Any]", state_dir: Path, listener: int) -> None:
    import uvicorn

    from htmedic.console.api import make_app
    from htmedic.console.owner import Owner

    app = make_app(state_dir, Owner(connection).ask)
    config = uvicorn.Config(app, log_config=None, access_log=False, server_header=False, timeout_graceful_shutdown=1)
    uvicorn.Server(config).run(sockets=[socket.socket(fileno=listener)])
