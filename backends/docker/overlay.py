"""Copy-on-write views of large workspaces: the engine mounts an overlay with the workspace at the bottom.

The upper layers lie in a tmpfs of the engine's, which one idle container holds. In a folder
of the operator's, the kernel would leave files that only root can remove.
"""

import secrets
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from nyx_orch.backends.agent.wire import Kind, order
from nyx_orch.backends.docker.agent.layers import LAYERS
from nyx_orch.backends.docker.agent_container import AgentContainer
from nyx_orch.backends.docker.engine import DEFAULT_DEADLINE, Engine
from nyx_orch.backends.docker.mounts import mount_flag
from nyx_orch.backends.docker.workspace import Survey
from nyx_orch.backends.errors import SandboxError
from nyx_orch.backends.host.folders import temporary_folder


@dataclass(frozen=True)
class Layer:
    name: str
    # A link to the workspace, whose own name may hold what the mount's options cannot.
    lower: Path
    mount_flag: str


class Overlays:
    """`flags` are those that any container of the agent needs. Safe to share between threads."""

    def __init__(self, engine: Engine, image: str, flags: Sequence[str], labels: Mapping[str, str]) -> None:
        self._engine, self._image, self._flags, self._labels = engine, image, flags, labels
        self._lock = threading.Lock()
        self._holder: AgentContainer | None = None
        self._layers_on_engine = ""
        self._made: bool | None = None
        self._usable = not set(str(temporary_folder())) & set(',:\\"')

    def make(self, found: Survey, target: str) -> Layer | None:
        """None if this engine cannot."""
        name = f"layer-{secrets.token_hex(8)}"
        folders = found.modes_above_left_out()
        with self._lock:
            self._usable = self._usable and self._ask(name, folders, found.left_out)
            if not self._usable:
                return None
        lower = temporary_folder() / name
        lower.symlink_to(found.root)
        layer = f"{self._layers_on_engine}/{name}"
        # With redirects, a folder of the workspace can be renamed.
        options = f"lowerdir={lower},upperdir={layer}/upper,workdir={layer}/work,redirect_dir=on,index=off"
        return Layer(name, lower, self._volume_flag(target, "overlay", f"nosuid,nodev,{options}"))

    def remove(self, layer: Layer | None) -> None:
        if layer and self._holder:
            layer.lower.unlink(missing_ok=True)
            self._holder.link.send(*order("remove", layer.name))

    def give_up(self) -> None:
        self._usable = False

    def close(self) -> None:
        with self._lock:
            self._usable = False
            if self._holder:
                self._holder.close()

    def _ask(self, name: str, folders: dict[str, int], whiteouts: list[str]) -> bool:
        try:
            link = (self._holder or self._start_holder()).link
        except SandboxError:
            return False
        self._made = None
        link.send(*order("make", name, folders, whiteouts))
        link.wait(lambda: self._made is not None, DEFAULT_DEADLINE)
        return bool(self._made)

    def _got_answer(self, made: int, _: bytes) -> None:
        self._made = bool(made)

    def _start_holder(self) -> AgentContainer:
        holder = self._holder = AgentContainer(
            self._engine,
            "layers",
            image=self._image,
            flags=[*self._flags, self._volume_flag(LAYERS, "tmpfs", "nosuid,nodev,mode=1777")],
            labels=self._labels,
            modules=("errors", "host.folders", "agent.wire", "docker.agent.layers"),
            handlers={Kind.LAYER_MADE: self._got_answer},
        )
        holder.await_start("starting the holder of layers")
        source = '--format={{range .Mounts}}{{if eq .Destination "' + LAYERS + '"}}{{.Source}}{{end}}{{end}}'
        self._layers_on_engine = self._engine.ask("finding the layers", "inspect", source, holder.name)
        return holder

    def _volume_flag(self, target: str, file_system: str, options: str) -> str:
        """A volume with no name, which goes with its container."""
        settings = (f"type={file_system}", f"device={file_system}", f"o={options}")
        return mount_flag(
            *("type=volume", f"target={target}", "volume-nocopy", "volume-driver=local"),
            *(f"volume-opt={setting}" for setting in settings),
            *(f"volume-label={name}={value}" for name, value in self._labels.items()),
        )
