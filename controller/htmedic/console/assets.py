"""The console's static files, and plotly.js out of the installed `plotly` package."""

import gzip
import hashlib
import mimetypes
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response

router = APIRouter(include_in_schema=False)


@cache
def _files() -> dict[str, Path]:
    plotly = Path(str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js")))
    return {path.name: path for path in (plotly, *(Path(__file__).parent / "static").iterdir())}


@cache
def version() -> str:
    """Part of every static address, so that browsers can keep the files for good."""
    stamps = [(name, path.stat().st_size, path.stat().st_mtime_ns) for name, path in sorted(_files().items())]
    return hashlib.blake2b(repr(stamps).encode(), digest_size=4, usedforsecurity=False).hexdigest()


@cache
def _compressed(name: str) -> bytes:
    return gzip.compress(_files()[name].read_bytes(), 4)


@router.get("/static/{_version}/{name}")
def static(request: Request, _version: str, name: str) -> Response:
    if name not in _files():
        raise HTTPException(404)
    kind = "text/javascript" if name.endswith(".js") else mimetypes.guess_type(name)[0]
    headers = {"Cache-Control": "max-age=31536000, immutable", "Vary": "Accept-Encoding"}
    if "gzip" in request.headers.get("accept-encoding", ""):
        return Response(_compressed(name), headers=headers | {"Content-Encoding": "gzip"}, media_type=kind)
    return Response(_files()[name].read_bytes(), headers=headers, media_type=kind)
