"""The agent that makes and removes the upper layers of overlay views, in a volume of its own."""

import marshal
import os
import stat
from pathlib import Path

from nyx_orch.backends.agent.wire import Kind, greet
from nyx_orch.backends.host.folders import remove_tree

LAYERS = "/.nyx-orch/layers"


def main() -> None:
    wire = greet(0, 1)

    def obey(_: int, payload: bytes) -> None:
        action, name, *contents = marshal.loads(payload)
        if action == "remove":
            remove_tree(Path(LAYERS, name))
            return
        try:
            _make(Path(LAYERS, name), *contents)
        except OSError:
            wire.send(Kind.LAYER_MADE, False)
        else:
            wire.send(Kind.LAYER_MADE, True)

    os.umask(0)
    wire.handlers[Kind.JOB] = obey
    wire.send(Kind.STARTED)
    wire.serve()


def _make(layer: Path, folders: dict[str, int], whiteouts: list[str]) -> None:
    for folder in (layer, layer / "work", layer / "upper"):
        folder.mkdir(0o700)
    for path, mode in folders.items():
        (layer / "upper" / path).mkdir(stat.S_IMODE(mode) | stat.S_IRWXU)
    for path in whiteouts:
        # This is how overlayfs marks a name as removed.
        os.mknod(layer / "upper" / path, stat.S_IFCHR, os.makedev(0, 0))
