"""Write one recorded request as the `http` of a step."""

import base64
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import parse_qsl, quote, unquote, unquote_plus, urlencode

from nyx_orch.orchestrator.drafts.raw_http import form_parts
from nyx_orch.orchestrator.drafts.recorded import Address, Exchange, FormPart, cookies_in, value_of, values_of
from nyx_orch.orchestrator.drafts.references import (
    Pieces,
    Reference,
    Substitutes,
    is_random,
    is_secret,
    template,
)
from nyx_orch.orchestrator.spec.model import to_bytes, to_text
from nyx_orch.orchestrator.spec.parse.yaml_parser import MARK

T = TypeVar("T")

# Headers that a client sets by itself, as `name: value`.
_CLIENTS_OWN = re.compile(
    r"(?i)(accept-(charset|encoding|language)|alt-used|cache-control|connection|dnt|expect|keep-alive|pragma"
    r"|if-modified-since|if-none-match|priority|proxy-.*|sec-.*|te|upgrade-insecure-requests|x-client-data):"
    r"|accept: (\*/\*$|text/html,application/xhtml)|user-agent: (mozilla|curl|wget|postman\w*|python-\w+)/"
)
_ANALYTICS_COOKIE = re.compile(r"_(ga(_\w+)?|gid|gat\w*|gcl_\w+|fbp|hj\w+|_utm\w)")
_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_SCHEME = re.compile(r"(?i)(bearer|token|basic|digest|negotiate|ntlm|api-?key|jwt) +")
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_FORM = "application/x-www-form-urlencoded"
_LARGEST_CONTENT = 100_000
_DEEPEST_JSON = 40


class Numeral(str):
    """A number of JSON, with the digits that were recorded."""


def mark(what: str) -> str:
    return f"{MARK} {what}"


