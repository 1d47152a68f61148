"""The folder of run records.

A record is one file. While the run lasts it is a journal, `run-ID.jsonl`: a line that lists all specs,
then a line for each result as it arrives. The run holds a lock on it. At the end `run-ID.json`, the
JSON report, takes its place. There are no subfolders, so pruning never walks a tree or follows a link.
"""

import fcntl
import os
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec

from nyx_orch.orchestrator.report.document import SCHEMA_VERSION, Entry, Invocation, Report, Stored
from nyx_orch.orchestrator.report.files import opened_folder, write_whole
from nyx_orch.orchestrator.report.formats import json_report
from nyx_orch.orchestrator.report.outputs import DEFAULT_FOLDER, RECORD_NAME

# Records hold payloads and whatever the code printed, so only their owner reads them.
_PRIVATE_FILE, _PRIVATE_FOLDER = 0o600, 0o700


def new_run_id() -> str:
    return f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{os.urandom(4).hex()}"


class Journal:
    """Holds results on disk, and in memory once the disk fails. Not thread-safe."""

    def __init__(self, descriptor: int | None, path: Path | None = None) -> None:
        self.path = path
        self.error: OSError | None = None
        self._descriptor = descriptor
        self._size = 0

    @classmethod
    def create(cls, folder: Path, invocation: Invocation, pending: list[Entry]) -> "Journal":
        """`folder` is a real path."""
        path = folder / f"run-{invocation.id}.jsonl"
        # A folder that the user already has may hold more than records, so git must go on seeing it.
        is_ours = folder.name == DEFAULT_FOLDER.name or not folder.exists()
        with opened_folder(folder, create=_PRIVATE_FOLDER) as descriptor:
            if is_ours:
                _hide_from_git(descriptor)
                # It may hold records that others can read. Only its owner can close it.
                with suppress(OSError):
                    os.chmod(".", _PRIVATE_FOLDER, dir_fd=descriptor)
            journal = cls(_create_locked(descriptor, path.name), path)
        head = {"schema_version": SCHEMA_VERSION, "run": invocation, "pending": pending}
        journal._append(msgspec.json.encode(head))
        if journal.error:
            journal.close()
            path.unlink()
            raise journal.error
        return journal

    @classmethod
    def nameless(cls) -> "Journal":
        """For a run that keeps no record."""
        import tempfile

        with suppress(OSError), tempfile.TemporaryFile() as file:
            return cls(os.dup(file.fileno()))
        return cls(None)

    def add(self, entry: Entry) -> Stored:
        line, offset = msgspec.json.encode(entry), self._size
        if self._descriptor is not None and self._append(line):
            return Stored.of(entry, partial(os.pread, self._descriptor, len(line), offset))
        return Stored.of(entry, lambda: line)

    def seal(self, report: Report) -> None:
        """Put the finished report in the journal's place. If that fails, the journal stays."""
        if self.path:
            final = self.path.with_suffix(".json")
            draft, chunks = self.path.with_suffix(".part").name, json_report.render(report)
            with opened_folder(self.path.parent) as folder:
                write_whole(folder, final.name, chunks, draft, _PRIVATE_FILE)
                journal, self.path = self.path, final
                with suppress(FileNotFoundError):
                    os.unlink(journal.name, dir_fd=folder)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _append(self, line: bytes) -> bool:
        assert self._descriptor is not None
        data, done = memoryview(line + b"\n"), 0
        try:
            while done < len(data):
                done += os.pwrite(self._descriptor, data[done:], self._size + done)
        except OSError as error:
            self.error = error
            with suppress(OSError):
                os.ftruncate(self._descriptor, self._size)
            return False
        self._size += done
        return True


def records(folder: Path) -> list[Path]:
    """Newest first, by the time of the last write: a name can claim any date."""
    found = []
    with os.scandir(folder) as listing:
        for each in listing:
            with suppress(FileNotFoundError):
                if RECORD_NAME.fullmatch(each.name) and each.is_file(follow_symlinks=False):
                    found.append((each.stat(follow_symlinks=False).st_mtime_ns, each.name))
    names = {name for _, name in found}
    superseded = {f"{name}l" for name in names}
    return [folder / name for _, name in sorted(found, reverse=True) if name not in superseded]


def prune(own: Path, keep: int) -> None:
    """Keep `own` and the newest others, `keep` in all, and every record that is still being written."""
    with suppress(OSError), opened_folder(own.parent) as folder:
        for path in [path for path in records(own.parent) if path != own][keep - 1 :]:
            with suppress(OSError):
                _remove_unless_live(folder, path)


def _remove_unless_live(folder: int, path: Path) -> None:
    descriptor = os.open(path.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        os.unlink(path.name, dir_fd=folder)
        with suppress(FileNotFoundError):
            os.unlink(path.with_suffix(".part").name, dir_fd=folder)
    finally:
        os.close(descriptor)


def _create_locked(folder: int, name: str) -> int:
    while True:
        descriptor = os.open(name, os.O_RDWR | os.O_CREAT | os.O_EXCL, _PRIVATE_FILE, dir_fd=folder)
        # On a file system without locks nobody can prune either.
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        if os.fstat(descriptor).st_nlink:
            return descriptor
        # Another run pruned it in the moment before the lock.
        os.close(descriptor)


def _hide_from_git(folder: int) -> None:
    opener = partial(os.open, mode=0o666, dir_fd=folder)
    with suppress(FileExistsError), open(".gitignore", "x", opener=opener) as file:
        file.write("*\n")
