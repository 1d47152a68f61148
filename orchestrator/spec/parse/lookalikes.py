"""Name the characters that web pages and word processors put in place of plain ones.

YAML takes them for ordinary text, so a marker that was pasted with one would never match.
"""

import re
import unicodedata

# Spaces other than YAML's own, and characters with no width.
_INVISIBLE = "\xa0\xad\u1680\u2000-\u200f\u202a-\u202f\u205f-\u2060\u2066-\u2069\u3000\ufeff"
_OPENING_QUOTES = "\u2018\u201a\u201c\u201e"
_CLOSING_QUOTES = "\u2018\u2019\u201c\u201d"
_DASHES = "\u2010-\u2015\u2022\u2212"

# Not compiled, since few files need them.
_ANY = rf"([{_INVISIBLE}\uff1a])|(?:^|[-:,\[{{]) *([{_OPENING_QUOTES}])|^ *([{_DASHES}])"
_IN_A_KEY = f"([{_INVISIBLE}])|^([{_OPENING_QUOTES}]|[{_DASHES}](?= ))"
_IN_A_VALUE = (
    # At either end, or where the space of a list entry, a key or a comment belongs.
    rf"^(?:-|[\w-]+:)?([{_INVISIBLE}])|([{_INVISIBLE}])(?:#|\Z)"
    rf"|^([{_OPENING_QUOTES}])(?=.*[{_CLOSING_QUOTES}]\Z)"
)
_AFTER_A_KEY = rf"^[ -]*[\w-]+(?::([{_INVISIBLE}])|(\uff1a))"


def in_line(line: str) -> str | None:
    """The first one in a line that YAML could not read."""
    return _found(_ANY, line.partition(" #")[0])


def after_key(line: str) -> str | None:
    """One that hides this line's key, so that YAML stumbles over the next line."""
    return _found(_AFTER_A_KEY, line)


def in_unquoted(text: str, is_key: bool) -> str | None:
    """One that stands where a plain character would have been YAML's syntax."""
    return None if text.isascii() else _found(_IN_A_KEY if is_key else _IN_A_VALUE, text)


def describe(character: str) -> str:
    name = unicodedata.name(character, "invisible character").lower()
    return f"{'an' if name[0] in 'aeiou' else 'a'} {name} (U+{ord(character):04X})"


def _found(pattern: str, text: str) -> str | None:
    found = re.search(pattern, text)
    return found[found.lastindex or 0] if found else None
