"""The agent in a guest, where it is root. The child is not, and sees a root of its own."""

from __future__ import annotations

import os
import resource
import socket
import sys

from nyx_orch.backends.agent.limits import CgroupWatch
from nyx_orch.backends.agent.step import Confinement, serve_step
from nyx_orch.backends.agent.wire import greet
from nyx_orch.backends.vm.agent import filesystem, linux
from nyx_orch.backends.vm.agent.channel import CHANNEL_VARIABLE, open_channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from nyx_orch.backends.agent.job import AgentJob

_CGROUPS = "/sys/fs/cgroup"
_CGROUP = f"{_CGROUPS}/child"


class _InGuest(Confinement):
    no_such_program = "the guest has no such program. `nyx-orch vm build --package NAME` adds one"

    def __init__(
        self,
        job: AgentJob,
        identity: tuple[int, int],
        grants: list[bytes],
        locked: list[bytes],
        limits: dict[str, int],
        disk: int | None,
    ) -> None:
        self._identity, self._open_files = identity, job["open_files"]
        refusals = filesystem.assemble(grants, locked, disk) + _set_limits(limits, job["asked"])
        # Under emulation, each look takes time from the child.
        watch = CgroupWatch(_CGROUP, [filesystem.DATA], job["open_files"], every=1.0)
        super().__init__(filesystem.ROOT, filesystem.VIEW, filesystem.SCRATCH, watch, refusals)

    def enter(self) -> None:
        uid, gid = self._identity
        if os.path.isdir(_CGROUP):
            linux.write(f"{_CGROUP}/cgroup.procs", "0")
        linux.write("/proc/self/oom_score_adj", "500")
        os.setpriority(os.PRIO_PROCESS, 0, 0)
        os.chroot(filesystem.ROOT)
        for pipe in (1, 2):
            # So that it can open them again as /dev/stdout and /dev/stderr.
            os.fchown(pipe, uid, gid)
        # Only root can go above the kernel's default.
        resource.setrlimit(resource.RLIMIT_NOFILE, (self._open_files, self._open_files))
        os.setgroups([])
        os.setgid(gid)
        os.setuid(uid)
        linux.forbid_new_privileges()


def main() -> None:
    if CHANNEL_VARIABLE not in os.environ or os.getppid() > 1:
        sys.exit("this is the first process of a guest, and would kill every process of a host")
    os.umask(0o022)
    filesystem.mount_system()
    linux.adopt_orphans()
    linux.raise_loopback()
    socket.sethostname("sandbox")
    # Stay responsive beside a child that takes all it can get.
    os.setpriority(os.PRIO_PROCESS, 0, -20)
    channel = open_channel()
    serve_step(greet(channel, os.dup(channel)), _InGuest)


def _set_limits(limits: dict[str, int], asked: list[str]) -> list[str]:
    """Make the child's cgroup, and return a sentence for each asked limit that this kernel lacks."""
    # Else an allocation larger than the VM fails quietly, and no limit is seen to be reached.
    linux.write("/proc/sys/vm/overcommit_memory", "1")
    refusals = []
    for name, value in limits.items():
        try:
            if not os.path.exists(f"{_CGROUPS}/cgroup.procs"):
                linux.mount("cgroup2", _CGROUPS, "cgroup2")
            linux.write(f"{_CGROUPS}/cgroup.subtree_control", f"+{name}")
            os.makedirs(_CGROUP, exist_ok=True)
            linux.write(f"{_CGROUP}/{name}.max", str(value))
        except OSError as error:
            if name in asked:
                refusals.append(f"the guest's kernel cannot limit {name}: {error.strerror}")
    return refusals
