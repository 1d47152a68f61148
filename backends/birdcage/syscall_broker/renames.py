"""Let a child rename a folder of the workspace in an overlay, where the kernel would answer EXDEV.

Without root, overlayfs renames only a folder that lies wholly in its upper layer. So the supervisor hears
of each rename, rebuilds the folder there if need be, and lets the call go on.
"""

import errno
import os
import stat
from contextlib import ExitStack, suppress

from nyx_orch.backends.birdcage.kernel import bpf, libc, syscalls
from nyx_orch.backends.birdcage.kernel.processes import ProcessTree
from nyx_orch.backends.birdcage.syscall_broker.notify import Call
from nyx_orch.backends.birdcage.wire import Plan

_NOREPLACE, _EXCHANGE = 1, 2
# The supervisor is under the filter too, and marks its own calls in an argument that they do not use.
_OUR_OWN = 0x6E79786F
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def listen() -> int | None:
    """Hear of every later child's renames. None if something above us holds the one listener allowed."""
    ask = bpf.when(bpf.ALLOW, bpf.equals(5, _OUR_OWN)) + bpf.always(bpf.ASK_SUPERVISOR)
    rules = dict.fromkeys(("rename", "renameat", "renameat2"), ask)
    with suppress(OSError):
        return bpf.load(bpf.assemble(rules, syscalls.MACHINE), listen=True)
    return None


def prepare(call: Call, plan: Plan, tree: ProcessTree) -> str | None:
    """Make the call's folders movable. Returns the path in the view of one that stays fixed."""
    sides: list[tuple[int | None, int]] = [(None, 0)] if call.name == "rename" else [(0, 1)]
    if call.name == "renameat2" and call.integer(4) & _EXCHANGE:
        sides.append((2, 3))
    for at, path_at in sides if plan.lower else ():
        with suppress(OSError), ExitStack() as held:
            source = os.path.join(call.folder(at), call.text(path_at)).rstrip("/")
            held.callback(os.close, folder := os.open(source, os.O_PATH | _FOLDER))
            place = os.readlink(f"/proc/self/fd/{folder}")
            path = place.removeprefix(f"{plan.view}/")
            if path == place or not any(os.path.isdir(f"{layer}/{path}") for layer in plan.lower):
                continue
            held.callback(os.close, parent := os.open("..", _FOLDER, dir_fd=folder))
            if _is_in_use(place, tree) or not _rebuild(parent, os.path.basename(path)):
                return path
    return None


def _is_in_use(place: str, tree: ProcessTree) -> bool:
    """A process that works in the folder would be left in the old one."""
    for pid in tree.members():
        with suppress(OSError):
            if f"{os.readlink(f'/proc/{pid}/cwd')}/".startswith(f"{place}/"):
                return True
    return False


def _rebuild(parent: int, name: str) -> bool:
    spare = f".nyx-orch-{os.urandom(8).hex()}"
    try:
        _move(parent, name, parent, spare)
        _rename(parent, spare, parent, name)
    except (OSError, RecursionError):
        return False
    return True


def _move(source: int, name: str, target: int, new_name: str) -> None:
    try:
        _rename(source, name, target, new_name)
        return
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
    os.mkdir(new_name, dir_fd=target)
    with ExitStack() as held:
        held.callback(os.close, old := os.open(name, _FOLDER, dir_fd=source))
        held.callback(os.close, new := os.open(new_name, _FOLDER, dir_fd=target))
        info = os.fstat(old)
        for entry in os.listdir(old):
            _move(old, entry, new, entry)
        os.chmod(new, stat.S_IMODE(info.st_mode))
        os.utime(new, ns=(info.st_atime_ns, info.st_mtime_ns))
    os.rmdir(name, dir_fd=source)


def _rename(source: int, name: str, target: int, new_name: str) -> None:
    libc.call("renameat2", source, os.fsencode(name), target, os.fsencode(new_name), _NOREPLACE, _OUR_OWN)
