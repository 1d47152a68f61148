"""`accept`, done for a child that shares the host's network, so that it never hears from another user.

The supervisor holds a copy of each listener for as long as the child does, and a call that would block
waits here.
"""

import errno
import os
import select
import signal
import socket
import struct
import time
from contextlib import suppress

from nyx_orch.backends.birdcage.kernel.libc import read_small
from nyx_orch.backends.birdcage.syscall_broker.events import RunEvents
from nyx_orch.backends.birdcage.syscall_broker.notify import Call, refusal
from nyx_orch.backends.host.peers import is_stranger

# The kernel turns this into a restart or EINTR, as the signal's handler asked.
_ERESTARTSYS = 512
_LONGEST_ACCEPT = 1.0
_TIMEVAL = struct.Struct("ll")


class Acceptor:
    """Owns the supervisor's copy of one listener."""

    def __init__(self, listener: socket.socket, events: RunEvents) -> None:
        self._listener = listener
        self._events = events
        # Each blocked call, and when it gives up.
        self._waiting: list[tuple[Call, float]] = []
        self._ready = select.poll()
        self._ready.register(listener, select.POLLIN)

    def serve(self, call: Call) -> None:
        if self._answer(call):
            return
        if not os.get_blocking(self._listener.fileno()):
            raise refusal(errno.EAGAIN)
        timeout = self._listener.getsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, _TIMEVAL.size)
        seconds, micro = _TIMEVAL.unpack(timeout)
        self._waiting.append((call, time.monotonic() + (seconds + micro / 1e6 or float("inf"))))
        self._events.watch(self._listener.fileno(), select.POLLIN, self._on_readable)

    def interrupt(self) -> None:
        """End the waits that a signal or the socket's timeout would have ended."""
        for waiter in list(self._waiting):
            call, deadline = waiter
            error = errno.EAGAIN if time.monotonic() >= deadline else _interruption(call.pid)
            if error or not call.is_waiting():
                call.answer(error=error)
                self._forget(waiter)

    def close(self) -> None:
        for waiter in list(self._waiting):
            waiter[0].answer(error=errno.EBADF)
            self._forget(waiter)
        self._listener.close()

    def _on_readable(self, _: int) -> None:
        call, _deadline = waiter = self._waiting[0]
        if not call.is_waiting() or self._answer(call):
            self._forget(waiter)

    def _forget(self, waiter: tuple[Call, float]) -> None:
        self._waiting.remove(waiter)
        if not self._waiting:
            self._events.unwatch(self._listener.fileno())

    def _answer(self, call: Call) -> bool:
        """False if there is no connection for it yet."""
        try:
            if not self._ready.poll(0):
                return False
            connection, address = _accept(self._listener)
            with connection:
                if is_stranger(connection):
                    return False
                call.answer(_hand_over(call, connection, address))
        except (BlockingIOError, TimeoutError):
            return False
        except OSError as error:
            call.answer(error=error.errno or errno.ECONNABORTED)
        return True


def _accept(listener: socket.socket) -> tuple[socket.socket, tuple[str, int]]:
    """The child decides whether the listener blocks, and must not be able to stall its supervisor."""
    signal.signal(signal.SIGALRM, _give_up)
    signal.setitimer(signal.ITIMER_REAL, _LONGEST_ACCEPT)
    try:
        return listener.accept()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _give_up(*_: object) -> None:
    raise TimeoutError


def _hand_over(call: Call, connection: socket.socket, address: tuple[str, int]) -> int:
    flags = call.integer(3) if call.name == "accept4" else 0
    if call.arguments[1]:
        host = socket.inet_pton(connection.family, address[0])
        rest = host + bytes(8) if connection.family == socket.AF_INET else bytes(4) + host + bytes(4)
        raw = struct.pack("H", connection.family) + struct.pack("!H", address[1]) + rest
        (room,) = struct.unpack("I", call.read(2, 4))
        call.write(1, raw[:room])
        call.write(2, struct.pack("I", len(raw)))
    os.set_blocking(connection.fileno(), not flags & socket.SOCK_NONBLOCK)
    return call.give(connection.fileno(), close_on_exec=bool(flags & socket.SOCK_CLOEXEC))


def _interruption(thread: int) -> int:
    """The error with which a pending signal ends this thread's call, or 0."""
    lines = read_small(f"/proc/{thread}/status").splitlines()
    status = {name: value for name, _, value in (line.partition(b":") for line in lines)}
    with suppress(KeyError):
        own, shared, blocked = (int(status[name], 16) for name in (b"SigPnd", b"ShdPnd", b"SigBlk"))
        if own & ~blocked or (shared & ~blocked and int(status[b"Threads"]) == 1):
            return _ERESTARTSYS
        if shared & ~blocked:
            # Another thread may take it, and then the kernel would not translate the other error.
            return errno.EINTR
    return 0
