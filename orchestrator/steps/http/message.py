"""The request of an `http` step, down to its bytes."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from urllib.parse import urlencode

from msgspec import Struct

from nyx_orch.backends.values import replace
from nyx_orch.env_builder.contract import address_of
from nyx_orch.orchestrator.spec.fields.field import Field
from nyx_orch.orchestrator.spec.fields.json_values import read_json_text
from nyx_orch.orchestrator.spec.fields.values import read_content
from nyx_orch.orchestrator.spec.model import to_bytes, to_text
from nyx_orch.orchestrator.spec.problems import shortened
from nyx_orch.orchestrator.spec.templates.deferred import Deferred
from nyx_orch.orchestrator.spec.templates.rendering import is_template, names_in

Pairs = tuple[tuple[str, str], ...]

_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_BREAKS_FRAMING = re.compile("[\r\n\0]")
_BOUNDARY = re.compile(r';\s*boundary=(?:"([^"]*)"|([^;\s]*))', re.IGNORECASE)


class Message(Struct, frozen=True, kw_only=True):
    method: str
    target: str
    headers: Pairs = ()
    body: bytes | None = None
    content_type: str | None = None
    host_is_payload: bool = False
    # All its bytes, if the spec gives them.
    raw: bytes | None = None

    def header(self, name: str) -> str | None:
        return next((value for key, value in self.headers if key.lower() == name.lower()), None)


@dataclass(frozen=True, kw_only=True)
class HttpRequest:
    """A message, and where and how it is sent."""

    service: str
    message: Deferred[Message]
    # A container's, or the name of one of a local service's `ports`.
    port: int | str | None = None
    tls: bool = False
    client: str | None = None
    follow_redirects: bool = False

    @property
    def address(self) -> str:
        """Its key in `Environment.ports`."""
        return address_of(self.service, self.port) if isinstance(self.port, str) else self.service


def read_message(field: Field) -> Message:
    if "raw" in field:
        return _read_raw(field)
    target = field.get("path", _read_path, "/")
    if query := field.get("query", _read_pairs, ()):
        # After a `#`, servers would drop it.
        path, sign, fragment = target.partition("#")
        target = path + ("&" if "?" in path else "?") + _encoded(query) + sign + fragment
    message = Message(
        method=field.get("method", _read_method, "GET"),
        target=target,
        headers=field.get("headers", _read_headers, ()),
        host_is_payload=field.attempt(lambda: any(map(_uses_payload, _header_fields(field, "host"))), False),
    )
    if form := field.one_of(*_BODIES, required=False):
        message = field.get(form, lambda body: _BODIES[form](body, message), message)
    # A body that could not be read has its own error, and one made with made-up values has another length.
    used = {lookup[0] for lookup in field.scope.lookups}
    is_made_up = form and field.scope.is_trial and used & {"steps", "services", "callback_url"}
    if not is_made_up and (message.body is not None or not form):
        _check_length(field, message)
    return message


def _read_raw(field: Field) -> Message:
    for key in ("method", "path", "query", "headers", *_BODIES, "client", "follow_redirects"):
        if key in field:
            hint = "write it into the bytes" if key != "client" else "pass a cookie on with `outputs`"
            raise field[key].error(f"`raw` is the whole request, so `{key}` would do nothing", hint)
    if field["raw"].value is None or not (raw := read_content(field["raw"])):
        raise field["raw"].error("this is empty, so nothing would be sent", "write the request")
    # Reports show it in parts, as any other, and so mask its credentials.
    head, *body = re.split(rb"\r?\n\r?\n", raw.lstrip(b"\r\n"), maxsplit=1)
    first, *lines = re.split(r"\r?\n", to_text(head), maxsplit=1000)
    method, _, target = re.sub(r" HTTP/1\.1$", "", first).partition(" ")
    headers = tuple(
        (name.strip(), value.strip()) for name, _, value in (each.partition(":") for each in lines)
    )
    return Message(method=method, target=target, headers=headers, body=b"".join(body), raw=raw)


def _check_length(field: Field, message: Message) -> None:
    """Refuse a pasted length that would cut the payload short, unless the framing is the attack."""
    if message.header("transfer-encoding") is not None:
        return
    size = len(message.body or b"")
    for length in _header_fields(field, "content-length"):
        if not _uses_payload(length) and length.text().strip() != str(size):
            raise length.error(
                f"this is not the length of the body, which has {size} bytes",
                "remove this header, and the right length is sent",
            )


def _header_fields(field: Field, name: str) -> list[Field]:
    def read(headers: Field) -> list[Field]:
        named = (headers[key] for key in headers.value if key.lower() == name)
        return [value for entry in named for value in entry.each(lambda value: value)]

    return field.get("headers", read, [])


def _uses_payload(field: Field) -> bool:
    field.text()  # Rendering reports a template that is broken or too costly to parse.
    return is_template(template := field.as_typed()) and "payload" in names_in(template)


def _read_method(field: Field) -> str:
    if not _TOKEN.fullmatch(method := field.marker()):
        raise field.error(f"`{shortened(method)}` is not an HTTP method", "write one like GET or POST")
    return method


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


def _on_one_line(field: Field, text: str, hint: str) -> str:
    if _BREAKS_FRAMING.search(text):
        raise field.error("this holds a line break or NUL, which would end it early on the wire", hint)
    return text


def _encoded(pairs: Pairs) -> str:
    return urlencode(pairs, errors="surrogateescape")


def _json_body(field: Field, message: Message) -> Message:
    return replace(message, body=to_bytes(read_json_text(field)), content_type="application/json")


def _form_body(field: Field, message: Message) -> Message:
    body = _encoded(_read_pairs(field)).encode()
    return replace(message, body=body, content_type="application/x-www-form-urlencoded")


def _multipart_body(field: Field, message: Message) -> Message:
    parts = [
        part
        for name, (_, entry) in zip(field.rendered_keys(), field.items(), strict=True)
        for part in entry.each(partial(_read_part, name))
    ]
    given = _BOUNDARY.search(message.header("content-type") or "")
    # No part can hold its own digest, so none can hold the boundary.
    boundary = (given[1] or given[2] or "") if given else hashlib.sha256(b"".join(parts)).hexdigest()[:32]
    delimiter = to_bytes(f"--{boundary}")
    return replace(
        message,
        headers=tuple((name, _with_boundary(name, value, boundary)) for name, value in message.headers),
        body=b"".join(delimiter + b"\r\n" + part + b"\r\n" for part in parts) + delimiter + b"--\r\n",
        content_type=f"multipart/form-data; boundary={boundary}",
    )


def _with_boundary(name: str, value: str, boundary: str) -> str:
    is_multipart = name.lower() == "content-type" and value.lower().startswith("multipart/")
    return (
        f"{value.rstrip('; ')}; boundary={boundary}"
        if is_multipart and not _BOUNDARY.search(value)
        else value
    )


def _read_part(name: str, field: Field) -> bytes:
    head = f'Content-Disposition: form-data; name="{_quoted(name)}"'
    if not isinstance(field.value, dict):
        return to_bytes(f"{head}\r\n\r\n{field.text()}")
    content_type = field.get("content_type", lambda f: _on_one_line(f, f.marker(), "remove it"), None)
    if (filename := field.get("filename", Field.text, None)) is not None:
        head += f'; filename="{_quoted(filename)}"'
        content_type = content_type or "application/octet-stream"
    if content_type:
        head += f"\r\nContent-Type: {content_type}"
    return to_bytes(f"{head}\r\n\r\n") + read_content(field["content"])


def _quoted(text: str) -> str:
    """As browsers escape the names in a form."""
    return text.replace('"', "%22").replace("\r", "%0D").replace("\n", "%0A")


_BODIES: dict[str, Callable[[Field, Message], Message]] = {
    "json": _json_body,
    "form": _form_body,
    "multipart": _multipart_body,
    "body": lambda field, message: replace(message, body=read_content(field)),
}
