"""Read and write inside a tree that a child controls, without following any link.

Every function takes an open folder and a path relative to it. Only the standard library is
imported, so that helpers inside a sandbox, or a guest with Python 3.9, can use this file as it is.
"""

from __future__ import annotations

import errno
import os
import stat
from contextlib import ExitStack, suppress

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# Where it exists, O_PATH passes through a folder that may be searched but not listed.
_PASSAGE = _FOLDER | getattr(os, "O_PATH", 0)
# With O_EXCL, a link counts as a file that is there, wherever it leads.
NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)
# A live child can put a FIFO in a file's place between a look and the opening, hence O_NONBLOCK.
_EVIDENCE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
# A write can fail for want of space while a few blocks are still free.
_NEARLY_FULL = 64 * 1024


class Unreadable(Exception):
    """It cannot be told whether a file is there, or what it holds. The text says why."""


def open_root(path: str | os.PathLike[str], parent: int | None = None) -> int:
    return os.open(path, _FOLDER, dir_fd=parent)


def locate(path: str, scratch: str) -> tuple[bool, str]:
    """Whether an inner path lies in scratch and not in the view, and its path from there."""
    return path.startswith(f"{scratch}/"), path.removeprefix(f"{scratch}/")


def open_file(root: int, path: str) -> int | None:
    """Open a file of evidence. None only if it is certain that no regular file is at the path.

    Raises `Unreadable` for all else, such as a path that leads through a link.
    """
    *folders, name = _parts(path) or ["."]
    try:
        with ExitStack() as undo:
            folder = root
            if _is_locked(info := os.fstat(root), stat.S_IXUSR):
                os.fchmod(root, stat.S_IMODE(info.st_mode) | stat.S_IXUSR)
                undo.callback(os.fchmod, root, stat.S_IMODE(info.st_mode))
            for part in folders:
                info = os.lstat(part, dir_fd=folder)
                if stat.S_ISLNK(info.st_mode):
                    raise Unreadable(f"{part} is a link, and none is followed: name the folder it leads to")
                if not stat.S_ISDIR(info.st_mode):
                    return None
                unlock(folder, part, info, stat.S_IRUSR | stat.S_IXUSR, undo)
                folder = os.open(part, _PASSAGE, dir_fd=folder)
                undo.callback(os.close, folder)
            if not stat.S_ISREG((info := os.lstat(name, dir_fd=folder)).st_mode):
                return None
            unlock(folder, name, info, stat.S_IRUSR, undo)
            file = os.open(name, _EVIDENCE, dir_fd=folder)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENAMETOOLONG):
            return None
        raise Unreadable(f"{path} cannot be read: {error.strerror}") from None
    if stat.S_ISREG(os.fstat(file).st_mode):
        return file
    os.close(file)
    return None


def read_evidence(root: int, path: str, limit: int) -> tuple[bytes, bool, int] | None:
    """A file's first bytes, whether there were more, and its mtime in ns. Else as `open_file`."""
    if (descriptor := open_file(root, path)) is None:
        return None
    with open(descriptor, "rb") as file:
        info = os.fstat(descriptor)
        return file.read(min(info.st_size, limit)), info.st_size > limit, info.st_mtime_ns


