"""What is wrong with a spec: where, why, and how to fix it."""

import unicodedata
from collections.abc import Iterable, Sequence

from msgspec import Struct

from nyx_orch.backends.errors import MissingGrant
from nyx_orch.backends.values import Keyed
from nyx_orch.orchestrator.errors import Refused

_SHOWN_WIDTH = 120


class Place(Struct, frozen=True, order=True):
    file: str
    # Both count from 1. Line 0 means the file as a whole.
    line: int = 0
    column: int = 0
    source_line: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}" if self.line else self.file


class Problem(Keyed, frozen=True):
    place: Place
    message: str
    hint: str = ""
    # With this granted, it would be no problem.
    grant: MissingGrant | None = None

    aside = ("grant",)

    def __lt__(self, other: "Problem") -> bool:
        return (self.place, self.message, self.hint) < (other.place, other.message, other.hint)

    def __str__(self) -> str:
        lines = [f"{self.place}: error: {self.message}"]
        if self.place.source_line.strip():
            skipped = max(0, self.place.column - _SHOWN_WIDTH // 2)
            shown = self.place.source_line[skipped : skipped + _SHOWN_WIDTH].replace("\t", " ")
            lines.append(f"{self.place.line:>5} | {shown}")
            lines.append(f"{'':>5} | {'':>{self.place.column - 1 - skipped}}^")
        if self.hint:
            lines.append(f"{'':>5} = {self.hint}")
        return "\n".join(lines)


class SpecError(Exception):
    """Stops the reading of one part of a spec. With no problem, that part has been reported already."""

    def __init__(self, problem: Problem | None = None) -> None:
        super().__init__(problem.message if problem else "")
        self.problem = problem


class LimitExceeded(SpecError):
    """Stops the reading of the whole spec, since going on could cost as much again."""


class InvalidSpecs(Refused):
    """Every problem that was found. Nothing runs."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        # A matrix and a baseline read the same lines several times.
        self.problems = sorted(set(problems))
        super().__init__("\n\n".join(map(str, self.problems)))


def closest(word: str, known: Iterable[str]) -> str | None:
    """The known word that this is most likely a misspelling of."""
    import difflib

    by_lower = {name.lower(): name for name in known}
    # Full-width letters, as some keyboards type them, become plain ones.
    plain = unicodedata.normalize("NFKC", word[:100]).lower()
    close = difflib.get_close_matches(plain, by_lower, n=1, cutoff=0.7)
    return by_lower[close[0]] if close else None


def suggest(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """A hint for a word that is not one of those known."""
    names = list(dict.fromkeys(known))
    if meant := closest(word, names):
        return f"did you mean `{meant}`?"
    if otherwise or not names:
        return otherwise
    return f"use one of: {', '.join(names[:30])}"


def shortened(text: str, width: int = 60) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def cut_after(text: str, most: int) -> str:
    """For evidence. Reports mask what is left of a secret before an ellipsis."""
    return text if len(text) <= most else f"{text[:most]}..."


def listed(names: Sequence[str], between: str = ", ", most: int = 10) -> str:
    more = len(names) - most
    return between.join(names[:most]) + (f"{between}and {more} more" if more > 0 else "")
