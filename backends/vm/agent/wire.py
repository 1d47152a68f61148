"""The frames that host and agent exchange over one byte stream. Both sides use this module.

The host's structured messages are marshalled. The guest's never are: the host trusts none of them,
and reads only fixed-size numbers and capped bytes.
"""

from __future__ import annotations

import _thread
from _struct import Struct as Struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# A vsock guest dials the host on this port.
VSOCK_PORT = 1024
# Any other opens the virtio-serial port of this name.
PORT_NAME = "nyx-orch"
# Names the transport, on the kernel's command line: `vsock` or `serial`.
CHANNEL_VARIABLE = "NYX_CHANNEL"

# The most that a frame from the guest holds.
CHUNK = 64 * 1024

# Kinds of frame, with what the number and the body hold.
READY = 1  # guest: it has booted
JOB = 2  # host: the marshalled job
REFUSAL = 3  # guest: a sentence
STARTED = 4  # guest: the child runs
FAILED = 5  # guest: a sentence that says why it does not
OUTPUT = 6  # guest: 1 or 2; bytes of that stream
KILL = 7  # host: end the tree
ENDED = 8  # guest: the tree is gone; an ENDING
READ = 9  # host: the most bytes to send; an absolute path
FILE_DATA = 10  # guest: bytes of that file
FILE_END = 11  # guest: a FILE_TIME, or nothing if there is no such regular file
FILE_UNREADABLE = 17  # guest, in place of those two: a sentence that says why
# Either side, and the number is a tunnel's:
OPEN = 12  # a PORT to connect to
DATA = 13  # bytes, paid for with one credit
CREDIT = 14  # so many credits, as one byte. The first also says that the connection was made
END = 15  # no more data will be sent
STOP = 16  # no more data will be accepted

# Exit code or minus the signal, then whether the limits on memory, pids and disk were reached.
ENDING = Struct("!h???")
FILE_TIME = Struct("!q")
PORT = Struct("!H")
_HEADER = Struct("!BQI")


class ProtocolError(Exception):
    """The other side sent something that it may not."""


class Link:
    """Any thread may send. One thread receives."""

    def __init__(self, read: Callable[[int], bytes], write: Callable[[bytes], int], limit: int) -> None:
        self._read = read
        self._write = write
        self._limit = limit
        self._sending = _thread.allocate_lock()

    def send(self, kind: int, number: int = 0, body: bytes = b"") -> None:
        frame = _HEADER.pack(kind, number, len(body)) + body
        with self._sending:
            while frame:
                frame = frame[self._write(frame) :]

    def receive(self) -> tuple[int, int, bytes]:
        kind, number, size = _HEADER.unpack(self._exactly(_HEADER.size))
        if size > self._limit:
            raise ProtocolError(f"a frame of {size} bytes")
        return kind, number, self._exactly(size)

    def _exactly(self, size: int) -> bytes:
        parts = []
        while size:
            part = self._read(min(size, CHUNK))
            if not part:
                raise EOFError
            parts.append(part)
            size -= len(part)
        return b"".join(parts)


def unpack(layout: Struct, body: bytes) -> tuple[int, ...]:
    if len(body) != layout.size:
        raise ProtocolError(f"{len(body)} bytes where {layout.size} belong")
    return layout.unpack(body)
