"""List a tree as a view holds it, and copy it."""

import errno
import os
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from nyx_orch.backends.contract import ALWAYS_HIDDEN
from nyx_orch.backends.errors import WorkspaceError
from nyx_orch.backends.host.folders import temporary_folder

_FICLONE = 0x40049409
_COPIED_KINDS = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)

# A path relative to the tree, and what `lstat` says of it.
Entry = tuple[str, os.stat_result]


def walk(source: Path, left_out: list[str] | None = None, withheld: Iterable[Path] = ()) -> Iterator[Entry]:
    """What a view of this tree holds, parents first. The rest is named in `left_out`."""
    ours = temporary_folder().stat()
    closed = {str(path.relative_to(source)) for path in withheld if source in path.parents}
    pending = [""]
    while pending:
        prefix = pending.pop()
        for name, info in _list(f"{source}/{prefix}", is_root=not prefix):
            kind = stat.S_IFMT(info.st_mode)
            is_folder = kind == stat.S_IFDIR
            if (
                name in ALWAYS_HIDDEN
                or prefix + name in closed
                or kind not in _COPIED_KINDS
                or (is_folder and os.path.samestat(info, ours))
            ):
                if left_out is not None:
                    left_out.append(prefix + name)
                continue
            yield prefix + name, info
            if is_folder:
                pending.append(f"{prefix}{name}/")


def copy_tree(source: Path, target: Path, withheld: Iterable[Path] = ()) -> None:
    """Make `target` a view of `source`, sharing blocks where the filesystem can. Links stay links."""
    copy_entries(source, target, list(walk(source, withheld=withheld)))


def copy_entries(source: Path, target: Path, entries: list[Entry]) -> None:
    """Copy some of what `walk` found. Folders that exist already are kept."""
    path = "."
    try:
        target.mkdir(parents=True, exist_ok=True)
        for path, info in entries:
            # One that has gone since the walk was never meant to be in the view.
            with suppress(FileNotFoundError):
                _copy_entry(f"{source}/{path}", f"{target}/{path}", info)
        for path, info in entries:
            if stat.S_ISDIR(info.st_mode):
                os.utime(f"{target}/{path}", ns=(info.st_atime_ns, info.st_mtime_ns))
    except OSError as error:
        raise WorkspaceError(f"cannot copy {source / path} into the view: {error.strerror}") from error


def copied_mode(mode: int) -> int:
    """As with `cp`, but folders are always open, and root's files too: its child has no capability."""
    if stat.S_ISDIR(mode):
        return mode & 0o777 | stat.S_IRWXU
    return mode & 0o777 | stat.S_IRUSR | (stat.S_IWUSR if os.geteuid() == 0 else 0)


def _list(folder: str, is_root: bool) -> list[tuple[str, os.stat_result]]:
    try:
        handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        if is_root or error.errno not in (errno.EACCES, errno.ENOENT):
            raise WorkspaceError(f"cannot read {folder}: {error.strerror}") from error
        return []
    found = []
    try:
        for name in os.listdir(handle):
            try:
                found.append((name, os.lstat(name, dir_fd=handle)))
            except (FileNotFoundError, PermissionError):
                continue
    finally:
        os.close(handle)
    return found


def _copy_entry(source: str, target: str, info: os.stat_result) -> None:
    if stat.S_ISLNK(info.st_mode):
        os.symlink(os.readlink(source), target)
    elif stat.S_ISDIR(info.st_mode):
        with suppress(FileExistsError):
            os.mkdir(target)
        os.chmod(target, copied_mode(info.st_mode))
    elif not (sys.platform == "darwin" and _clone_on_macos(source, target)):
        _copy_file(source, target, info)


def _copy_file(source: str, target: str, info: os.stat_result) -> None:
    sink = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0)
    try:
        try:
            origin = os.open(source, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        except PermissionError:
            # It stays, empty and with no permissions, so that reading it fails as it does outside.
            return
        try:
            if info.st_size:
                _copy_content(origin, sink)
        finally:
            os.close(origin)
        os.fchmod(sink, copied_mode(info.st_mode))
        os.utime(sink, ns=(info.st_atime_ns, info.st_mtime_ns))
    finally:
        os.close(sink)


def _copy_content(origin: int, sink: int) -> None:
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.ioctl(sink, _FICLONE, origin)
            return
        with suppress(OSError):
            while os.sendfile(sink, origin, None, 1 << 30):
                pass
            return
    with open(origin, "rb", closefd=False) as reader, open(sink, "wb", closefd=False) as writer:
        shutil.copyfileobj(reader, writer)


def _clone_on_macos(source: str, target: str) -> bool:
    import ctypes

    no_follow = 1
    return bool(ctypes.CDLL(None).clonefile(os.fsencode(source), os.fsencode(target), no_follow) == 0)
