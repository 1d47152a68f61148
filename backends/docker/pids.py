"""Find a container's processes on this host, so that their waits for a core can be measured."""

from contextlib import suppress
from pathlib import Path


def on_this_host(pid: int, container_id: str) -> int | None:
    """The pid that the engine gave, if it names that container here. An engine in a VM has its own pids."""
    with suppress(OSError):
        if pid and container_id.encode() in Path(f"/proc/{pid}/cgroup").read_bytes():
            return pid
    return None
