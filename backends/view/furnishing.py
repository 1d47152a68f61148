"""Lay a run's own files into its view, and copy a folder into or out of one. No link is followed.

Like `safe_files`, it imports only the standard library, so that helpers inside a sandbox can use it.
"""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterable, Mapping
from contextlib import ExitStack

from nyx_orch.backends.view import safe_files

# Folders of scratch that serve as HOME and TMPDIR.
HOME = "home"
TMP = "tmp"

_CHUNK = 1024 * 1024
_BLOCK = 4096
_DEEPEST = 100


class CannotFurnish(Exception):
    """The text is a sentence for the user."""


def furnish(
    view: int,
    scratch: int,
    scratch_path: str,
    *,
    hide: Iterable[str],
    files: Mapping[str, bytes],
    links: Mapping[str, str],
    cwd: str,
    home: str | os.PathLike[str] | None = None,
) -> None:
    """Apply these fields of `RunOptions` to an open view and scratch folder."""

    def locate(path: str) -> tuple[int, str]:
        in_scratch, relative = safe_files.locate(path, scratch_path)
        return scratch if in_scratch else view, relative

    path = "HOME"
    try:
        if home:
            with ExitStack() as held:
                held.callback(os.close, source := safe_files.open_root(home))
                held.callback(os.close, target := safe_files.open_root(HOME, scratch))
                copy_folder(source, ".", target, float("inf"))
        for path in hide:
            safe_files.remove(*locate(path))
        for path, data in files.items():
            safe_files.write_file(*locate(path), data)
        for path, leads_to in links.items():
            safe_files.write_link(*locate(path), leads_to)
    except OSError as error:
        raise CannotFurnish(f"cannot lay {path} into the view: {error.strerror}") from error
    try:
        safe_files.check_folder(*locate(cwd))
    except OSError as error:
        raise CannotFurnish(f"the working folder {cwd} is not a folder of the view") from error


def copy_folder(parent: int, name: str, target: int, room: float, depth: int = 0) -> float:
    """Copy what a child's folder holds into an empty one, and return the room that is left.

    Special files are skipped. Modes lose their setuid and setgid bits, and let the owner read.
    """
    if depth > _DEEPEST:
        raise OSError(errno.ENAMETOOLONG, f"its folders are more than {_DEEPEST} deep")
    with ExitStack() as held:
        safe_files.unlock(parent, name, os.lstat(name, dir_fd=parent), stat.S_IRUSR | stat.S_IXUSR, held)
        held.callback(os.close, source := safe_files.open_root(name, parent))
        for entry in os.listdir(source):
            info = os.lstat(entry, dir_fd=source)
            if (room := room - size_of_copy(info)) < 0:
                raise OSError(errno.EDQUOT, "a copy would pass the limit on disk")
            if stat.S_ISDIR(info.st_mode):
                os.mkdir(entry, 0o700, dir_fd=target)
                with ExitStack() as below:
                    below.callback(os.close, copy := safe_files.open_root(entry, target))
                    os.fchmod(copy, info.st_mode & 0o777 | stat.S_IRWXU)
                    room = copy_folder(source, entry, copy, room, depth + 1)
            elif stat.S_ISREG(info.st_mode):
                _copy_file(source, entry, info, target)
            elif stat.S_ISLNK(info.st_mode):
                os.symlink(os.readlink(entry, dir_fd=source), entry, dir_fd=target)
            else:
                continue
            os.utime(entry, ns=(info.st_atime_ns, info.st_mtime_ns), dir_fd=target, follow_symlinks=False)
    return room


def size_of_copy(info: os.stat_result) -> int:
    """A hole or a hard link costs a child nothing, but takes its full size in a copy."""
    return max(info.st_size, _BLOCK) if stat.S_ISREG(info.st_mode) else _BLOCK


def _copy_file(source: int, name: str, info: os.stat_result, target: int) -> None:
    try:
        origin = safe_files.open_file(source, name)
    except safe_files.Unreadable as why:
        raise OSError(errno.EACCES, str(why)) from None
    if origin is None:
        raise OSError(errno.EBUSY, f"{name} changed while it was copied")
    with ExitStack() as held:
        held.callback(os.close, origin)
        held.callback(os.close, copy := os.open(name, safe_files.NEW_FILE, 0o600, dir_fd=target))
        # No further than was counted, even if it grows.
        for start in range(0, info.st_size, _CHUNK):
            safe_files.write_all(copy, os.pread(origin, min(_CHUNK, info.st_size - start), start))
        os.fchmod(copy, info.st_mode & 0o777 | stat.S_IRUSR)
