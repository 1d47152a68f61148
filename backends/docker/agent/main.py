"""The agent of a step in a container, whose first process it is. The child has the agent's user id."""

from __future__ import annotations

import ctypes
import mmap
import os
import signal
from contextlib import suppress
from functools import partial

from nyx_orch.backends.agent.limits import CgroupWatch, read_cgroup
from nyx_orch.backends.agent.step import Confinement, serve_step
from nyx_orch.backends.agent.wire import Kind, greet
from nyx_orch.backends.docker.agent.unpack import Unpacker
from nyx_orch.backends.view.furnishing import furnish

TYPE_CHECKING = False
if TYPE_CHECKING:
    from nyx_orch.backends.agent.job import AgentJob

VIEW = "/.nyx-orch/run/view"
SCRATCH = "/.nyx-orch/run/scratch"
HOME = "/.nyx-orch/run/home"
TMPDIR = "/.nyx-orch/run/tmp"

_CGROUP = "/sys/fs/cgroup"
# Where cgroup v2 and v1 keep each limit.
_LIMIT_FILES = {
    "memory": ("memory.max", "memory/memory.limit_in_bytes"),
    "pids": ("pids.max", "pids/pids.max"),
}
_PR_SET_DUMPABLE = 4
_RESERVE = 6 * 1024 * 1024
# When memory runs out, the kernel is to take the child first, then the reserve, and the agent last.
_CHILD_SCORE, _RESERVE_SCORE = b"1000", b"150"
_libc = ctypes.CDLL(None)


class _InContainer(Confinement):
    def __init__(
        self,
        unpacker: Unpacker,
        job: AgentJob,
        cwd: str,
        files: list[str],
        links: dict[str, str],
        limits: dict[str, int],
        writable: list[str],
    ) -> None:
        refusals = [
            f"the limit on {name} was not set: the Docker engine has no cgroup for it"
            for name, value in limits.items()
            if name in job["asked"] and not _is_in_force(name, value)
        ]
        watch = CgroupWatch(_CGROUP, writable, job["open_files"], every=0.1)
        super().__init__("", VIEW, SCRATCH, watch, refusals)
        furnish(self.view, self.scratch, SCRATCH, hide=(), files=unpacker.finish(files), links=links, cwd=cwd)

    def enter(self) -> None:
        _libc.prctl(_PR_SET_DUMPABLE, 1, 0, 0, 0)
        with suppress(OSError), open("/proc/self/oom_score_adj", "wb") as score:
            score.write(_CHILD_SCORE)


def main() -> None:
    _become_untouchable()
    os.umask(0)
    for folder in (VIEW, SCRATCH, HOME, TMPDIR):
        os.makedirs(folder, 0o700, exist_ok=True)
    os.chdir(VIEW)
    wire, unpacker = greet(0, 1), Unpacker()
    wire.handlers |= {Kind.ENTRY: unpacker.entry, Kind.CONTENT: unpacker.content, Kind.LAID: unpacker.laid}
    serve_step(wire, partial(_InContainer, unpacker))


def _is_in_force(name: str, limit: int) -> bool:
    """The engine drops a limit that its kernel lacks."""
    value = "".join(read_cgroup(_CGROUP, _LIMIT_FILES[name]))
    return value.isdigit() and int(value) <= limit


def _become_untouchable() -> None:
    """Keep the child from our memory and descriptors, and so from the wire."""
    if os.getpid() != 1:
        raise SystemExit("the agent must be the container's first process")
    # A first process gets only those signals for which it has a handler.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    with open("/proc/self/oom_score_adj", "r+b", buffering=0) as score:
        if _libc.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0):
            raise SystemExit("the agent cannot shield itself from the child")
        our_score = score.read()
        score.write(_RESERVE_SCORE)
        if os.fork() == 0:
            _hold_reserve()
        score.write(our_score)


def _hold_reserve() -> None:
    """Killing a child that filled memory with files frees none. The kernel then takes this, not the agent."""
    try:
        os.closerange(0, 3)
        with mmap.mmap(-1, _RESERVE, mmap.MAP_PRIVATE | mmap.MAP_POPULATE):
            signal.pause()
    finally:
        os._exit(0)
