"""The console's sockets. The controller holds them, so requests wait while the console's process restarts."""

import json
import secrets
import socket
import ssl
from contextlib import ExitStack
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from htmedic.console.launch import ADDRESS_FILE, SELF_SERVICE_KEY_FILE, TOKEN_FILE
from htmedic.console.proxy_settings import proxy_secret
from htmedic.console.settings import ConsoleSettings
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.files import write_atomically


class Listeners:
    """Local commands always get plain HTTP on 127.0.0.1: on a port of their own, if the console's does not offer that."""

    def __init__(self, settings: ConsoleSettings) -> None:
        if settings.console_tls_cert and settings.console_tls_key:
            check_certificate(settings.console_tls_cert, settings.console_tls_key)
        if settings.console_proxy_secret_file:
            proxy_secret(settings.console_proxy_secret_file)
        self._address_file = settings.state_dir / ADDRESS_FILE
        with ExitStack() as self._sockets:
            main = local = self._sockets.enter_context(_listen(settings.console_host, settings.console_port))
            if settings.console_tls_cert or settings.console_host not in ("127.0.0.1", "0.0.0.0"):
                local = self._sockets.enter_context(_listen("127.0.0.1", 0))
            self.descriptors = list(dict.fromkeys([main.fileno(), local.fileno()]))
            local_url = f"http://127.0.0.1:{local.getsockname()[1]}"
            self.url = settings.console_url or local_url
            _make_secret(settings.state_dir / TOKEN_FILE)
            if settings.self_service:
                _make_secret(settings.state_dir / SELF_SERVICE_KEY_FILE)
            else:
                (settings.state_dir / SELF_SERVICE_KEY_FILE).unlink(missing_ok=True)
            write_atomically(self._address_file, json.dumps({"url": local_url, "browser_url": self.url}) + "\n")
            self._sockets = self._sockets.pop_all()

    def close(self) -> None:
        self._address_file.unlink(missing_ok=True)
        self._sockets.close()


def _make_secret(path: Path) -> None:
    if not path.exists():
        write_atomically(path, secrets.token_urlsafe(32) + "\n")


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=128, dualstack_ipv6=host == "::")
    except (OSError, ValueError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise HtmedicError(
            f"cannot use port {port} of {host} for the console: {cause}; change --console-port or console_host"
        ) from None


def check_certificate(certificate: Path, key: Path) -> None:
    for setting, path in (("console_tls_cert", certificate), ("console_tls_key", key)):
        try:
            path.read_bytes()
        except OSError as error:
            raise HtmedicError(f"cannot read {setting}, {path}: {error.strerror}") from None
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except OSError as error:
        mismatch = getattr(error, "reason", None) in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED")
        cause = (
            "the key is not that certificate's" if mismatch else "both must be PEM, and the key without a passphrase"
        )
        raise HtmedicError(f"cannot use {certificate} and {key} for the console's TLS: {cause}") from None


def console_server(connection: "Connection[Any, Any]", settings: ConsoleSettings, descriptors: list[int]) -> None:
    from htmedic.console.server import serve  # only the console's own process loads the web framework

    serve(connection, settings, descriptors)
