"""The files of one commit, written to a private folder straight from git's objects.

A checkout would run filters and hooks, and an archive would obey `export-ignore` and `export-subst`.
"""

import hashlib
import os
import shutil
import stat
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO

from msgspec import Struct

from nyx_orch.backends.contract import ALWAYS_HIDDEN, MIB
from nyx_orch.backends.errors import WorkspaceError
from nyx_orch.backends.values import lazy_pattern
from nyx_orch.backends.view import copying
from nyx_orch.orchestrator.baselines.history.repository import (
    LINK,
    SUBMODULE,
    MayRead,
    MissingHistory,
    Repository,
    TreeEntry,
)
from nyx_orch.orchestrator.cancel import stop_if_cancelled
from nyx_orch.orchestrator.git import HistoryError, streamed

_LFS_POINTER = lazy_pattern(
    rb"version https://git-lfs\.github\.com/spec/v1\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\nsize \d+\n"
)
_LONGEST_POINTER = 1024
_CACHE_MARKS = ("CACHEDIR.TAG", "pyvenv.cfg")


class Today(Struct, frozen=True):
    """What of the checkout bears on an earlier tree."""

    # The spec's own folder and the tests that it names, which never go back.
    tests: tuple[Path, ...] = ()
    # What the spec may not see, then as now.
    withheld: tuple[Path, ...] = ()

    def covers(self, path: Path) -> bool:
        return path in self.withheld or any(map(path.is_relative_to, self.tests))


