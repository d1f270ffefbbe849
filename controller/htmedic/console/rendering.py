"""Pages from templates. Every value is escaped, and stripped of the characters that would reorder a line."""

import re
import shlex
import time
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from pydantic_core import to_jsonable_python

from htmedic.console import assets
from htmedic.console.single_sign_on import VOUCHED_FOR
from htmedic.pool.fates import Fate
from htmedic.views.selection import literal
from htmedic.views.wording.evictions import eviction_text
from htmedic.views.wording.gaps import gap_texts
from htmedic.views.wording.peaks import NOT_WATCHED, peak_text
from htmedic.views.wording.problems import title
from htmedic.views.wording.repairs import fate_text, sequel
from htmedic.views.wording.slot_use import disk_text, gpu_text
from htmedic.views.wording.waits import waiting
from htmedic_protocol.text import counted, printable, shorten
from htmedic_protocol.units import format_duration, format_size

_UNKNOWN = "\N{EN DASH}"
_A_NAME = re.compile(r"htmedic|\S*([\d_@#]|\.\w)")  # such as a host's, which a capital would change


def _shown(value: object) -> object:
    if value is None:
        return _UNKNOWN
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def address(prefix: str, path: str, /, **parameters: object) -> str:
    given = {name: value for name, value in parameters.items() if value not in (None, "", [])}
    query = urlencode(given, doseq=True, safe="@*", errors="replace")
    return prefix + quote(path, safe="/@", errors="replace") + f"?{query}" * bool(query)


def job_path(job_id: str) -> str:
    """`/jobs/schedd/12.0`, which survives being pasted better than a `%23` does."""
    schedd, _, local_id = job_id.rpartition("#")
    return f"/jobs/{schedd}/{local_id}"


def _utc(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(moment)) if 0 <= moment < 1e11 else _UNKNOWN


_templates = Environment(
    loader=PackageLoader("htmedic.console"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_shown,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.policies["json.dumps_kwargs"] = {"default": to_jsonable_python}
_templates.globals |= {"fates": [*Fate], "section": None, "not_watched": NOT_WATCHED}
_templates.filters |= {
    "size": lambda mb: _UNKNOWN if mb is None else format_size(mb),
    "number": lambda number: f"{number:,.0f}",
    "cores": lambda cores: _UNKNOWN if cores is None else f"{cores:,.{2 if cores < 10 else 0}f}",
    "hours": lambda hours: f"{hours:,.{0 if hours >= 100 or not hours else 1 if hours >= 1 else 3}f}",
    "duration": lambda seconds: _UNKNOWN if seconds is None else format_duration(seconds),
    "sentence": lambda text: text if _A_NAME.match(text) else text[:1].upper() + text[1:],
    "full_stop": lambda text: text if text.endswith((".", "?", "!")) else f"{text}.",
    "words": lambda name: name.replace("_", " "),
    "local_id": lambda job_id: job_id.rpartition("#")[2],
    "job_path": job_path,
    "counted": counted,
    "waiting": waiting,
    "eviction_text": eviction_text,
    "problem_title": title,
    "fate_text": fate_text,
    "sequel": sequel,
    "peak_text": peak_text,
    "gap_texts": gap_texts,
    "gpu_text": gpu_text,
    "disk_text": disk_text,
    "shorten": shorten,
    "literal": literal,
    "quoted": shlex.quote,
    "utc": _utc,
    "zip": zip,
    "columns": lambda rows, *names: [[getattr(row, name) for row in rows] for name in names],
}


def compile_templates() -> None:
    """Or else each page's first visitor waits for its own."""
    for name in _templates.list_templates():
        _templates.get_template(name)


def render(request: Request, template: str, code: int = 200, **values: Any) -> HTMLResponse:
    url = partial(address, request.app.state.settings.console_prefix)
    common = {"url": url, "now": time.time(), "static": url(f"/static/{assets.version()}"), "token": None, "pool": None}
    common |= {"vouched": request.scope[VOUCHED_FOR], "sign_out_url": request.app.state.settings.console_sign_out_url}
    return HTMLResponse(_templates.get_template(template).render(common | values), code)
