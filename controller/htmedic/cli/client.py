"""Reaches a controller's API: a local one through its state folder, a remote one through the environment."""

import getpass
import http.client
import json
import os
import urllib.error
import urllib.request
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import quote, urlencode, urlsplit

import click
from pydantic import BaseModel, ValidationError

from htmedic.console.launch import ADDRESS_FILE, local_token
from htmedic.no_redirects import NoRedirects
from htmedic.views import NotFound
from htmedic.views.selection import Selection
from htmedic_protocol.errors import HtmedicError

if TYPE_CHECKING:
    from htmedic.views.reading import Reader

Model = TypeVar("Model", bound=BaseModel)

_PATIENCE_S = 620


class NoController(HtmedicError):
    pass


class NoAnswer(HtmedicError):
    """The request may have arrived all the same."""


def user_name() -> str:
    with suppress(KeyError, OSError):
        return os.environ.get("SUDO_USER") or getpass.getuser()
    return f"uid{os.getuid()}"


def selection_from(options: Mapping[str, object]) -> Selection:
    try:
        return Selection.model_validate({name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        first = error.errors()[0]
        raise click.UsageError(f"--{first['loc'][0]}: {first['msg']}") from None


def job_path(job_id: str, rest: str = "") -> str:
    return f"jobs/{quote(job_id, safe='', errors='replace')}{rest}"


class Client:
    """Raises NoController if there is none here. A remote one that does not answer is an error of another kind."""

    def __init__(self, state_dir: Path) -> None:
        context = click.get_current_context(silent=True)
        explicit = context and any(
            each.get_parameter_source("state_dir") is click.core.ParameterSource.COMMANDLINE
            for each in (context, context.find_root())
        )
        self._remote = bool(os.environ.get("HTMEDIC_URL")) and not explicit
        self._absent = NoController(
            f"no controller is running in {state_dir}; start one with htmedic up, or name another with --state-dir"
        )
        if self._remote:
            self.url, self._token = os.environ["HTMEDIC_URL"].rstrip("/"), os.environ.get("HTMEDIC_TOKEN", "").strip()
            if not self.url.startswith(("http://", "https://")):
                raise HtmedicError(f'HTMEDIC_URL is "{self.url}"; it must start with https:// or http://')
            if not self._token or not (self._token.isascii() and self._token.isprintable()):
                raise HtmedicError("HTMEDIC_URL is set, so HTMEDIC_TOKEN must hold a token")
            return
        try:
            self.url, self._token = json.loads((state_dir / ADDRESS_FILE).read_text())["url"], local_token(state_dir)
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError):
            raise self._absent from None
        except PermissionError:
            raise NoController(
                f"cannot read {state_dir}; run as its owner, or set HTMEDIC_URL and HTMEDIC_TOKEN"
            ) from None

    def get(self, model: type[Model], path: str, **parameters: object) -> Model:
        given = {name: value for name, value in parameters.items() if value is not None}
        return self._request(model, f"{path}?{urlencode(given, doseq=True, errors='replace')}", None)

    def post(self, model: type[Model], path: str, **body: object) -> Model:
        return self._request(model, path, json.dumps(body).encode())

    def _request(self, model: type[Model], path: str, body: bytes | None) -> Model:
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        try:
            request = urllib.request.Request(
                f"{self.url}/api/v1/{path}", body, headers | {"X-HTMedic-User": quote(user_name())}
            )
            loopback = urlsplit(self.url).hostname in ("127.0.0.1", "localhost", "::1")
            opener = urllib.request.build_opener(NoRedirects, urllib.request.ProxyHandler({} if loopback else None))
            with opener.open(request, timeout=_PATIENCE_S if body else 60) as response:
                return model.model_validate_json(response.read())
        except urllib.error.HTTPError as error:
            raise (NotFound if error.code == HTTPStatus.NOT_FOUND else HtmedicError)(_refusal(error)) from None
        except ValidationError:
            raise HtmedicError(
                f"{self.url} did not answer as an htmedic controller does; check the address and its version"
            ) from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = getattr(error, "reason", error)
            if isinstance(cause, ConnectionRefusedError) and not self._remote:
                raise self._absent from None
            raise NoAnswer(f"no answer from the controller at {self.url}: {cause}") from None


def _refusal(error: urllib.error.HTTPError) -> str:
    try:
        detail = json.load(error)["detail"]
        return detail if isinstance(detail, str) else "; ".join(f"{each['loc'][-1]}: {each['msg']}" for each in detail)
    except (ValueError, KeyError, TypeError, OSError):
        return f"the controller answered {error.code} {error.reason}"


def read(
    state_dir: Path, model: type[Model], path: str, view: Callable[["Reader"], Model], **parameters: object
) -> Model:
    """From the controller or, if it has stopped, from what it stored."""
    try:
        return Client(state_dir).get(model, path, **parameters)
    except NoController:
        from htmedic.store.database import STATE_FILE, open_store
        from htmedic.views.reading import Reader

        if not os.access(state_dir / STATE_FILE, os.R_OK):
            raise
    click.echo(f"No controller is running; this is what is stored in {state_dir}.", err=True)
    with closing(open_store(state_dir, read_only=True)) as db:
        return view(Reader(db, state_dir))
