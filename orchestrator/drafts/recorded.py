"""A request as some tool recorded it. Bytes that are not UTF-8 are lone surrogates in its text."""

import re

from msgspec import Struct

from nyx_orch.orchestrator.errors import Refused

Headers = list[tuple[str, str]]

# Not `urlsplit`, which drops tabs and refuses stray brackets: those may be the finding.
_URL = re.compile(r"(https?)://(?:([^/?#]*)@)?([^/?#@\s]+)([^#]*)(?:#.*)?", re.IGNORECASE | re.DOTALL)


class BadRecording(Refused):
    """Its message names a place and never quotes a value, which may be a credential."""


class Address(Struct, frozen=True):
    scheme: str
    user_info: str | None
    host: str
    target: str

    @classmethod
    def of(cls, url: str) -> "Address | None":
        if not (found := _URL.fullmatch(url)):
            return None
        scheme, target = found[1].lower(), found[4]
        host = found[3].lower().removesuffix(":443" if scheme == "https" else ":80")
        return cls(scheme, found[2], host, target if target.startswith("/") else f"/{target}")


class FormPart(Struct, frozen=True):
    name: str
    # None if it was not recorded.
    content: str | None
    filename: str | None = None
    content_type: str | None = None


class RecordedAnswer(Struct, frozen=True):
    status: int = 0
    headers: Headers = []
    body: str = ""

    def cookies(self) -> dict[str, str]:
        lines = (line for value in values_of(self.headers, "set-cookie") for line in value.split("\n"))
        return dict(pair for line in lines for pair in cookies_in(line)[:1])


class Exchange(Struct, kw_only=True):
    # Such as "line 3" or "entry 2".
    place: str
    method: str
    address: Address
    headers: Headers = []
    # None if there was one, but it was not recorded.
    body: str | list[FormPart] | None = ""
    follows_redirects: bool = False
    answer: RecordedAnswer = RecordedAnswer()
    # What could not be read, and may change what the request does.
    gaps: list[str] = []


def values_of(headers: Headers, name: str) -> list[str]:
    return [value for key, value in headers if key.lower() == name]


def value_of(headers: Headers, name: str) -> str:
    return next(iter(values_of(headers, name)), "")


def cookies_in(header: str) -> list[tuple[str, str]]:
    """One with no `=` has no name."""
    pairs = (each.strip().partition("=") for each in header.split(";") if each.strip())
    return [(name, value) if sign else ("", name) for name, sign, value in pairs]
