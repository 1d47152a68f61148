"""Find any of many byte strings, in time that grows with the text and not with their number."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence

# No string is shorter than this, and so much of one counts as its start.
START = 4
# With more starts than this, reading the text once beats searching it for each.
_MANY_STARTS = 200

Span = tuple[int, int]


class Index:
    """The strings are sorted, so thousands that begin alike, as tokens do, cost one bisection."""

    def __init__(self, strings: Iterable[bytes]) -> None:
        self._sorted = sorted(strings)
        self._starts = {each[:START] for each in self._sorted}
        self._longest = max(map(len, self._sorted), default=0)
        # For each string, the longest other one that it begins with.
        self._prefix: dict[bytes, bytes] = {}
        before = b""
        for each in self._sorted:
            while not each.startswith(before):
                before = self._prefix[before]
            self._prefix[each], before = before, each

    def places(self, data: bytes) -> list[int]:
        """Where one of the strings may begin."""
        if len(self._starts) > _MANY_STARTS:
            return [at for at in range(len(data)) if data[at : at + START] in self._starts]
        return [at for start in self._starts for at in _find_all(start, data)]

    def found_at(self, data: bytes, at: int) -> Iterator[bytes]:
        """The strings that begin there, longest first."""
        position = bisect_right(self._sorted, data[at : at + self._longest])
        candidate = self._sorted[position - 1] if position else b""
        while candidate:
            if data.startswith(candidate, at):
                yield candidate
            candidate = self._prefix[candidate]

    def cut_short(self, data: bytes, places: Iterable[int], cuts: Sequence[int]) -> Iterator[Span]:
        """The beginnings of strings that run from one of the places up to one of the sorted cuts."""
        for at in places if cuts else ():
            if (cut := self._farthest_cut(data, at, cuts)) is not None:
                yield at, cut

    def _farthest_cut(self, data: bytes, at: int, cuts: Sequence[int]) -> int | None:
        first, last = bisect_left(cuts, at + START), bisect_right(cuts, at + self._longest)
        beyond = bisect_left(cuts, True, first, last, key=lambda cut: not self._begins_one(data[at:cut]))
        return cuts[beyond - 1] if beyond > first else None

    def _begins_one(self, piece: bytes) -> bool:
        position = bisect_left(self._sorted, piece)
        return position < len(self._sorted) and self._sorted[position].startswith(piece)


def _find_all(piece: bytes, data: bytes) -> Iterator[int]:
    at = -1
    while (at := data.find(piece, at + 1)) >= 0:
        yield at
