"""TCP connections carried over a `Link`. Both sides use this module.

Data is paid for with credits, so a connection that nobody reads holds up no other, and neither side
buffers more than a window of it.
"""

from __future__ import annotations

import _socket
import _thread

from . import wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from _queue import SimpleQueue
    from collections.abc import Callable, Collection
    from typing import Any

KINDS = (wire.OPEN, wire.DATA, wire.CREDIT, wire.END, wire.STOP)
WINDOW = 8
# Of those that the other side opens.
MAX_TUNNELS = 256


class Tunnel:
    def __init__(self, link: wire.Link, number: int, forget: Callable[[int], object]) -> None:
        self._link = link
        self._number = number
        self._forget = forget
        # An empty chunk ends the inbox, and a false credit ends the sending.
        self._inbox: SimpleQueue[bytes] = _new_queue()
        self._credits: SimpleQueue[bool] = _new_queue()
        self._near: _socket.socket | None = None
        self.sending = True

    def take(self, kind: int, body: bytes) -> None:
        if kind in (wire.DATA, wire.END):
            self._inbox.put(body if kind == wire.DATA else b"")
        elif kind == wire.STOP:
            self._credits.put(False)
        else:
            for _ in range(sum(body[:1])):
                self._credits.put(True)
        if max(self._inbox.qsize(), self._credits.qsize()) > WINDOW + 1:
            raise wire.ProtocolError("a connection overran its window")

    def accepted(self, within: float) -> bool:
        """Whether the other side made the connection. Ask before `carry`."""
        from _queue import Empty

        try:
            credit = self._credits.get(timeout=within)
        except Empty:
            credit = False
        self._credits.put(credit)
        return credit

    def carry(self, near: _socket.socket) -> None:
        """Copy both ways until both have ended, then close `near`."""
        self._near = near
        sent: SimpleQueue[None] = _new_queue()
        _thread.start_new_thread(self._send_all, (near, sent))
        self._deliver_all(near)
        sent.get()
        self._forget(self._number)
        near.close()

    def refuse(self) -> None:
        self._forget(self._number)
        self._tell(wire.STOP)
        self._tell(wire.END)

    def abandon(self) -> None:
        """The link is gone. What has arrived is still delivered."""
        self._inbox.put(b"")
        self._credits.put(False)
        if self._near is not None:
            _shut(self._near, _socket.SHUT_RD)

    def _send_all(self, near: _socket.socket, sent: SimpleQueue[None]) -> None:
        try:
            while self._credits.get() and (chunk := near.recv(wire.CHUNK)):
                self._link.send(wire.DATA, self._number, chunk)
        except OSError:
            pass
        self._tell(wire.END)
        self.sending = False
        sent.put(None)

    def _deliver_all(self, near: _socket.socket) -> None:
        self._tell(wire.CREDIT, bytes([WINDOW]))
        try:
            while chunk := self._inbox.get():
                near.sendall(chunk)
                self._tell(wire.CREDIT, b"\1")
        except OSError:
            self._tell(wire.STOP)
        _shut(near, _socket.SHUT_WR)

    def _tell(self, kind: int, body: bytes = b"") -> None:
        try:
            self._link.send(kind, self._number, body)
        except OSError:
            # The receiving thread reports a lost link.
            return


class Tunnels:
    """One side's tunnels. The other side may connect to `ports` of this side's loopback, and no others."""

    def __init__(self, link: wire.Link, ports: Collection[int], *, on_host: bool) -> None:
        self._link = link
        self._ports = ports
        # The host's numbers are odd and the guest's even.
        self._parity = int(on_host)
        self._last = self._parity
        self._open: dict[int, Tunnel] = {}
        self._lock = _thread.allocate_lock()

    def live(self) -> list[Tunnel]:
        with self._lock:
            return list(self._open.values())

    def open(self, port: int) -> Tunnel:
        with self._lock:
            self._last = number = self._last + 2
        tunnel = self._add(number)
        self._link.send(wire.OPEN, number, wire.PORT.pack(port))
        return tunnel

    def take(self, kind: int, number: int, body: bytes) -> None:
        if kind == wire.OPEN:
            self._answer(number, *wire.unpack(wire.PORT, body))
        elif tunnel := self._open.get(number):
            tunnel.take(kind, body)

    def abandon(self) -> None:
        for tunnel in self.live():
            tunnel.abandon()

    def _add(self, number: int) -> Tunnel:
        with self._lock:
            tunnel = self._open[number] = Tunnel(self._link, number, self._remove)
        return tunnel

    def _remove(self, number: int) -> None:
        with self._lock:
            self._open.pop(number, None)

    def _answer(self, number: int, port: int) -> None:
        if number % 2 == self._parity or number in self._open:
            raise wire.ProtocolError("a connection with a number that is taken")
        tunnel = self._add(number)
        if port in self._ports and len(self._open) <= MAX_TUNNELS:
            _thread.start_new_thread(_connect, (tunnel, port))
        else:
            tunnel.refuse()


def _connect(tunnel: Tunnel, port: int) -> None:
    near = None
    try:
        near = _socket.socket()
        near.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
        near.connect(("127.0.0.1", port))
    except OSError:
        if near is not None:
            near.close()
        tunnel.refuse()
    else:
        tunnel.carry(near)


def _new_queue() -> SimpleQueue[Any]:
    # Most runs make no connection, and should not wait for this library to load.
    from _queue import SimpleQueue

    return SimpleQueue()


def _shut(near: _socket.socket, how: int) -> None:
    try:
        near.shutdown(how)
    except OSError:
        # It is closed already.
        return
