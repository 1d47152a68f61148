"""Find the files of a checkout that hold its owner's secrets: git's own store, and ignored `.env*` files.

All paths are absolute, and the links of their folders are resolved. Names are compared in lower case,
since a filesystem may not tell the cases apart.
"""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from nyx_orch.orchestrator.git import HistoryError, git

# Far fewer than a command line holds.
_PATHS_PER_CALL = 100

_searching = threading.Lock()


@cache
def work_tree(folder: Path) -> Path | None:
    """The git work tree that holds this folder."""
    if os.path.exists(folder / ".git"):
        return folder
    return None if folder == folder.parent else work_tree(folder.parent)


def is_private(path: Path) -> bool:
    return git_store(path) is not None or _is_ignored_env_file(path)


@cache
def git_store(path: Path) -> Path | None:
    """The outermost `.git`, or store under another name, that this path is or lies in."""
    store = None
    for each in (path, *path.parents):
        if each.name.lower() == ".git" or _is_store(each):
            store = each
        # A work tree may lie inside the store that it belongs to.
        elif os.path.exists(each / ".git"):
            break
    return store


def private_beneath(folder: Path) -> tuple[Path, ...]:
    """Every private path beneath a folder. A store stands for all in it, and links are not followed."""
    # Passes begin together, and each would walk the tree before the first had an answer to share.
    with _searching:
        return _search(folder)


@cache
def _search(folder: Path) -> tuple[Path, ...]:
    stores, env_files = [], []
    pending = [str(folder)]
    while pending:
        parent = pending.pop()
        entries = _entries(parent)
        if "HEAD" in entries and _is_store(Path(parent)):
            stores.append(Path(parent))
            continue
        for name, entry in entries.items():
            is_dotted = name[0] == "."
            if is_dotted and name.lower() == ".git":
                stores.append(Path(entry))
            elif entry.is_dir(follow_symlinks=False):
                pending.append(entry.path)
            elif is_dotted and _is_env_file(name, entry.path):
                env_files.append(Path(entry))
    return tuple(sorted((*stores, *_ignored(env_files))))


def forget() -> None:
    """Look at the disk afresh. A process that outlives one run may meet new private files."""
    for cached in (work_tree, git_store, _search, _is_ignored_env_file):
        cached.cache_clear()


def _entries(folder: str) -> dict[str, os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        return {entry.name: entry for entry in entries}
    return {}


def _is_env_file(name: str, path: str | Path) -> bool:
    # A folder of that name is usually a virtual environment.
    return name[:4].lower() == ".env" and os.path.lexists(path) and not os.path.isdir(path)


@cache
def _is_ignored_env_file(path: Path) -> bool:
    return _is_env_file(path.name, path) and any(_ignored([path]))


def _is_store(folder: Path) -> bool:
    """Whether it has the layout of a git store. One that is committed, as test data is, holds no secret."""
    head = folder / "HEAD"
    if not (os.path.isfile(head) and os.path.isdir(folder / "objects") and os.path.isdir(folder / "refs")):
        return False
    root = work_tree(folder)
    return root is None or head not in _listed(root, [head], "--cached")


def _ignored(files: Iterable[Path]) -> Iterator[Path]:
    """Those that lie in a work tree, that git does not track, and that it ignores or ever did."""
    by_root: dict[Path, list[Path]] = {}
    for file in files:
        if root := work_tree(file.parent):
            by_root.setdefault(root, []).append(file)
    for root, asked in by_root.items():
        if untracked := list(set(asked) - _listed(root, asked, "--cached")):
            shown = _listed(root, untracked, "--others", "--exclude-standard")
            yield from (file for file in untracked if file not in shown or _was_ignored(root, file))


def _was_ignored(root: Path, file: Path) -> bool:
    """Whether a `.gitignore` of any commit ignores it, or git cannot say. A pull request can edit today's."""
    try:
        if git(root, "rev-parse", "--is-shallow-repository") != "false\n":
            return True
        for folder in (each for each in file.parents if each.is_relative_to(root)):
            for rules in _versions(root, str((folder / ".gitignore").relative_to(root))):
                # The patterns start from the work tree. Its index is not this folder's, hence `--cached`.
                flags = ("--cached", "--others", "--ignored", "--exclude-from=/dev/stdin")
                name = str(file.relative_to(folder))
                if git(root, f"--work-tree={folder}", "ls-files", *flags, "--", name, given=rules):
                    return True
    except (HistoryError, OSError):
        return True
    return False


def _versions(root: Path, name: str) -> Iterator[bytes]:
    """Each content that a file has had, on any branch."""
    listed = git(root, "rev-list", "--all", "--full-history", "--objects", "--", name)
    for line in listed.split("\n"):
        blob, _, path = line.partition(" ")
        if path == name:
            yield os.fsencode(git(root, "cat-file", "blob", blob))


def _listed(root: Path, files: list[Path], *flags: str) -> set[Path]:
    """Which of these `git ls-files` lists. None if git cannot say, so that they stay private."""
    names = [str(file.relative_to(root)) for file in files]
    listed: set[Path] = set()
    with suppress(HistoryError, OSError):
        for start in range(0, len(names), _PATHS_PER_CALL):
            asked = names[start : start + _PATHS_PER_CALL]
            answer = git(root, f"--work-tree={root}", "ls-files", "-z", *flags, "--", *asked)
            listed.update(root / name for name in answer.split("\0") if name)
    return listed
