"""The docker backend: each child gets a sealed container of the user's image, with our agent in charge."""

import itertools
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

from nyx_orch.backends.agent import STEP_MODULES
from nyx_orch.backends.agent.child import AgentChild, Children, job_for, reach_ports
from nyx_orch.backends.agent.link import STOPPED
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
from nyx_orch.backends.docker.agent_container import AgentContainer
from nyx_orch.backends.docker.engine import (
    CONTAINER_PATH,
    DEFAULT_DEADLINE,
    Engine,
    EngineCancelled,
    EngineError,
    EngineTimeout,
    find_engine,
    on_this_host,
)
from nyx_orch.backends.docker.images import require_image
from nyx_orch.backends.docker.mounts import bind_flag, grant
from nyx_orch.backends.docker.overlay import Layer, Overlays
from nyx_orch.backends.docker.runtime import MOUNT_POINT, PYTHON, runtime_folder
from nyx_orch.backends.errors import (
    BackendUnavailable,
    ConfigError,
    SandboxError,
    SandboxIOError,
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


class DockerChild(AgentChild):
    """`on_gone` is called once its container has been removed."""

    def __init__(
        self,
        options: RunOptions,
        contain: Callable[..., AgentContainer],
        refusals: Sequence[str],
        on_gone: Callable[[], None],
    ) -> None:
        super().__init__(DockerBackend.name, options)
        self._refusals += refusals
        self._on_gone = on_gone
        self.container = contain(handlers=self._handlers, reach_ports=reach_ports(options))
        self._link = self.container.link

    @cached_property
    def pid(self) -> int | None:
        with suppress(EngineError, ValueError):
            arguments = ["inspect", "--format={{.State.Pid}} {{.Id}}", self.container.name]
            pid, container_id = self.container.engine.ask("looking at a container", *arguments).split()
            return on_this_host(int(pid), container_id)
        return None

    def discard(self) -> None:
        self._discarded = True
        self.container.close()
        self._on_gone()

    def _lost(self) -> SandboxIOError:
        self.container.close()
        guess = "was stopped from outside, or ran out of memory"
        cause = self.container.last_words or f"it {guess if self._link.lost == STOPPED else self._link.lost}"
        return SandboxIOError(f"lost contact with the step's container: {cause}")


class DockerBackend:
    name = "docker"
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
        self._children = Children[DockerChild]()

    def new_layout(self) -> Layout:
        return Layout(view=VIEW, scratch=SCRATCH)

    def start(self, options: RunOptions, layout: Layout) -> DockerChild:
        try:
            return self._start_on_best_view(options)
        except EngineError as error:
            if self._engine.cancel.is_set():
                raise StateError("the backend was closed") from None
            raise SpawnError(str(error)) from None

    def close(self) -> None:
        self._engine.cancel.set()
        children = self._children.close()
        for child in children:
            child.kill()
        for child in children:
            child.discard()
        self._overlays.close()

    def _start_on_best_view(self, options: RunOptions) -> DockerChild:
        found = workspace.survey(options)
        # Overlays share one tmpfs, where only the memory limit holds a child's writes back.
        wants_overlay = found.suits_overlay and options.disk is None and not found.is_small()
        layer = self._overlays.make(found, VIEW) if wants_overlay else None
        if layer:
            try:
                return self._start(options, iter(()), 0, layer)
            except (EngineCancelled, EngineTimeout):
                raise
            except EngineError:
                pass
        if (size := found.size()) > _LARGEST_COPY:
            raise WorkspaceError(
                f"the workspace {found.root} holds {size // MIB} MiB, too much to copy into a container: "
                "name a smaller folder, and grant the rest with `allow_read`"
            )
        child = self._start(options, workspace.copy_frames(found), size, None)
        if layer:
            # A copy works, so it was the overlay that the engine could not mount.
            self._overlays.give_up()
        return child

    def _start(
        self, options: RunOptions, copy: Iterator[Frame], size: int, layer: Layer | None
    ) -> DockerChild:
        """The view is a copy of the workspace, which takes `size` bytes, or else an overlay."""
        grants = grant(options, podman=self._podman)
        laid = sum(workspace.in_pages(len(content)) for content in (*options.files.values(), options.stdin))
        # Laid files pass through the agent's memory on their way into the view.
        memory = _or(options.memory, DEFAULT_MEMORY) + size + 2 * (laid + len(options.stdin)) + _AGENT_MEMORY
        pids = max(_or(options.pids, DEFAULT_PIDS) + _AGENT_PIDS, _FEWEST_PIDS)
        disk = max(_or(options.disk, DEFAULT_DISK), 1)
        # An image's VOLUME would be writable space with no limit, on the engine's disk.
        others = {Path("/", place) for place in ("/tmp", *self._image.volumes)} - grants.mounts.keys()
        sizes = {Path(VIEW).parent: disk + size + laid} | dict.fromkeys(others, disk)
        flags = [
            *self._flags,
            *(f"--memory={memory}", f"--memory-swap={memory}", f"--pids-limit={pids}"),
            *(
                f"--tmpfs={place}:exec,nosuid,nodev,size={room},{self._tmpfs_owner}"
                for place, room in sizes.items()
            ),
            *grants.mounts.values(),
            *([layer.mount_flag] if layer else []),
        ]
        ours = {"HOME": HOME, "TMPDIR": TMPDIR, "LANG": "C.UTF-8"}
        job = job_for(options, self.new_layout(), {"PATH": CONTAINER_PATH} | self._image.environment | ours)
        setup = {
            "cwd": options.cwd,
            "files": list(options.files),
            "links": dict(options.links),
            "limits": {"memory": memory, "pids": pids},
            "writable": [str(place) for place in sizes],
        }
        contain = partial(
            AgentContainer,
            self._engine,
            "step",
            image=self._image.id,
            flags=flags,
            labels=self._labels,
            modules=(*STEP_MODULES, "docker.agent.unpack", "docker.agent.main"),
            opening=itertools.chain(copy, workspace.laid_frames(options.files), [order(job, setup)]),
        )
        on_gone = partial(self._overlays.remove, layer)
        child = self._children.add(lambda: DockerChild(options, contain, grants.refusals, on_gone))
        try:
            within = DEFAULT_DEADLINE + size / _SLOWEST_COPY_PER_SECOND
            child.container.await_start("starting a container", within)
        except BaseException:
            child.discard()
            raise
        return child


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


def _or(asked: int | None, default: int) -> int:
    return default if asked is None else asked
