"""Read and write inside a tree that a child controls, without following any link.

Every function takes an open folder and a path relative to it. Only the standard library is
imported, so that helpers inside a sandbox or a guest can use this file as it is.
"""

import errno
import os
import stat
from contextlib import suppress

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# Where it exists, O_PATH passes through a folder that may be searched but not listed.
_PASSAGE = _FOLDER | getattr(os, "O_PATH", 0)
# With O_EXCL, a link counts as a file that is there, wherever it leads.
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)


def open_root(path: str | os.PathLike[str]) -> int:
    return os.open(path, _FOLDER)


def locate(path: str, scratch: str) -> tuple[bool, str]:
    """Whether an inner path lies in scratch and not in the view, and its path from there."""
    return path.startswith(f"{scratch}/"), path.removeprefix(f"{scratch}/")


def read_file(root: int, path: str, limit: int) -> tuple[bytes, bool, int] | None:
    """A regular file's first bytes, whether there were more, and its mtime in ns. Else None."""
    try:
        folder, name = _open_parent(root, path, make=False)
    except OSError as error:
        if error.errno in (*_NOT_THERE, errno.EACCES):
            return None
        raise
    try:
        return _read(folder, name, limit)
    except OSError as error:
        if error.errno in (*_NOT_THERE, errno.EACCES, errno.ENXIO):
            return None
        raise
    finally:
        os.close(folder)


def write_file(root: int, path: str, data: bytes) -> None:
    """Replace whatever is at the path or in the way of it. A replaced program stays executable."""
    folder, name = _open_parent(root, path, make=True)
    try:
        try:
            file = os.open(name, _NEW_FILE, 0o644, dir_fd=folder)
        except (FileExistsError, PermissionError):
            file = _replace(folder, name)
        try:
            write_all(file, data)
        finally:
            os.close(file)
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
        return os.open(name, _NEW_FILE, mode, dir_fd=folder)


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


def _read(folder: int, name: str, limit: int) -> tuple[bytes, bool, int] | None:
    info = os.lstat(name, dir_fd=folder)
    if not stat.S_ISREG(info.st_mode):
        return None
    try:
        # A live child can still put a FIFO there, hence O_NONBLOCK and the second look.
        file = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=folder)
    except PermissionError:
        # It is there, and that may be all the evidence that is wanted.
        return b"", info.st_size > 0, info.st_mtime_ns
    try:
        info = os.fstat(file)
        if not stat.S_ISREG(info.st_mode):
            return None
        data, wanted = b"", min(info.st_size, limit)
        while len(data) < wanted and (chunk := os.read(file, wanted - len(data))):
            data += chunk
        return data, info.st_size > limit, info.st_mtime_ns
    finally:
        os.close(file)


def _remove(parent: int, name: str) -> None:
    mode = os.lstat(name, dir_fd=parent).st_mode
    if not stat.S_ISDIR(mode):
        os.unlink(name, dir_fd=parent)
        return
    if mode & stat.S_IRWXU != stat.S_IRWXU:
        os.chmod(name, stat.S_IRWXU, dir_fd=parent)
    folder = os.open(name, _FOLDER, dir_fd=parent)
    try:
        for entry in os.listdir(folder):
            _remove(folder, entry)
    finally:
        os.close(folder)
    os.rmdir(name, dir_fd=parent)
