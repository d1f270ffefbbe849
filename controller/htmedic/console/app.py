"""The web application: routes, static files, and errors as JSON for programs and as pages for people."""

import sqlite3
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import structlog
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.middleware.gzip import GZipMiddleware
from starlette.types import ASGIApp

from htmedic.console import api, assets, health, mailing, metrics, node_pages, pages, reporting, self_service, signin
from htmedic.console.access import visitor
from htmedic.console.commanding import OutcomeUnknown
from htmedic.console.guard import Guard
from htmedic.console.kept import Kept
from htmedic.console.rendering import render
from htmedic.console.settings import ConsoleSettings
from htmedic.views import Ambiguous, NotFound
from htmedic.views.reading import open_reader
from htmedic.views.status import status
from htmedic_protocol import __version__
from htmedic_protocol.errors import HtmedicError, describe_os_error
from htmedic_protocol.text import printable

_DESCRIPTION = (
    "Times are seconds since 1970, and units are in the keys' names. Objects may gain keys in later releases."
)

log = structlog.get_logger()


def make_app(settings: ConsoleSettings, ask_controller: Callable[..., Any]) -> ASGIApp:
    app = FastAPI(
        title="htmedic",
        version=__version__,
        description=_DESCRIPTION,
        servers=[{"url": settings.console_prefix or "/"}],
        docs_url=None,
        redoc_url=None,
        openapi_url="/api/v1/openapi.json",
        redirect_slashes=False,  # a redirect would be built from the Host that a proxy sent
    )
    app.state.settings, app.state.state_dir, app.state.ask_controller = settings, settings.state_dir, ask_controller
    app.state.kept, app.state.sign_in_limits = Kept(), self_service.SignInLimits()
    for kind in (HtmedicError, HTTPException, RequestValidationError, sqlite3.Error, OSError):
        app.add_exception_handler(kind, _refusal)
    for module in (api, health, metrics, assets, signin, self_service, node_pages, pages, reporting):
        app.include_router(module.router)
    app.include_router(mailing.pages)
    return Guard(GZipMiddleware(app, minimum_size=4096, compresslevel=1), settings)


def _refusal(request: Request, error: Exception) -> Response:
    detail: Any
    headers = None
    if isinstance(error, HTTPException):
        code, detail, headers = error.status_code, error.detail, error.headers
        text = "there is nothing at this address" if detail == "Not Found" else detail
    elif isinstance(error, RequestValidationError):
        code = 422
        detail = [
            {"loc": [printable(str(part)) for part in each["loc"]], "msg": printable(each["msg"]), "type": each["type"]}
            for each in error.errors()
        ]
        text = "; ".join(f"{'.'.join(each['loc'][1:])}: {each['msg']}".removeprefix(": ") for each in detail)
        text = "the address cannot be used: " + text.replace("Value error, ", "")
    elif isinstance(error, OutcomeUnknown):
        code = 500
        detail = text = printable(str(error))
    elif isinstance(error, HtmedicError):
        code = 404 if isinstance(error, NotFound) else 409 if isinstance(error, Ambiguous) else 400
        detail = text = printable(str(error))
    else:
        cause = describe_os_error(error) if isinstance(error, OSError) else str(error)
        log.error("the console cannot use the state folder", error=cause)
        code = 503
        detail = text = "the controller's state folder cannot be used; its log says why"
    if request.scope["path"].startswith(("/api/", "/metrics", "/static/")):
        return JSONResponse({"detail": detail}, code, headers)
    if code == 401:
        return signin.form(request)
    return render(request, "error.html", code, code_shown=code, detail=text, **_frame(request))


def _frame(request: Request) -> dict[str, object]:
    """As much of the usual header and footer as the fault allows."""
    frame: dict[str, object] = {}
    with suppress(HtmedicError, sqlite3.Error, OSError):
        if token := visitor(request):
            frame["token"] = token
            with open_reader(request.app.state.state_dir, token.owner) as reader:
                frame["pool"] = status(reader)
    return frame