class Snapshot:
    """Filled one part at a time, as specs need them. No file is written twice, or through a link."""

    def __init__(
        self, repository: Repository, commit: str, folder: Path, cancel: threading.Event, today: Today
    ) -> None:
        self.folder = folder
        # Submodules and Git LFS files that today's checkout no longer has.
        self.left_out: list[str] = []
        self._repository = repository
        self._commit = commit
        self._cancel = cancel
        self._today = today
        self._lock = threading.Lock()
        self._parts: dict[Path, HistoryError | None] = {}
        self._written: set[str] = set()
        # Only folders made here are ever written into, so no link of the tree is followed.
        self._folders = {""}
        self._room = shutil.disk_usage(folder).free // 2

    def fill(self, part: str, may_read: MayRead) -> None:
        """Write this folder of the repository, unless that has been done."""
        with self._lock:
            if any(Path(part).is_relative_to(done) and not error for done, error in self._parts.items()):
                return
            if Path(part) not in self._parts:
                self._parts[Path(part)] = self._attempt(part, may_read)
            if error := self._parts[Path(part)]:
                raise error

    def _attempt(self, part: str, may_read: MayRead) -> HistoryError | None:
        try:
            self._write(part, may_read)
        except HistoryError as error:
            return error
        except (OSError, WorkspaceError) as error:
            return HistoryError(f"the files of {self._commit[:12]} could not be written: {error}")
        return None

    def _write(self, part: str, may_read: MayRead) -> None:
        repository = self._repository
        listed = repository.entries(self._commit, part)
        # What a sparse checkout lacks today would look like something that a fix took away.
        held = repository.checked_out([entry.path for entry in listed]) - self._written
        entries = [entry for entry in listed if entry.path in held and self._is_shown(entry)]
        self._make_folder("" if part == "." else part)
        self._write_blobs([entry for entry in entries if entry.mode != SUBMODULE])
        for entry in entries:
            if entry.mode == SUBMODULE:
                self._write_submodule(entry, may_read)
        for test in (each for each in self._today.tests if each.is_relative_to(repository.root / part)):
            self._make_folder(os.path.dirname(test.relative_to(repository.root)))
            self._carry_over(str(test.relative_to(repository.root)))
        for path in repository.ignored(part):
            if not _is_left_behind(repository.root / path):
                self._carry_over(path)

    def _is_shown(self, entry: TreeEntry) -> bool:
        names = entry.path.split("/")
        if not {"", ".", ".."}.isdisjoint(names):
            raise HistoryError(f"{self._commit[:12]} holds the path {entry.path}, which leaves its tree")
        is_hidden = any(name.lower() in ALWAYS_HIDDEN for name in names)
        return not is_hidden and not self._today.covers(self._repository.root / entry.path)

    def _make_folder(self, path: str) -> None:
        missing = []
        while path not in self._folders:
            missing.append(path)
            path = os.path.dirname(path)
        for path in reversed(missing):
            os.mkdir(self.folder / path)
            os.chmod(self.folder / path, 0o755)
            self._folders.add(path)

    def _write_blobs(self, entries: list[TreeEntry]) -> None:
        repository, left = self._repository, entries[::-1]
        wanted = "".join(f"{entry.object}\n" for entry in entries).encode()
        with streamed(repository.root, "cat-file", "--batch", "--buffer", given=wanted) as blobs:
            while left:
                stop_if_cancelled(self._cancel)
                entry, header = left.pop(), blobs.readline().split()
                if header[1:2] != [b"blob"]:
                    message = f"this clone lacks the content of {entry.path} at {self._commit[:12]}"
                    raise MissingHistory(message, repository.how_to_refetch())
                self._write_blob(entry, blobs, int(header[2]))
                blobs.read(1)
                self._written.add(entry.path)

    def _write_blob(self, entry: TreeEntry, blobs: IO[bytes], size: int) -> None:
        self._room -= max(size, 4096)
        if self._room < 0:
            raise HistoryError(
                f"{self._commit[:12]} would take over half of the free space in {self.folder.parents[2]}",
                "narrow the `workspace`, or set TMPDIR",
            )
        self._make_folder(os.path.dirname(entry.path))
        path, head = f"{self.folder}/{entry.path}", blobs.read(min(size, MIB))
        if entry.mode == LINK:
            os.symlink(head.partition(b"\0")[0], path)
            return
        pointer = _LFS_POINTER.fullmatch(head) if size <= _LONGEST_POINTER else None
        stored = self._large_file(entry, pointer[1].decode()) if pointer else None
        if stored and not os.path.lexists(stored):
            self.left_out.append(f"the Git LFS file {entry.path}")
            return
        with open(path, "xb") as file:
            os.fchmod(file.fileno(), 0o755 if entry.mode & stat.S_IXUSR else 0o644)
            if stored:
                with stored.open("rb") as content:
                    shutil.copyfileobj(content, file)
                return
            left = size - file.write(head)
            while left and (chunk := blobs.read(min(left, MIB))):
                left -= file.write(chunk)
        if left:
            raise HistoryError(f"git stopped in the middle of {entry.path}")

    def _large_file(self, entry: TreeEntry, digest: str) -> Path | None:
        """Where the content behind a Git LFS pointer is, or was. None if today's file is a pointer too."""
        repository = self._repository
        today = repository.root / entry.path
        if _is_plain_file(today):
            with today.open("rb") as file:
                if _LFS_POINTER.fullmatch(file.read(_LONGEST_POINTER)):
                    return None
        for path in (repository.common_folder / "lfs/objects" / digest[:2] / digest[2:4] / digest, today):
            if _is_plain_file(path):
                with path.open("rb") as file:
                    if hashlib.file_digest(file, "sha256").hexdigest() == digest:
                        return path
        if not os.path.lexists(today):
            return today
        fetch = repository.command("lfs", "fetch", repository.remote, self._commit)
        message = f"this clone lacks the Git LFS content of {entry.path} at {self._commit[:12]}"
        raise MissingHistory(message, f"fetch it with: {fetch}")

    def _write_submodule(self, entry: TreeEntry, may_read: MayRead) -> None:
        today = self._repository.root / entry.path
        self._make_folder(os.path.dirname(entry.path))
        # Not one of `_folders`: nothing of this repository belongs in it.
        os.mkdir(self.folder / entry.path)
        os.chmod(self.folder / entry.path, 0o755)
        is_there = os.path.realpath(today) == str(today) and os.path.isdir(today)
        if is_there and os.path.exists(today / ".git"):
            inner = Repository(today)
            inner.check_permitted(may_read)
            try:
                commit = inner.commit(entry.object)
            except HistoryError as error:
                raise MissingHistory(f"the submodule {entry.path}: {error.message}", error.hint) from None
            snapshot = Snapshot(inner, commit, self.folder / entry.path, self._cancel, self._today)
            snapshot.fill(".", may_read)
            self.left_out += snapshot.left_out
        elif not is_there or os.listdir(today):
            self.left_out.append(f"the submodule {entry.path}")
        self._written.add(entry.path)

    def _carry_over(self, path: str) -> None:
        """Copy today's. What git ignores stays through a checkout too: node_modules, generated files."""
        today, copy = self._repository.root / path, self.folder / path
        if (
            os.path.dirname(path) not in self._folders
            or os.path.lexists(copy)
            or today in self._today.withheld
        ):
            return
        stop_if_cancelled(self._cancel)
        with suppress(FileNotFoundError):
            info = today.lstat()
            if stat.S_ISDIR(info.st_mode):
                if os.access(today, os.R_OK | os.X_OK):
                    copying.copy_tree(today, copy, self._today.withheld)
            elif stat.S_ISREG(info.st_mode) or stat.S_ISLNK(info.st_mode):
                copying.copy_entries(today.parent, copy.parent, [(today.name, info)])


def _is_plain_file(path: Path) -> bool:
    return os.path.isfile(path) and os.path.realpath(path) == str(path)


def _is_left_behind(path: Path) -> bool:
    return path.name in (*ALWAYS_HIDDEN, "__pycache__") or any(
        os.path.lexists(path / mark) for mark in _CACHE_MARKS
    )
