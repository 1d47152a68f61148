"""Carry TCP connections from a listening socket to wherever a dial function leads."""

import selectors
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from nyx_orch.backends.errors import SandboxError
from nyx_orch.backends.host.peers import is_stranger

# A child can open connections at will, and each costs the host two threads and two descriptors.
MAX_CONNECTIONS = 128


class Relay:
    """Owns the listener. It closes a connection that is another user's, or cannot be dialled onward."""

    def __init__(
        self, listener: socket.socket, dial: Callable[[], socket.socket], *, on_host: bool = True
    ) -> None:
        """Without `on_host`, the listener lies in a sandbox's own network, where there is no other user."""
        self._on_host = on_host
        self._listener = listener
        self._dial = dial
        self._slots = threading.Semaphore(MAX_CONNECTIONS)
        self._open: set[socket.socket] = set()
        self._lock = threading.Lock()
        self._closed = False
        self._wake, self._woken = socket.socketpair()
        listener.setblocking(False)
        self._acceptor = threading.Thread(target=self._accept, name="relay", daemon=True)
        self._acceptor.start()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for connection in self._open:
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
        self._wake.close()
        self._slots.release()
        self._acceptor.join()

    def _accept(self) -> None:
        with self._listener, self._woken, selectors.DefaultSelector() as selector:
            selector.register(self._listener, selectors.EVENT_READ)
            selector.register(self._woken, selectors.EVENT_READ)
            while self._slots.acquire() and selector.select() and not self._closed:
                try:
                    near, _ = self._listener.accept()
                except OSError:
                    self._slots.release()
                    continue
                if self._on_host and is_stranger(near):
                    near.close()
                    self._slots.release()
                else:
                    threading.Thread(target=self._carry, args=(near,), name="relay", daemon=True).start()

    def _carry(self, near: socket.socket) -> None:
        with near, suppress(OSError, SandboxError), self._dial() as far:
            with self._lock:
                self._open |= {near, far}
                closed = self._closed
            if not closed:
                splice(near, far)
            with self._lock:
                self._open -= {near, far}
        self._slots.release()


def splice(one: socket.socket, other: socket.socket) -> None:
    """Copy both ways until both have ended. A half-close is passed on as one."""
    for end in (one, other):
        end.settimeout(None)
        with suppress(OSError):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    back = threading.Thread(target=_copy, args=(other, one), name="relay", daemon=True)
    back.start()
    _copy(one, other)
    back.join()


def dial_loopback(port: int) -> socket.socket:
    connection = socket.create_connection(("127.0.0.1", port), timeout=5)
    connection.settimeout(None)
    return connection


def _copy(source: socket.socket, sink: socket.socket) -> None:
    how = socket.SHUT_WR
    try:
        while chunk := source.recv(65536):
            sink.sendall(chunk)
    except OSError:
        how = socket.SHUT_RDWR
    with suppress(OSError):
        sink.shutdown(how)
