"""Who owns a stack, and how it goes: when its run ends, after its run was killed, or on request.

Each stack has a private folder, which its containers, networks and volumes name as their owner. The
folder holds a lock for as long as the run lives. A stack is *kept* by taking the lock file away: a
folder with none never counts as dead.
"""

import fcntl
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
from nyx_orch.backends.host.folders import OWNER_LOCK, owner_is_alive, remove_tree, temporary_folder
from nyx_orch.env_builder.compose.engine import helper_containers

_PREFIX = "nyx-orch-env-"
# Not `ownership.OWNER`: a kept stack goes on using the images of a run that has ended.
_BUILDER = "nyx-orch.builder"
_RUN = "nyx-orch.run"


class Home:
    """The folder of a new stack."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()
        # It is locked before it gets its name, so that a sweep never finds it free.
        self._lock = open(self.folder / "new.lock", "w")  # noqa: SIM115 - until `release`
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        (self.folder / "new.lock").rename(self.folder / OWNER_LOCK)
        mounts_of(self.folder).mkdir()

    def keep(self) -> None:
        (self.folder / OWNER_LOCK).unlink()
        self.release()

    def release(self) -> None:
        """From here on, whatever is left is a dead run's."""
        self._lock.close()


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
        helper_containers.hand_back(
            engine, runtime_image(engine, engine.require_server(), allow_install=False), mounts
        )
        remove_tree(mounts)
    if not os.path.lexists(mounts):
        remove_tree(folder)


def remove_built(engine: Engine, run: str, tags: Sequence[str]) -> None:
    """Remove this run's images, and the nameless ones of its earlier stages and unfinished builds."""
    _remove_images(engine, tags)
    if nameless := _nameless_images(engine, f"{_RUN}={run}"):
        _remove_images(engine, nameless)


def _nameless_images(engine: Engine, label: str) -> list[str]:
    arguments = ["image", "ls", "--quiet", "--filter=dangling=true", f"--filter=label={label}"]
    return engine.run("listing images", arguments).stdout.decode().split()


def _remove_images(engine: Engine, names: Sequence[str]) -> None:
    """Not by force, so an image stays for as long as a kept stack uses it."""
    with suppress(EngineError):
        engine.run("removing images", ["image", "rm", "--", *names])


def folders(engine: Engine | None = None) -> Iterator[Path]:
    """Those of this user's stacks. The engine also knows the ones that were made under another TMPDIR."""
    found = {folder.resolve() for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/")}
    if engine:
        owner = f'--format={{{{.Label "{ownership.OWNER}"}}}}'
        this_host = f"--filter=label={ownership.HOST}={ownership.labels()[ownership.HOST]}"
        listed = engine.run("listing networks", ["network", "ls", owner, this_host]).stdout
        found |= {Path(os.fsdecode(line)) for line in listed.splitlines()}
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
        arguments = ["image", "ls", "--format={{.Repository}}:{{.Tag}}", f"--filter=label={_BUILDER}"]
        tags = engine.run("listing images", arguments).stdout.decode().split()
        # An image that a user built from one of ours inherits the label, but not the name.
        return [tag for tag in tags if tag.startswith("nyx-orch-build/")] + _nameless_images(engine, _BUILDER)

    dead = []
    for tag in listed():
        # Its own run may be removing it.
        with suppress(EngineError):
            arguments = ["image", "inspect", f'--format={{{{index .Config.Labels "{_BUILDER}"}}}}', tag]
            builder = os.fsdecode(engine.run("inspecting an image", arguments).stdout.rstrip(b"\n"))
            if builder.startswith(_this_user()) and not owner_is_alive(
                Path(builder.removeprefix(_this_user()))
            ):
                dead.append(tag)
    if not dead:
        return []
    _remove_images(engine, dead)
    return [f"image {tag}" for tag in sorted(set(dead) - set(listed()))]


def _this_user() -> str:
    labels = ownership.labels()
    return f"{labels[ownership.HOST]}:{labels[ownership.USER]}:"
