"""Views without an overlay. A big copy is kept, and only what a run changed is put right.

A change shows in a file's ctime, which no child can set.
"""

import itertools
import os
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec import Struct

from nyx_orch.backends.birdcage.staging.listing import Listing
from nyx_orch.backends.host.folders import remove_tree
from nyx_orch.backends.view.copying import copy_entries, walk

_MAX_IDLE = 8
# Files are stamped by a clock that ticks at least this often.
_CLOCK_TICK = 0.011

_Stamp = tuple[int, int]


class _SpareCopy(Struct):
    workspace: Path
    folder: Path
    # For each path: the stamp of its source when it was copied, and its own just afterwards.
    stamps: dict[str, tuple[_Stamp, _Stamp]] = {}


class Copies:
    def __init__(self, home: Path) -> None:
        self._home = home
        self._numbers = itertools.count()
        self._idle: list[_SpareCopy] = []
        self._lock = threading.Lock()
        self._can_reuse = _shows_every_change(home)

    @contextmanager
    def at(self, view: Path, listing: Listing) -> Iterator[None]:
        """The caller removes whatever is at `view` afterwards."""
        if listing.is_small or not self._can_reuse:
            # A small one has only just been listed.
            entries = listing.entries if listing.is_small else list(walk(listing.workspace))
            copy_entries(listing.workspace, view, entries)
            if not listing.is_small:
                # Or the last files copied would count as written by the child.
                time.sleep(_CLOCK_TICK)
            yield
            return
        copy = self._take(listing.workspace)
        with suppress(FileNotFoundError):
            copy.folder.rename(view)
        _restore(copy, view, listing)
        try:
            yield
        finally:
            self._keep(copy, view)

    def _take(self, workspace: Path) -> _SpareCopy:
        with self._lock:
            for index, copy in enumerate(self._idle):
                if copy.workspace == workspace:
                    return self._idle.pop(index)
            return _SpareCopy(workspace, self._home / f"copy-{next(self._numbers)}")

    def _keep(self, copy: _SpareCopy, view: Path) -> None:
        with suppress(OSError):
            view.chmod(0o755)
            view.rename(copy.folder)
            with self._lock:
                self._idle.append(copy)
                surplus, self._idle = self._idle[:-_MAX_IDLE], self._idle[-_MAX_IDLE:]
            for old in surplus:
                remove_tree(old.folder)


def _restore(copy: _SpareCopy, view: Path, listing: Listing) -> None:
    sources = {path: _stamp(info) for path, info in listing.entries}
    expected = {path: own for path, (source, own) in copy.stamps.items() if sources.get(path) == source}
    intact = _remove_changed(view, expected) if copy.stamps else set()
    # Folders are gone over again in any case, for their times.
    redone = [
        (path, info) for path, info in listing.entries if path not in intact or stat.S_ISDIR(info.st_mode)
    ]
    copy_entries(listing.workspace, view, redone)
    for path, _ in redone:
        with suppress(FileNotFoundError):
            copy.stamps[path] = sources[path], _stamp(os.lstat(f"{view}/{path}"))
    if len(intact) < len(sources):
        time.sleep(_CLOCK_TICK)


def _remove_changed(view: Path, expected: dict[str, _Stamp]) -> set[str]:
    """Returns the paths that remain."""
    intact = set()
    foreign: list[str] = []
    for path, info in walk(view, foreign):
        if expected.get(path) == _stamp(info):
            intact.add(path)
        else:
            remove_tree(view / path)
    for path in foreign:
        remove_tree(view / path)
    return intact


def _stamp(info: os.stat_result) -> _Stamp:
    """A folder's ctime moves with its entries, which are checked one by one."""
    return info.st_ino, -info.st_mode if stat.S_ISDIR(info.st_mode) else info.st_ctime_ns


def _shows_every_change(folder: Path) -> bool:
    """Some filesystems stamp whole seconds only, and tmpfs misses a write through a mapping."""
    info = folder.stat()
    device = f" {os.major(info.st_dev)}:{os.minor(info.st_dev)} ".encode()
    mounts = Path("/proc/self/mountinfo").read_bytes().splitlines()
    in_memory = any(device in line and b" - tmpfs " in line for line in mounts)
    return info.st_ctime_ns % 1_000_000_000 != 0 and not in_memory
