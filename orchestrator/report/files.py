"""Write files in folders where a pull request or a spec may have left links.

A path is resolved once, before any spec runs. From then on no link is followed at all.
"""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nyx_orch.orchestrator.permissions import work_tree

# Where it exists, O_PATH opens a folder that may be entered but not listed.
_FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
_MOST_LINKS = 40


def resolved(path: Path, writable: Iterable[Path]) -> Path:
    """The real path. Raises `OSError` at a link in the checkout, or in a folder that specs may write to."""
    here = Path.cwd()
    untrusted = [folder for folder in (here, work_tree(here)) if folder and folder != folder.parent]
    untrusted += writable
    reached, rest, links = here, list(reversed(path.parts)), 0
    while rest:
        step = Path(os.path.normpath(reached / rest.pop()))
        if not os.path.islink(step):
            reached = step
        elif any(map(reached.is_relative_to, untrusted)) or (links := links + 1) > _MOST_LINKS:
            raise _link_error(step.relative_to(here) if step.is_relative_to(here) else step)
        else:
            rest += reversed(step.readlink().parts)
    return reached


@contextmanager
def opened_folder(real: Path, *, create: int | None = None) -> Iterator[int]:
    """A descriptor for a `resolved` folder. With `create`, a missing one is made with that mode."""
    descriptor = os.open("/", _FOLDER)
    try:
        for step in [*reversed(real.parents), real][1:]:
            if os.path.islink(step):
                raise _link_error(step)
            if create is not None and not os.path.lexists(step):
                with suppress(FileExistsError):
                    os.mkdir(step.name, create if step == real else 0o777, dir_fd=descriptor)
            parent, descriptor = descriptor, os.open(step.name, _FOLDER, dir_fd=descriptor)
            os.close(parent)
        yield descriptor
    finally:
        os.close(descriptor)


def write_whole(folder: int, name: str, chunks: Iterable[bytes], draft: str, mode: int | None) -> None:
    """Write `draft`, then rename it, so that nobody reads half a file. With no `mode`, the umask decides."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    with open(os.open(draft, flags, 0o666 if mode is None else 0o600, dir_fd=folder), "wb") as file:
        try:
            with suppress(OSError):
                # A mode means what it did only with the same group and owner.
                old = os.stat(name, dir_fd=folder, follow_symlinks=False)
                os.fchown(file.fileno(), -1, old.st_gid)
                os.fchown(file.fileno(), old.st_uid, -1)
            # Some file systems have no modes.
            with suppress(OSError):
                if mode is not None:
                    os.fchmod(file.fileno(), mode)
            file.writelines(chunks)
            file.flush()
            os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            with suppress(OSError):
                os.unlink(draft, dir_fd=folder)


def _link_error(link: Path) -> OSError:
    return OSError(errno.ELOOP, f"{link} is a symbolic link, which is not followed")


def check_replaceable(path: Path, mark: str) -> None:
    """Raises `FileExistsError` unless there is no such file, or it starts with our mark."""
    if os.path.lexists(path) and (path.is_symlink() or not path.read_bytes().startswith(mark.encode())):
        raise FileExistsError(f"{path} is there already, and nyx-orch did not write it; move it away")


def replace_file(path: Path, data: bytes) -> None:
    mode = path.stat().st_mode & 0o777 if path.exists() else None
    with opened_folder(path.parent) as folder:
        write_whole(folder, path.name, [data], f".{path.name}.{os.getpid()}", mode)
