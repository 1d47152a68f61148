"""The Python on which the agent runs, since a user's image may have none.

It is cut from the host's Python where that can run on the engine, and from a public image elsewhere.
Either way that happens once, and the result is cached.
"""

import hashlib
import io
import os
import platform
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from nyx_orch.backends.docker.engine import Engine, Server, last_words
from nyx_orch.backends.docker.images import inspect_image, require_image
from nyx_orch.backends.docker.ownership import label_flags, labels
from nyx_orch.backends.errors import BackendUnavailable
from nyx_orch.backends.host.folders import cache_folder, remove_tree
from nyx_orch.backends.view.unpack import unpack

# Where containers find it.
MOUNT_POINT = "/.nyx-orch/agent"
PYTHON = (f"{MOUNT_POINT}/ld.so", "--library-path", f"{MOUNT_POINT}/lib", f"{MOUNT_POINT}/bin/python")

SOURCE_VARIABLE = "NYX_ORCH_AGENT_IMAGE"
_SEALED = (
    *("--rm", "--pull=never", "--log-driver=none"),
    *("--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges"),
)
_PUBLIC_SOURCE = "python:3.13-slim"
_GO_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_PACK = Path(__file__).with_name("agent") / "pack.py"


def runtime_folder(engine: Engine, server: Server, allow_install: bool) -> Path:
    """To be mounted at `MOUNT_POINT`."""
    source = os.environ.get(SOURCE_VARIABLE) or (None if _host_python_fits(server) else _PUBLIC_SOURCE)
    origin = source or f"{os.path.realpath(sys.executable)} {sys.version}"
    key = hashlib.sha256(f"{origin} {server.architecture}".encode() + _PACK.read_bytes()).hexdigest()[:16]
    folder = cache_folder("docker-agent") / key
    if not folder.is_dir():
        _unpack(_pack_image(engine, source, allow_install) if source else _pack_host(), folder)
    return folder


def runtime_image(engine: Engine, server: Server, allow_install: bool) -> str:
    """The runtime and nothing else. Unlike a mount, this also works on a remote engine."""
    folder = runtime_folder(engine, server, allow_install)
    name = f"nyx-orch-agent:{folder.name}"
    if not inspect_image(engine, name):
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as archive:
            archive.add(folder, MOUNT_POINT, filter=_public)
        engine.run("making the tunnel's image", ["import", "-", name], stdin=packed.getvalue())
    return name


def python_container(image: str, flags: Sequence[str], labels: Mapping[str, str], script: str) -> list[str]:
    """The arguments that run a script of ours in a sealed container, which has this Python."""
    call = ["run", *_SEALED, *flags, *label_flags(labels), f"--entrypoint={PYTHON[0]}", "--", image]
    return [*call, *PYTHON[1:], "-I", "-S", "-X", "utf8", "-c", script]


def _host_python_fits(server: Server) -> bool:
    machine = platform.machine()
    return sys.platform == "linux" and _GO_ARCHITECTURES.get(machine, machine) == server.architecture


def _pack_host() -> bytes:
    packed = subprocess.run([sys.executable, "-I", "-S", "-X", "utf8", _PACK], capture_output=True)
    if packed.returncode:
        cause = last_words(packed.stderr.decode(errors="replace"), lines=1)
        raise BackendUnavailable(
            f"this Python cannot be copied into containers: {cause}",
            f"set {SOURCE_VARIABLE} to an image with Python 3.11 or later, such as {_PUBLIC_SOURCE}",
        )
    return packed.stdout


def _pack_image(engine: Engine, source: str, allow_install: bool) -> bytes:
    image = require_image(engine, source, allow_install)
    flags = ["--rm", "--interactive", "--network=none", "--log-driver=none", *label_flags(labels())]
    command = ["--entrypoint=python3", image.id, "-I", "-S", "-X", "utf8", "-"]
    return engine.run(
        f"copying Python out of {source}", ["run", *flags, *command], stdin=_PACK.read_bytes()
    ).stdout


def _unpack(packed: bytes, folder: Path) -> None:
    draft = Path(tempfile.mkdtemp(prefix="draft-", dir=folder.parent))
    try:
        unpack(io.BytesIO(packed), draft)
        draft.chmod(0o755)
        # Another run may have got there first.
        with suppress(OSError):
            draft.rename(folder)
    finally:
        remove_tree(draft)


def _public(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    """The same bytes from every run, whoever made the folder and when."""
    entry.uid = entry.gid = entry.mtime = 0
    entry.uname = entry.gname = ""
    return entry
