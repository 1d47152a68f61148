"""Which limits are in force, since the engine drops those that its kernel lacks, and which were reached."""

import os
import time
from contextlib import suppress

from nyx_orch.backends.view import safe_files

# For each limit: where cgroup v2 and v1 keep it, where they count its breaches, and under what word.
_FILES = {
    "memory": (
        ("memory.max", "memory/memory.limit_in_bytes"),
        ("memory.events", "memory/memory.oom_control"),
    ),
    "pids": (("pids.max", "pids/pids.max"), ("pids.events", "pids/pids.events")),
}
_BREACH = {"memory": "oom_kill", "pids": "max"}
_LOOK_EVERY = 0.1


def unenforced(asked: dict[str, int]) -> list[str]:
    in_force = {name: "".join(_words(_FILES[name][0])) for name in asked}
    return [name for name, value in in_force.items() if not value.isdigit() or int(value) > asked[name]]


class Watch:
    """The cgroup counts its own breaches. Nothing counts a full disk or file table, so we keep looking."""

    def __init__(self, writable_folders: list[str], open_files: int) -> None:
        self._folders, self._open_files = writable_folders, open_files
        self._seen: set[str] = set()
        self._next_look = time.monotonic() + _LOOK_EVERY

    def look_if_due(self) -> float:
        """Returns the seconds until the next look."""
        if time.monotonic() >= self._next_look:
            self._look()
            self._next_look = time.monotonic() + _LOOK_EVERY
        return self._next_look - time.monotonic()

    def reached(self) -> list[str]:
        self._look()
        for name, (_, events) in _FILES.items():
            words = _words(events)
            if dict(zip(words[::2], words[1::2], strict=False)).get(_BREACH[name], "0") != "0":
                self._seen.add(name)
        return sorted(self._seen)

    def _look(self) -> None:
        if any(map(safe_files.is_full, self._folders)):
            self._seen.add("disk")
        for process in os.listdir("/proc"):
            with suppress(OSError):
                # The kernel hands out the lowest free descriptor, so the last one means a full table.
                if process.isdigit() and process != "1":
                    os.readlink(f"/proc/{process}/fd/{self._open_files - 1}")
                    self._seen.add("open_files")


def _words(names: tuple[str, ...]) -> list[str]:
    for name in names:
        with suppress(OSError), open(f"/sys/fs/cgroup/{name}") as file:
            return file.read().split()
    return []
