"""The console's process."""

import asyncio
import gc
import socket
import ssl
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import structlog
import uvicorn

from htmedic.console import surveying
from htmedic.console.app import make_app
from htmedic.console.commanding import CommandSender
from htmedic.console.listeners import check_certificate
from htmedic.console.settings import ConsoleSettings
from htmedic_protocol.errors import HtmedicError

_RELOAD_CERTIFICATE_S = 60

log = structlog.get_logger()


def serve(connection: "Connection[Any, Any]", settings: ConsoleSettings, descriptors: list[int]) -> None:
    """The first descriptor is the configured one, and has TLS if any has."""
    app = make_app(settings, CommandSender(connection).ask)
    gc.freeze()  # a full collection would walk all that was imported, in the middle of a request
    surveying.start(settings.state_dir)

    async def listen(descriptor: int, certificate: Path | None = None, key: Path | None = None) -> None:
        config = uvicorn.Config(
            app, log_config=None, access_log=False, server_header=False, proxy_headers=False, lifespan="off",
            timeout_graceful_shutdown=1, ssl_certfile=certificate, ssl_keyfile=key,
        )  # fmt: skip
        config.load()
        serving = asyncio.create_task(uvicorn.Server(config).serve([socket.socket(fileno=descriptor)]))
        while not (await asyncio.wait([serving], timeout=_RELOAD_CERTIFICATE_S))[0]:
            if config.ssl and certificate and key:
                reload_certificate(config.ssl, certificate, key)
        await serving

    async def listen_on_all() -> None:
        main, *local = descriptors
        await asyncio.gather(listen(main, settings.console_tls_cert, settings.console_tls_key), *map(listen, local))

    asyncio.run(listen_on_all())


def reload_certificate(context: ssl.SSLContext, certificate: Path, key: Path) -> None:
    """A renewed certificate needs no restart, and a half-written one does no harm."""
    try:
        check_certificate(certificate, key)
        context.load_cert_chain(certificate, key, password="")
    except (HtmedicError, OSError) as error:
        log.warning("the console keeps the certificate that it has", error=str(error))