class RequestWriter:
    def __init__(self, exchange: Exchange, substitutes: Substitutes) -> None:
        self._exchange, self._substitutes = exchange, substitutes
        self.gaps = list(exchange.gaps)

    def http(self) -> dict[str, Any]:
        exchange = self._exchange
        http: dict[str, Any] = {"service": self._substitutes.service, "client": "user"}
        if exchange.method != "GET":
            http["method"] = template([exchange.method])
        path, sign, query = _percent_encoded(exchange.address.target).partition("?")
        http["path"] = self._path(path)
        if fields := self._fields(query):
            http["query"] = fields
        elif sign:
            http["path"] += f"?{self._pairs(query)}"
        body = self._body()
        if headers := _grouped(self._headers(next(iter(body), ""))):
            http["headers"] = headers
        return http | body | ({"follow_redirects": True} if exchange.follows_redirects else {})

    def _path(self, path: str) -> str:
        # A payload may span segments.
        if self._substitutes.has_payload(path):
            return self._substitutes.text("", path)
        # As in /reset/TOKEN, the segment before a random one names it.
        segments = path.split("/")
        return "/".join(
            self._in_url(name * is_random(each), each, unquote(each, errors="surrogateescape"))
            for name, each in zip(["", *segments], segments, strict=False)
        )

    def _in_url(self, name: str, written: str, decoded: str) -> str:
        """As it was written, unless something in it becomes a reference."""
        if self._substitutes.has_payload(written) and written != decoded:
            return self._substitutes.text(name, written)
        pieces = self._substitutes.pieces(name, decoded)
        if pieces == [decoded]:
            return template([written])
        return (
            self._substitutes.text("", written)
            if ";" in written and not name
            else template(pieces, encoded=True)
        )

    def _pairs(self, text: str) -> str:
        def rewritten(pair: str) -> str:
            name, sign, value = pair.partition("=")
            plain_name, plain = (unquote_plus(each, errors="surrogateescape") for each in (name, value))
            return self._in_url("", name, plain_name) + sign + self._in_url(plain_name, value, plain)

        return "&".join(map(rewritten, text.split("&")))

    def _fields(self, text: str) -> dict[str, Any]:
        """None unless a step would send them as they were recorded: an odd encoding may be the finding."""
        pairs = parse_qsl(text, keep_blank_values=True)
        if urlencode(_grouped(pairs), doseq=True) != text.replace("%20", "+"):
            return {}
        if self._substitutes.has_payload(text) and not any(
            map(self._substitutes.has_payload, dict(pairs).values())
        ):
            return {}
        as_template = self._substitutes.text
        return _grouped((as_template("", name), as_template(name, value)) for name, value in pairs)

    def _headers(self, body_key: str) -> Iterator[tuple[str, str]]:
        exchange, substitutes = self._exchange, self._substitutes
        if exchange.address.user_info and not value_of(exchange.headers, "authorization"):
            yield "Authorization", self._basic(unquote(exchange.address.user_info))
        for name, value in exchange.headers:
            if not _HEADER_NAME.fullmatch(name) or re.search("[\r\n\0\ud800-\udfff]", value):
                self.gaps.append("a header that is not one line of `Name: text` was left out")
            elif name.lower() == "cookie":
                continue
            # A number that equals the payload, as in `DNT: 1`, does so by chance.
            elif (substitutes.has_payload(value) and not value.isdigit()) or not self._is_implied(
                name.lower(), value, body_key
            ):
                yield name, self._header(name, value)
        if cookies := list(self._cookies()):
            yield "Cookie", "; ".join(cookies)

    def _is_implied(self, name: str, value: str, body_key: str) -> bool:
        exchange = self._exchange
        match name:
            case "host":
                return value.lower() in (exchange.address.host + port for port in ("", ":80", ":443"))
            case "content-length":
                return not value_of(exchange.headers, "transfer-encoding")
            case "content-type":
                return body_key == "multipart" or (body_key, value) in (
                    ("form", _FORM),
                    ("json", "application/json"),
                )
            case "referer" | "origin":
                return exchange.method == "GET" and (name == "referer" or self._is_own(value))
        return bool(_CLIENTS_OWN.match(f"{name}: {value}"))

    def _is_own(self, url: str) -> bool:
        return (address := Address.of(url)) is not None and address.host == self._exchange.address.host

    def _header(self, name: str, value: str) -> str:
        substitutes = self._substitutes
        if name.lower() == "referer" and self._is_own(value) and not substitutes.has_payload(value):
            # Checks against forged requests ask only for its origin.
            return f"{{{{ services.{substitutes.service}.url }}}}/"
        if not (is_secret(name, value) and (scheme := _SCHEME.match(value))):
            return substitutes.text(name, value)
        token = value[scheme.end() :]
        if scheme[1].lower() == "basic" and not substitutes.has_payload(token):
            with suppress(ValueError):
                substitutes.learn("basic", token)
                return self._basic(to_text(base64.b64decode(token, validate=True)))
        return scheme[0] + substitutes.text("token", token)

    def _basic(self, pair: str) -> str:
        user, _, password = pair.partition(":")
        self._substitutes.learn("password", password or user)
        return f"Basic {{{{ {self._substitutes.secret('user_and_password', pair)} | b64encode }}}}"

    def _cookies(self) -> Iterator[str]:
        """Those that the jar will not have, since no earlier step was given them."""
        substitutes = self._substitutes
        for header in values_of(self._exchange.headers, "cookie"):
            for name, value in cookies_in(header):
                substitutes.learn(name, unquote(value))
                if substitutes.has_payload(value) or not (
                    substitutes.jar.get(name) == value or _ANALYTICS_COOKIE.fullmatch(name)
                ):
                    pieces: Pieces = substitutes.pieces(name, value, is_credential=True)
                    yield template([name and f"{name}=", *pieces])

    def _body(self) -> dict[str, Any]:
        body, headers = self._exchange.body, self._exchange.headers
        kind = value_of(headers, "content-type")
        if body is None or (body and value_of(headers, "content-encoding")):
            return {"body": mark("the body, which is not in the recording as text. A file is {file: PATH}")}
        if not body:
            return {}
        if isinstance(body, list):
            return self._multipart(body)
        if value_of(headers, "transfer-encoding"):
            return {"body": self._content("", body)}
        if parts := form_parts(body, kind):
            return self._multipart(parts)
        if len(body) <= _LARGEST_CONTENT and body.lstrip().startswith(("{", "[")):
            with suppress(ValueError, RecursionError):
                data = json.loads(
                    body,
                    object_pairs_hook=_plain_object,
                    parse_float=Numeral,
                    parse_int=Numeral,
                    parse_constant=int,
                )
                return {"json": self._json("", data)}
        elif len(body) <= _LARGEST_CONTENT and kind.lower().startswith(_FORM) and not body.startswith("<"):
            body = _percent_encoded(body)
            return {"form": fields} if (fields := self._fields(body)) else {"body": self._pairs(body)}
        return {"body": self._content("", body)}

    def _multipart(self, parts: list[FormPart]) -> dict[str, Any]:
        def written(part: FormPart) -> object:
            content = self._content("" if part.filename else part.name, part.content)
            more = {"filename": part.filename, "content_type": part.content_type}
            given = {key: self._substitutes.text("", text) for key, text in more.items() if text is not None}
            return given | {"content": content} if given or not isinstance(content, str) else content

        return {
            "multipart": _grouped((self._substitutes.text("", part.name), written(part)) for part in parts)
        }

    def _content(self, name: str, content: str | None) -> object:
        if content is None or len(content) > _LARGEST_CONTENT:
            why = "too long" if content else "not in the recording"
            return mark(f"the content, which is {why}. A file is {{file: PATH}}")
        pieces = self._substitutes.pieces(name, content)
        if not any(isinstance(each, str) and _NOT_TEXT.search(each) for each in pieces):
            return template(pieces)
        if any(isinstance(each, Reference) for each in pieces):
            return mark("the content, which is binary and holds a credential, an address or the payload")
        return {"base64": base64.b64encode(to_bytes(content)).decode()}

    def _json(self, name: str, data: Any, depth: int = 0) -> Any:
        """All beneath a secret's name is secret."""
        text = self._substitutes.text
        if depth > _DEEPEST_JSON:
            raise ValueError
        if isinstance(data, dict):
            # jQuery and others send a form as a list of {name, value}.
            names = {key: key for key in data} | {"value": str(data.get("name", "value"))}
            return {
                text("", key): self._json(name if is_secret(name, "x") else names[key], each, depth + 1)
                for key, each in data.items()
            }
        if isinstance(data, list):
            return [self._json(name, each, depth + 1) for each in data]
        if not isinstance(data, Numeral):
            return text(name, data) if isinstance(data, str) else data
        match self._substitutes.pieces(name, data):
            case [Reference(expression)] | ["", Reference(expression), ""]:
                return template([Reference(f"{expression} | fromjson")])
        return data


def _plain_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A repeated key may be the finding, and only a body that stays text can keep it."""
    if len(data := dict(pairs)) < len(pairs):
        raise ValueError
    return data


def _percent_encoded(text: str) -> str:
    return re.sub("[\0\r\n\udc80-\udcff]", lambda found: quote(to_bytes(found[0])), text)


def _grouped(pairs: Iterable[tuple[str, T]]) -> dict[str, T | list[T]]:
    """With a list for a name that comes again."""
    lists: dict[str, list[T]] = {}
    for name, value in pairs:
        lists.setdefault(name, []).append(value)
    return {name: values if len(values) > 1 else values[0] for name, values in lists.items()}
