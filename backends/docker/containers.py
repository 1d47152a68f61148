"""The docker backend: each child gets a sealed container of the user's image, with our agent in charge."""

import itertools
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from nyx_orch.backends.agent.child import job_for
from nyx_orch.backends.agent.wire import Frame, order
from nyx_orch.backends.contract import (
    DEFAULT_DISK,
    DEFAULT_MEMORY,
    DEFAULT_PIDS,
    MIB,
    Feature,
    Layout,
    RunOptions,
    Strength,
)
from nyx_orch.backends.docker import ownership, workspace
from nyx_orch.backends.docker.agent.main import HOME, SCRATCH, TMPDIR, VIEW
from nyx_orch.backends.docker.child import NAME, DockerChild
from nyx_orch.backends.docker.engine import (
    CONTAINER_PATH,
    DEFAULT_DEADLINE,
    Engine,
    EngineCancelled,
    EngineError,
    EngineTimeout,
    find_engine,
)
from nyx_orch.backends.docker.images import require_image
from nyx_orch.backends.docker.mounts import bind_flag, grant
from nyx_orch.backends.docker.overlay import Layer, Overlays
from nyx_orch.backends.docker.runtime import MOUNT_POINT, PYTHON, runtime_folder
from nyx_orch.backends.errors import (
    BackendUnavailable,
    ConfigError,
    SandboxError,
    SpawnError,
    StateError,
    WorkspaceError,
)
from nyx_orch.backends.host.folders import temporary_folder
from nyx_orch.backends.host.peers import open_to_strangers

# A copied view is held in memory.
_LARGEST_COPY = 4096 * MIB
_SLOWEST_COPY_PER_SECOND = 10 * MIB
# On top of the child's limits. The runtime needs a few threads until it has started the agent.
_AGENT_MEMORY = 20 * MIB
_AGENT_PIDS = 2
_FEWEST_PIDS = 8


@dataclass(frozen=True)
class _View:
    """A copy of the workspace and the room that it takes, or else an overlay."""

    frames: Iterator[Frame]
    size: int
    layer: Layer | None = None