def is_full(folder: int | str) -> bool:
    """Whether the disk that holds this folder has run out of space or of files."""
    space = os.statvfs(folder)
    nearly = min(_NEARLY_FULL, space.f_blocks * space.f_frsize // 16)
    return space.f_bavail * space.f_frsize < nearly or space.f_favail == 0 < space.f_files


def write_file(root: int, path: str, data: bytes) -> None:
    """Replace whatever is at the path or in the way of it. A replaced program stays executable."""
    folder, name = _open_parent(root, path, make=True)
    try:
        try:
            file = os.open(name, NEW_FILE, 0o644, dir_fd=folder)
        except (FileExistsError, PermissionError):
            file = _replace(folder, name)
        try:
            write_all(file, data)
        finally:
            os.close(file)
    finally:
        os.close(folder)


def write_link(root: int, path: str, target: str) -> None:
    """Replace whatever is at the path or in the way of it. The target is never looked at."""
    folder, name = _open_parent(root, path, make=True)
    try:
        with _Unlocked(folder):
            with suppress(FileNotFoundError):
                _remove(folder, name)
            os.symlink(target, name, dir_fd=folder)
    finally:
        os.close(folder)


def remove(root: int, path: str) -> None:
    """Take a file, link or folder away, if it is there."""
    try:
        folder, name = _open_parent(root, path, make=False)
    except OSError as error:
        if error.errno in _NOT_THERE:
            return
        raise
    try:
        with suppress(FileNotFoundError):
            os.lstat(name, dir_fd=folder)
            with _Unlocked(folder):
                _remove(folder, name)
    finally:
        os.close(folder)


def check_folder(root: int, path: str) -> None:
    """Raise `OSError` unless the path is a folder that is reached through no link."""
    os.close(_descend(root, _parts(path), make=False))


def write_all(file: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(file, rest) :]


class _Unlocked:
    """Lets us change a read-only folder of our own, and gives it its mode back."""

    def __init__(self, folder: int) -> None:
        self._folder = folder
        self._mode = stat.S_IMODE(os.fstat(folder).st_mode)

    def __enter__(self) -> None:
        if not self._mode & stat.S_IWUSR:
            os.chmod(".", self._mode | stat.S_IWUSR, dir_fd=self._folder)

    def __exit__(self, *_: object) -> None:
        if not self._mode & stat.S_IWUSR:
            os.chmod(".", self._mode, dir_fd=self._folder)


def _replace(folder: int, name: str) -> int:
    mode = 0o644
    with _Unlocked(folder):
        with suppress(FileNotFoundError):
            old = os.lstat(name, dir_fd=folder).st_mode
            mode |= old & 0o111 if stat.S_ISREG(old) else 0
            _remove(folder, name)
        return os.open(name, NEW_FILE, mode, dir_fd=folder)


def _parts(path: str) -> list[str]:
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if path.startswith("/") or ".." in parts:
        raise OSError(errno.EINVAL, "the path leaves its folder", path)
    return parts


def _open_parent(root: int, path: str, make: bool) -> tuple[int, str]:
    parts = _parts(path)
    if not parts:
        raise OSError(errno.EISDIR if make else errno.ENOENT, "the path names the whole folder", path)
    return _descend(root, parts[:-1], make), parts[-1]


def _descend(root: int, parts: list[str], make: bool) -> int:
    folder = os.dup(root)
    for part in parts:
        try:
            deeper = _make_folder(folder, part) if make else os.open(part, _PASSAGE, dir_fd=folder)
        finally:
            os.close(folder)
        folder = deeper
    return folder


def _make_folder(parent: int, name: str) -> int:
    try:
        return os.open(name, _PASSAGE, dir_fd=parent)
    except OSError as error:
        if error.errno not in _NOT_THERE:
            raise
    with _Unlocked(parent):
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=parent)
        os.mkdir(name, 0o755, dir_fd=parent)
    return os.open(name, _PASSAGE, dir_fd=parent)


def _is_locked(info: os.stat_result, rights: int) -> bool:
    return info.st_mode & rights != rights and info.st_uid == os.geteuid()


def unlock(folder: int, name: str, info: os.stat_result, rights: int, undo: ExitStack) -> None:
    """Take back rights that the child took away, which must not hide evidence. `undo` restores the mode."""

    def set_mode(mode: int) -> None:
        # Where this fails, or the C library cannot do it without following a link, the file stays locked.
        with suppress(OSError, NotImplementedError, ValueError):
            os.chmod(name, stat.S_IMODE(mode), dir_fd=folder, follow_symlinks=False)

    if _is_locked(info, rights):
        set_mode(info.st_mode | rights)
        undo.callback(set_mode, info.st_mode)


def _remove(parent: int, name: str) -> None:
    info = os.lstat(name, dir_fd=parent)
    if not stat.S_ISDIR(info.st_mode):
        os.unlink(name, dir_fd=parent)
        return
    unlock(parent, name, info, stat.S_IRWXU, ExitStack())
    folder = os.open(name, _FOLDER, dir_fd=parent)
    try:
        for entry in os.listdir(folder):
            _remove(folder, entry)
    finally:
        os.close(folder)
    os.rmdir(name, dir_fd=parent)
