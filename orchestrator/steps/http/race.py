"""Send requests so that a server gets them whole at the same moment."""

import socket
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

from nyx_orch.orchestrator.steps.http.wire import send

# A server that takes no more connections until it has answered one is waited for this long.
_MOST_WAIT = 4.0
# For it to accept them all, and to read what it has.
_PAUSE = 0.1
_FIRST_PIECE = 4096


class StartingGate:
    """Each request has a thread, and one of the threads sends for all, in a tight loop."""

    def __init__(self, count: int, wait: Callable[[float], None]) -> None:
        """`wait` gives the server so many seconds of its own, however busy the machine."""
        self._wait = wait
        self._barrier = threading.Barrier(count, self._release)
        self._held: dict[socket.socket, memoryview] = {}
        # Seconds that are not the server's.
        self.paused = 0.0

    def send(self, connection: socket.socket, parts: Sequence[bytes], tick: Callable[[], None]) -> None:
        *whole, last = (memoryview(part) for part in parts if part)
        first, *middle = *whole, last[:-1]
        # The heads go together too, since code that ignores the body runs as soon as it has the head.
        unsent = self._with_the_others(connection, first[:_FIRST_PIECE])
        for piece in (unsent, first[_FIRST_PIECE:], *middle):
            send(connection, piece, tick)
        send(connection, self._with_the_others(connection, last[-1:]), tick)

    @property
    def has_failed(self) -> bool:
        """They were sent, but each as it could be."""
        return self._barrier.broken

    def _with_the_others(self, connection: socket.socket, piece: memoryview) -> memoryview:
        """Returns what is still to be sent."""
        with suppress(OSError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._held[connection] = piece
        with suppress(threading.BrokenBarrierError):
            self._barrier.wait(_MOST_WAIT)
        return self._held.pop(connection)

    def _release(self) -> None:
        self._wait(_PAUSE)
        self.paused += _PAUSE
        for connection, piece in self._held.items():
            with suppress(OSError):
                self._held[connection] = piece[connection.send(piece) :]
