"""Read HTTP messages as text: alone, in ZAP's export of several, or in Burp's XML."""

import base64
import html
import re
from collections.abc import Iterator

from nyx_orch.orchestrator.drafts.recorded import (
    Address,
    BadRecording,
    Exchange,
    FormPart,
    Headers,
    RecordedAnswer,
    value_of,
)
from nyx_orch.orchestrator.spec.model import to_bytes, to_text

REQUEST_LINE = re.compile(
    r"([A-Za-z-]{1,30}) ((?:[/*]|(?i:https?://))[^\r\n]*) HTTP/\d(?:\.\d)?[ \t]*(?=\r?\n|\Z)"
)
ZAP_DIVIDER = re.compile(r"^(?:==== |===)\d+ =+\r?\n", re.MULTILINE)
_STATUS_LINE = re.compile(r"^HTTP/\d(?:\.\d)? (\d{3})", re.MULTILINE)
_BLANK_LINE = re.compile(r"\r?\n\r?\n")
_CHUNK_SIZE = re.compile(rb"(?:\r?\n)?([0-9a-fA-F]{1,8})\r?(?:\n|\Z)")
# Burp's XML may hold NULs, which parsers refuse. Read in this way, it can name no entity or file either.
_BURP_FIELD = re.compile(
    r"""<(url|request|response)(?: base64=["'](\w+)["'])?>((?:<!\[CDATA\[.*?\]\]>|[^<])*+)</\1>""", re.DOTALL
)


def read_messages(text: str) -> Iterator[Exchange]:
    """Each request may have its response after it."""
    messages = ZAP_DIVIDER.split(text) if ZAP_DIVIDER.match(text) else [text]
    for number, message in enumerate(filter(str.strip, messages), 1):
        head, rest = _halves(message.lstrip())
        end = _end_of_body(head, rest)
        exchange = _request(f"request {number}", head, rest[:end])
        exchange.answer = _answer(rest[end:])
        yield exchange


def read_burp_items(text: str) -> list[Exchange]:
    exchanges: list[Exchange] = []
    url = ""
    for name, is_base64, written in _BURP_FIELD.findall(text):
        place = f"item {len(exchanges) + (name != 'response')}"
        is_cdata = "<![CDATA[" in written
        value = (
            "".join(re.findall(r"(?s)<!\[CDATA\[(.*?)\]\]>", written)) if is_cdata else html.unescape(written)
        )
        try:
            value = to_text(base64.b64decode(value)) if is_base64 == "true" else value
        except ValueError:
            raise BadRecording(f"{place}: its {name} is not valid base64") from None
        if name == "url":
            url = value
        elif name == "request":
            exchanges.append(_request(place, *_halves(value), Address.of(url)))
        elif exchanges:
            exchanges[-1].answer = _answer(value)
    if not text.rstrip().endswith("</items>"):
        raise BadRecording("this XML is not a whole export of Burp's items")
    return exchanges


def form_parts(body: str, content_type: str) -> list[FormPart] | None:
    """None unless it is a plain multipart form."""
    if not (found := re.match(r'(?i)multipart/form-data;.*?boundary="?([^";]+)', content_type)):
        return None
    before, *pieces = re.split(rf"\r?\n--{re.escape(found[1])}", f"\n{body}")
    if before.strip() or not pieces or pieces.pop().strip() != "--":
        return None
    parts = []
    for piece in pieces:
        # Firefox leaves a file's content out, and one line break with it.
        head, content = _halves(piece)
        headers = _headers(head)
        said = re.fullmatch(
            r'form-data; name="([^"]*)"(?:; filename="([^"]*)")?', value_of(headers, "content-disposition")
        )
        if not said or len(headers) > 1 + bool(kind := value_of(headers, "content-type")):
            return None
        parts.append(FormPart(said[1], None if said[2] and not content else content, said[2], kind or None))
    return parts


def _end_of_body(head: str, rest: str) -> int:
    """Where the response starts. A status line is part of the body only within a length that fits."""
    length, data = _length(_headers(head)), to_bytes(rest)
    if 0 <= length <= len(data) and re.match(rb"\s*(HTTP/|\Z)", data[length:]):
        return len(rest) - len(to_text(data[length:].lstrip()))
    return found.start() if (found := _STATUS_LINE.search(rest)) else len(rest)


def _length(headers: Headers) -> int:
    length = value_of(headers, "content-length")
    return int(length) if re.fullmatch("[0-9]{1,12}", length) else -1


def _halves(message: str) -> tuple[str, str]:
    head, *body = _BLANK_LINE.split(message, maxsplit=1)
    return head, "".join(body)


def _headers(head: str) -> Headers:
    lines = re.split(r"\r?\n(?![ \t])", head.rstrip())[1:]
    pairs = (re.sub(r"\r?\n\s+", " ", line).partition(":") for line in lines)
    return [(name, value.strip()) for name, _, value in pairs]


def _answer(message: str) -> RecordedAnswer:
    head, body = _halves(message)
    status = _STATUS_LINE.match(head)
    return RecordedAnswer(int(status[1]), _headers(head), body) if status else RecordedAnswer()


def _request(place: str, head: str, body: str, sent_to: Address | None = None) -> Exchange:
    if not (line := REQUEST_LINE.match(head)):
        raise BadRecording(f"{place}: its first line is not one like `GET /path HTTP/1.1`")
    headers = _headers(head)
    if not (address := Address.of(line[2])):
        host = (
            sent_to or Address.of(f"http://{value_of(headers, 'host')}") or Address("http", None, "web", "")
        )
        address = Address(host.scheme, None, host.host, line[2])
    exchange = Exchange(place=place, method=line[1], address=address, headers=headers)
    _unframe(exchange, to_bytes(body))
    return exchange


def _unframe(exchange: Exchange, body: bytes) -> None:
    length = _length(exchange.headers)
    if value_of(exchange.headers, "transfer-encoding"):
        # Beside a length, or when it is broken, the framing is the finding, and stays.
        if length < 0 and (joined := _joined_chunks(body)) is not None:
            body = joined
            exchange.headers = [each for each in exchange.headers if each[0].lower() != "transfer-encoding"]
    elif 0 <= length <= len(body) and not body[length:].strip():
        body = body[:length]
    else:
        # A request that was edited by hand has a stale length, and its editor's last line break.
        body = body.rstrip(b"\r\n")
        if length > 0 and not body:
            exchange.body = None
            return
        if REQUEST_LINE.search(to_text(body)):
            exchange.gaps.append("its body holds another request")
    exchange.body = to_text(body)


def _joined_chunks(body: bytes) -> bytes | None:
    chunks: list[bytes] = []
    at = 0
    while found := _CHUNK_SIZE.match(body, at):
        at = found.end() + int(found[1], 16)
        if at == found.end():
            return None if body[at:].strip() else b"".join(chunks)
        chunks.append(body[found.end() : at])
    return None
