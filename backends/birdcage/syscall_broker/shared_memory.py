"""System V shared memory, as if the run had an IPC namespace of its own. PostgreSQL needs it to start.

Each segment is made here with no key, and removed at once. So nobody else finds it, and it goes with its
last holder, however the run ends. Linux still lets the child attach it while the supervisor holds it.
"""

import errno

from nyx_orch.backends.birdcage.kernel import libc
from nyx_orch.backends.birdcage.syscall_broker.notify import Call, Denied, refusal

_PRIVATE, _CREATE, _EXCLUSIVE, _READ_ONLY = 0, 0o1000, 0o2000, 0o10000
_REMOVE, _STAT, _NEW_LAYOUT = 0, 2, 0x100
_MOST_SEGMENTS = 128


class SharedMemory:
    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        # By id: the child's key, the size, and where it is attached here.
        self._segments: dict[int, tuple[int, int, int]] = {}

    def serve(self, call: Call) -> None:
        if call.name == "shmget":
            call.answer(self._get(call.integer(0), call.arguments[1], call.integer(2)))
        elif (segment := call.integer(0)) not in self._segments:
            raise refusal(errno.EINVAL)
        elif call.name == "shmat" or (command := call.integer(1) & ~_NEW_LAYOUT) == _STAT:
            call.proceed()
        elif command == _REMOVE:
            self._let_go(segment)
            call.answer()
        else:
            raise Denied(errno.EPERM, "a change of a System V segment")

    def close(self) -> None:
        for segment in list(self._segments):
            self._let_go(segment)

    def _get(self, key: int, size: int, flags: int) -> int:
        if key != _PRIVATE:
            for segment, (its_key, its_size, _) in self._segments.items():
                if its_key == key:
                    if flags & _CREATE and flags & _EXCLUSIVE:
                        raise refusal(errno.EEXIST)
                    if size > its_size:
                        raise refusal(errno.EINVAL)
                    return segment
            if not flags & _CREATE:
                raise refusal(errno.ENOENT)
        total = size + sum(each for _, each, _ in self._segments.values())
        if total > self._most_bytes or len(self._segments) >= _MOST_SEGMENTS:
            raise Denied(errno.ENOSPC, "more System V shared memory")
        segment = libc.call("shmget", _PRIVATE, size, 0o600)
        try:
            self._segments[segment] = key, size, libc.call("shmat", segment, 0, _READ_ONLY)
        finally:
            libc.call("shmctl", segment, _REMOVE, 0)
        return segment

    def _let_go(self, segment: int) -> None:
        libc.call("shmdt", self._segments.pop(segment)[2])
