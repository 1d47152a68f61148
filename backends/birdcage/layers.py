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
from dataclasses import dataclass
from pathlib import Path

from nyx_orch.backends.birdcage.listing import Listing
from nyx_orch.backends.host.folders import remove_tree
from nyx_orch.backends.view.copying import Entry, copied_mode, copy_entries


@dataclass
class _Patch:
    survey: Listing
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
    def of(self, survey: Listing) -> Iterator[list[str]]:
        with self._lock:
            patch = self._current(survey)
            patch.users += 1
        try:
            yield patch.lower
        finally:
            with self._lock:
                patch.users -= 1
                self._remove_if_unused(patch)

    def _current(self, survey: Listing) -> _Patch:
        old = self._patches.get(survey.workspace)
        if old and old.survey is survey:
            return old
        copies = _needing_copies(survey)
        key = survey.left_out, [(path, info.st_ino, info.st_ctime_ns) for path, info in copies]
        if old and old.key == key:
            old.survey = survey
            return old
        patch = self._patches[survey.workspace] = self._make(survey, copies, key)
        if old:
            self._remove_if_unused(old)
        return patch

    def _make(self, survey: Listing, copies: list[Entry], key: object) -> _Patch:
        workspace = str(survey.workspace.absolute())
        if not copies and not survey.left_out:
            return _Patch(survey, key, None, [workspace])
        folder = Path(tempfile.mkdtemp(prefix="patch-", dir=self._home))
        try:
            if copies is survey.entries:
                copy_entries(survey.workspace, folder, copies)
                return _Patch(survey, key, folder, [str(folder)])
            wanted = _with_parents([*survey.left_out, *(path for path, _ in copies)])
            copy_entries(survey.workspace, folder, [entry for entry in survey.entries if entry[0] in wanted])
            for path in survey.left_out:
                os.mknod(folder / path, stat.S_IFCHR, 0)
        except BaseException:
            remove_tree(folder)
            raise
        return _Patch(survey, key, folder, [str(folder), workspace])

    def _remove_if_unused(self, patch: _Patch) -> None:
        if patch.folder and not patch.users and self._patches.get(patch.survey.workspace) is not patch:
            remove_tree(patch.folder)


def _needing_copies(survey: Listing) -> list[Entry]:
    uid, gid = os.geteuid(), os.getegid()
    fit_modes = {mode for mode in {info.st_mode for _, info in survey.entries} if _is_fit(mode)}
    unfit = [
        (path, info)
        for path, info in survey.entries
        if info.st_uid != uid or info.st_gid != gid or info.st_mode not in fit_modes
    ]
    # The overlay may not be let into another's folder at all.
    if any(stat.S_ISDIR(info.st_mode) and info.st_mode & 0o005 != 0o005 for _, info in unfit):
        return survey.entries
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