class DockerBackend:
    name = NAME
    strength = Strength.CONTAINER
    private_network = True
    emulated = False

    def __init__(self, engine: Engine, image: str, allow_install: bool) -> None:
        server = engine.require_server()
        server.require_limits(memory=True)
        self._engine = engine
        self._podman = server.podman
        self._image = require_image(engine, image, allow_install)
        self.isolation = (
            f"a container of {image} on {server}: no network, a read-only root, "
            "no capabilities; it shares the engine's kernel"
        ) + "".join(f"; {what}" for what in open_to_strangers())
        # The child is the operator, so that what it writes under `allow_write` is the operator's.
        self._user = (0, 0) if server.rootless else (os.getuid(), os.getgid())
        self.features = frozenset({Feature.STDIN, Feature.NOT_ROOT} if self._user[0] else {Feature.STDIN})
        # Podman takes no owner for a tmpfs. The container has no other user to keep out.
        self._tmpfs_owner = "mode=1777" if server.podman else "uid={},gid={}".format(*self._user)
        self._flags = [
            *("--network=none", "--ipc=private", "--hostname=sandbox", "--userns=host"),
            "--user={}:{}".format(*self._user),
            bind_flag(runtime_folder(engine, server, allow_install), MOUNT_POINT),
        ]
        self._labels = ownership.labels()
        self._overlays = Overlays(engine, self._image.id, self._flags, self._labels)
        if server.rootless or server.podman or sys.platform != "linux":
            self._overlays.give_up()
        self._changed = threading.Condition()
        self._starting = 0
        self._children: dict[DockerChild, Layer | None] = {}

    def new_layout(self) -> Layout:
        return Layout(view=VIEW, scratch=SCRATCH)

    def start(self, options: RunOptions, layout: Layout) -> DockerChild:
        with self._counted_as_starting():
            try:
                return self._start_on_best_view(options)
            except EngineCancelled:
                raise StateError("the backend was closed") from None
            except EngineError as error:
                raise SpawnError(str(error)) from None

    def close(self) -> None:
        with self._changed:
            self._engine.cancel.set()
            self._changed.wait_for(lambda: not self._starting)
            children = list(self._children)
        for child in children:
            child.kill()
        for child in children:
            child.discard()
        self._overlays.close()

    @contextmanager
    def _counted_as_starting(self) -> Iterator[None]:
        with self._changed:
            if self._engine.cancel.is_set():
                raise StateError("the backend was closed")
            self._starting += 1
        try:
            yield
        finally:
            with self._changed:
                self._starting -= 1
                self._changed.notify_all()

    def _start_on_best_view(self, options: RunOptions) -> DockerChild:
        found = workspace.survey(options)
        # Overlays share one tmpfs, where only the memory limit holds a child's writes back.
        wants_overlay = found.suits_overlay and options.disk is None and not found.is_small()
        layer = self._overlays.make(found, VIEW) if wants_overlay else None
        if layer:
            try:
                return self._start(options, _View(iter(()), 0, layer))
            except (EngineCancelled, EngineTimeout):
                raise
            except EngineError:
                pass
        child = self._start(options, _copied(found))
        if layer:
            # A copy works, so it was the overlay that the engine could not mount.
            self._overlays.give_up()
        return child

    def _start(self, options: RunOptions, view: _View) -> DockerChild:
        grants = grant(options, podman=self._podman)
        laid = sum(workspace.in_pages(len(content)) for content in (*options.files.values(), options.stdin))
        # Laid files pass through the agent's memory on their way into the view.
        memory = (
            _or(options.memory, DEFAULT_MEMORY) + view.size + 2 * (laid + len(options.stdin)) + _AGENT_MEMORY
        )
        pids = max(_or(options.pids, DEFAULT_PIDS) + _AGENT_PIDS, _FEWEST_PIDS)
        disk = max(_or(options.disk, DEFAULT_DISK), 1)
        # An image's VOLUME would be writable space with no limit, on the engine's disk.
        others = {Path("/", place) for place in ("/tmp", *self._image.volumes)} - grants.mounts.keys()
        sizes = {Path(VIEW).parent: disk + view.size + laid} | dict.fromkeys(others, disk)
        flags = [
            *self._flags,
            *(f"--memory={memory}", f"--memory-swap={memory}", f"--pids-limit={pids}"),
            *(self._tmpfs_flag(place, size) for place, size in sizes.items()),
            *grants.mounts.values(),
            *([view.layer.mount_flag] if view.layer else []),
        ]
        job = job_for(options, self.new_layout(), self._environment())
        setup = {
            "cwd": options.cwd,
            "files": list(options.files),
            "links": dict(options.links),
            "limits": {"memory": memory, "pids": pids},
            "writable": [str(place) for place in sizes],
        }
        child = DockerChild(
            self._engine,
            options,
            image=self._image.id,
            flags=flags,
            labels=self._labels,
            opening=itertools.chain(view.frames, workspace.laid_frames(options.files), [order(job, setup)]),
            refusals=grants.refusals,
            on_gone=self._forget,
        )
        with self._changed:
            self._children[child] = view.layer
        try:
            within = DEFAULT_DEADLINE + view.size / _SLOWEST_COPY_PER_SECOND
            child.container.await_start("starting a container", within)
        except BaseException:
            child.discard()
            raise
        return child

    def _environment(self) -> dict[str, str]:
        ours = {"HOME": HOME, "TMPDIR": TMPDIR, "LANG": "C.UTF-8"}
        return {"PATH": CONTAINER_PATH} | self._image.environment | ours

    def _tmpfs_flag(self, place: Path, size: int) -> str:
        return f"--tmpfs={place}:exec,nosuid,nodev,size={size},{self._tmpfs_owner}"

    def _forget(self, child: DockerChild) -> None:
        with self._changed:
            layer = self._children.pop(child, None)
        if layer:
            self._overlays.remove(layer)


def open_containers(image: str, allow_install: bool) -> DockerBackend:
    try:
        backend = DockerBackend(find_engine(), image, allow_install)
        _prove(backend)
    except (BackendUnavailable, ConfigError):
        raise
    except SandboxError as error:
        raise BackendUnavailable(
            f"the Docker engine cannot run a step: {error}",
            "the engine must see this machine's cache and temporary folders, which a remote one does not",
        ) from None
    return backend


def _prove(backend: DockerBackend) -> None:
    """Granting a new folder shows that the engine's paths are this machine's, not another's."""
    with tempfile.TemporaryDirectory(dir=temporary_folder()) as name:
        folder = Path(name)
        (folder / "mark").touch()
        argv = (*PYTHON, "-I", "-S", "-c", "import os, sys; os.stat(sys.argv[1])", str(folder / "mark"))
        options = RunOptions(argv=argv, workspace=folder, allow_read=(folder,), env={"LD_PRELOAD": ""})
        outcome = backend.start(options, backend.new_layout()).reap()
    if outcome.contained:
        raise SpawnError(
            "; ".join(outcome.refusals) or "a container cannot read a folder that it was granted"
        )


def _copied(found: workspace.Survey) -> _View:
    if (size := found.size()) > _LARGEST_COPY:
        raise WorkspaceError(
            f"the workspace {found.root} holds {size // MIB} MiB, too much to copy into a container: "
            "name a smaller folder, and grant the rest with `allow_read`"
        )
    return _View(workspace.copy_frames(found), size)


def _or(asked: int | None, default: int) -> int:
    return default if asked is None else asked
