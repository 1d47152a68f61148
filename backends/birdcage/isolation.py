"""One line that says what a Linux tier is made of, and what it leaves open or cannot offer."""

from nyx_orch.backends.birdcage.kernel import landlock
from nyx_orch.backends.host.peers import open_to_strangers


def describe(namespaces: bool, abi: int) -> str:
    still_open = ["host paths can be seen to exist", *open_to_strangers()]
    denied = [] if abi >= landlock.ABI_UNIX_PATHS else ["Unix sockets"]
    if namespaces:
        made_of = f"namespaces tier (user, mount, PID, network, IPC), Landlock ABI {abi}, seccomp"
    else:
        made_of = f"landlock tier, Landlock ABI {abi}, seccomp, TCP held to the run's own ports"
        denied += ["UDP", "/dev/shm", "fixed ports"]
    if abi < landlock.ABI_REFER:
        denied.append("moving files between folders")
    line = f"{made_of}; stays open: {', '.join(still_open)}"
    return f"{line}; not offered: {', '.join(denied)}" if denied else line
