"""What the container's own cgroup says of its limits. The engine drops those that its kernel lacks."""

import os
from contextlib import suppress

# For each limit: where cgroup v2 and v1 keep it, where they count its breaches, and under what word.
_FILES = {
    "memory": (
        ("memory.max", "memory/memory.limit_in_bytes"),
        ("memory.events", "memory/memory.oom_control"),
    ),
    "pids": (("pids.max", "pids/pids.max"), ("pids.events", "pids/pids.events")),
}
_BREACH = {"memory": "oom_kill", "pids": "max"}


def unenforced(asked: dict[str, int]) -> list[str]:
    in_force = {name: "".join(_words(_FILES[name][0])) for name in asked}
    return [name for name, value in in_force.items() if not value.isdigit() or int(value) > asked[name]]


def reached(writable_folders: list[str]) -> list[str]:
    found = []
    for name, (_, events) in _FILES.items():
        words = _words(events)
        if dict(zip(words[::2], words[1::2], strict=False)).get(_BREACH[name], "0") != "0":
            found.append(name)
    if any(_is_full(folder) for folder in writable_folders):
        found.append("disk")
    return found


def _is_full(folder: str) -> bool:
    usage = os.statvfs(folder)
    return usage.f_bavail == 0 < usage.f_blocks or usage.f_favail == 0 < usage.f_files


def _words(names: tuple[str, ...]) -> list[str]:
    for name in names:
        with suppress(OSError), open(f"/sys/fs/cgroup/{name}") as file:
            return file.read().split()
    return []
