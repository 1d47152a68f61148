"""Frames over a byte stream, in a loop with one thread. Both ends use it.

One thread, since the agent must keep working after a child has used up the sandbox's processes.
The host's orders are marshalled. The agent's answers never are: the host trusts none of them, and
reads only numbers of a fixed size and capped bytes.
"""

from __future__ import annotations

import marshal
import os
import selectors
from collections import deque
from collections.abc import Callable, Iterator
from struct import Struct


class Kind:
    """Who sends each kind of frame, and what its number and its payload hold."""

    READY = 1  # agent: it listens
    JOB = 2  # host: an `order`
    STARTED = 3  # agent: a sentence for each refusal, with NULs between them
    FAILED = 4  # agent, in place of that: whether the view is at fault; a sentence
    OUTPUT = 5  # agent: 1 or 2; bytes of that stream
    KILL = 6  # host: end the tree
    ENDED = 7  # agent: the tree is gone; an ENDING
    READ = 8  # host: an inner path
    FILE_DATA = 9  # agent: bytes of that file
    FILE_END = 10  # agent: whether it is unreadable; why, a FILE_TIME, or nothing if there is no such file
    # Either end, and the number is a connection's:
    OPEN = 11  # a COUNT, which is the port, and then the address
    OPENED = 12  # a COUNT, which is an errno or 0
    DATA = 13  # bytes, paid for with credit
    CREDIT = 14  # a COUNT of bytes
    END_OF_DATA = 15
    NOT_READING = 16
    # Only in containers:
    ENTRY = 17  # host: an ENTRY_HEADER, a path, a NUL, and a link's target or a file's first chunk
    CONTENT = 18  # host: that file's next chunk
    LAID = 19  # host: which of the caller's files; its next chunk
    LAYER_MADE = 20  # agent: whether it could make an overlay's layer
    LIMITED = 21  # host: a question. agent: whether the child has reached a limit so far


LIMITS = ("memory", "pids", "open_files", "disk")
# The exit code or minus the signal, whether it timed out, its nanoseconds, and which `LIMITS` it reached.
ENDING = Struct("!h?Q????")
FILE_TIME = Struct("!q")
COUNT = Struct("!I")
# A mode, and the time of the last change.
ENTRY_HEADER = Struct("!Iq")
HEADER = Struct("!BII")

# The most that a frame from the agent holds.
CHUNK = 64 * 1024
_LARGEST_ORDER = 64 * 1024 * 1024
# More than all connections' windows together.
_MOST_UNSENT = 256 * 1024 * 1024

Handler = Callable[[], object]
FrameHandler = Callable[[int, bytes], object]
# Its kind, its number and its payload.
Frame = tuple[int, int, bytes]


class ProtocolError(Exception):
    """The other end sent something that it may not."""


def order(*values: object) -> Frame:
    # Every Python that the agent runs on reads this version.
    return Kind.JOB, 0, marshal.dumps(values, 4)  # type: ignore[arg-type]


def unpack(layout: Struct, payload: bytes) -> tuple[int, ...]:
    if len(payload) != layout.size:
        raise ProtocolError(f"{len(payload)} bytes where {layout.size} belong")
    return layout.unpack(payload)


def greet(source: int, sink: int) -> Wire:
    """The agent's end. This write blocks until the host is there: till then a serial port looks closed."""
    os.write(sink, HEADER.pack(Kind.READY, 0, 0))
    return Wire(Loop(), source, sink, _LARGEST_ORDER)


class Loop:
    def __init__(self) -> None:
        self._selector = selectors.PollSelector()

    def watch(self, fd: int, readable: Handler | None = None, writable: Handler | None = None) -> None:
        """Replace the handlers of a descriptor. Call it with none before closing the descriptor."""
        events = (selectors.EVENT_READ if readable else 0) | (selectors.EVENT_WRITE if writable else 0)
        if fd in self._selector.get_map():
            self._selector.unregister(fd)
        if events:
            self._selector.register(
                fd, events, {selectors.EVENT_READ: readable, selectors.EVENT_WRITE: writable}
            )

    def turn(self, within: float | None = None) -> None:
        for key, events in self._selector.select(within):
            for event in (selectors.EVENT_WRITE, selectors.EVENT_READ):
                # An earlier handler of this turn may have changed its mind.
                current = self._selector.get_map().get(key.fd)
                if current and events & current.events & event:
                    current.data[event]()


class Wire:
    """`source` and `sink` are two descriptors, which stay the caller's to close.

    A frame that has no handler, or holds more than `largest`, is a `ProtocolError`.
    """

    def __init__(self, loop: Loop, source: int, sink: int, largest: int) -> None:
        self.loop = loop
        self.is_open = True
        self.handlers: dict[int, FrameHandler] = {}
        self._source, self._sink, self._largest = source, sink, largest
        self._incoming, self._outgoing = bytearray(), bytearray()
        self._feeds: deque[Iterator[Frame]] = deque()
        os.set_blocking(source, False)
        os.set_blocking(sink, False)
        loop.watch(source, readable=self._receive)

    def send(self, kind: int, number: int = 0, payload: bytes = b"") -> None:
        self.send_unframed(HEADER.pack(kind, number, len(payload)) + payload)

    def send_unframed(self, data: bytes) -> None:
        if self.is_open:
            self._outgoing += data
            self.loop.watch(self._sink, writable=self._flush)

    def say(self, kind: int, number: int, text: str) -> None:
        self.send(kind, number, text.encode(errors="replace")[:CHUNK])

    def serve(self, until: Handler = lambda: False) -> None:
        while self.is_open and not until():
            self.loop.turn()

    def feed(self, frames: Iterator[Frame]) -> None:
        """Send these as fast as the other end takes them, so that they are never all in memory."""
        if self.is_open:
            self._feeds.append(frames)
            self.loop.watch(self._sink, writable=self._flush)

    @property
    def is_backed_up(self) -> bool:
        return len(self._outgoing) >= 4 * CHUNK

    def _flush(self) -> None:
        while self._feeds and not self.is_backed_up:
            if frame := next(self._feeds[0], None):
                kind, number, payload = frame
                self._outgoing += HEADER.pack(kind, number, len(payload)) + payload
            else:
                self._feeds.popleft()
        try:
            del self._outgoing[: os.write(self._sink, self._outgoing)]
        except BlockingIOError:
            return
        except OSError:
            # What the other end said before it went is still to be read.
            self._outgoing.clear()
            self._feeds.clear()
        if not (self._outgoing or self._feeds):
            self.loop.watch(self._sink)

    def _receive(self) -> None:
        try:
            received = os.read(self._source, 4 * CHUNK)
        except BlockingIOError:
            return
        except OSError:
            received = b""
        if not received:
            self.is_open = False
            self.loop.watch(self._source)
            self.loop.watch(self._sink)
        if len(self._outgoing) > _MOST_UNSENT:
            raise ProtocolError("requests whose answers it does not read")
        self._incoming += received
        while len(self._incoming) >= HEADER.size:
            kind, number, size = HEADER.unpack_from(self._incoming)
            if kind not in self.handlers or size > self._largest:
                raise ProtocolError(f"a frame of kind {kind} and {size} bytes")
            end = HEADER.size + size
            if len(self._incoming) < end:
                break
            payload = bytes(self._incoming[HEADER.size : end])
            del self._incoming[:end]
            self.handlers[kind](number, payload)
