"""Write files in a checkout whose contents may have come from anyone."""

import errno
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path


def refuse_links(path: Path) -> None:
    """Raise if `path` leads through a link beneath the current folder: a pull request can plant those."""
    here = Path.cwd()
    if here == here.parent:
        return
    reached = Path(path.anchor) if path.is_absolute() else here
    for part in path.parts:
        step = reached / part
        if reached.is_relative_to(here) and step.is_symlink():
            raise OSError(errno.ELOOP, f"{step.relative_to(here)} is a symbolic link, which is not followed")
        reached = Path(os.path.realpath(step))


def write_whole(path: Path, chunks: Callable[[], Iterable[bytes]], draft: Path) -> None:
    """Write `draft`, then give it the name `path`, so that nobody reads half a file."""
    with open(draft, "xb") as file:
        try:
            file.writelines(chunks())
            file.flush()
            draft.replace(path)
        finally:
            with suppress(OSError):
                draft.unlink()
