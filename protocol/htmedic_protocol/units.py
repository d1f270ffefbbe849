"""Sizes and durations as people write them. Sizes are binary, as in HTCondor: 1 GB is 1024 MB."""

import math
import re

_NUMBER = r"(\d{1,15}(?:\.\d+)?|\.\d+)"
_SIZE = re.compile(rf"{_NUMBER}\s*(?:([kmgt])(?:i?b)?)?", re.ASCII)
_MB_PER_UNIT = {"k": 1 / 1024, "m": 1, "g": 1024, "t": 1024**2, None: 1}
_DURATION_PART = re.compile(rf"{_NUMBER}\s*([a-z]*)\s*", re.ASCII)
_SECONDS_PER_UNIT = {
    name: seconds
    for seconds, names in {
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w week weeks",
    }.items()
    for name in names.split()
}


def _is_amount(value: object) -> bool:
    return type(value) in (int, float) and 0 <= value < 1e15  # type: ignore[operator]


def parse_size_mb(value: object) -> int:
    """A bare number is MB. Raises ValueError with a message for the user."""
    if _is_amount(value):
        return math.ceil(value)  # type: ignore[call-overload,no-any-return]
    if isinstance(value, str) and (match := _SIZE.fullmatch(" ".join(value.lower().split()))):
        return math.ceil(float(match[1]) * _MB_PER_UNIT[match[2]])
    raise ValueError(f'"{value}" is not a size; write a number of MB or a value such as "16 GB"')


def parse_request_mb(value: object) -> int:
    """Of a job's memory. Whoever writes a bare 1.5 means gigabytes, so it is refused and not taken for 2 MB."""
    typed = str(value).strip()
    if re.fullmatch(r"\d*\.\d*[1-9]\d*", typed):
        raise ValueError(f'"{typed}" has no unit; write a whole number of MB, or a size such as "{typed} GB"')
    if not 1 <= (size_mb := parse_size_mb(value)) <= 1 << 30:
        raise ValueError(f'"{value}" is not a size that a job can ask for; the least is 1 MB, and the most 1024 TB')
    return size_mb


def parse_duration_s(value: object) -> float:
    """A bare number is seconds; parts add up, as in "1h30m". Raises ValueError with a message for the user."""
    if _is_amount(value):
        return float(value)  # type: ignore[arg-type]
    text = " ".join(value.lower().split()) if isinstance(value, str) else ""
    parts = _DURATION_PART.findall(text)
    if parts and not _DURATION_PART.sub("", text):
        if len(parts) == 1 and not parts[0][1]:
            return float(parts[0][0])
        if all(unit in _SECONDS_PER_UNIT for _, unit in parts):
            return sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in parts)
    raise ValueError(f'"{value}" is not a duration; write a number of seconds or a value such as "90m" or "2d"')


def format_size(mb: float) -> str:
    if mb >= 1024**2:
        return f"{mb / 1024**2:.4g} TB"
    return f"{mb / 1024:.4g} GB" if mb >= 10240 else f"{mb:.0f} MB"


def format_duration(seconds: float) -> str:
    """The two largest units: "3d 4h", "12m 5s", "40s"."""
    left = max(0, round(seconds))
    for size, unit, smaller_size, smaller_unit in ((86400, "d", 3600, "h"), (3600, "h", 60, "m"), (60, "m", 1, "s")):
        if left >= size:
            rest = left % size // smaller_size
            return f"{left // size}{unit} {rest}{smaller_unit}" if rest else f"{left // size}{unit}"
    return f"{left}s"
