"""Sandboxed Jinja, set up so that text comes out as it went in. Runs only in the bounded worker."""

import base64
import hashlib
import hmac
import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NoReturn
from urllib.parse import quote, unquote

import jinja2
import jinja2.nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension
from jinja2.filters import do_float, do_int, do_urlencode
from jinja2.lexer import Token, TokenStream
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import missing

# Jinja turns every line end into "\n", which would disarm a CRLF payload. A lone surrogate cannot
# come from a spec file, so it can stand in for "\r" while the template is read.
_CARRIAGE_RETURN = "\ud80d"


class _UndefinedName(Exception):
    """Carries the mapping that lacks the name (or `missing`), and the name."""


class _Undefined(jinja2.StrictUndefined):
    def _fail_with_undefined_error(self, *args: Any, **kwargs: Any) -> NoReturn:
        if self._undefined_hint is None and (
            self._undefined_obj is missing or type(self._undefined_obj) is dict
        ):
            raise _UndefinedName(self._undefined_obj, str(self._undefined_name))
        super()._fail_with_undefined_error()

    __str__ = __repr__ = __iter__ = __len__ = __bool__ = __getitem__ = _fail_with_undefined_error
    __eq__ = __ne__ = __hash__ = __contains__ = __call__ = __int__ = __float__ = _fail_with_undefined_error
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _fail_with_undefined_error


class _AsTyped(Extension):
    """Keeps carriage returns, and reads `services.accounts-web` as one name and not as a subtraction."""

    def filter_stream(self, stream: TokenStream) -> Iterator[Token]:
        before: tuple[Any, Any] = (None, None)
        for token in stream:
            value = token.value
            if token.type in ("data", "string"):
                value = value.replace(_CARRIAGE_RETURN, "\r")
            elif token.type == "name" and before in (("services", "."), ("steps", ".")):
                while stream.skip_if("sub"):
                    value += f"-{next(stream).value}"
                    if stream.current.type == "name" and value[-1].isdigit():
                        value += next(stream).value
            before = before[1], value
            yield Token(token.lineno, token.type, value)


class _Environment(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        # `vars.items` is the user's variable before it is the method, and a misspelt one is no method.
        if type(obj) is dict and attribute in obj:
            return obj[attribute]
        return super().getattr(obj, attribute)


def _as_text(value: Any) -> Any:
    if value is None or isinstance(value, bool | list | tuple | dict):
        return _as_json(value)
    if not isinstance(value, str | int | float | jinja2.Undefined):
        # Its repr would pass for a marker that can never match.
        raise TypeError(f"a {type(value).__name__} is not text")
    return value


def _b64encode(text: str) -> str:
    return base64.b64encode(str(text).encode("utf-8", "surrogateescape")).decode()


def _b64decode(text: str) -> str:
    return base64.urlsafe_b64decode(f"{text}==").decode("utf-8", "surrogateescape")


def _urlencode(value: Any) -> str:
    """Jinja's own keeps `/`, which would send a payload in a path segment to another route."""
    if isinstance(value, str):
        return quote(value, safe="", errors="surrogateescape")
    return do_urlencode(value)


def _urldecode(value: Any) -> str:
    return unquote(str(_as_text(value)), errors="surrogateescape")


def _sha256(value: Any, encoding: str = "hex") -> str:
    return _digest_as(hashlib.sha256(_as_bytes(value)).digest(), encoding)


def _hmac(value: Any, key: Any, algorithm: str = "sha256", encoding: str = "hex") -> str:
    return _digest_as(hmac.digest(_as_bytes(key), _as_bytes(value), algorithm), encoding)


def _digest_as(digest: bytes, encoding: str) -> str:
    match encoding:
        case "hex":
            return digest.hex()
        case "base64":
            return base64.b64encode(digest).decode()
        case "base64url":
            return base64.urlsafe_b64encode(digest).decode().rstrip("=")
    raise ValueError(f"`encoding` cannot be `{encoding}`: write hex, base64 or base64url")


def _as_bytes(value: Any) -> bytes:
    """Those that the value would be sent as."""
    return str(_as_text(value)).encode("utf-8", "surrogateescape")


def _int(value: Any, default: Any = missing, base: int = 10) -> Any:
    return _number(do_int(value, default, base))


def _float(value: Any, default: Any = missing) -> Any:
    return _number(do_float(value, default))


def _number(converted: Any) -> Any:
    """Jinja's own filters give 0 for what is no number, which would disarm a payload unseen."""
    if converted is missing:
        raise ValueError("`int` or `float` was given text that is no number, and no default")
    return converted


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


_ENVIRONMENT = _Environment(
    undefined=_Undefined, keep_trailing_newline=True, finalize=_as_text, extensions=[_AsTyped]
)
_ENVIRONMENT.filters |= {
    "b64encode": _b64encode,
    "b64decode": _b64decode,
    "fromjson": json.loads,
    "urlencode": _urlencode,
    "urldecode": _urldecode,
    "sha256": _sha256,
    "hmac": _hmac,
    "int": _int,
    "float": _float,
    "_as_json": _as_json,
}
_compile = lru_cache(maxsize=1024)(_ENVIRONMENT.from_string)


def render(template: str, names: dict[str, Any], most_output: int) -> list[Any]:
    """What came of it, as a tag and its details."""
    try:
        text = _compile(template.replace("\r", _CARRIAGE_RETURN)).render(names)
        text.encode("utf-8", "surrogateescape")
    except jinja2.TemplateSyntaxError as error:
        return ["syntax", str(error.message)]
    except _UndefinedName as error:
        owner, name = error.args
        path = [] if owner is missing else _path_to(owner, names)
        return ["failed", f"there is no `{name}`"] if path is None else ["undefined", path, name]
    except SecurityError as error:
        return ["unsafe", str(error)]
    except MemoryError:
        raise
    except Exception as error:  # A template can make any built-in raise anything.
        return ["failed", f"{type(error).__name__}: {error}"[:300]]
    if len(text) > most_output:
        raise MemoryError
    return ["text", text]


def lookups_in(template: str) -> list[tuple[str, ...]]:
    """None for a template that cannot be read: rendering it says why."""
    try:
        return list(_lookups(_ENVIRONMENT.parse(template.replace("\r", _CARRIAGE_RETURN))))
    except (jinja2.TemplateSyntaxError, RecursionError, ValueError):
        return []


def _lookups(node: jinja2.nodes.Node, keys: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    match node:
        case jinja2.nodes.Name(name=name):
            yield name, *keys
        case jinja2.nodes.Getattr(node=owner, attr=key):
            yield from _lookups(owner, (key, *keys))
        case jinja2.nodes.Getitem(node=owner, arg=jinja2.nodes.Const(value=str(key))):
            yield from _lookups(owner, (key, *keys))
        case jinja2.nodes.Call(node=jinja2.nodes.Getattr() as method):
            # A method, as in `vars.get(...)`, may read any part of its owner.
            for child in (method.node, *node.iter_child_nodes(exclude=("node",))):
                yield from _lookups(child)
        case _:
            for child in node.iter_child_nodes():
                yield from _lookups(child)


def _path_to(wanted: object, within: dict[str, Any]) -> list[str] | None:
    for key, value in within.items():
        if value is wanted:
            return [key]
        if type(value) is dict and (rest := _path_to(wanted, value)) is not None:
            return [key, *rest]
    return None
