"""What the orchestrator and its helpers say to one another. No child ever holds a channel."""

import _socket
import errno
import marshal
import os
import socket
import struct
from collections.abc import Sequence

# `typing` would be a fifth of a supervisor's memory, and each fork costs in proportion to that.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SHARED_MEMORY = "/dev/shm"

_HEADER = struct.Struct("I")
_MAX_DESCRIPTORS = 253
_ANCILLARY_SPACE = socket.CMSG_SPACE(4 * _MAX_DESCRIPTORS)
_CLOSE_ON_EXEC = int(getattr(socket, "MSG_CMSG_CLOEXEC", 0))


class Record:
    """Named fields that travel as a dict. Importing dataclasses would slow every helper's start."""

    def __init__(self, **fields: object) -> None:
        vars(self).update(fields)


class Setup(Record):
    """What all runs of a backend share."""

    namespaces: bool
    abi: int
    readable: list[str]
    devices: list[str]


class Plan(Record):
    """One run."""

    argv: tuple[str, ...]
    env: dict[str, str]
    cwd: str
    stdin: bytes
    timeout: float
    max_output: int
    takes_turns: bool

    view: str
    scratch: str
    # Where those two are made. It is their parent, except for a warm process and its forks.
    box: str
    is_forked: bool
    # The host folder that holds the view and scratch. Empty if they are to live in memory.
    stage: str
    # The layers of an overlay, topmost first. Empty if the stage holds a copy already.
    lower: list[str]
    # Whether the stage is small enough to measure after every run.
    small: bool
    hide: tuple[str, ...]
    files: dict[str, bytes]
    links: dict[str, str]
    inner_cwd: str
    home: str | None
    # For a second command: the supervisor of the live run whose view and scratch it shares.
    joins_pid: int | None

    readable: tuple[str, ...]
    writable: tuple[str, ...]
    withheld: tuple[str, ...]
    reach_ports: list[int]
    listen_ports: tuple[int, ...]

    memory: int
    pids: int
    open_files: int
    disk: int

    def is_warm(self) -> bool:
        return self.box != os.path.dirname(self.view)

    def may_cover_shared_memory(self) -> bool:
        needed = (self.view, *self.readable, *self.writable, *(self.lower if self.is_warm() else ()))
        return os.path.isdir(SHARED_MEMORY) and not any(
            f"{path}/".startswith(f"{SHARED_MEMORY}/") for path in needed
        )


class Failure(Exception):
    """A run could not start. The arguments are the stage that failed, and a sentence."""


class Channel:
    """Messages of a kind, a body and descriptors. Nothing is buffered, so polling tells the truth."""

    def __init__(self, connection: _socket.socket) -> None:
        self._socket = connection

    @classmethod
    def pair(cls) -> tuple["Channel", "Channel"]:
        # Every run makes a pair, and `socket` would make each end twice.
        one, other = _socket.socketpair()
        return cls(one), cls(other)

    @classmethod
    def adopt(cls, descriptor: int) -> "Channel":
        return cls(socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, descriptor))

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, kind: str, body: "Any" = None, descriptors: Sequence[int] = ()) -> None:
        # Version 2 interns no string, so the table of those does not churn and grow.
        payload = marshal.dumps((kind, body), 2)
        message = _HEADER.pack(len(payload)) + payload
        rights = struct.pack(f"{len(descriptors)}i", *descriptors)
        sent = self._socket.sendmsg([message], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, rights)])
        if sent < len(message):
            self._socket.sendall(memoryview(message)[sent:])

    def receive(self) -> "tuple[str, Any, list[int]]":
        """The kind is "gone" once the other end has closed."""
        descriptors: list[int] = []
        try:
            header, ancillary, flags, _ = self._socket.recvmsg(_HEADER.size, _ANCILLARY_SPACE, _CLOSE_ON_EXEC)
            for _, _, rights in ancillary:
                descriptors += memoryview(rights).cast("i")
            (size,) = _HEADER.unpack(header + self._read(_HEADER.size - len(header)))
            kind, body = marshal.loads(self._read(size))
        except (EOFError, ConnectionError):
            close_all(descriptors)
            return "gone", None, []
        if flags & _socket.MSG_CTRUNC:
            close_all(descriptors)
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        return kind, body, descriptors

    def hang_up(self) -> None:
        """Tell the other end that we are done. It closes its end when it has cleaned up."""
        self._socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self._socket.close()

    def _read(self, size: int) -> bytearray:
        data = bytearray()
        while len(data) < size:
            if not (chunk := self._socket.recv(min(size - len(data), 1 << 20))):
                raise EOFError
            data += chunk
        return data


def close_all(descriptors: Sequence[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)
