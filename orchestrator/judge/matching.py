"""Look for text, a regex or a JSON path in what a step gave."""

import json
import re
from contextlib import suppress
from typing import Any

from nyx_orch.orchestrator.results import Observation
from nyx_orch.orchestrator.spec import limits
from nyx_orch.orchestrator.spec.model import to_bytes, to_text


class TooCostly(Exception):
    """The search met a limit, so there is no answer. Its text says which."""


def header_values(seen: Observation, name: str) -> list[str]:
    return [value for key, value in seen.http_headers if key.lower() == name.lower()]


def output_text(seen: Observation) -> str:
    """In the character set that a response declares, else as UTF-8."""
    if charset := _charset(seen):
        with suppress(LookupError, ValueError):
            return seen.output.data.decode(charset)
    return to_text(seen.output.data)


def find_in_output(seen: Observation, text: str) -> bytes | None:
    """The bytes that stand for this text, if the output has it."""
    if (marker := to_bytes(text)) in seen.output.data:
        return marker
    return marker if _charset(seen) and text in output_text(seen) else None


def search(pattern: str, text: str) -> tuple[str, str | None] | None:
    """The whole match and its first group (or the whole again). `^` and `$` match at each line."""
    import regex

    try:
        found = regex.search(pattern, text, regex.MULTILINE, timeout=limits.REGEX_SECONDS)
    except (TimeoutError, MemoryError):
        raise TooCostly(f"the regex {pattern!r} passed its limit of {limits.REGEX_SECONDS:g}s") from None
    return (found[0], found[1 if found.re.groups else 0]) if found else None


def json_at(seen: Observation, path: str) -> Any:
    """Raises `LookupError` if the output is not JSON, or has nothing there."""
    import jmespath

    try:
        document = json.loads(output_text(seen).removeprefix("\ufeff"), strict=False)
        value = jmespath.search(path, document)
        # JMESPath gives null for what is missing too: ask again, with every real null replaced.
        if value is None and jmespath.search(path, _without_nulls(document)) is None:
            raise LookupError(f"the JSON has no `{path}`")
    except RecursionError:
        raise TooCostly("the JSON is nested too deeply to read") from None
    except (ValueError, TypeError) as error:
        raise LookupError(f"the output is not JSON that `{path}` fits") from error
    return value


def same_json(one: Any, other: Any) -> bool:
    """Equal as JSON, where `true` is not 1."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same_json(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same_json, one, other))
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    return False if value is None else value


def _charset(seen: Observation) -> str | None:
    declared = re.search(r'charset="?([\w-]+)', " ".join(header_values(seen, "content-type")), re.IGNORECASE)
    # Python also knows codecs that are no character sets, and some of those are very slow.
    is_real = declared and re.match(
        r"utf-?(16|32)|iso|latin|windows|cp\d|shift|euc|gb|big5|koi", declared[1].lower()
    )
    return declared[1] if declared and is_real else None
