"""Find the commit at which a verdict changed. It knows commits only as `Side`s, and runs nothing itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import pairwise

from nyx_orch.orchestrator.baselines.repository import Repository
from nyx_orch.orchestrator.git import GitFailed, git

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
        return self._along(self._line(old, new))

    def back_from(self, new: str) -> Change:
        """With no old end: look back in growing strides, so that the latest change is the one found."""
        line = self._listed("--first-parent", "--reverse", new)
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

    def common_ancestor(self, one: str, other: str) -> str | None:
        try:
            return git(self.repository.root, "merge-base", one, other).strip()
        except GitFailed:
            return None

    def _along(self, line: Sequence[str]) -> Change:
        low, high = narrow(line, self.side)
        if low < 0:
            return Change(line[high], tuple(self._listed(line[high])), is_open=True)
        if high - low > 1:
            return Change(line[high], tuple(self._listed(line[high], f"^{line[low]}")))
        return self._within(line[high], line[low])

    def _within(self, commit: str, before: str) -> Change:
        """The change came with this commit. If that is a merge, it may have been made on the other branch."""
        for parent in self._listed("--no-walk", "--parents", commit)[1:]:
            if parent == before or self.side(parent) is Side.BEFORE:
                continue
            base = self.common_ancestor(parent, before)
            # A branch that began on the far side says nothing by staying there.
            if base is None or self.side(base) is Side.AFTER:
                continue
            line = [*self._line(base, parent), commit]
            low, high = narrow(line, self.side)
            if low >= 0 and high - low == 1:
                return self._within(line[high], line[low])
            known = (before, *([line[low]] if low >= 0 else []))
            suspects = self._listed(line[high], *(f"^{each}" for each in known))
            # The merge itself stays a suspect while its branch may never have been on the near side.
            unproven = [commit] if low < 0 and commit not in suspects else []
            return Change(line[high], (*unproven, *suspects))
        return Change(commit, (commit,))

    def _line(self, old: str, new: str) -> list[str]:
        """From `old` to `new`, each a parent of the next: the first parent, where that leads to `old`."""
        listed = git(self.repository.root, "rev-list", "--parents", "--ancestry-path", new, f"^{old}", "--")
        parents = {commit: others for commit, *others in map(str.split, listed.splitlines())}
        line = [new]
        while line[-1] != old:
            line.append(next(each for each in parents[line[-1]] if each == old or each in parents))
        return line[::-1]

    def _listed(self, *arguments: str) -> list[str]:
        return git(self.repository.root, "rev-list", *arguments, "--").split()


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
