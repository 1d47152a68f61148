"""Harnesses take turns at starting, one for each core.

More at once only push one another out of the caches, which slows each by a tenth. A turn is over as
soon as its run sleeps, ends or proves long, so runs that wait still overlap.
"""

import socket
import struct
from contextlib import suppress

LONGEST_TURN = 0.1
_LONGEST_WAIT_SECONDS = 1


class StartThrottle:
    """A token for each turn, in a socket that all supervisors inherit. It wakes one waiter at a time."""

    def __init__(self, count: int) -> None:
        self._free, self._returns = socket.socketpair(type=socket.SOCK_DGRAM)
        self._free.setsockopt(
            socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", _LONGEST_WAIT_SECONDS, 0)
        )
        self._returns.setblocking(False)
        self._is_ours = False
        for _ in range(count):
            self._add_token()

    def take(self) -> None:
        """If none comes, go ahead. That makes a new token, in place of one that a killed supervisor held."""
        with suppress(BlockingIOError):
            self._free.recv(1)
        self._is_ours = True

    def end(self) -> None:
        if self._is_ours:
            self._is_ours = False
            self._add_token()

    def _add_token(self) -> None:
        with suppress(BlockingIOError):
            self._returns.send(b".")
