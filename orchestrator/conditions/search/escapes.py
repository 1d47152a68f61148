"""Find a text that was escaped or encoded on its way."""

import base64
import re
from collections.abc import Callable, Iterator
from urllib.parse import unquote, unquote_plus

from nyx_orch.backends.values import lazy_pattern
from nyx_orch.orchestrator.spec.model import to_bytes

# Anything shorter turns up by chance.
LEAST_MARKER = 8
_JSON_ESCAPE = lazy_pattern(r'\\(?:u([0-9a-fA-F]{4})|(["\\/bfnrt]))')
_JSON_CHARACTERS = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}


def form_in(text: str, marker: str) -> str | None:
    """How the text holds the marker, if it does."""
    if marker in text:
        return "as written"
    for form, sign, decode in _ESCAPES:
        if sign in text and marker in decode(text):
            return form
    if len(marker) < LEAST_MARKER:
        return None
    # Base64 is often wrapped, and has a second alphabet for URLs.
    joined = unquote(text).replace("\n", "").replace("\r", "").replace("-", "+").replace("_", "/")
    return "in base64" if any(part in joined for part in _in_base64(to_bytes(marker))) else None


def _in_base64(data: bytes) -> Iterator[str]:
    """The characters that stand for these bytes alone, at each of the three offsets."""
    for offset in range(3):
        yield base64.b64encode(bytes(offset) + data).decode()[
            -(-offset * 4 // 3) : (offset + len(data)) * 4 // 3
        ]


def _from_json(text: str) -> str:
    def character(found: re.Match[str]) -> str:
        return chr(int(found[1], 16)) if found[1] else _JSON_CHARACTERS.get(found[2], found[2])

    # The round trip joins surrogate pairs.
    return _JSON_ESCAPE.sub(character, text).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _from_html(text: str) -> str:
    import html

    return html.unescape(text)


_ESCAPES: tuple[tuple[str, str, Callable[[str], str]], ...] = (
    ("in JSON escapes", "\\", _from_json),
    ("in HTML escapes", "&", _from_html),
    ("in URL escapes", "%", unquote),
    ("in URL escapes", "+", unquote_plus),
    ("in UTF-16 or UTF-32", "\0", lambda text: text.replace("\0", "")),
)
