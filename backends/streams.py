"""Drain a child's output, and keep its start."""

import os
import selectors
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from nyx_orch.backends.contract import Output
from nyx_orch.backends.os_errors import Sieve

_CHUNK = 65536
# No pipe holds more than this, so a writer that outlives the child cannot keep a reader busy.
_PIPE_CAPACITY = 16 * _CHUNK


class Capped:
    """The first `limit` bytes of a stream. One thread may feed it while others read it."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._sieve = Sieve(limit)
        self._passed = bytearray()

    def feed(self, chunk: bytes) -> None:
        self._passed += self._sieve.feed(chunk)

    @property
    def output(self) -> Output:
        return Output.from_sieve(bytes(self._passed), self._limit)


def drain(pipes: Mapping[int, Capped], until: int, timeout: float | None = None) -> bool:
    """Read the pipes until the descriptor `until` is readable. False if the time ran out first."""
    deadline = None if timeout is None else time.monotonic() + timeout
    for pipe in pipes:
        # Through /proc, a child can empty its own pipe between our poll and our read.
        os.set_blocking(pipe, False)
    with selectors.PollSelector() as selector:
        for source in (*pipes, until):
            selector.register(source, selectors.EVENT_READ)
        while True:
            left = None if deadline is None else deadline - time.monotonic()
            ready = [key.fd for key, _ in selector.select(None if left is None else min(left, 3600))]
            if until in ready:
                return True
            if left is not None and left <= 0:
                return False
            for pipe in ready:
                with suppress(BlockingIOError):
                    if chunk := os.read(pipe, _CHUNK):
                        pipes[pipe].feed(chunk)
                    else:
                        selector.unregister(pipe)


def drain_rest(pipe: int, feed: Callable[[bytes], None]) -> None:
    """Take what a pipe holds now, without waiting for whoever still has it open."""
    os.set_blocking(pipe, False)
    for _ in range(_PIPE_CAPACITY // _CHUNK):
        try:
            chunk = os.read(pipe, _CHUNK)
        except BlockingIOError:
            return
        if not chunk:
            return
        feed(chunk)
