"""The HTTP client for the store. It follows no redirect and uses no proxy, so credentials go only where they were told."""

import base64
import http.client
import ssl
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from htmedic.export.settings import RemoteWriteSettings
from htmedic_protocol import __version__
from htmedic_protocol.errors import HtmedicError, describe_os_error
from htmedic_protocol.text import decode, printable

_TIMEOUT_S = 30
_SHOWN_BYTES = 300
_PROTOCOL_HEADERS = {
    "Content-Encoding": "snappy",
    "Content-Type": "application/x-protobuf",
    "User-Agent": f"htmedic/{__version__}",
    "X-Prometheus-Remote-Write-Version": "0.1.0",
}


class Receipt(NamedTuple):
    status: int  # 0 if there was none
    text: str
    retry_after_s: float = 0.0


class Receiver:
    """Making one checks its files, and sends nothing."""

    def __init__(self, settings: RemoteWriteSettings) -> None:
        self._settings = settings
        self._url = urlsplit(settings.remote_write_url or "")
        self.name = f"{self._url.scheme}://{self._url.netloc}"  # the rest may hold a secret
        self._authorization()
        self._connection = self._connect()

    def post(self, body: bytes) -> Receipt:
        reused = self._connection.sock is not None
        target = (self._url.path or "/") + (self._url.query and f"?{self._url.query}")
        try:
            if not reused:
                self._connection = self._connect()  # with the certificates as they are now
            headers = self._settings.remote_write_headers | _PROTOCOL_HEADERS | self._authorization()
            self._connection.request("POST", target, body, headers)
            with self._connection.getresponse() as response:
                text = printable(response.read(_SHOWN_BYTES).decode(errors="replace")).strip()
                if not response.isclosed():
                    self.close()
        except HtmedicError as error:
            return Receipt(0, str(error))
        except (OSError, ValueError, http.client.HTTPException) as error:
            self.close()
            if reused and isinstance(error, ConnectionError | ssl.SSLEOFError):  # the store closed it while it was idle
                return self.post(body)
            return Receipt(0, printable(getattr(error, "strerror", None) or str(error))[:_SHOWN_BYTES])
        after = response.getheader("Retry-After", "")
        text = f"it answered {response.status}" + (text and f": {text}")
        return Receipt(response.status, text, float(after) if after.isdecimal() else 0.0)

    def close(self) -> None:
        self._connection.close()

    def _connect(self) -> http.client.HTTPConnection:
        settings = self._settings
        if self._url.scheme == "http":
            return http.client.HTTPConnection(self._url.netloc, timeout=_TIMEOUT_S)
        setting = "remote_write_tls_ca"
        try:
            context = ssl.create_default_context(cafile=settings.remote_write_tls_ca)
            if settings.remote_write_tls_cert:
                setting = "remote_write_tls_cert and remote_write_tls_key"
                context.load_cert_chain(settings.remote_write_tls_cert, settings.remote_write_tls_key, password="")
        except (OSError, ValueError) as error:
            raise HtmedicError(f"cannot use {setting}: {error}; name readable PEM files") from None
        return http.client.HTTPSConnection(self._url.netloc, timeout=_TIMEOUT_S, context=context)

    def _authorization(self) -> dict[str, str]:
        """Read for each request, so that a secret can be changed while the controller runs."""
        settings = self._settings
        if path := settings.remote_write_token_file:
            if not (token := _secret(path, "remote_write_token_file")).isascii():
                raise HtmedicError(f"remote_write_token_file {path} holds no token; a token is plain ASCII")
            return {"Authorization": f"Bearer {token}"}
        if path := settings.remote_write_password_file:
            pair = f"{settings.remote_write_username}:{_secret(path, 'remote_write_password_file')}"
            return {"Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}
        return {}


def _secret(path: Path, setting: str) -> str:
    try:
        secret = decode(path.read_bytes(), "strict").strip()
    except OSError as error:
        raise HtmedicError(f"cannot read {setting} {describe_os_error(error)}") from None
    except ValueError:
        secret = ""
    if not secret or not secret.isprintable():
        raise HtmedicError(f"{setting} {path} must hold the secret alone, on one line, in UTF-8")
    return secret
