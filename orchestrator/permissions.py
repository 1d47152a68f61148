"""What the operator has granted. Specs arrive in pull requests, so they can ask but never grant."""

import os
import pwd
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Literal

from nyx_orch.backends.contract import MIB
from nyx_orch.backends.errors import MissingGrant
from nyx_orch.backends.values import Keyed
from nyx_orch.orchestrator.private_files import git_store, is_private, private_beneath, work_tree

__all__ = ["Mention", "PathUse", "Permissions", "may_read_history", "path_grant", "read_refusal", "work_tree"]

# Why a spec names a path: to have it read or copied, to run it, or to let the sandbox at it by that name.
PathUse = Literal["content", "program", "grant"]
# A path as a spec wrote it: the folder that it starts from, its text, and what it is for.
Mention = tuple[Path, str, PathUse]

# The most that a spec may ask for, unless the operator allows more.
MAX_TIMEOUT = 3600.0
MAX_MEMORY = 16 * 1024 * MIB


class Permissions(Keyed, frozen=True, kw_only=True):
    """All paths have their links resolved."""

    current_folder: Path
    paths: tuple[Path, ...] = ()
    writable: tuple[Path, ...] = ()
    loopback_ports: tuple[int, ...] = ()
    install: bool = False
    host_access: bool = False
    open_network: bool = False
    # The operator's variables that every sandbox gets.
    env: Mapping[str, str] = {}
    max_timeout: float = MAX_TIMEOUT
    max_memory: int = MAX_MEMORY
    # On a cluster's worker: where each path of the spec leads there. No folder is then granted unasked.
    places: Mapping[Mention, Path] | None = None
    # For `plan`: each path that `may_read` permits is added to this.
    read_log: list[Path] | None = None

    aside = ("read_log",)

    def locate(self, mention: Mention) -> Path:
        """What a spec means by it. Nothing is resolved or permitted yet."""
        folder, text, _ = mention
        # A worker may come upon a path that the client had no word for, such as a workspace's own Python.
        return (self.places or {}).get(mention) or folder / os.path.expanduser(text)

    def may_read(self, path: Path, spec_folder: Path) -> bool:
        """Only `--allow-path` grants a private file. For those beneath a folder, see `withheld`."""
        may = _within(path, self.paths) or (
            self._is_implied(path, spec_folder) and (not is_private(path) or self._is_named(path))
        )
        if may and self.read_log is not None:
            self.read_log.append(path)
        return may

    def withheld(self, folder: Path, spec_folder: Path) -> tuple[Path, ...]:
        """The paths beneath a folder that a spec may not see, though it may read the folder."""
        if _within(folder, self.paths) or not self._is_implied(folder, spec_folder):
            return ()
        return tuple(path for path in private_beneath(folder) if not self._is_named(path))

    def may_write(self, path: Path) -> bool:
        return _within(path, self.writable)

    def _is_named(self, path: Path) -> bool:
        """Whether `--allow-path` covers it. For a link, the flag holds where the link leads."""
        return _within(path, self.paths) or _within(Path(os.path.realpath(path)), self.paths)

    def _is_implied(self, path: Path, spec_folder: Path) -> bool:
        roots = _implied_roots(self.current_folder, spec_folder) if self.places is None else ()
        return _within(path, (*roots, *self.writable))


def may_read_history(place: Path, may_read: Callable[[Path], bool]) -> bool:
    """Whether git may take commits from this place. The history of a folder goes with the folder."""
    store = git_store(place)
    return (store is not None and may_read(store.parent)) or may_read(place)


def path_grant(path: Path) -> MissingGrant:
    """What to pass so that it may be read: for an ordinary file, its folder."""
    takes_folder = os.path.isfile(path) and not is_private(path)
    return MissingGrant("--allow-path", str(path.parent if takes_folder else path))


def read_refusal(path: Path) -> tuple[str, str, MissingGrant]:
    """The message, the hint and the grant for a path that `may_read` refuses."""
    if git_store(path):
        message = f"{path} is one of git's own files, which may hold a token"
    elif is_private(path):
        message = f"{path} may hold secrets: git ignores it, once did, or cannot say"
    else:
        message = f"{path} is outside what a spec may read"
    return message, f"to permit it, pass {(grant := path_grant(path))}", grant


@cache
def _implied_roots(current_folder: Path, spec_folder: Path) -> tuple[Path, ...]:
    """What a spec may read unasked. Running from the home folder, or above it, must not open all that."""
    candidates = (current_folder, work_tree(spec_folder) or spec_folder, spec_folder)
    return tuple(
        root for root in candidates if root != root.parent and not any(_within(h, (root,)) for h in _homes())
    )


def _homes() -> list[Path]:
    homes = [os.environ.get("HOME", "")]
    # Containers often run under a uid that has no account.
    with suppress(KeyError):
        homes.append(pwd.getpwuid(os.getuid()).pw_dir)
    return [Path(os.path.realpath(home)) for home in homes if home]


def _within(path: Path, roots: tuple[Path, ...]) -> bool:
    parts = path.parts
    return any(parts[: len(root.parts)] == root.parts for root in roots)
