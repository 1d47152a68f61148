"""Which limits the child has reached."""

import os
import time
from contextlib import suppress

from nyx_orch.backends.view import safe_files

# For each limit: where cgroup v2 and v1 count its breaches, and under what word.
_BREACHES = {
    "memory": (("memory.events", "memory/memory.oom_control"), "oom_kill"),
    "pids": (("pids.events", "pids/pids.events"), "max"),
}


class CgroupWatch:
    """The cgroup counts its own breaches. Nothing counts a full disk or file table, so we keep looking."""

    def __init__(self, cgroup: str, writable_folders: list[str], open_files: int, every: float) -> None:
        self._cgroup, self._folders, self._open_files = cgroup, writable_folders, open_files
        self._every = every
        self._seen: set[str] = set()
        self._next_look = time.monotonic() + every

    def look_if_due(self) -> float:
        """Returns the seconds until the next look."""
        if time.monotonic() >= self._next_look:
            self._look()
            self._next_look = time.monotonic() + self._every
        return self._next_look - time.monotonic()

    def reached(self) -> set[str]:
        self._look()
        for name, (files, word) in _BREACHES.items():
            words = read_cgroup(self._cgroup, files)
            if word in words and words[words.index(word) + 1] != "0":
                self._seen.add(name)
        return self._seen

    def _look(self) -> None:
        if any(map(safe_files.is_full, self._folders)):
            self._seen.add("disk")
        for process in os.listdir("/proc"):
            with suppress(OSError):
                # The kernel hands out the lowest free descriptor, so the last one means a full table.
                if process.isdigit() and int(process) != os.getpid():
                    os.readlink(f"/proc/{process}/fd/{self._open_files - 1}")
                    self._seen.add("open_files")


def read_cgroup(cgroup: str, names: tuple[str, ...]) -> list[str]:
    """The words of the first of these files that is there."""
    for name in names:
        with suppress(OSError), open(f"{cgroup}/{name}") as file:
            return file.read().split()
    return []
