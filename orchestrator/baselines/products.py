"""Keep what an earlier build left in a workspace from passing for the work of this one.

make and cargo go by modification time. So a build starts from a copy in which whatever may have been
made is older than every source, and a baseline's edits are newer than all.
"""

import os
import stat
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from nyx_orch.backends.host.folders import remove_tree
from nyx_orch.backends.view.copying import copy_entries, walk
from nyx_orch.orchestrator.baselines.history.repository import Repository
from nyx_orch.orchestrator.git import HistoryError
from nyx_orch.orchestrator.private_files import work_tree

# Ignored, yet not made from the project's own source.
_DEPENDENCIES = frozenset({"node_modules", "bower_components", "vendor", "site-packages", "__pypackages__"})
_NO_BUILD_OUTPUT = {*_DEPENDENCIES, "__pycache__", ".DS_Store", ".idea", ".vscode"}

# In seconds: early in 1990, since a zip file cannot be dated much earlier.
_COMPILED, _GENERATED, _OLDEST_SOURCE = 640_000_000, 640_100_000, 640_200_000
# ELF, Mach-O, and a universal binary or Java class.
_PROGRAMS = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
_OTHER_COMPILED = (b"!<ar", b"!<th", b"\0asm", b"BC\xc0\xde", b"gpch", b"CPCH")


def ignored_in(workspace: Path) -> tuple[str, ...]:
    """The relative paths beneath it that git ignores. A folder stands for all in it."""
    if root := work_tree(workspace):
        with suppress(HistoryError, OSError):
            paths = (root / name for name in Repository(root).ignored(str(workspace.relative_to(root))))
            return tuple(str(path.relative_to(workspace)) for path in paths if workspace in path.parents)
    return ()


def may_be_built(path: Path) -> bool:
    """Whether this ignored path may have been made from the source."""
    is_cache = path.name.startswith(".") and os.path.exists(path / "CACHEDIR.TAG")
    is_environment = path.name.startswith(".env") or os.path.exists(path / "pyvenv.cfg")
    return not (path.name in _NO_BUILD_OUTPUT or is_cache or is_environment)


def copy_for_build(trees: Mapping[Path, Path], target: Path, ignored: Collection[str]) -> None:
    """`trees` says which folder is copied to each relative path, the outermost first."""
    newest = time.time() - 2
    for part, tree in trees.items():
        if os.path.realpath((place := target / part).parent) != str(place.parent):
            continue
        remove_tree(place)
        entries = list(walk(tree))
        caches = _build_folders({path for path, _ in entries})
        entries = [entry for entry in entries if not f"{entry[0]}/".startswith(caches)]
        copy_entries(tree, place, entries)
        for path, info in entries:
            if not stat.S_ISREG(info.st_mode):
                continue
            when, inner = min(max(info.st_mtime, _OLDEST_SOURCE), newest), part / path
            if _DEPENDENCIES.isdisjoint(inner.parts):
                if path.endswith(".jar") or _start_of(place / path) in (*_PROGRAMS, *_OTHER_COMPILED):
                    when = _COMPILED
                elif any(str(each) in ignored for each in (inner, *inner.parents)):
                    when = _GENERATED
            if when != info.st_mtime:
                with suppress(FileNotFoundError):
                    os.utime(place / path, (when, when))


def disarm_old_programs(view: Path) -> frozenset[str]:
    """Take the right to run from each program that the build left as it found it, and name those."""
    old = set()
    for path, info in walk(view):
        is_untouched = stat.S_ISREG(info.st_mode) and info.st_mtime == _COMPILED
        if is_untouched and info.st_mode & 0o111 and _start_of(view / path) in _PROGRAMS:
            os.chmod(view / path, info.st_mode & 0o666)
            old.add(path)
    return frozenset(old)


def _build_folders(paths: set[str]) -> tuple[str, ...]:
    """What cargo, CMake and their like keep for themselves. It is large, and knows its old place."""
    found = []
    for path in paths:
        folder, name = path[: path.rfind("/") + 1], os.path.basename(path)
        if not _DEPENDENCIES.isdisjoint(folder.split("/")):
            continue
        if name == "CMakeCache.txt":
            found += [f"{path}/", f"{folder}CMakeFiles/"]
        elif name == "CACHEDIR.TAG" and folder and f"{folder}pyvenv.cfg" not in paths:
            found.append(folder)
    return tuple(found)


def _start_of(file: Path) -> bytes:
    with suppress(OSError), file.open("rb") as opened:
        return opened.read(4)
    return b""
