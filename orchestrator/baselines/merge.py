"""Carry a change of some text over to today's text, which may have changed since.

Only what the change itself wrote is ever replaced, so later work is never rolled back.
"""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import accumulate

from nyx_orch.orchestrator.spec.parse.unified_diff import Hunk, Lines, split_lines

_WORD = re.compile(r"\w+|\n|[^\S\n]+|.", re.DOTALL)
# Comparing words takes quadratic time.
_MOST_WORDS = 4000
_CONTEXT = 3


@dataclass(frozen=True, order=True)
class _Splice:
    """Characters of today's text, and what takes their place."""

    start: int
    end: int
    text: str


def hunks_between(old: Sequence[str], new: Sequence[str], of_words: bool = False) -> list[Hunk]:
    return [
        Hunk(
            start,
            tuple(old[start:end]),
            tuple(new[new_start:new_end]),
            above=tuple(old[max(0, start - _CONTEXT) : start]),
            below=tuple(old[end : end + _CONTEXT]),
        )
        for tag, start, end, new_start, new_end in SequenceMatcher(None, old, new, not of_words).get_opcodes()
        if tag != "equal"
    ]


def merged(base: str, wanted: str, today: str) -> tuple[str, list[Hunk]]:
    """`today` with the change from `base` to `wanted`, and the hunks that found no place.

    Each is tried on the lines that it became, then word by word, then wherever it fits exactly once.
    """
    lines = _Alignment(split_lines(base), split_lines(today))
    placed = {}
    for hunk in hunks_between(lines.base, split_lines(wanted)):
        splices = lines.splice(hunk) or _by_words(hunk, lines)
        placed[hunk] = _by_search(hunk, lines.today, lines.base) if splices is None else splices
    return _spliced(today, placed)


def patched(today: str, hunks: Sequence[Hunk]) -> tuple[str, list[Hunk]]:
    """`today` with the hunks of a patch, and those that found no place."""
    lines = split_lines(today)
    return _spliced(today, {hunk: _by_context(hunk, lines) or _by_search(hunk, lines) for hunk in hunks})


def reindented(lines: Sequence[str], like: Sequence[str], as_in: Sequence[str]) -> str:
    """The lines, moved left or right by as much as `like` was to become `as_in`."""
    was, now = _margin(like), _margin(as_in)
    return "".join(
        now + line[len(was) :] if line.strip() and line.startswith(was) else line for line in lines
    )


class _Alignment:
    """Which lines or words of the base are still in today's text, and where."""

    def __init__(self, base: list[str], today: list[str], of_words: bool = False) -> None:
        self.base, self.today = base, today
        self.offsets = [0, *accumulate(map(len, today))]
        self.places = {-1: -1, len(base): len(today)}
        for start, place, size in SequenceMatcher(None, base, today, not of_words).get_matching_blocks():
            self.places |= {start + step: place + step for step in range(size)}

    def splice(self, hunk: Hunk) -> list[_Splice] | None:
        """If all that it replaces is still together. If it only adds, its two neighbours must be."""
        first, count = (hunk.line, len(hunk.old)) if hunk.old else (hunk.line - 1, 2)
        place = self.places.get(first)
        if place is None or any(self.places.get(first + step) != place + step for step in range(count)):
            return None
        start = place + (not hunk.old)
        return [_Splice(self.offsets[start], self.offsets[start + len(hunk.old)], "".join(hunk.new))]


def _by_words(hunk: Hunk, lines: _Alignment) -> list[_Splice] | None:
    end = hunk.line + len(hunk.old)
    low = next(at for at in range(hunk.line - 1, -2, -1) if at in lines.places)
    high = next(at for at in range(end, len(lines.base) + 1) if at in lines.places)
    above, below = lines.base[low + 1 : hunk.line], lines.base[end:high]
    start = lines.places[low] + 1
    base, wanted, today = (
        _WORD.findall("".join(part))
        for part in (
            [*above, *hunk.old, *below],
            [*above, *hunk.new, *below],
            lines.today[start : lines.places[high]],
        )
    )
    if today == wanted:
        # What it adds is there already. What it takes away may have moved.
        return None if hunk.old else []
    if max(len(base), len(wanted), len(today)) > _MOST_WORDS:
        return None
    words = _Alignment(base, today, of_words=True)
    # In text that was written anew, equal words are chance.
    if len(words.places) - 2 < len(base) / 2:
        return None
    found = [words.splice(each) for each in hunks_between(base, wanted, of_words=True)]
    if None in found:
        return None
    shift = lines.offsets[start]
    return [_Splice(each.start + shift, each.end + shift, each.text) for one in found for each in one or ()]


def _by_context(hunk: Hunk, today: list[str]) -> list[_Splice] | None:
    """As `patch` does: where all of its context fits, nearest to the line that it names."""
    whole = (*hunk.above, *hunk.old, *hunk.below)
    starts = [at + len(hunk.above) for at in _occurrences(whole, today)]
    if not starts:
        return None
    return [_of_lines(today, min(starts, key=lambda at: abs(at - hunk.line)), hunk, "".join(hunk.new))]


def _by_search(hunk: Hunk, today: list[str], base: Sequence[str] = ()) -> list[_Splice] | None:
    """Where it fits exactly once, with as little context as that takes and at any indentation.

    It must fit only once in `base` too. Else the place that is left may be its twin, which it never wrote.
    """
    bare, bare_base = ([line.strip() for line in lines] for lines in (today, base))
    for size in range(_CONTEXT + 1):
        for above, below in ((hunk.above[-size:] if size else (), ()), ((), hunk.below[:size])):
            sought = (*above, *hunk.old, *below)
            # Blank lines and brackets are everywhere, so one that is left is no sign of the place.
            if not any(re.search(r"\w", line) for line in sought):
                continue
            stripped = tuple(line.strip() for line in sought)
            starts, twins = (list(_occurrences(stripped, lines)) for lines in (bare, bare_base))
            if len(starts) == 1 and len(twins) <= 1:
                found = today[starts[0] : starts[0] + len(sought)]
                if _shape(found) == _shape(sought):
                    return [
                        _of_lines(today, starts[0] + len(above), hunk, reindented(hunk.new, sought, found))
                    ]
    return None


def _occurrences(sought: Lines, lines: list[str]) -> Iterator[int]:
    for at in range(len(lines) - len(sought) + 1):
        if not sought or (lines[at] == sought[0] and tuple(lines[at : at + len(sought)]) == sought):
            yield at


def _of_lines(today: list[str], line: int, hunk: Hunk, text: str) -> _Splice:
    start = sum(map(len, today[:line]))
    return _Splice(start, start + sum(map(len, today[line : line + len(hunk.old)])), text)


def _margin(lines: Sequence[str]) -> str:
    return min((line[: -len(line.lstrip())] for line in lines if line.strip()), key=len, default="")


def _shape(lines: Sequence[str]) -> list[str]:
    return [line.rstrip() for line in textwrap.dedent("".join(lines)).rstrip().split("\n")]


def _spliced(today: str, placed: dict[Hunk, list[_Splice] | None]) -> tuple[str, list[Hunk]]:
    missed = [hunk for hunk, splices in placed.items() if splices is None]
    parts, done = [], 0
    for splices, hunk in sorted(
        ((each, hunk) for hunk, each in placed.items() if each), key=lambda pair: pair[0]
    ):
        if splices[0].start < done:
            missed.append(hunk)
            continue
        for splice in splices:
            parts += [today[done : splice.start], splice.text]
            done = splice.end
    return "".join([*parts, today[done:]]), missed
