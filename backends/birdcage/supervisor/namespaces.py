"""The namespaces tier's mounts.

The host's tree stays where it is, read-only, and Landlock hides its contents. So a path that is
denied fails with EACCES or EROFS, and is never mistaken for one that does not exist.
"""

import errno
import os
import struct

from nyx_orch.backends.birdcage.kernel import libc
from nyx_orch.backends.birdcage.supervisor.limits import DISK_SLACK, MAX_NEW_FILES
from nyx_orch.backends.birdcage.wire import SHARED_MEMORY, Failure, Plan, close_all

_NOBODY = 65534

_RDONLY, _NOSUID, _NODEV, _NOEXEC, _BIND, _REC, _PRIVATE = 1, 2, 4, 8, 1 << 12, 1 << 14, 1 << 18
_AT_FDCWD, _AT_RECURSIVE, _DETACH = -100, 0x8000, 2


def enter(hide_root: bool) -> None:
    """Take a user and a mount namespace. The next child is PID 1 of a new PID namespace.

    With `hide_root`, our user is `nobody` in there. To the host it stays what it was.
    """
    # The kernel would answer ENOSPC, as it does when it has run out of them for a moment.
    for kind in ("user", "pid", "mnt", "net", "ipc"):
        if libc.read_small(f"/proc/sys/user/max_{kind}_namespaces") == b"0\n":
            raise OSError(errno.EPERM, f"user.max_{kind}_namespaces is 0")
    uid, gid = os.geteuid(), os.getegid()
    libc.call("unshare", libc.CLONE_NEWUSER | libc.CLONE_NEWPID | libc.CLONE_NEWNS)
    user, group = (_NOBODY, _NOBODY) if hide_root else (uid, gid)
    for name, text in (
        ("setgroups", "deny"),
        ("uid_map", f"{user} {uid} 1"),
        ("gid_map", f"{group} {gid} 1"),
    ):
        with open(f"/proc/self/{name}", "wb", buffering=0) as file:
            file.write(text.encode())


def open_own() -> list[int]:
    """This run's namespaces, for `join`. The user namespace is first, since it lets one into the others."""
    return [os.open(f"/proc/self/ns/{kind}", os.O_RDONLY) for kind in ("user", "mnt", "net", "ipc")]


def join(handles: list[int]) -> None:
    """In place of `enter`: share a live run's user, files and network, but not its processes."""
    for handle in handles:
        libc.call("setns", handle, 0)
    close_all(handles)
    libc.call("unshare", libc.CLONE_NEWPID | libc.CLONE_NEWNS)


def seal_host() -> int:
    """Make every mount read-only, and return the namespace from which each run starts."""
    _change_mount("/", _AT_RECURSIVE, add=_RDONLY, propagation=_PRIVATE)
    mount_proc()
    return os.open("/proc/self/ns/mnt", os.O_RDONLY)


def mount_proc() -> None:
    _mount("proc", "/proc", "proc", _RDONLY | _NOSUID | _NODEV | _NOEXEC)


def renew(base: int) -> None:
    """Drop the last run's mounts and IPC objects, and take fresh ones."""
    libc.call("setns", base, libc.CLONE_NEWNS)
    libc.call("unshare", libc.CLONE_NEWNS | libc.CLONE_NEWIPC)


def mount_box(plan: Plan) -> None:
    box = plan.box
    if plan.stage:
        bind_writable(plan.stage, box)
    else:
        _mount("tmpfs", box, "tmpfs", _NOSUID | _NODEV, f"mode=700,{_size(plan)}")
    if plan.lower:
        try:
            _mount_overlay(plan.lower, box)
        except OSError as error:
            raise Failure("overlay", str(error)) from error


def mount_shared_memory(plan: Plan) -> None:
    """Give the run its own /dev/shm, unless that would cover something that it needs."""
    if plan.may_cover_shared_memory() and not plan.is_warm():
        os.mkdir(shared_memory(plan))
        _mount(shared_memory(plan), SHARED_MEMORY, "", _BIND)


def shared_memory(plan: Plan) -> str:
    """The folder behind the run's own /dev/shm. It does not exist if the run has none."""
    return SHARED_MEMORY if plan.is_warm() else f"{plan.box}/shm"


def mount_window(plan: Plan) -> None:
    """For a warm process: the places of the view and scratch, and a /dev/shm that outlasts them."""
    _mount("tmpfs", os.path.dirname(plan.view), "tmpfs", _NOSUID | _NODEV, "mode=700,size=4k,nr_inodes=3")
    for place in (plan.view, plan.scratch):
        os.mkdir(place)
        # A mount point cannot be swapped for a link.
        bind_writable(place, place)
    _mount("tmpfs", SHARED_MEMORY, "tmpfs", _NOSUID | _NODEV, f"mode=755,{_size(plan)}")


def open_message_queues(place: str) -> int | None:
    """A folder that lists the POSIX queues of this IPC namespace. None if the kernel has none."""
    try:
        _mount("mqueue", place, "mqueue", 0)
    except OSError as error:
        if error.errno != errno.ENODEV:
            raise
        return None
    folder = os.open(place, os.O_RDONLY)
    unmount(place)
    return folder


def unmount(path: str) -> None:
    libc.call("umount2", os.fsencode(path), _DETACH)


def _size(plan: Plan) -> str:
    return f"size={plan.disk + DISK_SLACK},nr_inodes={2 * MAX_NEW_FILES}"


def _mount_overlay(lower: list[str], box: str) -> None:
    upper, work, view = f"{box}/upper", f"{box}/work", f"{box}/view"
    for folder in (upper, work, view):
        os.mkdir(folder)
    handles: list[int] = []
    try:
        # Named by descriptor, a path needs no escaping and cannot be too long.
        handles.extend(os.open(path, os.O_PATH | os.O_DIRECTORY) for path in (upper, work, *lower))
        upper, work, *lower = (f"/proc/self/fd/{handle}" for handle in handles)
        # Without userxattr, removing a lower folder gives EIO. Without volatile, unmounting syncs.
        options = f"lowerdir={':'.join(lower)},upperdir={upper},workdir={work},userxattr,volatile"
        _mount("overlay", view, "overlay", _NOSUID | _NODEV, options)
    finally:
        close_all(handles)


def bind_writable(source: str, target: str) -> None:
    _mount(source, target, "", _BIND | _REC)
    _change_mount(target, 0, remove=_RDONLY)


def _mount(source: str, target: str, kind: str, flags: int, options: str = "") -> None:
    libc.call("mount", os.fsencode(source), os.fsencode(target), kind.encode(), flags, options.encode())


def _change_mount(path: str, flags: int, add: int = 0, remove: int = 0, propagation: int = 0) -> None:
    attributes = struct.pack("QQQQ", add, remove, propagation, 0)
    libc.call("mount_setattr", _AT_FDCWD, os.fsencode(path), flags, attributes, len(attributes))
