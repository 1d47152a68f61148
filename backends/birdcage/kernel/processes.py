"""The processes beneath this one. As PID 1 or a subreaper, it cannot lose one to a double fork."""

import os
import signal
from collections.abc import Collection
from contextlib import suppress

from nyx_orch.backends.birdcage.kernel.libc import list_folder, read_small


class ProcessTree:
    def __init__(self, own_namespace: bool) -> None:
        self._root = os.getpid()
        self._own_namespace = own_namespace and self._root == 1
        # Names in /proc with their inodes, which tell a reused PID from the process that had it.
        self._strangers: set[tuple[str, int]] = set()

    def members(self, spared: Collection[int] = ()) -> list[int]:
        """Parents first. Those `spared` are left out, with all beneath them."""
        if self._own_namespace:
            return [int(name) for name in list_folder("/proc") if name.isdigit() and name != "1"]
        with os.scandir("/proc") as entries:
            listed = {(entry.name, entry.inode()) for entry in entries if entry.name.isdigit()}
        self._strangers &= listed
        parents = {int(name): _parent(name) for name, _ in listed - self._strangers}
        children: dict[int, list[int]] = {}
        for pid, parent in parents.items():
            children.setdefault(parent, []).append(pid)
        # One whose parent died during the scan is neither, and is looked at again next time.
        outside = {0, *(int(name) for name, _ in self._strangers)}
        strangers = set(_beneath(outside, children, {self._root}))
        self._strangers |= {entry for entry in listed if int(entry[0]) in strangers}
        return _beneath({self._root}, children, spared)

    def holds(self, pid: int) -> bool:
        """Also takes a thread's id."""
        while pid > 0 and (pid := _parent(str(pid))) != self._root:
            pass
        return pid == self._root

    def kill(self, spared: Collection[int] = ()) -> bool:
        """One round of SIGKILL. False if there was nothing left to send it to."""
        # In a PID namespace of our own, -1 reaches this run alone, and no fork can outrun it.
        targets = [-1] if self._own_namespace else self.members(spared)
        for pid in targets:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return bool(targets)


def _parent(name: str) -> int:
    fields = read_small(f"/proc/{name}/stat").rpartition(b")")[2].split(maxsplit=2)
    return int(fields[1]) if fields else -1


def _beneath(roots: set[int], children: dict[int, list[int]], spared: Collection[int]) -> list[int]:
    found = [pid for root in roots for pid in children.get(root, ()) if pid not in spared]
    for pid in found:
        found += (child for child in children.get(pid, ()) if child not in spared and child not in roots)
    return found
