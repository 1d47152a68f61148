"""Choose the part of a long text that is worth showing, and find the evidence in it."""

from collections.abc import Sequence

# A piece of text, and whether it is evidence.
Segment = tuple[str, bool]

_MOST_MARKS = 50


def window(
    text: str, marks: Sequence[str], *, lines: int, characters: int, from_start: bool = False
) -> tuple[int, int]:
    """The span around the first evidence. With none it is the end, where errors are."""
    places = [0] if from_start else [place for mark in marks if (place := text.find(mark)) >= 0]
    if len(text) <= characters and text.count("\n") <= lines:
        return 0, len(text)
    if not places:
        return _back(text, len(text.rstrip("\n")), lines, characters), len(text)
    start = _back(text, min(places), lines // 3 + 1, characters // 4)
    end = start
    for _ in range(lines):
        end = text.find("\n", end) + 1 or len(text)
    return start, min(end, start + characters)


def _back(text: str, position: int, lines: int, characters: int) -> int:
    start = position
    for _ in range(lines):
        start = text.rfind("\n", 0, max(start, 0))
    return max(start + 1, position - characters)


def segments(text: str, marks: Sequence[str], span: tuple[int, int]) -> list[Segment]:
    """`text` within `span`, split where evidence begins and ends."""
    position, limit = span
    pieces: list[Segment] = []
    for _ in range(_MOST_MARKS):
        found = [(place, mark) for mark in marks if 0 <= (place := text.find(mark, position)) < limit]
        if not found:
            break
        start, mark = min(found)
        end = min(start + len(mark), limit)
        pieces += [(text[position:start], False), (text[start:end], True)]
        position = end
    return [piece for piece in [*pieces, (text[position:limit], False)] if piece[0]]
