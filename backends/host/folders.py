"""Where nyx-orch keeps things on the host, and how it gets rid of them."""

import atexit
import fcntl
import os
import stat
import tempfile
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from nyx_orch.backends.errors import WorkspaceError

_PREFIX = "nyx-orch-run-"
OWNER_LOCK = "owner.lock"

_making = threading.Lock()
_temporary: Path | None = None


def temporary_folder() -> Path:
    """This process's private folder. It goes at exit, or by `sweep_dead_folders` after a SIGKILL."""
    global _temporary
    with _making:
        if _temporary is None:
            # The lock is never closed: the kernel drops it when this process dies, however it dies.
            _temporary, _ = new_owned_folder(_PREFIX)
            atexit.register(remove_tree, _temporary)
        return _temporary


def new_owned_folder(prefix: str) -> tuple[Path, int]:
    """A private folder, whose owner counts as alive until the descriptor is closed."""
    folder = Path(tempfile.mkdtemp(prefix=prefix)).resolve()
    # It is locked before it gets its name, so that a sweep never finds it free.
    lock = os.open(folder / "new.lock", os.O_CREAT | os.O_RDWR, 0o600)
    fcntl.flock(lock, fcntl.LOCK_EX)
    (folder / "new.lock").rename(folder / OWNER_LOCK)
    return folder, lock


def closed_stand_in(is_folder: bool) -> Path:
    """An empty file or folder that no child may read, to mount over one that it must not see."""
    path = temporary_folder() / ("closed-folder" if is_folder else "closed-file")
    with suppress(FileExistsError):
        if is_folder:
            path.mkdir(0)
        else:
            path.touch(0, exist_ok=False)
    return path


def owner_is_alive(folder: Path) -> bool:
    """Whether the process that made this `temporary_folder` still runs. In doubt, it does."""
    try:
        lock = os.open(folder / OWNER_LOCK, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        return os.path.lexists(folder)
    try:
        fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        return True
    finally:
        os.close(lock)
    return False


def run_folders() -> Iterator[Path]:
    """The `temporary_folder` of each of this user's runs, alive or dead."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(FileNotFoundError):
            info = folder.lstat()
            if stat.S_ISDIR(info.st_mode) and info.st_uid == os.getuid():
                yield folder


def sweep_dead_folders() -> list[Path]:
    """Remove the temporary folders that this user's dead runs left, and name them."""
    swept = [folder for folder in run_folders() if not owner_is_alive(folder)]
    for folder in swept:
        remove_tree(folder)
    return swept


def cache_root() -> Path:
    """Where the cache is, whether or not it exists yet."""
    if chosen := os.environ.get("NYX_ORCH_CACHE_DIR"):
        return Path(chosen).resolve()
    import platformdirs

    return platformdirs.user_cache_path("nyx-orch")


def cache_folder(name: str) -> Path:
    """A part of the cache, ready for writing. With no writable home, it lasts for this run only."""
    folder = cache_root() / name
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        folder = temporary_folder() / "cache" / name
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise WorkspaceError(f"cannot make a cache in {folder}: {error.strerror}") from error
    return folder


def remove_tree(root: Path) -> None:
    """Remove what a child left, mode-000 and very deep folders included. No link is followed."""
    pending = [root]
    emptied = []
    while pending:
        folder = pending.pop()
        # Most are empty.
        with suppress(OSError):
            os.rmdir(folder)
            continue
        with suppress(OSError):
            if not stat.S_ISDIR(folder.lstat().st_mode):
                folder.unlink()
                continue
            emptied.append(folder)
            folder.chmod(0o700)
            pending += _clear_folder(folder, root)
    for folder in reversed(emptied):
        with suppress(OSError):
            folder.rmdir()


def _clear_folder(folder: Path, root: Path) -> list[Path]:
    """Unlink all but the subfolders, and return those."""
    subfolders = []
    for entry in list(os.scandir(folder)):
        with suppress(OSError):
            if not entry.is_dir(follow_symlinks=False):
                os.unlink(entry.path)
            elif len(entry.path) - len(str(root)) < 512:
                subfolders.append(Path(entry.path))
            else:
                # Move it up, before its children's paths outgrow PATH_MAX.
                os.chmod(entry.path, 0o700)
                subfolders.append(Path(entry.path).rename(root / os.urandom(8).hex()))
    return subfolders
