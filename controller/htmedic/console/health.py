"""`/healthz` and `/readyz`. They need no token, so they tell nothing about the pool."""

import sqlite3

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse

from htmedic.store.database import read_meta
from htmedic.views.answers.pool import Health
from htmedic.views.reading import open_reader
from htmedic.views.silence import STALE_S, silence_text
from htmedic_protocol.errors import HtmedicError

router = APIRouter(tags=["Monitoring"])


@router.get(
    "/healthz",
    response_model=Health,
    responses={503: {"model": Health, "description": "The controller is stuck, or cannot write its store."}},
)
def healthz(request: Request) -> JSONResponse:
    """Whether the controller is going round its loop and writing to its store."""
    return _health(request, ready=False)


@router.get(
    "/readyz",
    response_model=Health,
    responses={503: {"model": Health, "description": "Not healthy, or no schedd is in sync yet."}},
)
def readyz(request: Request) -> JSONResponse:
    """Whether it is healthy and at least one schedd is in sync. One sick schedd among several does not fail it."""
    return _health(request, ready=True)


def _health(request: Request, ready: bool) -> JSONResponse:
    try:
        with open_reader(request.app.state.state_dir) as reader:
            controller = read_meta(reader.db, "controller", {})
    except (HtmedicError, sqlite3.Error):
        return JSONResponse({"ok": False, "detail": "the store cannot be read"}, 503)
    # Later than the pages' warning, as a supervisor may restart the controller on this answer.
    if (silent_s := reader.opened - controller.get("updated", 0)) > STALE_S:
        return JSONResponse({"ok": False, "detail": silence_text(silent_s)}, 503)
    if ready and not any(schedd["in_sync"] for schedd in controller["schedds"]):
        return JSONResponse({"ok": False, "detail": "no schedd is in sync; htmedic status says why"}, 503)
    return JSONResponse({"ok": True})
