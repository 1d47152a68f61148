"""A warm process as its supervisor sees it: where its views appear, and whether it is fit to be forked.

It runs a spec's code, so nothing here rests on its word. It is stopped whenever it is not forking.
"""

import os
import socket
import stat
from contextlib import suppress

from nyx_orch.backends.birdcage.kernel import landlock, libc, syscalls
from nyx_orch.backends.birdcage.supervisor import namespaces
from nyx_orch.backends.birdcage.supervisor.network import Network
from nyx_orch.backends.birdcage.wire import SHARED_MEMORY, Plan
from nyx_orch.backends.view import safe_files
from nyx_orch.backends.view.furnishing import furnish

_IOPRIO_WHO_PROCESS = 1
_MOST_IN_A_REASON = 300


class WarmProcess:
    def __init__(self, plan: Plan, network: Network, ruleset: landlock.Ruleset) -> None:
        self.pid = 0
        # It has died, or has run when it was not asked to.
        self.is_spent = False
        self.logged = [b"", b""]
        self._plan = plan
        self._network = network
        self._orders, self.its_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._orders.setblocking(False)
        network.take_as_pristine()
        self._queues = namespaces.open_message_queues(plan.box)
        # Landlock cannot widen a domain later, so it is given the folder in which each view will appear.
        namespaces.mount_window(plan)
        ruleset.grant(os.path.dirname(plan.view), landlock.WRITE)
        self.layers = _move_into_layer(plan)
        self._shared_state = self._read_shared_state()
        self._furnished: dict[str, tuple[int, int]] = {}
        self._scheduling: object = None
        self._shown: list[str] = []

    def show_view(self) -> None:
        """Only once it is furnished, so that what is hidden was never in reach."""
        for name, place in ("view", self._plan.view), ("scratch", self._plan.scratch):
            namespaces.bind_writable(f"{self._plan.box}/{name}", place)
            self._shown.append(place)

    def hide_view(self) -> None:
        while self._shown:
            namespaces.unmount(self._shown.pop())
        with suppress(OSError):
            namespaces.unmount(self._plan.box)

    def note_furnished(self) -> None:
        for path in self._plan.links:
            os.utime(self._in_box(path), (0, 0), follow_symlinks=False)
        self._furnished = self._list_files()

    def followed_links(self) -> list[str]:
        """Following a link sets its access time, whichever program does it and for whatever call."""
        found = []
        for path in self._plan.links:
            try:
                if os.lstat(self._in_box(path)).st_atime:
                    found.append(path)
            except OSError:
                found.append(path)
        return found

    def its_objection(self) -> str:
        """Why it chose to end, if it said so."""
        with suppress(OSError):
            return self._orders.recv(_MOST_IN_A_REASON).decode(errors="replace")
        return ""

    def hazard(self, members: list[int], streams: list[int]) -> str:
        """What the preload left that forks would share or lack. Ends the sentence "Its preload ..."."""
        proc = f"/proc/{self.pid}"
        self._scheduling = self._read_scheduling()
        if members != [self.pid]:
            return "left a process running"
        if len(libc.list_folder(f"{proc}/task")) != 1:
            return "left a thread running"
        if libc.read_small(f"{proc}/timers"):
            return "left a timer running"
        if held := self._extra_descriptor(streams):
            return f"left {held} open"
        with open(f"{proc}/maps", "rb") as maps:
            if any(map(_is_shared_memory, maps)):
                return "left a shared mapping"
        changed = self._list_files().items() ^ self._furnished.items()
        if paths := sorted(path.removeprefix("upper/") for path, _ in changed):
            return f"wrote {paths[0]}"
        return "" if self.is_as_it_was() else "used the network or shared memory"

    def is_as_it_was(self) -> bool:
        """A cold run gets these afresh. Here they outlast a run, so one that left a trace is the last."""
        with suppress(OSError):
            return (
                not self.is_spent
                and self._network.is_pristine()
                and self._read_shared_state() == self._shared_state
                and self._read_scheduling() == self._scheduling
            )
        return False

    def send_order(self, descriptors: list[int]) -> None:
        number = syscalls.NUMBERS["landlock_restrict_self"]
        socket.send_fds(self._orders, [b"%d" % number], descriptors)

    def _in_box(self, path: str) -> str:
        in_scratch, relative = safe_files.locate(path, self._plan.scratch)
        return f"{self._plan.box}/{'scratch' if in_scratch else 'view'}/{relative}"

    def _extra_descriptor(self, streams: list[int]) -> str:
        ours = [
            os.devnull,
            *(os.readlink(f"/proc/self/fd/{each}") for each in (*streams, self.its_end.fileno())),
        ]
        numbers = sorted(map(int, os.listdir(f"/proc/{self.pid}/fd")))
        held = [os.readlink(f"/proc/{self.pid}/fd/{number}") for number in numbers]
        if held == ours:
            return ""
        path = next((each for each in held if each not in ours), "a standard stream changed, or a copy of it")
        return path.removeprefix(f"{self._plan.view}/").partition(":[")[0]

    def _list_files(self) -> dict[str, tuple[int, int]]:
        """All that is not in the workspace. A folder's time is left out: a file may come and go."""
        found = {}
        pending = ["upper", "scratch"]
        for folder in pending:
            for name in libc.list_folder(f"{self._plan.box}/{folder}"):
                info = os.lstat(f"{self._plan.box}/{folder}/{name}")
                is_folder = stat.S_ISDIR(info.st_mode)
                found[f"{folder}/{name}"] = info.st_mode, 0 if is_folder else info.st_ctime_ns
                if is_folder and len(folder) < 2000:
                    pending.append(f"{folder}/{name}")
        return found

    def _read_shared_state(self) -> list[object]:
        state: list[object] = [libc.read_small(f"/proc/sysvipc/{kind}") for kind in ("shm", "sem", "msg")]
        state += os.listdir(self._queues) if self._queues is not None else []
        return [*state, os.stat(SHARED_MEMORY).st_ctime_ns]

    def _read_scheduling(self) -> object:
        return (
            os.getpriority(os.PRIO_PROCESS, self.pid),
            os.sched_getaffinity(self.pid),
            os.sched_getscheduler(self.pid),
            libc.call("ioprio_get", _IOPRIO_WHO_PROCESS, self.pid),
        )


def _move_into_layer(plan: Plan) -> list[str]:
    """An undo's files are written once, into a layer beneath every view. Changes the plan to suit."""
    files = {path: data for path, data in plan.files.items() if path[0] != "/"}
    if files or plan.hide:
        box = f"{os.path.dirname(plan.box)}/layer"
        namespaces.mount_box(Plan(**vars(plan) | {"box": box}))
        view = safe_files.open_root(f"{box}/view")
        try:
            furnish(view, -1, plan.scratch, hide=plan.hide, files=files, links={}, cwd=".")
        finally:
            os.close(view)
        namespaces.unmount(f"{box}/view")
        plan.lower, plan.hide = [f"{box}/upper", *plan.lower], ()
        plan.files = {path: data for path, data in plan.files.items() if path not in files}
    return plan.lower


def _is_shared_memory(line: bytes) -> bool:
    """A system file that is mapped for reading, as glibc does with its tables, is harmless."""
    rights = line.split()[1]
    return rights.endswith(b"s") and (b"w" in rights or line.endswith(b"(deleted)\n"))
