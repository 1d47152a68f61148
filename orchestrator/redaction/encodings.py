"""The shapes in which a secret turns up in output.

Base64 and hex have few spellings, so those are searched for. Escaping has endless ones, since every
encoder picks its own characters to escape, so there the output is unescaped and searched again.
"""

import binascii
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator

from msgspec import Struct

# Shorter encoded forms would turn up by chance.
_SHORTEST_FORM = 6
_URL_SAFE = bytes.maketrans(b"+/", b"-_")
_LETTER_ESCAPES = {b"n": b"\n", b"r": b"\r", b"t": b"\t", b"b": b"\b", b"f": b"\f"}


def charset_forms(secret: bytes) -> set[bytes]:
    """As UTF-8 and as Latin-1, and each of those as a program shows it that took it for the other."""
    if secret.isascii():
        return {secret}
    latin = secret.decode(errors="surrogateescape").encode("latin-1", "replace")
    misread = (secret.decode("latin-1"), secret.decode("cp1252", "replace"), latin.decode(errors="replace"))
    return {secret, latin, *(text.encode() for text in misread)}


def base64_forms(secret: bytes) -> set[bytes]:
    """The characters that depend on the secret alone, wherever in the encoded data it starts."""
    forms = set()
    for offset in range(3):
        encoded = binascii.b2a_base64(bytes(offset) + secret)
        core = encoded[(offset * 8 + 5) // 6 : (offset + len(secret)) * 8 // 6]
        forms |= {core, core.translate(_URL_SAFE)}
    return {form for form in forms if len(form) >= _SHORTEST_FORM}


def plain_forms(secret: bytes) -> set[bytes]:
    hexadecimal = binascii.hexlify(secret)
    return {secret, secret.replace(b" ", b"+"), hexadecimal, hexadecimal.upper()}


class Escaping(Struct, frozen=True):
    # Text without this byte holds no such escape.
    sign: bytes
    escape: re.Pattern[bytes]
    meaning: Callable[[re.Match[bytes]], bytes]

    def undo(self, data: bytes) -> bytes:
        return self.escape.sub(self.meaning, data)

    def trace(self, data: bytes, spans: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
        """Where spans of `undo(data)` lie in `data`."""
        ends, shifts = [0], [0]
        for found in self.escape.finditer(data):
            shifts.append(shifts[-1] + len(found[0]) - len(self.meaning(found)))
            ends.append(found.end() - shifts[-1])
        for start, end in spans:
            yield start + shifts[bisect_right(ends, start) - 1], end + shifts[bisect_right(ends, end) - 1]


def _percent(found: re.Match[bytes]) -> bytes:
    return binascii.unhexlify(found[1])


def _backslash(found: re.Match[bytes]) -> bytes:
    escape = found[0]
    if escape[1:2] == b"x":
        return binascii.unhexlify(escape[2:])
    if escape[1:2] == b"u":
        units = binascii.unhexlify(escape.replace(b"\\u", b""))
        return units.decode("utf-16-be", "replace").encode()
    return _LETTER_ESCAPES.get(escape[1:], escape[1:])


def _entity(found: re.Match[bytes]) -> bytes:
    import html

    return html.unescape(found[0].decode()).encode()


ESCAPINGS = (
    Escaping(b"%", re.compile(rb"%([0-9a-fA-F]{2})"), _percent),
    Escaping(
        b"\\",
        re.compile(
            rb"\\(?:u[dD][89abAB][0-9a-fA-F]{2}\\u[0-9a-fA-F]{4}|u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}"
            rb"|[nrtbf\\/\"'])"
        ),
        _backslash,
    ),
    Escaping(b"&", re.compile(rb"&(?:amp|lt|gt|quot|apos|#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6});"), _entity),
    # The line breaks that base64, openssl and xxd put into long output.
    Escaping(b"\n", re.compile(rb"\n(?<=[\w+/-]{60}\n)|\r\n(?<=[\w+/-]{60}\r\n)"), lambda _: b""),
)
