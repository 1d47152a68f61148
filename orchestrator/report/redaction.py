"""Take secrets out of text. All that a run shows or stores passes through here first."""

import re
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property

from nyx_orch.orchestrator.report.disguises import ESCAPINGS, base64_forms, plain_forms

MASK = "[redacted]"
# Masking every `1` would wreck a report, and the gaps would give the value away.
SHORTEST_SECRET = 4
# Shorter secrets are masked as whole words only, so `test` leaves `latest` alone.
_SHORTEST_WITHIN_WORDS = 6
# So much of a secret, right before a cut, counts as the secret.
_SHORTEST_STUMP = 4
# Escapes within escapes, such as JSON in a URL.
_DEPTH = 2
# With more forms than this, reading the text once beats searching it for each.
_MANY_FORMS = 200

_ELLIPSIS = re.compile(rb"\.\.\.|\xe2\x80\xa6")
_HALF_ESCAPE = re.compile(
    rb"(?:%[0-9a-fA-F]?|&#?\w{0,6}|(?:\\u[dD][89abAB]\w\w)?(?:\\(?:u[0-9a-fA-F]{0,3}|x[0-9a-fA-F]?)?)?)\Z"
)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
_BASE64_END = re.compile(rb"[\w+/-]?={1,2}")

Span = tuple[int, int]


class Redactor:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        parts = {_as_bytes(part) for secret in secrets for part in _parts(secret)}
        parts = {part for part in parts if len(part) >= SHORTEST_SECRET}
        self._base64 = {form for part in parts for form in base64_forms(part)}
        self._forms = self._base64 | {form for part in parts for form in plain_forms(part)}

    def including(self, secrets: Iterable[str]) -> "Redactor":
        wider = Redactor(secrets)
        wider._base64 |= self._base64
        wider._forms |= self._forms
        return wider

    def text(self, text: str) -> str:
        """Also spells out lone surrogates, so what comes back can always be encoded."""
        if not self._forms and text.isascii():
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
        if not self._forms or len(data) < SHORTEST_SECRET:
            return []
        joined: list[Span] = []
        for start, end in sorted(self._search(data, truncated, _DEPTH)):
            if joined and start <= joined[-1][1]:
                joined[-1] = (joined[-1][0], max(end, joined[-1][1]))
            else:
                joined.append((start, end))
        return joined

    def _search(self, data: bytes, truncated: bool, depth: int) -> list[Span]:
        forms = self._candidates(data)
        spans = [span for form in forms if form in data for span in self._places(form, data)]
        spans += _stumps(forms, data, truncated)
        whole = data[: _before_half_escape(data, len(data))] if truncated else data
        for escaping in ESCAPINGS if depth else ():
            if escaping.sign in whole and (plain := escaping.undo(whole)) != whole:
                within = self._search(plain, truncated, depth - 1)
                traced = escaping.trace(whole, within) if within else ()
                spans += [(start, len(data) if end == len(whole) else end) for start, end in traced]
        return spans

    def _candidates(self, data: bytes) -> Collection[bytes]:
        if len(self._forms) <= _MANY_FORMS:
            return self._forms
        starts = (data[at : at + _SHORTEST_STUMP] for at in range(len(data)))
        return [form for start in self._by_start.keys() & starts for form in self._by_start[start]]

    @cached_property
    def _by_start(self) -> dict[bytes, list[bytes]]:
        index: dict[bytes, list[bytes]] = {}
        for form in self._forms:
            index.setdefault(form[:_SHORTEST_STUMP], []).append(form)
        return index

    def _places(self, form: bytes, data: bytes) -> Iterator[Span]:
        start = data.find(form)
        while start >= 0:
            end = start + len(form)
            if form in self._base64 and (padding := _BASE64_END.match(data, end)):
                end = padding.end()
            if len(form) >= _SHORTEST_WITHIN_WORDS or _stands_alone(data, start, end):
                yield start, end
            start = data.find(form, start + 1)


def _stumps(forms: Collection[bytes], data: bytes, truncated: bool) -> Iterator[Span]:
    """Secrets that lost their end: to the output limit, or to a message's ellipsis."""
    cuts = [found.start() for found in _ELLIPSIS.finditer(data)]
    if truncated:
        cuts.append(len(data))
    begun = [form for form in forms if form[:_SHORTEST_STUMP] in data] if cuts else []
    for cut in cuts if begun else ():
        for end in {cut, _before_half_escape(data, cut)}:
            yield from ((start, cut) for form in begun for start in _stump_starts(form, data, end))


def _before_half_escape(data: bytes, cut: int) -> int:
    half = _HALF_ESCAPE.search(data, max(0, cut - 12), cut)
    return half.start() if half else cut


def _stump_starts(form: bytes, data: bytes, end: int) -> Iterator[int]:
    start = data.find(form[:_SHORTEST_STUMP], max(0, end - len(form) + 1), end)
    while start >= 0:
        if form.startswith(data[start:end]):
            yield start
        start = data.find(form[:_SHORTEST_STUMP], start + 1, end)


def _stands_alone(data: bytes, start: int, end: int) -> bool:
    return not (data[max(0, start - 1) : start].isalnum() or data[end : end + 1].isalnum())


def _parts(secret: str) -> Iterator[str]:
    """The secret, and the pieces of it that programs print alone."""
    if not secret.strip():
        return
    yield from (secret, secret.strip())
    yield from (line.strip() for line in secret.splitlines() if len(line.strip()) >= 16)
    yield from _URL_PASSWORD.findall(secret)


def _as_bytes(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return text.encode(errors="backslashreplace")
