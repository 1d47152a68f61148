"""A system call that the child has made, and that waits for the supervisor's answer."""

import errno
import fcntl
import os
import select
import struct
from contextlib import suppress

from nyx_orch.backends.birdcage.kernel.syscalls import NUMBERS

_RECEIVE, _SEND, _ID_VALID, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103
_REQUEST = struct.Struct("QIIiIQ6Q")
_CONTINUE = 1
_AT_FDCWD = -100
_PATH_MAX = 4096
_NAMES = {number: name for name, number in NUMBERS.items()}


def refusal(code: int) -> OSError:
    return OSError(code, os.strerror(code))


class Denied(OSError):
    """A refusal that only the sandbox would give, and so is reported. `what` names the call."""

    def __init__(self, code: int, what: str) -> None:
        super().__init__(code, os.strerror(code))
        self.what = what


def next_call(listener: int) -> "Call | None":
    """None if a signal has taken it back. Never blocks."""
    waiting = select.poll()
    waiting.register(listener, select.POLLIN)
    if any(events & select.POLLIN for _, events in waiting.poll(0)):
        with suppress(OSError):
            return Call(listener)
    return None


class Call:
    def __init__(self, listener: int) -> None:
        request = bytearray(_REQUEST.size)
        fcntl.ioctl(listener, _RECEIVE, request)
        fields: tuple[int, ...] = _REQUEST.unpack(request)
        self._listener = listener
        self._id, self.pid = fields[:2]
        self.name = _NAMES[fields[3]]
        self.arguments = fields[6:]

    def integer(self, index: int) -> int:
        """An argument as the kernel reads a C int."""
        low = self.arguments[index] & 0xFFFFFFFF
        return low - (1 << 32) if low >> 31 else low

    def read(self, index: int, size: int) -> bytes:
        """A copy of what an argument points at. Act on the copy: the child can change the original."""
        if (data := self._read_some(index, size)) and len(data) == size:
            return data
        raise refusal(errno.EFAULT)

    def text(self, index: int) -> str:
        data, end, _ = self._read_some(index, _PATH_MAX).partition(b"\0")
        if not end:
            raise refusal(errno.ENAMETOOLONG if data else errno.EFAULT)
        return os.fsdecode(data)

    def folder(self, index: int | None) -> str:
        """A path to the descriptor in this argument, or to the caller's current folder."""
        start = _AT_FDCWD if index is None else self.integer(index)
        return f"/proc/{self.pid}/cwd" if start == _AT_FDCWD else f"/proc/{self.pid}/fd/{start}"

    def write(self, index: int, data: bytes) -> None:
        """Fill what an argument points at."""
        memory = os.open(f"/proc/{self.pid}/mem", os.O_WRONLY)
        try:
            if not self.is_waiting() or os.pwrite(memory, data, self._address(index)) < len(data):
                raise refusal(errno.EFAULT)
        finally:
            os.close(memory)

    def is_waiting(self) -> bool:
        """If so, the PID has meant the caller all along."""
        try:
            fcntl.ioctl(self._listener, _ID_VALID, struct.pack("Q", self._id))
        except OSError:
            return False
        return True

    def give(self, descriptor: int, close_on_exec: bool) -> int:
        """Put a copy of our descriptor into the child, and return its number there."""
        request = struct.pack("QIIII", self._id, 0, descriptor, 0, os.O_CLOEXEC if close_on_exec else 0)
        number: int = fcntl.ioctl(self._listener, _ADD_DESCRIPTOR, bytearray(request))
        return number

    def answer(self, value: int = 0, error: int = 0) -> None:
        self._send(value, -error, 0)

    def proceed(self) -> None:
        """Let the kernel do it. Only for a decision that rests on nothing the child can still change."""
        self._send(0, 0, _CONTINUE)

    def _send(self, value: int, error: int, flags: int) -> None:
        # It fails if the caller has been killed meanwhile.
        with suppress(OSError):
            fcntl.ioctl(self._listener, _SEND, struct.pack("QqiI", self._id, value, error, flags))

    def _address(self, index: int) -> int:
        return self.arguments[index] & (1 << 56) - 1

    def _read_some(self, index: int, size: int) -> bytes:
        memory = os.open(f"/proc/{self.pid}/mem", os.O_RDONLY)
        try:
            return os.pread(memory, size, self._address(index)) if self.is_waiting() else b""
        except OSError:
            return b""
        finally:
            os.close(memory)
