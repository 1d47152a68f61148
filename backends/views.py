"""Views made by copying, and reading a view's files from the host."""

import errno
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Self

from nyx_orch.backends import inner
from nyx_orch.backends.contract import ALWAYS_HIDDEN, CapturedFile, Layout, Output, RunOptions
from nyx_orch.backends.errors import SandboxIOError, WorkspaceError
from nyx_orch.backends.folders import temporary_folder

# Folders of scratch that serve as HOME and TMPDIR.
HOME = "home"
TMP = "tmp"

_FICLONE = 0x40049409
_COPIED_KINDS = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)

# A path relative to the tree, and what `lstat` says of it.
Entry = tuple[str, os.stat_result]


class Roots:
    """A view and its scratch folder, held open. Owns both descriptors."""

    def __init__(self, view: int, scratch: int, layout: Layout) -> None:
        self._view = view
        self._scratch = scratch
        self._layout = layout

    @classmethod
    def open(cls, view: Path, scratch: Path, layout: Layout) -> Self:
        """`view` and `scratch` are on the host. `layout` has the names that the child knows."""
        return cls(inner.open_root(view), inner.open_root(scratch), layout)

    def furnish(self, options: RunOptions) -> None:
        """Apply `hide` and `files`, and check `cwd`."""
        path = ""
        try:
            for path in options.hide:
                inner.remove(*self._locate(path))
            for path, data in options.files.items():
                inner.write_file(*self._locate(path), data)
        except OSError as error:
            raise WorkspaceError(f"cannot lay {path} into the view: {error.strerror}") from error
        try:
            inner.check_folder(*self._locate(options.cwd))
        except OSError as error:
            raise WorkspaceError(f"the working folder {options.cwd} is not a folder of the view") from error

    def read(self, path: str, limit: int) -> CapturedFile | None:
        try:
            found = inner.read_evidence(*self._locate(path), limit)
        except inner.Unreadable as why:
            return CapturedFile.unreadable(str(why))
        except OSError as error:
            raise SandboxIOError(f"cannot read {path} from the view: {error.strerror}") from error
        if found is None:
            return None
        data, truncated, modified_ns = found
        return CapturedFile(Output(data, truncated), modified_ns)

    def capture(self, options: RunOptions) -> dict[str, CapturedFile | None]:
        return {path: self.read(path, options.max_output_bytes) for path in options.capture_files}

    def close(self) -> None:
        os.close(self._view)
        os.close(self._scratch)

    def _locate(self, path: str) -> tuple[int, str]:
        in_scratch, relative = inner.locate(path, self._layout.scratch)
        return self._scratch if in_scratch else self._view, relative


def make_view(options: RunOptions, layout: Layout, view: Path, scratch: Path) -> Roots:
    """Copy the workspace to `view`, make `scratch`, and furnish both. The caller removes them."""
    make_scratch(scratch)
    copy_tree(options.workspace, view)
    roots = Roots.open(view, scratch, layout)
    try:
        roots.furnish(options)
    except BaseException:
        roots.close()
        raise
    return roots


def make_scratch(scratch: Path) -> None:
    try:
        for name in (HOME, TMP):
            (scratch / name).mkdir(parents=True)
    except OSError as error:
        raise WorkspaceError(f"cannot make {scratch}: {error.strerror}") from error


def walk(source: Path, left_out: list[str] | None = None) -> Iterator[Entry]:
    """What a view of this tree holds, parents first. The rest is named in `left_out`."""
    ours = temporary_folder().stat()
    pending = [""]
    while pending:
        prefix = pending.pop()
        for name, info in _list(f"{source}/{prefix}", is_root=not prefix):
            kind = stat.S_IFMT(info.st_mode)
            is_folder = kind == stat.S_IFDIR
            if (
                name in ALWAYS_HIDDEN
                or kind not in _COPIED_KINDS
                or (is_folder and os.path.samestat(info, ours))
            ):
                if left_out is not None:
                    left_out.append(prefix + name)
                continue
            yield prefix + name, info
            if is_folder:
                pending.append(f"{prefix}{name}/")


def copy_tree(source: Path, target: Path) -> None:
    """Make `target` a view of `source`, sharing blocks where the filesystem can. Links stay links."""
    copy_entries(source, target, list(walk(source)))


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
