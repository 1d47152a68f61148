"""An `http` step, down to the bytes of its request."""

import hashlib
import json
import re
from collections.abc import Callable
from urllib.parse import urlencode

from nyx_orch.orchestrator.spec.field import Field
from nyx_orch.orchestrator.spec.model import HttpCall, Message, Pairs, to_bytes
from nyx_orch.orchestrator.spec.problems import shortened
from nyx_orch.orchestrator.spec.read_conditions import read_json
from nyx_orch.orchestrator.spec.read_values import read_content
from nyx_orch.orchestrator.spec.templates import Names

_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_BREAKS_FRAMING = re.compile("[\r\n\0]")


def read_http(field: Field, names: Names, read_service: Callable[[Field], str]) -> HttpCall:
    return HttpCall(
        service=field.get("service", read_service, ""),
        port=field.get("port", Field.port, None),
        tls=field.get("tls", Field.flag, False),
        client=field.get("client", Field.fixed_text, None),
        follow_redirects=field.get("follow_redirects", Field.flag, False),
        message=field.late(_read_message, names),
    )


def _read_message(field: Field) -> Message:
    target = field.get("path", _read_path, "/")
    if query := field.get("query", _read_pairs, ()):
        target += ("&" if "?" in target else "?") + _encoded(query)
    body, content_type = None, None
    if form := field.one_of(*_BODIES, required=False):
        body, content_type = field.get(form, _BODIES[form], (b"", None))
    return Message(
        method=field.get("method", _read_method, "GET"),
        target=target,
        headers=field.get("headers", _read_headers, ()),
        body=body,
        content_type=content_type,
    )


def _read_method(field: Field) -> str:
    if not _TOKEN.fullmatch(method := field.marker()):
        raise field.error(f"`{shortened(method)}` is not an HTTP method", "write one like GET or POST")
    return method.upper()


def _read_path(field: Field) -> str:
    typed = field.as_typed()
    if not typed.startswith(("/", "*", "{{", "{%")):
        raise field.error(
            "a path starts with `/`", "only the declared `service` can be addressed, so give no host"
        )
    return _on_one_line(field, field.marker(), "encode it, as in {{ payload | urlencode }}")


def _read_pairs(field: Field, read: Callable[[Field], str] = Field.text) -> Pairs:
    values = field.mapped(lambda entry: entry.each(read)).values()
    return tuple(
        (name, value) for name, each in zip(field.rendered_keys(), values, strict=True) for value in each
    )


def _read_headers(field: Field) -> Pairs:
    for name, entry in field.items():
        if not _TOKEN.fullmatch(name):
            raise entry.error(f"`{shortened(name)}` is not a header name", "use letters, digits and `-`")
    return _read_pairs(
        field, lambda value: _on_one_line(value, value.text(), "remove it, as in {{ x | trim }}")
    )


def _on_one_line(field: Field, text: str, mend: str) -> str:
    if _BREAKS_FRAMING.search(text):
        raise field.error("this holds a line break or NUL, which would end it early on the wire", mend)
    return text


def _encoded(pairs: Pairs) -> str:
    return urlencode(pairs, errors="surrogateescape")


def _json_body(field: Field) -> tuple[bytes, str | None]:
    return to_bytes(json.dumps(read_json(field), ensure_ascii=False)), "application/json"


def _multipart_body(field: Field) -> tuple[bytes, str | None]:
    parts = [
        _read_part(name, part) for name, (_, part) in zip(field.rendered_keys(), field.items(), strict=True)
    ]
    # No part can hold its own digest, so none can hold the boundary.
    boundary = hashlib.sha256(b"".join(parts)).hexdigest()[:32]
    delimiter = f"--{boundary}".encode()
    body = b"".join(delimiter + b"\r\n" + part + b"\r\n" for part in parts) + delimiter + b"--\r\n"
    return body, f"multipart/form-data; boundary={boundary}"


def _read_part(name: str, field: Field) -> bytes:
    head = f'Content-Disposition: form-data; name="{_quoted(name)}"'
    if not isinstance(field.value, dict):
        return to_bytes(f"{head}\r\n\r\n{field.text()}")
    filename = field.get("filename", Field.text, name)
    content_type = field.get("content_type", lambda f: _on_one_line(f, f.marker(), "remove it"), None)
    head += f'; filename="{_quoted(filename)}"\r\nContent-Type: {content_type or "application/octet-stream"}'
    return to_bytes(f"{head}\r\n\r\n") + read_content(field["content"])


def _quoted(text: str) -> str:
    """As browsers escape the names in a form."""
    return text.replace('"', "%22").replace("\r", "%0D").replace("\n", "%0A")


_BODIES: dict[str, Callable[[Field], tuple[bytes, str | None]]] = {
    "json": _json_body,
    "form": lambda field: (_encoded(_read_pairs(field)).encode(), "application/x-www-form-urlencoded"),
    "multipart": _multipart_body,
    "body": lambda field: (read_content(field), None),
}
