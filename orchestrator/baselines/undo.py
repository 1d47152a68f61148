"""Take a fix out of today's code: by a commit, a patch or an edit."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.baselines import merge
from nyx_orch.orchestrator.baselines.edits import File, read_today
from nyx_orch.orchestrator.baselines.history.repository import (
    PLAIN,
    SUBMODULE,
    MayRead,
    Repository,
    TreeEntry,
)
from nyx_orch.orchestrator.spec.baseline import UndoEdit, UndoPatch
from nyx_orch.orchestrator.spec.parse.unified_diff import FilePatch, Hunk

# Shorter code may well stand in another file by chance.
_LEAST_MOVED = 30


@dataclass(frozen=True)
class FixedFile:
    """One file that a fix changed."""

    # Where it lies today, and where it would without the fix.
    path: Path
    old_path: Path
    before: File | None
    after: File | None


@dataclass
class Undo:
    """Each part that is added works on what those before it left."""

    # Whether a path is code under test: in the tree, readable, and no part of the test.
    may_change: Callable[[Path], bool]
    may_read: MayRead
    # For messages.
    base: Path
    edits: dict[Path, File | None] = field(default_factory=dict)
    # A sentence for each part that found no place.
    missed: list[str] = field(default_factory=list)
    # What the commits among its parts changed.
    fixed_files: list[FixedFile] = field(default_factory=list)

    def copy(self) -> "Undo":
        return replace(self, edits={**self.edits}, missed=[*self.missed], fixed_files=[*self.fixed_files])

    def read(self, path: Path) -> File | None:
        return self.edits[path] if path in self.edits else read_today(path)

    def name(self, path: Path) -> str:
        return os.path.relpath(path, self.base)

    def add_edit(self, edit: UndoEdit) -> None:
        if not (file := self.read(edit.path)):
            self.missed.append(f"there is no file {self.name(edit.path)}")
        elif b"\0" in file.data:
            self._miss_binary(edit.path)
        elif (count := file.text.count(edit.old)) != 1:
            how = f"stands {count} times" if count else "is not"
            self.missed.append(f"the text to replace {how} in {self.name(edit.path)}")
        else:
            self._write(edit.path, file.with_text(file.text.replace(edit.old, edit.new)))

    def add_patch(self, patch: UndoPatch) -> None:
        for each in patch.files:
            old, new = (patch.base / name if name else None for name in (each.old_path, each.new_path))
            self._patch_file(each, old, new)

    def add_commit(self, repository: Repository, commit: str) -> None:
        """A merge is reverted against its first parent."""
        if parents := repository.parents(commit):
            self._add_range(repository, parents[0], commit)

    def add_uncommitted(self, repository: Repository) -> None:
        committed = {entry.path: entry for entry in repository.entries(repository.commit("HEAD"), ".")}
        for name in repository.uncommitted():
            if self.may_change(path := repository.root / name):
                self._revert(
                    FixedFile(path, path, _file(repository, committed.get(name)), self.read(path)), list
                )

    def _add_range(self, repository: Repository, old: str, new: str) -> None:
        root, head = repository.root, repository.commit("HEAD")
        renames = cache(lambda: repository.renames(new, head))
        changed_since = cache(lambda: [root / now.path for _, now in repository.changes(new, head) if now])
        changes = repository.changes(old, new)
        held = repository.checked_out([entry.path for change in changes for entry in change if entry])
        repository.read_ahead(
            [entry for change in changes for entry in change if entry and entry.path in held]
        )
        for was, now in changes:
            named = now or was
            assert named
            name = named.path
            if now and not os.path.lexists(root / name):
                for source, target in renames():
                    name = target if source == name else name
            if SUBMODULE in (was and was.mode, now and now.mode):
                self._add_submodule(root / name, was, now)
            elif named.path in held and self.may_change(root / name):
                moves_back = (
                    was and name == named.path and was.path in held and self.may_change(root / was.path)
                )
                old_path = root / (was.path if was and moves_back else name)
                before, after = _file(repository, was), _file(repository, now)
                self._revert(FixedFile(root / name, old_path, before, after), changed_since)

    def _add_submodule(self, folder: Path, was: TreeEntry | None, now: TreeEntry | None) -> None:
        is_checked_out = os.path.realpath(folder) == str(folder) and os.path.exists(folder / ".git")
        if was and now and was.mode == now.mode and is_checked_out:
            inner = Repository(folder)
            inner.check_permitted(self.may_read)
            self._add_range(inner, inner.commit(was.object), inner.commit(now.object))
        elif self.may_change(folder):
            self.missed.append(f"the submodule {self.name(folder)} is not checked out as it was then")

    def _revert(self, fixed: FixedFile, changed_since: Callable[[], list[Path]]) -> None:
        self.fixed_files.append(fixed)
        before, after, today = fixed.before, fixed.after, self.read(fixed.path)
        if _same(today, after):
            undone = today.with_text(before.text) if today and before and before.is_text else before
        elif before and after and all(file.is_text for file in (before, after, today) if file):
            text, missed = merge.merged(after.text, before.text, today.text if today else "")
            self._miss(
                fixed.path, [hunk for hunk in missed if not self._follow(hunk, fixed, changed_since())]
            )
            if not today:
                return
            undone = today.with_text(text)
        else:
            if not _same(today, before):
                self.missed.append(f"{self.name(fixed.path)} has changed since")
            return
        if undone and before and today and after:
            undone = replace(undone, mode=today.mode if before.mode == after.mode else before.mode)
        self._move(fixed.path, fixed.old_path, undone)

    def _follow(self, hunk: Hunk, fixed: FixedFile, changed_since: list[Path]) -> bool:
        """Apply a hunk whose lines have moved to one other file."""
        if sum(len(line.strip()) for line in hunk.old) < _LEAST_MOVED:
            return False
        others = (path for path in changed_since if path.suffix == fixed.path.suffix and path != fixed.path)
        found = list(self._fitting(replace(hunk, above=(), below=()), filter(self.may_change, others)))
        if len(found) == 1:
            self._write(*found[0])
        return len(found) == 1

    def _fitting(self, hunk: Hunk, paths: Iterable[Path]) -> Iterator[tuple[Path, File]]:
        longest = max((line.strip() for line in hunk.old), key=len)
        for path in paths:
            if (file := self.read(path)) and file.is_text and longest in file.text:
                text, missed = merge.patched(file.text, [hunk])
                if not missed:
                    yield path, file.with_text(text)

    def _patch_file(self, patch: FilePatch, old: Path | None, new: Path | None) -> None:
        path = old or new
        assert path
        file = self.read(path)
        if bool(file) != bool(old):
            self.missed.append(f"there is {'already a' if file else 'no'} file {self.name(path)}")
            return
        file = file or File(b"", PLAIN)
        if patch.hunks and b"\0" in file.data:
            self._miss_binary(path)
            return
        text, missed = merge.patched(file.text, patch.hunks)
        self._miss(path, missed)
        if new:
            self._move(path, new, replace(file.with_text(text), mode=patch.new_mode or file.mode))
        elif not text:
            self._write(path, None)
        elif not missed:
            self.missed.append(f"{self.name(path)} has changed since")

    def _miss(self, path: Path, hunks: list[Hunk]) -> None:
        if hunks:
            lines = ", ".join(str(hunk.line + 1) for hunk in hunks[:5]) + ", ..." * (len(hunks) > 5)
            self.missed.append(f"{self.name(path)} no longer has the code that stood at line {lines}")

    def _miss_binary(self, path: Path) -> None:
        self.missed.append(f"{self.name(path)} is binary or UTF-16, so only a `commit` can undo it")

    def _move(self, path: Path, to: Path, file: File | None) -> None:
        if to != path and not self.read(to):
            self._write(path, None)
            path = to
        self._write(path, file)

    def _write(self, path: Path, file: File | None) -> None:
        self.edits[path] = file
        if file == read_today(path):
            del self.edits[path]


def _file(repository: Repository, entry: TreeEntry | None) -> File | None:
    return File(repository.blob(entry), entry.mode) if entry else None


def _same(one: File | None, other: File | None) -> bool:
    return one.text == other.text if one and other and one.is_text else one == other
