"""What the operator has granted. Specs arrive in pull requests, so they can ask but never grant."""

import os
import pwd
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Literal

from nyx_orch.backends.contract import MIB

# Why a spec names a path: to have it read or copied, to run it, or to let the sandbox at it by that name.
PathUse = Literal["content", "program", "grant"]


@dataclass(frozen=True, kw_only=True)
class Permissions:
    """All paths have their links resolved."""

    current_folder: Path
    paths: tuple[Path, ...] = ()
    writable: tuple[Path, ...] = ()
    loopback_ports: tuple[int, ...] = ()
    install: bool = False
    host_access: bool = False
    open_network: bool = False
    # The operator's variables that every sandbox gets.
    env: Mapping[str, str] = field(default_factory=dict)
    max_timeout: float = 3600.0
    max_memory: int = 16 * 1024 * MIB

    def locate(self, folder: Path, text: str, use: PathUse) -> Path:
        """What a spec in this folder means by the text. Nothing is resolved or permitted yet."""
        return folder / os.path.expanduser(text)

    def may_read(self, path: Path, spec_folder: Path) -> bool:
        roots = (*_implied_roots(self.current_folder, spec_folder), *self.paths, *self.writable)
        return _within(path, roots)

    def may_write(self, path: Path) -> bool:
        return _within(path, self.writable)


@cache
def work_tree(folder: Path) -> Path | None:
    """The git work tree that holds this folder."""
    if os.path.exists(folder / ".git"):
        return folder
    return None if folder == folder.parent else work_tree(folder.parent)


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
