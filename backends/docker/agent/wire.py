"""Frames over a container's stdin and stdout, in a loop with one thread. Both ends use it.

One thread, since the agent must keep working after a child has used up the container's processes.
"""

import json
import os
import selectors
import struct
from collections import deque
from collections.abc import Callable, Iterator

# Kinds of frame. A message is a JSON object. LAID and CONTENT are chunks of files.
MESSAGE, STDOUT, STDERR, ENTRY, CONTENT, LAID = range(6)
# These belong to `connections`.
OPEN, OPENED, DATA, CREDIT, END_OF_DATA, NOT_READING = range(6, 12)
# An ENTRY is this (mode, time of last change), a path, a NUL, and a link's target or a file's first chunk.
ENTRY_HEADER = struct.Struct("!Iq")

CHUNK = 64 * 1024
_LARGEST_FRAME = 32 * 1024 * 1024
_HEADER = struct.Struct("!BII")

Handler = Callable[[], object]
# Its kind, the number of what it is about, and its payload.
Frame = tuple[int, int, bytes]


def message(**fields: object) -> Frame:
    return MESSAGE, 0, json.dumps(fields).encode()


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
    """`source` and `sink` are two descriptors, which stay the caller's to close."""

    def __init__(self, loop: Loop, source: int, sink: int) -> None:
        self.loop = loop
        self.is_open = True
        self.handlers: dict[int, Callable[[int, bytes], object]] = {}
        self._source, self._sink = source, sink
        self._incoming, self._outgoing = bytearray(), bytearray()
        self._feeds: deque[Iterator[Frame]] = deque()
        os.set_blocking(source, False)
        os.set_blocking(sink, False)
        loop.watch(source, readable=self._receive)

    def send(self, kind: int, number: int = 0, payload: bytes = b"") -> None:
        self.send_unframed(_HEADER.pack(kind, number, len(payload)) + payload)

    def send_unframed(self, data: bytes) -> None:
        if self.is_open:
            self._outgoing += data
            self.loop.watch(self._sink, writable=self._flush)

    def say(self, **fields: object) -> None:
        self.send(*message(**fields))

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
                self._outgoing += _HEADER.pack(kind, number, len(payload)) + payload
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
        self._incoming += received
        while len(self._incoming) >= _HEADER.size:
            kind, number, size = _HEADER.unpack_from(self._incoming)
            if kind not in self.handlers or size > _LARGEST_FRAME:
                raise ValueError("the other end sent something that is not a frame")
            end = _HEADER.size + size
            if len(self._incoming) < end:
                break
            payload = bytes(self._incoming[_HEADER.size : end])
            del self._incoming[:end]
            self.handlers[kind](number, payload)
