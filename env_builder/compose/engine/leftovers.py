"""Who owns a stack, and how it goes: when its run ends, after its run was killed, or on request.

Each stack has a private folder, which its containers, networks and volumes name as their owner. The
folder holds a lock for as long as the run lives. A stack is *kept* by taking the lock file away: a
folder with none never counts as dead.
"""

import os
import stat
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from nyx_orch.backends.docker import ownership
from nyx_orch.backends.docker.engine import Engine, EngineError
from nyx_orch.backends.docker.runtime import runtime_image
from nyx_orch.backends.errors import SandboxError
from nyx_orch.backends.host.folders import new_owned_folder, owner_is_alive, remove_tree, temporary_folder
from nyx_orch.env_builder.compose.engine import helper_containers

_PREFIX = "nyx-orch-env-"
# Not `ownership.OWNER`: a kept stack goes on using the images of a run that has ended.
_BUILDER = "nyx-orch.builder"
_RUN = "nyx-orch.run"
# Not by force, so an image stays for as long as a kept stack uses it.
_REMOVE_IMAGES = ("image", "rm", "--")


def new_folder() -> tuple[Path, int]:
    """For a new stack, with its lock. Once that is closed, whatever is left is a dead run's."""
    folder, lock = new_owned_folder(_PREFIX)
    mounts_of(folder).mkdir()
    return folder, lock


def mounts_of(folder: Path) -> Path:
    return folder / "mounts"


def image_labels(run: str) -> dict[str, str]:
    """`run` tells the runs of one process apart, as on a cluster's worker."""
    return {_BUILDER: f"{_this_user()}{temporary_folder()}", _RUN: run}


def remove_stack(engine: Engine, folder: Path) -> list[str]:
    """Remove all of it, and name what the engine had. If that fails the folder stays, for the next try."""
    removed = ownership.remove_labelled(engine, ownership.labels(folder))
    remove_folder(engine, folder)
    return removed


def remove_folder(engine: Engine | None, folder: Path) -> None:
    mounts = mounts_of(folder)
    remove_tree(mounts)
    if engine and os.path.lexists(mounts):
        helper = runtime_image(engine, engine.require_server(), allow_install=False)
        helper_containers.hand_back(engine, helper, mounts)
        remove_tree(mounts)
    if not os.path.lexists(mounts):
        remove_tree(folder)


def remove_built(engine: Engine, run: str, tags: Sequence[str]) -> None:
    """Remove this run's images, and the nameless ones of its earlier stages and unfinished builds."""
    engine.tidy(*_REMOVE_IMAGES, *tags)
    if nameless := _nameless_images(engine, f"{_RUN}={run}"):
        engine.tidy(*_REMOVE_IMAGES, *nameless)


def _nameless_images(engine: Engine, label: str) -> list[str]:
    return _images(engine, label, "--quiet", "--filter=dangling=true")


def _images(engine: Engine, label: str, *flags: str) -> list[str]:
    return engine.ask("listing images", "image", "ls", *flags, f"--filter=label={label}").split()


def folders(engine: Engine | None = None) -> Iterator[Path]:
    """Those of this user's stacks. The engine also knows the ones that were made under another TMPDIR."""
    found = {folder.resolve() for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/")}
    if engine:
        owner = f'--format={{{{.Label "{ownership.OWNER}"}}}}'
        this_host = f"--filter=label={ownership.HOST}={ownership.labels()[ownership.HOST]}"
        found |= set(map(Path, engine.ask("listing networks", "network", "ls", owner, this_host).split("\n")))
    for folder in sorted(found):
        with suppress(OSError):
            info = folder.lstat()
            if folder.name.startswith(_PREFIX) and stat.S_ISDIR(info.st_mode) and info.st_uid == os.getuid():
                yield folder


def sweep(engine: Engine | None) -> list[str]:
    """Remove all that this user's dead runs left on the engine, and their stacks' folders."""
    dead = [folder for folder in folders(engine) if not owner_is_alive(folder)]
    removed = ownership.sweep_dead(engine) + sweep_images(engine) if engine else []
    for folder in dead:
        remove_folder(engine, folder)
    return removed + [f"folder {folder}" for folder in dead if not folder.exists()]


def sweep_if_any(engine: Engine) -> None:
    """For the start of a run, so it costs nothing as a rule, and never fails."""
    if not all(map(owner_is_alive, folders())):
        with suppress(SandboxError):
            sweep(engine)


def sweep_images(engine: Engine) -> list[str]:
    def listed() -> list[str]:
        tags = _images(engine, _BUILDER, "--format={{.Repository}}:{{.Tag}}")
        # An image that a user built from one of ours inherits the label, but not the name.
        return [tag for tag in tags if tag.startswith("nyx-orch-build/")] + _nameless_images(engine, _BUILDER)

    dead, us = [], _this_user()
    for tag in listed():
        # Its own run may be removing it.
        with suppress(EngineError):
            label = f'--format={{{{index .Config.Labels "{_BUILDER}"}}}}'
            other, _, folder = engine.ask("inspecting an image", "image", "inspect", label, tag).partition(us)
            if folder and not other and not owner_is_alive(Path(folder)):
                dead.append(tag)
    if not dead:
        return []
    engine.tidy(*_REMOVE_IMAGES, *dead)
    return [f"image {tag}" for tag in sorted(set(dead) - set(listed()))]


def _this_user() -> str:
    labels = ownership.labels()
    return f"{labels[ownership.HOST]}:{labels[ownership.USER]}:"
