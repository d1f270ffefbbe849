"""Reaches a controller's API: a local one through its state folder, a remote one with a token or a sign-in."""

import getpass
import http.client
import json
import os
import random
import ssl
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from contextlib import closing, suppress
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import quote, urlencode

import click
from pydantic import BaseModel, ValidationError

from htmedic.cli.client_config import Endpoint, remote_controller
from htmedic.cli.kept_sign_in import KeptSignIn
from htmedic.cli.token_fetch import fetch_pool_token, issuing_schedd
from htmedic.console.launch import ADDRESS_FILE, local_token
from htmedic.no_redirects import NoRedirects
from htmedic.views import NotFound
from htmedic.views.answers.pool import Me
from htmedic.views.answers.signing_in import SignIn
from htmedic_protocol.errors import HtmedicError

if TYPE_CHECKING:
    from htmedic.views.reading import Reader

Model = TypeVar("Model", bound=BaseModel)

_PATIENCE_S, _SIGN_IN_PATIENCE_S = 620, 20
_PROXY_GOT_NO_ANSWER = (HTTPStatus.BAD_GATEWAY, HTTPStatus.SERVICE_UNAVAILABLE, HTTPStatus.GATEWAY_TIMEOUT)


class NoController(HtmedicError):
    pass


class NoAnswer(HtmedicError):
    """The request may have arrived all the same."""


class Refused(HtmedicError):
    def __init__(self, error: urllib.error.HTTPError) -> None:
        super().__init__(_refusal(error))
        retry = error.headers.get("Retry-After", "")
        self.status, self.retry_s = error.code, int(retry) if retry.isdecimal() else 0


def user_name() -> str:
    """The person, for the journal."""
    return os.environ.get("SUDO_USER") or account_name()


def account_name() -> str:
    """The one that HTCondor sees, which under sudo is not the person's own."""
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return f"uid{os.getuid()}"


def job_path(job_id: str, rest: str = "") -> str:
    return f"jobs/{quote(job_id, safe='', errors='replace')}{rest}"


class Client:
    """Raises NoController if there is none here. A remote one that does not answer is an error of another kind."""

    def __init__(self, state_dir: Path) -> None:
        self._absent = NoController(
            f"no controller is running in {state_dir}; start one with htmedic up, or name another with --state-dir"
        )
        if remote := remote_controller(state_dir):
            self.endpoint, self._token = remote, os.environ.get("HTMEDIC_TOKEN", "").strip()
            if not (self._token.isascii() and self._token.isprintable()):
                raise HtmedicError("HTMEDIC_TOKEN must hold a token, or be unset")
        else:
            self.endpoint, self._token = self._local(state_dir)
        self.url = self.endpoint.url
        self.signs_in = bool(remote) and not self._token  # as the caller's pool user

    def _local(self, state_dir: Path) -> tuple[Endpoint, str]:
        try:
            return Endpoint(json.loads((state_dir / ADDRESS_FILE).read_text())["url"]), local_token(state_dir)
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

    def knock(self) -> None:
        """Raises unless a controller answers. It sends no token, so it expects to be refused."""
        try:
            self._send(Me, "me", None, "")
        except Refused as refusal:
            if refusal.status != HTTPStatus.UNAUTHORIZED:
                raise

    def sign_in(self) -> SignIn:
        """Anew, as the caller's pool user. It waits a little if the controller asks it to."""
        if not (self.url.startswith("https:") or self.endpoint.is_loopback):
            raise HtmedicError(
                f"cannot sign in at {self.url}, as an HTCondor token is never sent in the clear;"
                f" give an https address in {self.endpoint.named_in}"
            )
        token, path = fetch_pool_token(), f"sign-ins?{urlencode({'schedd': issuing_schedd()})}"
        give_up = time.monotonic() + _SIGN_IN_PATIENCE_S
        while True:
            try:
                signed_in = self._send(SignIn, path, b"", token)
                break
            except NotFound:
                raise HtmedicError(
                    f"cannot sign in: {self.url} is not a controller, or is too old for self-service; set HTMEDIC_TOKEN"
                ) from None
            except Refused as refusal:
                if not refusal.retry_s or time.monotonic() + refusal.retry_s > give_up:
                    raise HtmedicError(f"cannot sign in: {refusal}") from None
                time.sleep(refusal.retry_s * random.uniform(1, 1.5))
        self._token = signed_in.token
        KeptSignIn(self.url).write(self._token)
        return signed_in

    def _request(self, model: type[Model], path: str, body: bytes | None) -> Model:
        if not self.signs_in:
            return self._send(model, path, body, self._token)
        self._token = self._token or KeptSignIn(self.url).read()
        try:
            if self._token:
                return self._send(model, path, body, self._token)
        except Refused as refusal:
            if refusal.status != HTTPStatus.UNAUTHORIZED:
                raise
        return self._send(model, path, body, self.sign_in().token)

    @cached_property
    def _opener(self) -> urllib.request.OpenerDirector:
        proxies = urllib.request.ProxyHandler({} if self.endpoint.is_loopback else None)
        tls = urllib.request.HTTPSHandler(context=self.endpoint.tls() if self.url.startswith("https:") else None)
        return urllib.request.build_opener(NoRedirects, proxies, tls)

    def _send(self, model: type[Model], path: str, body: bytes | None, token: str) -> Model:
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        try:
            request = urllib.request.Request(
                f"{self.url}/api/v1/{path}", body, headers | {"X-HTMedic-User": quote(user_name())}
            )
            with self._opener.open(request, timeout=_PATIENCE_S if body else 60) as response:
                return model.model_validate_json(response.read())
        except urllib.error.HTTPError as error:
            if error.code in _PROXY_GOT_NO_ANSWER and error.headers.get_content_type() != "application/json":
                raise NoAnswer(f"no answer from the controller at {self.url}: its proxy says {error.reason}") from None
            raise (NotFound(_refusal(error)) if error.code == HTTPStatus.NOT_FOUND else Refused(error)) from None
        except ValidationError:
            raise HtmedicError(
                f"{self.url} did not answer as an htmedic controller does; check the address and its version"
            ) from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = getattr(error, "reason", error)
            if isinstance(cause, ConnectionRefusedError) and not self.endpoint.named_in:
                raise self._absent from None
            if isinstance(cause, ssl.SSLCertVerificationError):
                raise HtmedicError(
                    f"the certificate of {self.url} is not trusted ({cause.verify_message.rstrip('.')}), so nothing was"
                    " sent; name its authority's certificate with ca_file in client.toml, or with HTMEDIC_CA_FILE"
                ) from None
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
