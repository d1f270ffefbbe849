"""CURVE keys. They are written in hex, which survives shells, YAML and templates; ZeroMQ's Z85 does not."""

import os
import re
from pathlib import Path
from typing import NamedTuple

import zmq
from zmq.utils import z85

from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.files import write_atomically
from htmedic_protocol.text import decode

_KEY = re.compile(r"[0-9a-f]{64}")


class KeyPair(NamedTuple):
    public: str
    secret: str


def parse_key(text: str, what: str) -> str:
    key = text.strip().lower()
    if not _KEY.fullmatch(key):
        raise HtmedicError(f"{what} is not a key; a key is 64 hexadecimal digits")
    return key


def new_key_pair() -> KeyPair:
    return _pair_from_secret(os.urandom(32).hex())


def read_key_pair(path: Path) -> KeyPair:
    return _pair_from_secret(parse_key(decode(path.read_bytes()), f"the content of {path}"))


def ensure_key_pair(path: Path) -> KeyPair:
    """Read the secret key at `path`, making it first if there is none."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        write_atomically(path, new_key_pair().secret + "\n")
    return read_key_pair(path)


def _pair_from_secret(secret: str) -> KeyPair:
    public = z85.decode(zmq.curve_public(z85.encode(bytes.fromhex(secret))))
    return KeyPair(public.hex(), secret)
