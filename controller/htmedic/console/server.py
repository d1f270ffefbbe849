"""The console's process."""

import asyncio
import os
import socket
import sqlite3
import ssl
import threading
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import structlog
import uvicorn

from htmedic.console.app import make_app
from htmedic.console.commanding import CommandSender
from htmedic.console.listeners import check_certificate
from htmedic.console.settings import ConsoleSettings
from htmedic.store.trends import add_point
from htmedic.views.overview import survey
from htmedic.views.reading import open_reader
from htmedic_protocol.errors import HtmedicError

_RELOAD_CERTIFICATE_S = 60
_SURVEY_PAUSE_S = (2, 60)  # the least and the most

log = structlog.get_logger()


def serve(connection: "Connection[Any, Any]", settings: ConsoleSettings, descriptors: list[int]) -> None:
    """The first descriptor is the configured one, and has TLS if any has."""
    app = make_app(settings, CommandSender(connection).ask)
    threading.Thread(target=_survey_for_ever, args=(settings.state_dir,), daemon=True).start()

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


def _survey_for_ever(state_dir: Path) -> None:
    """As often as a hundredth of a core allows."""
    os.nice(15)  # on Linux, of this thread alone
    least_s, most_s = _SURVEY_PAUSE_S
    while True:
        began = time.thread_time()
        try:
            with open_reader(state_dir) as reader:
                point = survey(reader)
            add_point(state_dir, int(point.time), point.model_dump_json())
        except (sqlite3.Error, OSError, HtmedicError) as error:
            log.warning("the pool's trends could not be recorded", error=str(error))
            time.sleep(most_s)
        time.sleep(min(max(least_s, 100 * (time.thread_time() - began)), most_s))


def reload_certificate(context: ssl.SSLContext, certificate: Path, key: Path) -> None:
    """A renewed certificate needs no restart, and a half-written one does no harm."""
    try:
        check_certificate(certificate, key)
        context.load_cert_chain(certificate, key, password="")
    except (HtmedicError, OSError) as error:
        log.warning("the console keeps the certificate that it has", error=str(error))
