"""Make anyone's text safe to look at: it can move no cursor, reorder no line and command no CI runner."""

import re

# The pieces of a line, each with its style: "" or one that `terminal/streams.py` knows.
Line = list[tuple[str, str]]

# Controls but for tab and newline; bidi and zero-width marks; surrogates and what else XML forbids.
_UNSEEN = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069"
    "\ud800-\udfff\ufeff\ufffe\uffff]"
)
# GitHub obeys `::name` at the start of a line. It, Azure and TeamCity obey `##name[` anywhere.
_LINE_COMMAND = re.compile(r"^([^\S\n]*)::", re.MULTILINE)
_INLINE_COMMAND = re.compile(r"(##[A-Za-z]*)\[")
# What JSON may leave raw, but a terminal or a CI runner would act on: DEL, C1, bidi marks, `##[`.
_JSON_ACTIVE = re.compile(rb"\x7f|\xc2[\x80-\x9f]|\xd8\x9c|\xe2\x80[\x8e\x8f\xa8-\xae]|\xe2\x81[\xa6-\xa9]")
_JSON_COMMAND = re.compile(rb"##(?=[A-Za-z]*\[)")


def visible(text: str) -> str:
    """Spell out control and bidi characters. Tabs and newlines stay."""
    return text if text.isprintable() else _UNSEEN.sub(_spelled, text)


def printable(text: str) -> str:
    """`visible`, and fit for a CI job's log."""
    return without_commands(visible(text))


def without_commands(text: str) -> str:
    """With a backslash in whatever a CI runner would obey."""
    if "::" in text:
        # A runner ends a line at a carriage return too.
        text = "\r".join(_LINE_COMMAND.sub(r"\1\\::", part) for part in text.split("\r"))
    if "##" in text:
        text = _INLINE_COMMAND.sub(r"\1\\[", text)
    return text


def printable_json(text: bytes) -> bytes:
    """The same JSON value, fit for a CI job's log."""
    if not text.isascii() or b"\x7f" in text:
        text = _JSON_ACTIVE.sub(lambda found: b"\\u%04x" % ord(found[0].decode()), text)
    return _JSON_COMMAND.sub(rb"#\\u0023", text) if b"##" in text else text


def printable_html(markup: str) -> str:
    """Markup that a browser shows the same, fit for a CI job's log."""
    return _INLINE_COMMAND.sub(r"\1&#91;", _LINE_COMMAND.sub(r"\1&#58;:", markup))


def one_line(text: str, limit: int = 500) -> str:
    """`visible`, on a single line of at most `limit` characters."""
    return clipped(visible(text[: limit + 1]).replace("\n", "\\n").replace("\t", "\\t"), limit)


def clipped(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def _spelled(found: re.Match[str]) -> str:
    return found[0].encode("unicode_escape").decode()
