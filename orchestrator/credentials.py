"""Credentials that a result carries in HTTP headers and outputs: secrets that the operator never saw."""

import binascii
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from nyx_orch.orchestrator.observations import Observation
from nyx_orch.orchestrator.redaction import MASK, Redactor, is_credential
from nyx_orch.orchestrator.results import Run, StepRecord

_SCHEME = re.compile(r"(?:basic|bearer|digest|token|negotiate|apikey) +", re.IGNORECASE)
_COOKIE_VALUE = re.compile(r"(?<==)[^;]+")
# Shorter cookies are settings, such as `role=admin`. They are masked in their header only.
_SHORTEST_COOKIE = 6

# Headers as programs print them: a line of `curl -v`, or an entry of a dumped mapping.
_NAMES = rb"((?:proxy-)?authorization|(?:set-)?cookie|(?:x-)?api-key|x-auth-token)"
_PRINTED = rb"(?im)^[<> \t]{0,8}%s: *([^\r\n]{1,8192})|[\"']%s[\"'][:,] *[\"']([^\r\n\"']{1,8192})" % (
    _NAMES,
    _NAMES,
)
_PRINTED_HINTS = (b"authorization", b"cookie", b"api-key", b"auth-token")


def masked(name: str, value: str) -> str:
    """A header's value without its credential. The scheme, and cookies' names and attributes, stay."""
    if not value or not is_credential(name):
        return value
    name = name.lower()
    if name in ("cookie", "set-cookie") and "=" in value.partition(";")[0]:
        return _COOKIE_VALUE.sub(MASK, value, count=1 if name == "set-cookie" else 0)
    scheme = _SCHEME.match(value)
    return (scheme[0] if scheme else "") + MASK


def secret_outputs(step: StepRecord) -> dict[str, str]:
    return {
        name: value
        for name, value in step.outputs.items()
        if value and (name in step.secret_outputs or is_credential(name))
    }


def add_credentials(redactor: Redactor, runs: Iterable[Run]) -> None:
    """Have it mask those that these passes carry."""
    found: set[str] = set()
    outputs: set[str] = set()
    for run in runs:
        found.update(run.credentials)
        for effect in run.effects:
            found |= credentials_printed_in(effect.content.data)
        for step in run.steps:
            found.update(*map(credentials_in, step.observations))
            outputs.update(secret_outputs(step).values())
    redactor.add(found, whole_words=True)
    redactor.add(outputs)


def credentials_in(seen: Observation) -> Iterator[str]:
    yield from _in_headers([*seen.http_headers, *(seen.request.headers if seen.request else ())])
    yield from _in_headers(("cookie", each) for each in seen.cookies)
    if seen.request and seen.request.is_raw:
        yield from credentials_printed_in(seen.request.body)
    for output in (seen.output, seen.stderr, seen.console, *seen.files.values()):
        yield from credentials_printed_in(output.data)


def credentials_printed_in(data: bytes) -> set[str]:
    return _in_headers(_printed(data))


def _in_headers(headers: Iterable[tuple[str, str]]) -> set[str]:
    return {secret for name, value in headers for secret in _secrets(name, value.strip())}


def _printed(data: bytes) -> Iterator[tuple[str, str]]:
    lowered = data.lower()
    if data and any(hint in lowered for hint in _PRINTED_HINTS):
        for found in re.finditer(_PRINTED, data):
            yield (found[1] or found[3]).decode(), (found[2] or found[4]).decode(errors="surrogateescape")


def _secrets(name: str, value: str) -> Iterator[str]:
    if not is_credential(name):
        return
    name = name.lower()
    if name in ("cookie", "set-cookie"):
        cookies = value.split(";")[: 1 if name == "set-cookie" else None]
        values = (cookie.split("=", 1)[-1].strip(' "') for cookie in cookies)
        yield from (each for each in values if len(each) >= _SHORTEST_COOKIE)
        return
    scheme = _SCHEME.match(value)
    token = value[scheme.end() :] if scheme else value
    yield token
    if scheme and scheme[0].lower().startswith("basic"):
        with suppress(ValueError):
            yield binascii.a2b_base64(token).decode().partition(":")[2]
