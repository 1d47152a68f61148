"""Read a HAR file."""

import base64
import json
from collections.abc import Iterator
from urllib.parse import quote_plus, unquote

import msgspec
from msgspec import Struct

from nyx_orch.orchestrator.drafts.recorded import (
    Address,
    BadRecording,
    Exchange,
    FormPart,
    RecordedAnswer,
    value_of,
)
from nyx_orch.orchestrator.spec.model import to_bytes, to_text


class _Named(Struct, rename="camel"):
    name: str
    value: str | None = None
    file_name: str | None = None
    content_type: str | None = None


class _HarBody(Struct, rename="camel"):
    mime_type: str | None = None
    text: str | None = None
    encoding: str | None = None
    params: list[_Named] | None = None

    def decoded(self) -> str:
        text = self.text or ""
        return to_text(base64.b64decode(text)) if self.encoding == "base64" else text


class _HarRequest(Struct, rename="camel"):
    method: str
    url: str
    headers: list[_Named] = []
    cookies: list[_Named] = []
    post_data: _HarBody | None = None


class _HarResponse(Struct):
    status: int | None = None
    headers: list[_Named] = []
    content: _HarBody | None = None


class _HarEntry(Struct):
    request: _HarRequest
    response: _HarResponse | None = None


class _HarLog(Struct):
    entries: list[_HarEntry]


class _Har(Struct):
    log: _HarLog


def read_har(text: str, notes: list[str]) -> Iterator[Exchange]:
    try:
        # msgspec's own parser refuses the halves of characters that browsers leave in responses.
        entries = msgspec.convert(json.loads(text), _Har).log.entries
    except (ValueError, RecursionError) as error:
        raise BadRecording(f"this is no whole HAR file: {error}") from None
    for number, entry in enumerate(entries, 1):
        place = f"entry {number}"
        if not (address := Address.of(entry.request.url)):
            notes.append(f"{place}: left out, since its URL is not one of http or https")
            continue
        try:
            yield _exchange(place, address, entry.request, entry.response or _HarResponse())
        except ValueError:
            raise BadRecording(f"{place}: a body is not in the encoding that it names") from None


def _exchange(place: str, address: Address, request: _HarRequest, response: _HarResponse) -> Exchange:
    # Those that start with a colon are HTTP/2's request line.
    headers = [(each.name, each.value or "") for each in request.headers if not each.name.startswith(":")]
    if request.cookies and not value_of(headers, "cookie"):
        headers.append(("Cookie", "; ".join(f"{each.name}={each.value}" for each in request.cookies)))
    posted = request.post_data or _HarBody()
    if posted.mime_type and not value_of(headers, "content-type"):
        headers.append(("Content-Type", posted.mime_type))
    body = posted.decoded() or _from_params(posted)
    is_missing = not body and value_of(headers, "content-length") not in ("", "0")
    return Exchange(
        place=place,
        method=request.method,
        address=address,
        headers=headers,
        body=None if is_missing else body,
        answer=RecordedAnswer(
            response.status or 0,
            [(each.name, each.value or "") for each in response.headers],
            response.content.decoded() if response.content else "",
        ),
    )


def _from_params(posted: _HarBody) -> str | list[FormPart]:
    params = posted.params or []
    if params and "multipart" in (posted.mime_type or ""):
        return [FormPart(each.name, each.value, each.file_name, each.content_type) for each in params]
    # Some tools decode them, and some do not.
    pairs = ((each.name, each.value or "") for each in params)
    return "&".join("=".join(quote_plus(to_bytes(unquote(text))) for text in pair) for pair in pairs)
