"""The lower layers of an overlay view: the workspace itself, under a patch where it needs one.

A patch holds a whiteout for each hidden name, and a copy of each file that the child could not
otherwise change: in a user namespace, overlayfs cannot copy up a file of another user or group.
"""

import os
import stat
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct

from nyx_orch.backends.birdcage.staging.listing import Listing
from nyx_orch.backends.host.folders import remove_tree
from nyx_orch.backends.view.copying import Entry, copied_mode, copy_entries


class _Patch(Struct):
    listing: Listing
    # Two listings with the same key need the same patch.
    key: object
    folder: Path | None
    lower: list[str]
    users: int = 0


class Layers:
    def __init__(self, home: Path) -> None:
        self._home = home
        self._patches: dict[Path, _Patch] = {}
        self._lock = threading.Lock()

    @contextmanager
    def of(self, listing: Listing) -> Iterator[list[str]]:
        with self._lock:
            patch = self._current(listing)
            patch.users += 1
        try:
            yield patch.lower
        finally:
            with self._lock:
                patch.users -= 1
                self._remove_if_unused(patch)

    def _current(self, listing: Listing) -> _Patch:
        old = self._patches.get(listing.workspace)
        if old and old.listing is listing:
            return old
        copies = _needing_copies(listing)
        key = listing.left_out, [(path, info.st_ino, info.st_ctime_ns) for path, info in copies]
        if old and old.key == key:
            old.listing = listing
            return old
        patch = self._patches[listing.workspace] = self._make(listing, copies, key)
        if old:
            self._remove_if_unused(old)
        return patch

    def _make(self, listing: Listing, copies: list[Entry], key: object) -> _Patch:
        workspace = str(listing.workspace.absolute())
        if not copies and not listing.left_out:
            return _Patch(listing, key, None, [workspace])
        folder = Path(tempfile.mkdtemp(prefix="patch-", dir=self._home))
        try:
            if copies is listing.entries:
                copy_entries(listing.workspace, folder, copies)
                return _Patch(listing, key, folder, [str(folder)])
            wanted = _with_parents([*listing.left_out, *(path for path, _ in copies)])
            copy_entries(
                listing.workspace, folder, [entry for entry in listing.entries if entry[0] in wanted]
            )
            for path in listing.left_out:
                os.mknod(folder / path, stat.S_IFCHR, 0)
        except BaseException:
            remove_tree(folder)
            raise
        return _Patch(listing, key, folder, [str(folder), workspace])

    def _remove_if_unused(self, patch: _Patch) -> None:
        if patch.folder and not patch.users and self._patches.get(patch.listing.workspace) is not patch:
            remove_tree(patch.folder)


def _needing_copies(listing: Listing) -> list[Entry]:
    uid, gid = os.geteuid(), os.getegid()
    fit_modes = {mode for mode in {info.st_mode for _, info in listing.entries} if _is_fit(mode)}
    unfit = [
        (path, info)
        for path, info in listing.entries
        if info.st_uid != uid or info.st_gid != gid or info.st_mode not in fit_modes
    ]
    # The overlay may not be let into another's folder at all.
    if any(stat.S_ISDIR(info.st_mode) and info.st_mode & 0o005 != 0o005 for _, info in unfit):
        return listing.entries
    return unfit


def _is_fit(mode: int) -> bool:
    return copied_mode(mode) == mode & 0o777


def _with_parents(paths: list[str]) -> set[str]:
    found: set[str] = set()
    for path in paths:
        while path and path not in found:
            found.add(path)
            path = path.rpartition("/")[0]
    return found
