"""Copy-on-write views of large workspaces: the engine mounts an overlay with the workspace at the bottom.

The upper layers lie in a tmpfs of the engine's, which one idle container, the keeper, holds. In a folder
of the operator's, the kernel would leave files that only root can remove.
"""

import queue
import secrets
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nyx_orch.backends.docker.agent.keeper import LAYERS
from nyx_orch.backends.docker.engine import DEFAULT_DEADLINE, Engine, EngineError
from nyx_orch.backends.docker.link import Link
from nyx_orch.backends.docker.mounts import mount_flag
from nyx_orch.backends.docker.workspace import Survey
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
        self._keeper: Link | None = None
        self._layers_on_engine = ""
        self._answers: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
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

    def remove(self, layer: Layer) -> None:
        layer.lower.unlink(missing_ok=True)
        if self._keeper:
            self._keeper.say(do="remove", layer=layer.name)

    def give_up(self) -> None:
        self._usable = False

    def close(self) -> None:
        with self._lock:
            self._usable = False
            if self._keeper:
                self._keeper.close()

    def _ask(self, name: str, folders: dict[str, int], whiteouts: list[str]) -> bool:
        try:
            keeper = self._keeper or self._start_keeper()
            keeper.say(do="make", layer=name, folders=folders, whiteouts=whiteouts)
            while (answer := self._answers.get(timeout=DEFAULT_DEADLINE))["event"] == "started":
                pass
        except (EngineError, queue.Empty):
            return False
        return answer.get("layer") == name and bool(answer["usable"])

    def _start_keeper(self) -> Link:
        keeper = self._keeper = Link(
            self._engine,
            image=self._image,
            flags=[*self._flags, self._volume_flag(LAYERS, "tmpfs", "nosuid,nodev,mode=1777")],
            labels=self._labels,
            modules=("errors", "host.folders", "docker.agent.keeper"),
            reach_ports=(),
            on_message=self._answers.put,
        )
        keeper.await_start("starting the keeper of views")
        template = (
            f'{{{{range .Mounts}}}}{{{{if eq .Destination "{LAYERS}"}}}}{{{{.Source}}}}{{{{end}}}}{{{{end}}}}'
        )
        found = self._engine.run(
            "finding the keeper's volume", ["inspect", f"--format={template}", keeper.name]
        )
        self._layers_on_engine = found.stdout.decode().strip()
        return keeper

    def _volume_flag(self, target: str, file_system: str, options: str) -> str:
        """A volume with no name, which goes with its container."""
        return mount_flag(
            *("type=volume", f"target={target}", "volume-nocopy", "volume-driver=local"),
            *(
                f"volume-opt={option}"
                for option in (f"type={file_system}", f"device={file_system}", f"o={options}")
            ),
            *(f"volume-label={name}={value}" for name, value in self._labels.items()),
        )
