"""The agent that makes and removes the upper layers of overlay views, in a volume of its own."""

import json
import os
import stat
from pathlib import Path

from nyx_orch.backends.docker.agent.wire import MESSAGE, Loop, Wire
from nyx_orch.backends.host.folders import remove_tree

LAYERS = "/.nyx-orch/layers"


def main() -> None:
    wire = Wire(Loop(), source=0, sink=1)

    def obey(_: int, payload: bytes) -> None:
        order = json.loads(payload)
        layer = Path(LAYERS, order["layer"])
        if order["do"] == "remove":
            remove_tree(layer)
            return
        try:
            _make(layer, order["folders"], order["whiteouts"])
        except OSError:
            wire.say(event="made", layer=layer.name, usable=False)
        else:
            wire.say(event="made", layer=layer.name, usable=True)

    os.umask(0)
    wire.handlers[MESSAGE] = obey
    wire.say(event="started")
    while wire.is_open:
        wire.loop.turn()


def _make(layer: Path, folders: dict[str, int], whiteouts: list[str]) -> None:
    for folder in (layer, layer / "work", layer / "upper"):
        folder.mkdir(0o700)
    for path, mode in folders.items():
        (layer / "upper" / path).mkdir(stat.S_IMODE(mode) | stat.S_IRWXU)
    for path in whiteouts:
        # This is how overlayfs marks a name as removed.
        os.mknod(layer / "upper" / path, stat.S_IFCHR, os.makedev(0, 0))
