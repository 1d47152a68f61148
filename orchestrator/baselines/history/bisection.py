"""Find the commit at which a verdict changed. It knows commits only as `Side`s, and runs nothing itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import pairwise

from nyx_orch.orchestrator.baselines.history.repository import Repository

# With so many commits of a range skipped, the rest of it is not tried.
_MOST_SKIPPED = 32


class Side(Enum):
    BEFORE = auto()
    AFTER = auto()
    UNKNOWN = auto()


@dataclass(frozen=True)
class Change:
    # The earliest commit found to be after it.
    first: str
    # Every commit that may have made it, newest first. Just `first`, if all could be judged.
    suspects: tuple[str, ...]
    # No commit was found to be before it.
    is_open: bool = False


@dataclass(frozen=True)
class Bisection:
    repository: Repository
    # Asked again and again of the same commit, so it should remember.
    side: Callable[[str], Side]

    def between(self, old: str, new: str) -> Change:
        """`old` is an ancestor of `new`, and not after the change. `new` is after it."""
        return self._along(self.repository.line(old, new))

    def forward_from(self, old: str, new: str) -> Change | None:
        """Look ahead in growing strides, so that the earliest change is the one found, if any."""
        line = self.repository.line(old, new)
        low, index, stride = 0, 0, 1
        while index < len(line) - 1:
            index, stride = min(len(line) - 1, index + stride), stride * 2
            if (side := self.side(line[index])) is Side.AFTER:
                return self._along(line[low : index + 1])
            if side is Side.BEFORE:
                low = index
        return None

    def back_from(self, new: str) -> Change:
        """With no old end: look back in growing strides, so that the latest change is the one found."""
        line = self.repository.commits("--first-parent", "--reverse", new)
        top, stride = len(line) - 1, 1
        index = top
        while index > 0:
            index, stride = max(0, index - stride), stride * 2
            if (side := self.side(line[index])) is Side.BEFORE:
                break
            if side is Side.AFTER:
                top = index
        if top == 0:
            return Change(line[0], (line[0],), is_open=self.repository.is_shallow)
        return self._along(line[index : top + 1])

    def _along(self, line: Sequence[str]) -> Change:
        low, high = narrow(line, self.side)
        if low < 0:
            return Change(line[high], tuple(self.repository.commits(line[high])), is_open=True)
        if high - low > 1:
            return Change(line[high], tuple(self.repository.commits(line[high], f"^{line[low]}")))
        return self._within(line[high], line[low])

    def _within(self, commit: str, before: str) -> Change:
        """The change came with this commit. If that is a merge, it may have been made on the other branch."""
        for parent in self.repository.parents(commit):
            if parent == before or self.side(parent) is Side.BEFORE:
                continue
            base = self.repository.common_ancestor(parent, before)
            # A branch that began on the far side says nothing by staying there.
            if base is None or self.side(base) is Side.AFTER:
                continue
            line = [*self.repository.line(base, parent), commit]
            low, high = narrow(line, self.side)
            if low >= 0 and high - low == 1:
                return self._within(line[high], line[low])
            known = (before, *([line[low]] if low >= 0 else []))
            suspects = self.repository.commits(line[high], *(f"^{each}" for each in known))
            # The merge itself stays a suspect while its branch may never have been on the near side.
            unproven = [commit] if low < 0 and commit not in suspects else []
            return Change(line[high], (*unproven, *suspects))
        return Change(commit, (commit,))


def narrow(line: Sequence[str], side: Callable[[str], Side]) -> tuple[int, int]:
    """The closest positions found before and after the change; -1 for none before. The last is after it."""
    low, high = -1, len(line) - 1
    skipped: list[int] = []
    index: int | None = 0
    while index is not None:
        match side(line[index]):
            case Side.BEFORE:
                low = index
            case Side.AFTER:
                high = index
            case Side.UNKNOWN:
                skipped.append(index)
        index = _next_to_try(low, high, sorted(each for each in skipped if low < each < high))
    return low, high


def _next_to_try(low: int, high: int, skipped: list[int]) -> int | None:
    """Close in from both ends first. Then look among the skipped, for a while."""
    gaps = list(pairwise([low, *skipped, high]))
    widest = [max(gaps, key=lambda gap: gap[1] - gap[0])] if len(skipped) < _MOST_SKIPPED else []
    return next(((start + end) // 2 for start, end in (gaps[-1], gaps[0], *widest) if end - start > 1), None)
