"""What of a workspace goes into a view, and the frames that put a copy of it there."""

import os
import stat
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from nyx_orch.backends.agent.wire import CHUNK, ENTRY_HEADER, Frame, Kind
from nyx_orch.backends.contract import ALWAYS_HIDDEN, MIB, RunOptions
from nyx_orch.backends.errors import WorkspaceError
from nyx_orch.backends.host.folders import temporary_folder

# Up to here a copy costs less than the overlay's mount does.
_FEW_ENTRIES = 200
_FEW_BYTES = 2 * MIB
_PAGE = 4096


@dataclass
class Survey:
    """Paths are relative to `root`, and a folder comes before what it holds."""

    root: str
    folders: dict[str, os.stat_result] = field(default_factory=dict)
    files_and_links: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    # An overlay shows no other mount, and lets the child write only in folders that are the operator's.
    suits_overlay: bool = True

    def is_small(self) -> bool:
        return len(self.folders) + len(self.files_and_links) <= _FEW_ENTRIES and self.size() <= _FEW_BYTES

    def size(self) -> int:
        """About what a copy takes in memory."""
        return sum(in_pages(_size(f"{self.root}/{path}")) for path in self.files_and_links)

    def modes_above_left_out(self) -> dict[str, int]:
        above = {str(parent) for path in self.left_out for parent in PurePosixPath(path).parents}
        return {path: self.folders[path].st_mode for path in sorted(above & self.folders.keys())}


def in_pages(size: int) -> int:
    return -(-size // _PAGE) * _PAGE


def survey(options: RunOptions) -> Survey:
    """Unlike `views.walk`, this looks at no single file, since an overlay needs only the folders."""
    found = Survey(str(options.workspace.resolve()))
    unwanted = {str(PurePosixPath(path)) for path in options.hide}
    unwanted.add(os.path.relpath(temporary_folder(), found.root))
    try:
        top = os.stat(found.root)
        pending = [("", list(os.scandir(found.root)))]
    except OSError as error:
        raise WorkspaceError(f"cannot read the workspace {found.root}: {error.strerror}") from None
    found.suits_overlay = top.st_uid == os.getuid()
    while pending:
        prefix, entries = pending.pop()
        for entry in entries:
            path = prefix + entry.name
            if entry.name in ALWAYS_HIDDEN or path in unwanted:
                found.left_out.append(path)
            elif entry.is_dir(follow_symlinks=False):
                pending.append((f"{path}/", _enter(entry, path, top.st_dev, found)))
            elif entry.is_file(follow_symlinks=False) or entry.is_symlink():
                found.files_and_links.append(path)
            else:
                found.left_out.append(path)
    return found


def copy_frames(found: Survey) -> Iterator[Frame]:
    """Raises `WorkspaceError`."""
    for path, info in found.folders.items():
        yield _entry(path, info.st_mode, info.st_mtime_ns)
    for path in found.files_and_links:
        try:
            yield from _copy(f"{found.root}/{path}", path)
        except FileNotFoundError:
            continue
        except PermissionError:
            # The child fares as the operator does.
            yield _entry(path, stat.S_IFREG)
        except OSError as error:
            raise WorkspaceError(f"cannot copy {found.root}/{path}: {error.strerror}") from None


def laid_frames(files: Mapping[str, bytes]) -> Iterator[Frame]:
    for number, content in enumerate(files.values()):
        for start in range(0, len(content), CHUNK):
            yield Kind.LAID, number, content[start : start + CHUNK]


def _enter(entry: os.DirEntry[str], path: str, device: int, found: Survey) -> list[os.DirEntry[str]]:
    try:
        info = entry.stat(follow_symlinks=False)
        entries = list(os.scandir(entry.path))
    except (FileNotFoundError, PermissionError):
        found.left_out.append(path)
        return []
    except OSError as error:
        raise WorkspaceError(f"cannot read {entry.path}: {error.strerror}") from None
    found.folders[path] = info
    found.suits_overlay &= info.st_dev == device and info.st_uid == os.getuid()
    return entries


def _copy(source: str, path: str) -> Iterator[Frame]:
    info = os.lstat(source)
    if stat.S_ISLNK(info.st_mode):
        yield _entry(path, info.st_mode, info.st_mtime_ns, os.fsencode(os.readlink(source)))
    elif stat.S_ISREG(info.st_mode):
        with open(os.open(source, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", buffering=0) as file:
            yield _entry(path, info.st_mode, info.st_mtime_ns, file.read(CHUNK))
            while chunk := file.read(CHUNK):
                yield Kind.CONTENT, 0, chunk


def _entry(path: str, mode: int, modified_ns: int = 0, rest: bytes = b"") -> Frame:
    return Kind.ENTRY, 0, ENTRY_HEADER.pack(mode, modified_ns) + os.fsencode(path) + b"\0" + rest


def _size(path: str) -> int:
    try:
        return os.lstat(path).st_size
    except OSError:
        return 0
