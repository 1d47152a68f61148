"""Durations and sizes as people write them."""

import re

_DURATION = re.compile(r"([0-9]{0,30}\.?[0-9]{1,30}) ?(ms|s|m|h)?")
_SECONDS = {"ms": 0.001, "s": 1, None: 1, "m": 60, "h": 3600}
_SIZE = re.compile(r"([0-9]{0,30}\.?[0-9]{1,30}) ?(?:([kmg])(i?))?(b?)", re.IGNORECASE)


def parse_duration(text: str) -> float:
    if not (found := _DURATION.fullmatch(text)):
        raise ValueError("write a duration such as 500ms, 3s or 2m")
    return float(found[1]) * _SECONDS[found[2]]


def parse_size(text: str) -> int:
    """`MB` is decimal. `MiB` is binary, and so is a bare `m`, as in Docker."""
    if not (found := _SIZE.fullmatch(text)):
        raise ValueError("write a size such as 512KiB, 256MiB or 2GiB")
    number, prefix, binary, unit = found.groups()
    base = 1000 if unit and not binary else 1024
    return int(float(number) * base ** (" kmg".index((prefix or " ").lower())))


def show_duration(seconds: float) -> str:
    return f"{seconds * 1000:g}ms" if 0 < seconds < 1 else f"{seconds:g}s"


def show_size(size: int) -> str:
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if size >> shift:
            return f"{size / (1 << shift):.4g}{unit}"
    return f"{size}B"
