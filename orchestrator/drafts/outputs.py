"""Find where an answer gave a value, so that a step can take a fresh one from the same place."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from nyx_orch.orchestrator.drafts.recorded import RecordedAnswer

# A step's output, and the Jinja that gets the value out of it.
Found = tuple[dict[str, str], str]

_NAME = r"[A-Za-z_][\w.:$-]{0,40}"
_NEARBY = 300


def output_for(value: str, answer: RecordedAnswer) -> Found | None:
    if value not in answer.body and value not in unquote(headers := str(answer.headers)) + headers:
        return None
    for name, cookie in answer.cookies().items():
        if value in (cookie, unquote(cookie)) and re.fullmatch(_NAME, name):
            return {"header": "Set-Cookie"}, _between(f"{name}=", ";") + " | urldecode" * (value != cookie)
    with suppress(ValueError, RecursionError):
        if path := next(_json_paths(json.loads(answer.body), value, ""), None):
            return {"json": path.removeprefix(".")}, ""
    for name, header in answer.headers:
        if header == value:
            return {"header": name}, ""
        if value in header and (lead := re.search(rf"([\w-]+[=/]){re.escape(value)}([&#/?]|$)", header)):
            end = lead[2] or ("&" if lead[1].endswith("=") else "/")
            if header.partition(lead[1])[2].partition(end)[0] == value:
                return {"header": name}, _between(lead[1], end)
    for pattern in _patterns(value, answer.body):
        if (found := re.search(pattern, answer.body)) and found[1] == value:
            return {"regex": pattern}, ""
    return None


def _between(start: str, end: str) -> str:
    return f".partition('{start}')[2].partition('{end}')[0]"


def _json_paths(data: Any, value: str, path: str) -> Iterator[str]:
    if data == value:
        yield path or "@"
    elif isinstance(data, dict):
        for key, each in data.items():
            name = key if key.isascii() and key.isidentifier() else json.dumps(key)
            yield from _json_paths(each, value, f"{path}.{name}")
    elif isinstance(data, list):
        for index, each in enumerate(data):
            yield from _json_paths(each, value, f"{path}[{index}]")


def _patterns(value: str, page: str) -> Iterator[str]:
    """Made of names only, since the text around a token may hold another."""
    if (at := page.find(value)) < 0:
        return
    before, after = page[max(0, at - _NEARBY) : at], page[at + len(value) :][:_NEARBY]
    tag = before.rpartition("<")[2] + after.partition(">")[0]
    attribute = re.search(r"""\b(?:value|content)=["']$""", before)
    if attribute and (name := re.search(rf"""\bname=["']{_NAME}["']""", tag)):
        yield f"<(?=[^>]*{re.escape(name[0])})[^>]*{attribute[0]}([^{attribute[0][-1]}]+)"
    if lead := re.search(r"""(?<![\w-])[A-Za-z_-]{1,40}(["']? ?[:=] ?["']?|/)$""", before):
        yield re.escape(lead[0]) + r"""([^\s"'<>&;,]+)"""
        yield re.escape(lead[0]) + r"([\w-]+)"
