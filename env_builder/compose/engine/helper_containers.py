"""Small jobs that need a container of our own. Its image holds a cut-down Python, and nothing else."""

import json
from pathlib import Path

from nyx_orch.backends.contract import CapturedFile, Output
from nyx_orch.backends.docker.engine import Engine
from nyx_orch.backends.docker.ownership import labels
from nyx_orch.backends.docker.runtime import python_container
from nyx_orch.backends.view import safe_files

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

# It follows the source of `safe_files`, the one reader of evidence files.
_READ = """
import sys
try:
    found = read_evidence(open_root("/proc/1/root/."), sys.argv[1].lstrip("/"), int(sys.argv[2]))
except (Unreadable, OSError) as why:
    sys.stdout.buffer.write(b"unreadable 0\\n" + os.fsencode(str(why)))
else:
    if found:
        sys.stdout.buffer.write(b"%s %d\\n%s" % (b"cut" if found[1] else b"whole", found[2], found[0]))
"""

_LIST_INTERFACES = """
import json, os
def rows(name):
    path = "/proc/net/" + name
    return [line.replace(":", " ").split() for line in open(path)] if os.path.exists(path) else []
addressed = {row[0] for row in rows("route")} | {row[-1] for row in rows("if_inet6")}
print(json.dumps({row[0]: row[0] in addressed for row in rows("dev")[2:]}))
"""


def hand_back(engine: Engine, helper: str, mounts: Path) -> None:
    """Give the folders that containers made to the owner of `mounts`, who can then remove them."""
    powers = [f"--cap-add={name}" for name in ("CHOWN", "DAC_OVERRIDE", "FOWNER")]
    flags = ["--network=none", f"--volume={mounts}:/mounts", *powers]
    engine.run("removing what containers wrote", python_container(helper, flags, labels(), _HAND_BACK), 600)


def read_in_memory(engine: Engine, helper: str, container: str, path: str, limit: int) -> CapturedFile | None:
    """A file on a running container's tmpfs, which `docker cp` does not see."""
    flags = [
        "--network=none",
        f"--pid=container:{container}",
        "--cap-add=SYS_PTRACE",
        "--cap-add=DAC_OVERRIDE",
    ]
    script = Path(safe_files.__file__).read_text("utf-8") + _READ
    arguments = [*python_container(helper, flags, labels(), script), path, str(limit)]
    head, _, data = engine.run(f"reading {path}", arguments).stdout.partition(b"\n")
    if not head:
        return None
    state, modified_ns = head.split()
    if state == b"unreadable":
        return CapturedFile.unreadable(data.decode(errors="replace"))
    # In whole seconds, as `docker cp` gives it for other files.
    return CapturedFile(Output(data, state == b"cut"), int(modified_ns) // 10**9 * 10**9)


def host_interfaces(engine: Engine, helper: str) -> dict[str, bool]:
    """The network interfaces of the engine's host, and whether each has an address or a route."""
    flags = ["--network=host", "--userns=host", "--user=65534:65534"]
    arguments = python_container(helper, flags, labels(), _LIST_INTERFACES)
    return dict(json.loads(engine.ask("listing the host's interfaces", *arguments)))
