"""Find secrets in text, in any of their encodings, and mask them."""

import threading
from collections.abc import Iterable, Iterator
from functools import cached_property

from msgspec import Struct

from nyx_orch.backends.values import lazy_pattern
from nyx_orch.orchestrator.redaction.encodings import ESCAPINGS, base64_forms, charset_forms, plain_forms
from nyx_orch.orchestrator.redaction.index import START, Index, Span
from nyx_orch.orchestrator.redaction.parts import parts_of

MASK = "[redacted]"
# Masking every `1` would wreck a report, and the gaps would give the value away.
SHORTEST_SECRET = START
# Under `whole_words`, longer values are still masked inside a word.
_LONGEST_WORD = 5
# Escapes within escapes, such as JSON in a URL.
_DEPTH = 2

_ELLIPSIS = lazy_pattern(rb"\.\.\.|\xe2\x80\xa6")
_HALF_ESCAPE = lazy_pattern(
    rb"(?:%[0-9a-fA-F]?|&#?\w{0,6}|(?:\\u[dD][89abAB]\w\w)?(?:\\(?:u[0-9a-fA-F]{0,3}|x[0-9a-fA-F]?)?)?)\Z"
)
_BASE64_END = lazy_pattern(rb"[\w+/-]?={1,2}")


class Redactor:
    """Thread-safe."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._forms = _Forms()
        self._lock = threading.Lock()
        self.add(secrets)

    def __bool__(self) -> bool:
        return bool(self._forms.anywhere or self._forms.as_words)

    def add(self, secrets: Iterable[str], *, whole_words: bool = False) -> None:
        """`whole_words` is for values that may be no secret: with it, `test` leaves `latest` alone."""
        with self._lock:
            self._forms = self._forms.including(secrets, whole_words)

    def copy(self) -> "Redactor":
        """For secrets that only one result can hold."""
        other = Redactor()
        other._forms = self._forms
        return other

    def text(self, text: str) -> str:
        """Also spells out lone surrogates, so what comes back can always be encoded."""
        if not self and text.isascii():
            return text
        return self.data(_as_bytes(text)).decode(errors="backslashreplace")

    def data(self, data: bytes, *, truncated: bool = False) -> bytes:
        pieces, position = [], 0
        for start, end in self.spans(data, truncated=truncated):
            pieces += [data[position:start], MASK.encode()]
            position = end
        return b"".join([*pieces, data[position:]]) if pieces else data

    def spans(self, data: bytes, *, truncated: bool = False) -> list[Span]:
        """Where the secrets are, in order and with no overlap."""
        if not self or len(data) < SHORTEST_SECRET:
            return []
        joined: list[Span] = []
        for start, end in sorted(self._forms.search(data, truncated, _DEPTH)):
            if joined and start <= joined[-1][1]:
                joined[-1] = (joined[-1][0], max(end, joined[-1][1]))
            else:
                joined.append((start, end))
        return joined


class _Forms(Struct, frozen=True, dict=True):
    """Every spelling of the secrets."""

    anywhere: frozenset[bytes] = frozenset()
    as_words: frozenset[bytes] = frozenset()
    # Those of `anywhere` that padding may follow.
    base64: frozenset[bytes] = frozenset()

    def including(self, secrets: Iterable[str], whole_words: bool) -> "_Forms":
        parts = {_as_bytes(part) for secret in secrets for part in parts_of(secret)}
        parts = {form for part in parts for form in charset_forms(part) if len(form) >= SHORTEST_SECRET}
        base64 = {form for part in parts for form in base64_forms(part)}
        plain = {form for part in parts for form in plain_forms(part)}
        words = {form for form in plain if whole_words and len(form) <= _LONGEST_WORD}
        wider = _Forms(self.anywhere | base64 | (plain - words), self.as_words | words, self.base64 | base64)
        return self if wider == self else wider

    def search(self, data: bytes, truncated: bool, depth: int) -> list[Span]:
        places = self._index.places(data)
        ellipses = [found.span() for found in _ELLIPSIS.finditer(data)]
        cuts = [start for start, _ in ellipses] + [len(data)] * truncated
        spans = [
            *self._whole(data, places),
            *self._heads(data, places, cuts),
            *self._tails(data, [end for _, end in ellipses]),
        ]
        whole = data[: _before_half_escape(data, len(data))] if truncated else data
        for escaping in ESCAPINGS if depth else ():
            if escaping.sign in whole and (plain := escaping.undo(whole)) != whole:
                within = self.search(plain, truncated, depth - 1)
                traced = escaping.trace(whole, within) if within else ()
                spans += [(start, len(data) if end == len(whole) else end) for start, end in traced]
        return spans

    @cached_property
    def _index(self) -> Index:
        return Index(self.anywhere | self.as_words)

    @cached_property
    def _reversed_index(self) -> Index:
        return Index(form[::-1] for form in self.anywhere)

    def _whole(self, data: bytes, places: list[int]) -> Iterator[Span]:
        for start in places:
            for form in self._index.found_at(data, start):
                end = start + len(form)
                if form in self.base64 and (padding := _BASE64_END.match(data, end)):
                    end = padding.end()
                if form in self.anywhere or _stands_alone(data, start, end):
                    yield start, end
                    break

    def _heads(self, data: bytes, places: list[int], cuts: list[int]) -> Iterator[Span]:
        """Secrets that lost their end: to the output limit, or to an ellipsis."""
        cut_at = {end: cut for cut in cuts if places for end in (_before_half_escape(data, cut), cut)}
        return ((start, cut_at[end]) for start, end in self._index.cut_short(data, places, sorted(cut_at)))

    def _tails(self, data: bytes, cuts: list[int]) -> Iterator[Span]:
        """Secrets that lost their start to an ellipsis."""
        if cuts:
            index, backwards, size = self._reversed_index, data[::-1], len(data)
            found = index.cut_short(backwards, index.places(backwards), [size - cut for cut in cuts[::-1]])
            yield from ((size - end, size - start) for start, end in found)


def _before_half_escape(data: bytes, cut: int) -> int:
    half = _HALF_ESCAPE.search(data, max(0, cut - 12), cut)
    return half.start() if half else cut


def _stands_alone(data: bytes, start: int, end: int) -> bool:
    return not (data[max(0, start - 1) : start].isalnum() or data[end : end + 1].isalnum())


def _as_bytes(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return text.encode(errors="backslashreplace")
