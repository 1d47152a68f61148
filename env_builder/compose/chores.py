"""Small jobs that need a container of our own. Its image holds a cut-down Python, and nothing else."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from nyx_orch.backends.contract import CapturedFile, Output
from nyx_orch.backends.docker.engine import Engine
from nyx_orch.backends.docker.ownership import label_flags, labels
from nyx_orch.backends.docker.runtime import PYTHON

FIRST_DOOR = 1024

_HAND_BACK = """
import os
def hand_back(folder):
    for entry in os.scandir(folder):
        if entry.is_dir(follow_symlinks=False):
            os.chown(entry.path, owner.st_uid, owner.st_gid)
            os.chmod(entry.path, 0o700)
            yield entry.path
owner, pending = os.stat("/mounts"), ["/mounts"]
while pending:
    pending += hand_back(pending.pop())
"""

_READ = """
import os, stat, sys
try:
    file = os.open("/proc/1/root" + sys.argv[1], os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
except OSError as error:
    sys.exit(error.strerror if isinstance(error, PermissionError) else 0)
if stat.S_ISREG((info := os.fstat(file)).st_mode):
    sys.stdout.buffer.write(b"%d\\n" % info.st_mtime_ns + os.read(file, int(sys.argv[2])))
"""

_FORWARD = """
import _thread, socket, sys
def copy(source, sink):
    try:
        while chunk := source.recv(65536):
            sink.sendall(chunk)
        sink.shutdown(socket.SHUT_WR)
    except OSError:
        pass
def carry(near, address, port):
    far = socket.socket()
    if far.connect_ex((address, port)) == 0:
        _thread.start_new_thread(copy, (far, near))
        copy(near, far)
def serve(listener, address, port):
    while True:
        _thread.start_new_thread(carry, (listener.accept()[0], address, port))
for route in sys.argv[1:]:
    door, address, port = route.split(":")
    _thread.start_new_thread(serve, (socket.create_server(("", int(door))), address, int(port)))
forever = _thread.allocate_lock()
forever.acquire()
forever.acquire()
"""


def hand_back(engine: Engine, helper: str, mounts: Path) -> None:
    """Give the folders that containers made to the owner of `mounts`, who can then remove them."""
    powers = [f"--cap-add={name}" for name in ("CHOWN", "DAC_OVERRIDE", "FOWNER")]
    flags = ["--rm", "--network=none", f"--volume={mounts}:/mounts", *powers, *label_flags(labels())]
    engine.run("removing what containers wrote", _arguments(["run", *flags], helper, _HAND_BACK), 600)


def read_in_memory(engine: Engine, helper: str, container: str, path: str, limit: int) -> CapturedFile | None:
    """A file on a running container's tmpfs, which `docker cp` does not see."""
    powers = ["--cap-add=SYS_PTRACE", "--cap-add=DAC_OVERRIDE"]
    flags = ["--rm", "--network=none", f"--pid=container:{container}", *powers, *label_flags(labels())]
    arguments = _arguments(["run", *flags], helper, _READ, path, str(limit + 1))
    modified, _, data = engine.run(f"reading {path}", arguments).stdout.partition(b"\n")
    # In whole seconds, as `docker cp` gives it for other files.
    seconds = int(modified or 0) // 10**9
    return CapturedFile(Output(data[:limit], len(data) > limit), seconds * 10**9) if modified else None


def open_doors(
    engine: Engine,
    helper: str,
    name: str,
    network: str,
    targets: Mapping[str, tuple[str, int]],
    its_labels: Mapping[str, str],
) -> None:
    """Leave a relay running that publishes each target, an address and port on `network`, on 127.0.0.1.

    An internal network publishes nothing, so the relay has one foot on a network of its own. It
    listens on `FIRST_DOOR` for the first target, and counts up from there.
    """
    doing = "publishing the services"
    routes = [f"{FIRST_DOOR + n}:{address}:{port}" for n, (address, port) in enumerate(targets.values())]
    published = [f"--publish=127.0.0.1::{FIRST_DOOR + n}" for n in range(len(targets))]
    flags = [f"--name={name}", f"--network={name}", "--user=65534:65534", "--sysctl=net.ipv4.ip_forward=0"]
    engine.run(doing, ["network", "create", *label_flags(its_labels), name])
    create = ["create", *flags, *published, *label_flags(its_labels)]
    engine.run(doing, _arguments(create, helper, _FORWARD, *routes))
    engine.run(doing, ["network", "connect", network, name])
    engine.run(doing, ["start", name])


def _arguments(call: Sequence[str], helper: str, script: str, *values: str) -> list[str]:
    sealed = ("--pull=never", "--log-driver=none", "--read-only", "--cap-drop=ALL")
    python = [*PYTHON[1:], "-I", "-S", "-X", "utf8", "-c", script, *values]
    return [*call, *sealed, "--security-opt=no-new-privileges", f"--entrypoint={PYTHON[0]}", helper, *python]
