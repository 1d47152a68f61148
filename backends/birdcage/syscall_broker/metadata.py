"""chmod, chown and utimensat, done for the child on files that it may write.

The file is opened first, and both the check and the change go through that descriptor. So the
child gains nothing by swapping a link or a path in between.
"""

import errno
import os
import stat
import struct

from nyx_orch.backends.birdcage.kernel import libc
from nyx_orch.backends.birdcage.syscall_broker.notify import Call, Denied, refusal

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _AT_EMPTY_PATH = -100, 0x100, 0x1000
_TWO_TIMESPECS = struct.calcsize("4q")

# For each call, the index of its descriptor, its path, its flags and its first value.
_ARGUMENTS: dict[str, tuple[int | None, int | None, int | None, int]] = {
    "chmod": (None, 0, None, 1),
    "fchmod": (0, None, None, 1),
    "fchmodat": (0, 1, None, 2),
    "chown": (None, 0, None, 1),
    "lchown": (None, 0, None, 1),
    "fchown": (0, None, None, 1),
    "fchownat": (0, 1, 4, 2),
    "utimensat": (0, 1, 3, 2),
}


def change(call: Call, writable: tuple[str, ...]) -> None:
    value = _ARGUMENTS[call.name][3]
    handle = _open_target(call)
    try:
        pinned = f"/proc/self/fd/{handle}"
        place = os.readlink(pinned)
        if not any(f"{place}/".startswith(f"{root.rstrip('/')}/") for root in writable):
            # Tools that copy to a pipe or a device try this on it, and go on.
            is_file = place.startswith("/") and not place.startswith(("/dev/", "/memfd:"))
            raise Denied(errno.EPERM, f"{call.name} of {place}") if is_file else refusal(errno.EPERM)
        if call.name == "utimensat":
            times = call.read(value, _TWO_TIMESPECS) if call.arguments[value] else None
            libc.call("utimensat", _AT_FDCWD, pinned.encode(), times, 0)
        elif "chown" in call.name:
            libc.call("fchownat", handle, b"", call.integer(value), call.integer(value + 1), _AT_EMPTY_PATH)
        else:
            os.chmod(pinned, stat.S_IMODE(call.integer(value) & 0xFFFF))
    finally:
        os.close(handle)


def refuse_attribute(call: Call) -> OSError:
    """Tools that copy a file try to copy its ACL and label too, and do without."""
    name = call.text(1)
    if name.startswith("user."):
        return Denied(errno.ENOTSUP, f"a change of the extended attribute {name}")
    return refusal(errno.ENOTSUP)


def _open_target(call: Call) -> int:
    at, path_at, flags_at, _ = _ARGUMENTS[call.name]
    flags = 0 if flags_at is None else call.integer(flags_at)
    process = f"/proc/{call.pid}"
    base = call.folder(at)
    if path_at is None or (call.name == "utimensat" and not call.arguments[path_at]):
        return os.open(base, os.O_PATH)
    if not (path := call.text(path_at)):
        if not flags & _AT_EMPTY_PATH:
            raise refusal(errno.ENOENT)
        return os.open(base, os.O_PATH)
    if path.startswith("/proc/self/"):
        path = process + path.removeprefix("/proc/self")
    no_follow = call.name == "lchown" or flags & _AT_SYMLINK_NOFOLLOW
    return os.open(os.path.join(base, path), os.O_PATH | (os.O_NOFOLLOW if no_follow else 0))
