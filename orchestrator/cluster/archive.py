"""Files as they travel to a worker: a tar archive, named by the hash of what it holds."""

import gzip
import hashlib
import os
import shutil
import stat
import tarfile
import threading
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from nyx_orch.backends.view.copying import walk
from nyx_orch.orchestrator.cancel import stop_if_cancelled


class BadArchive(Exception):
    pass


def pack(
    base: Path, paths: Sequence[Path], withheld: Iterable[Path], archive: Path, cancel: threading.Event
) -> None:
    """What a view of each path would hold, laid out as beneath `base`."""
    left_out = tuple(f"{path.relative_to(base)}/" for path in withheld)
    with gzip.open(archive, "wb", compresslevel=1) as file, tarfile.open(fileobj=file, mode="w|") as tar:
        for name, info in sorted(dict(_entries(base, paths)).items()):
            stop_if_cancelled(cancel)
            if not f"{name}/".startswith(left_out):
                _add(tar, base, name, info)


def digest_of(archive: Path) -> str:
    """Of names, modes and content. Times and owners do not count."""
    digest = hashlib.sha256()
    with _reading(archive) as tar:
        for member in tar:
            digest.update(
                ascii((member.name, member.type, member.mode, member.linkname, member.size)).encode()
            )
            content = _content(tar, member) if member.isreg() else None
            while content and (block := content.read(1 << 20)):
                digest.update(block)
    return digest.hexdigest()


def unpack(archive: Path, target: Path) -> None:
    """Make `target`. Each entry is new, and lies in a folder made here, so no name or link leads out."""
    target.mkdir()
    folders = {""}
    with _reading(archive) as tar:
        for member in tar:
            parent, _, name = member.name.rpartition("/")
            if parent not in folders or name in ("", ".", "..") or member.name.startswith("/"):
                raise BadArchive(f"{member.name!r} would not lie inside the workspace")
            path = target / member.name
            if member.isdir():
                path.mkdir()
                path.chmod(member.mode & 0o777 | stat.S_IRWXU)
                folders.add(member.name)
            elif member.issym():
                path.symlink_to(member.linkname)
            elif member.isreg():
                with open(path, "xb") as file:
                    shutil.copyfileobj(_content(tar, member), file)
                path.chmod(member.mode & 0o777)
                os.utime(path, (member.mtime, member.mtime))
            else:
                raise BadArchive(f"{member.name!r} is not a file, a folder or a symbolic link")


def _entries(base: Path, paths: Sequence[Path]) -> Iterator[tuple[str, os.stat_result]]:
    for path in filter(os.path.exists, paths):
        relative = path.relative_to(base)
        for leading in (relative, *relative.parents)[:-1]:
            yield str(leading), (base / leading).lstat()
        if path.is_dir():
            prefix = f"{relative}/" if relative.parts else ""
            yield from ((prefix + name, info) for name, info in walk(path))


def _add(tar: tarfile.TarFile, base: Path, name: str, info: os.stat_result) -> None:
    member = tarfile.TarInfo(name)
    member.mode, member.mtime = info.st_mode & 0o777, int(info.st_mtime)
    if stat.S_ISDIR(info.st_mode):
        member.type = tarfile.DIRTYPE
        tar.addfile(member)
    elif stat.S_ISLNK(info.st_mode):
        member.type, member.linkname = tarfile.SYMTYPE, os.readlink(base / name)
        tar.addfile(member)
    elif stat.S_ISREG(info.st_mode):
        try:
            with open(os.open(base / name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                member.size = os.fstat(file.fileno()).st_size
                member.mode |= stat.S_IRUSR
                tar.addfile(member, file)
        except FileNotFoundError:
            pass
        except PermissionError:
            # As in a view, it stays, empty and with no permissions.
            member.mode = 0
            tar.addfile(member)


@contextmanager
def _reading(archive: Path) -> Iterator[tarfile.TarFile]:
    try:
        with gzip.open(archive) as file, tarfile.open(fileobj=file, mode="r|") as tar:
            yield tar
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise BadArchive(f"it is damaged: {error}") from error


def _content(tar: tarfile.TarFile, member: tarfile.TarInfo) -> IO[bytes]:
    content = tar.extractfile(member)
    assert content
    return content
