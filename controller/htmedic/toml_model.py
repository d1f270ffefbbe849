"""Reads TOML into a pydantic model. A mistake is reported with its file, line and key, and with what to write."""

import difflib
import re
import tomllib
import typing
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.text import decode
from htmedic_protocol.units import parse_duration_s, parse_size_mb

SizeMb = Annotated[int, BeforeValidator(parse_size_mb)]
DurationS = Annotated[float, BeforeValidator(parse_duration_s)]
Location = tuple[str | int, ...]
Model = TypeVar("Model", bound=BaseModel)

_TABLE = re.compile(r"\s*(\[\[?)\s*([\w.-]+)\s*\]")
_KEY = re.compile(r"""\s*["']?([\w-]+)["']?\s*=""")


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


def read_toml(content: bytes, name: str) -> tuple[dict[str, object], str]:
    """The data, and the text for `validate`."""
    try:
        text = decode(content, "strict")
        return tomllib.loads(text), text
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise HtmedicError(f"{name}:{line}: this is not UTF-8; save the file as UTF-8") from None
    except RecursionError:
        raise HtmedicError(f"{name}: nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        cause, _, place = str(error).partition(" (at ")
        number = int(match[1]) if (match := re.match(r"line (\d+)", place)) else text.count("\n") + 1
        shown = _without_secrets(text.split("\n")[number - 1].strip())
        advice = ""
        if "=" in shown:
            advice = (
                "; write text, sizes and durations in straight quotes, and a pattern with backslashes in 'single' ones"
            )
        raise HtmedicError(f"{name}:{number}: not valid TOML ({cause.lower()}) in `{shown}`{advice}") from None
    except ValueError:
        raise HtmedicError(f"{name}: a number has thousands of digits; write a smaller one") from None


def validate(model: type[Model], data: dict[str, object], text: str, name: str, under: Location = ()) -> Model:
    """`under` is where in the file `data` comes from."""
    try:
        return model.model_validate(data)
    except ValidationError as failure:
        error = min(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")  # a typo explains the rest
    location = tuple(error["loc"])
    key = next((part for part in reversed(location) if isinstance(part, str)), "")
    if error["type"] == "extra_forbidden":
        known = _keys_at(model, location[:-1])
        close = difflib.get_close_matches(key, known, 1)
        advice = f'did you mean "{close[0]}"?' if close else "the keys here are " + ", ".join(known)
        message = f'"{_without_secrets(key)}" is not a setting; {advice}'
    elif error["type"] == "missing":
        message = f'"{key}" is missing; add it'
    elif error["type"] == "value_error":
        message = f"{key} {error['msg'].removeprefix('Value error, ')}".strip()
    else:
        message = (
            f"{key} {error['msg'].replace('Input should', 'should', 1)}, not {_without_secrets(repr(error['input']))}"
        )
    is_an_element = location and isinstance(location[-1], int) and isinstance(error["input"], str)
    line = line_of(text, (*under, *location), error["input"] if is_an_element else None)
    raise HtmedicError(f"{name}:{line}: {message}")


def _without_secrets(text: str) -> str:
    """A URL's password or token may be anywhere in it."""
    return re.sub(r"://.*", "://…", text)


def line_of(text: str, location: Location, element: str | None = None) -> int:
    """The line of the key at `location`, or else of the closest table around it. Or that of an `element` of its list."""
    table: Location = ()
    here: Location
    counts: dict[str, int] = {}
    best = (0, 1)
    for number, line in enumerate(text.split("\n"), 1):
        if header := _TABLE.match(line):
            table = here = (header[2],)
            if header[1] == "[[":
                counts[header[2]] = counts.get(header[2], -1) + 1
                table = here = (header[2], counts[header[2]])
        elif key := _KEY.match(line):
            here = (*table, key[1])
        else:
            continue
        shared = min(len(here), len(location))
        if here[:shared] == location[:shared] and shared > best[0]:
            best = (shared, number)
    quoted = (f'"{element}"', f"'{element}'") if element else ()
    lines = enumerate(text.split("\n")[best[1] - 1 :], best[1])
    found = (number for number, line in lines if any(each in line for each in quoted) and line.lstrip()[0] != "#")
    return next(found, best[1])


def _keys_at(model: type[BaseModel], location: Location) -> list[str]:
    for part in location:
        if isinstance(part, str):
            annotation: Any = model.model_fields[part].annotation
            model = next(iter(typing.get_args(annotation)), annotation)
    return list(model.model_fields)


def one_or_many(convert: Callable[[Any], Any] = lambda value: value) -> BeforeValidator:
    """Lets `owner = "alice"` stand for `owner = ["alice"]`."""
    return BeforeValidator(lambda given: tuple(map(convert, given if isinstance(given, list | tuple) else [given])))
