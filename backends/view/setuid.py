"""Clear the setuid and setgid bits that specs leave in the folders that they may write.

Setting a bit is allowed, and it stays until nyx-orch ends: it may be the very bug that a later step
looks for. A process of its own does the clearing, so that it also happens if nyx-orch is killed.
That process runs this file, with the standard library alone.
"""

import json
import os
import stat
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

_BITS = stat.S_ISUID | stat.S_ISGID
_ENTER = stat.S_IRUSR | stat.S_IXUSR
_ALL_ENDED = b"all ended\n"
# How long children may take to die with a nyx-orch that was killed.
_GRACE_SECONDS = 3


class SetuidSweeper:
    """Safe to share between threads."""

    def __init__(self) -> None:
        self._watched: set[Path] = set()
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()

    def watch(self, paths: Iterable[Path]) -> None:
        """Note the bits that are there already, which stay. Call it before a child may write."""
        with self._lock:
            for path in paths:
                if not any(map(path.is_relative_to, self._watched)):
                    self._tell(path)
                    self._watched.add(path)

    def close(self) -> None:
        """Clear every other bit. Call it once all children have ended."""
        with self._lock:
            if process := self._process:
                self._process = None
                self._watched.clear()
                process.communicate(_ALL_ENDED)

    def _tell(self, path: Path) -> None:
        self._process = self._process or subprocess.Popen(
            [sys.executable, "-I", "-S", __file__],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd="/",
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(f"{json.dumps(str(path))}\n".encode())
        if not self._process.stdout.readline():
            raise OSError(f"{path} cannot be searched for setuid files")


def _serve() -> None:
    roots: list[str] = []
    before: set[tuple[int, ...]] = set()
    line = b""
    with suppress(BrokenPipeError):
        while (line := sys.stdin.buffer.readline()) not in (b"", _ALL_ENDED):
            root = json.loads(line)
            # Where children may have written already, a bit may be theirs.
            before |= {_identity(info) for _, info in _walk(root, skipped=roots) if info.st_mode & _BITS}
            roots.append(root)
            os.write(1, b"\n")
    _sweep(roots, before)
    if line != _ALL_ENDED:
        time.sleep(_GRACE_SECONDS)
        _sweep(roots, before)


def _sweep(roots: list[str], before: set[tuple[int, ...]]) -> None:
    for root in roots:
        for name, info in _walk(root, skipped=[]):
            if info.st_mode & _BITS and _identity(info) not in before:
                with suppress(OSError):
                    # A new folder gets its parent's setgid bit from the kernel, as a shared folder wants.
                    inherited = os.stat(".").st_mode & stat.S_ISGID if stat.S_ISDIR(info.st_mode) else 0
                    _set_mode(name, info, info.st_mode & (~_BITS | inherited))


def _identity(info: os.stat_result) -> tuple[int, ...]:
    """A file that has been touched in any way is another file. A folder changes with its entries."""
    return info.st_dev, info.st_ino, info.st_mode, 0 if stat.S_ISDIR(info.st_mode) else info.st_ctime_ns


def _walk(root: str, skipped: list[str]) -> Iterator[tuple[str, os.stat_result]]:
    """Each entry, parents first, by its name in the current folder.

    It moves from folder to folder, so no depth is too great. It follows no link, and opens for a moment
    a folder that a child has locked.
    """
    others = [os.lstat(path) for path in skipped if os.path.lexists(path)]
    parent, name = os.path.split(root)
    try:
        os.chdir(parent)
    except OSError:
        return
    if os.getcwd() != parent:
        return
    # For each folder on the way down: the names still to visit, and its mode if that must be put back.
    trail: list[tuple[list[str], int | None]] = [([name or "."], None)]
    while trail[-1][0] or len(trail) > 1:
        if not trail[-1][0]:
            _leave(trail.pop()[1])
            continue
        name = trail[-1][0].pop()
        with suppress(OSError):
            info = os.lstat(name)
            if not any(os.path.samestat(info, other) for other in others):
                yield name, info
                if stat.S_ISDIR(info.st_mode):
                    trail.append(_enter(name))


def _enter(name: str) -> tuple[list[str], int | None]:
    info = os.lstat(name)
    is_locked = not os.access(name, os.R_OK | os.X_OK)
    if is_locked:
        _set_mode(name, info, info.st_mode | _ENTER)
    folder = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        names = os.listdir(folder)
        os.chdir(folder)
    finally:
        os.close(folder)
    return names, stat.S_IMODE(info.st_mode) if is_locked else None


def _leave(mode: int | None) -> None:
    folder = os.open(".", os.O_RDONLY)
    os.chdir("..")
    if mode is not None:
        os.chmod(folder, mode)
    os.close(folder)


def _set_mode(name: str, seen: os.stat_result, mode: int) -> None:
    """Change the very file that was seen, and never what a link in its place leads to."""
    if sys.platform != "linux":
        os.chmod(name, stat.S_IMODE(mode), follow_symlinks=False)
        return
    handle = os.open(name, os.O_PATH | os.O_NOFOLLOW)
    try:
        if os.path.samestat(os.fstat(handle), seen):
            os.chmod(f"/proc/self/fd/{handle}", stat.S_IMODE(mode))
    finally:
        os.close(handle)


if __name__ == "__main__":
    _serve()
