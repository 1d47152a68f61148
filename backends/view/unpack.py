"""Unpack the root of a guest or a container. Its links mean what they will mean there, so none leads out."""

import os
import shutil
import tarfile
from pathlib import Path, PurePosixPath
from typing import IO

from nyx_orch.backends.errors import WorkspaceError
from nyx_orch.backends.host.folders import remove_tree

_LEFT_OUT = ("dev/", "proc/", "sys/", "usr/share/doc/", "usr/share/man/", "usr/share/locale/")
_MAX_LINKS = 40


def resolve(root: Path, path: str) -> Path:
    """Where `path` leads if `root` is `/`. No part of the answer is a link."""
    here = root
    pending = path.split("/")
    followed = 0
    while pending:
        part = pending.pop(0)
        if part == "..":
            here = root if here == root else here.parent
        elif (here / part).is_symlink():
            followed += 1
            if followed > _MAX_LINKS:
                raise WorkspaceError(f"the links at {path} go round in a circle")
            target = os.readlink(here / part)
            here = root if target.startswith("/") else here
            pending[:0] = target.split("/")
        else:
            here /= part
    return here


def unpack(stream: IO[bytes], root: Path) -> None:
    """Owners, devices and set-id bits are dropped, and all is made readable."""
    try:
        with tarfile.open(fileobj=stream, mode="r|*") as archive:
            for member in archive:
                name = os.path.normpath(f"/{member.name}").lstrip("/")
                if name and not name.startswith(_LEFT_OUT):
                    _place(archive, member, root, PurePosixPath(name))
    except (tarfile.TarError, EOFError) as error:
        raise WorkspaceError(f"the root is not a whole tar archive: {error}") from error


def make_folder(root: Path, path: str) -> Path:
    folder = resolve(root, path)
    for level in (*reversed(folder.parents), folder):
        if level.is_relative_to(root) and not level.is_dir():
            level.mkdir()
            level.chmod(0o755)
    return folder


def _place(archive: tarfile.TarFile, member: tarfile.TarInfo, root: Path, name: PurePosixPath) -> None:
    if member.isdir():
        make_folder(root, str(name))
        return
    target = make_folder(root, str(name.parent)) / name.name
    if member.issym() and resolve(root, str(name.parent / member.linkname)) == target:
        # A link from /bin to /usr/bin, say, where the two are one folder.
        return
    if os.path.lexists(target):
        remove_tree(target)
    if member.issym():
        target.symlink_to(member.linkname)
    elif member.islnk():
        if (original := resolve(root, member.linkname)).is_file():
            os.link(original, target)
    elif content := archive.extractfile(member):
        with target.open("wb") as file:
            shutil.copyfileobj(content, file)
        target.chmod(0o755 if member.mode & 0o111 else 0o644)
        # Compiled Python is only used while its source keeps its time.
        os.utime(target, (member.mtime, member.mtime))
