"""Many TCP connections over one wire. Each has a window of its own, so a stalled one holds up no other."""

from __future__ import annotations

import errno
import socket
from collections.abc import Callable
from contextlib import suppress

from nyx_orch.backends.agent.wire import CHUNK, COUNT, FrameHandler, Kind, ProtocolError, Wire, unpack

LOOPBACK = "127.0.0.1"
# Each connection that a child opens costs the host a descriptor. Further ones wait their turn.
MAX_ACCEPTED = 128
# Not `socket.SOMAXCONN`, which is 128 in some builds of Python.
_BACKLOG = 4096
_WINDOW = 4 * CHUNK


class _Connection:
    def __init__(self, number: int, end: socket.socket) -> None:
        self.number = number
        self.socket = end
        self.connecting = False
        self.on_opened: Callable[[int], object] | None = None
        # Towards the wire.
        self.reading = True
        self.credit = _WINDOW
        # Towards the socket.
        self.expecting = True
        self.unwritten = bytearray()
        end.setblocking(False)
        with suppress(OSError):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


class Connections:
    """`may_dial` judges what the other end asks for. One end counts from 1 and the other from 2."""

    def __init__(self, wire: Wire, first_number: int, may_dial: Callable[[str, int], bool]) -> None:
        self._wire = wire
        self._may_dial = may_dial
        self._next_number = first_number
        self._open: dict[int, _Connection] = {}
        self._listeners: list[socket.socket] = []
        self.handlers: dict[int, FrameHandler] = {
            Kind.OPEN: self._dial,
            Kind.OPENED: self._for_connection(self._was_opened),
            Kind.DATA: self._for_connection(self._got_data),
            Kind.CREDIT: self._for_connection(self._got_credit),
            Kind.END_OF_DATA: self._for_connection(self._got_end_of_data),
            Kind.NOT_READING: self._for_connection(self._is_not_read),
        }

    def __len__(self) -> int:
        return len(self._open)

    @property
    def have_unsent(self) -> bool:
        return any(connection.reading for connection in self._open.values())

    @property
    def have_unwritten(self) -> bool:
        return any(connection.unwritten for connection in self._open.values())

    def carry(
        self, end: socket.socket, address: str, port: int, on_opened: Callable[[int], object] | None = None
    ) -> None:
        """Join a socket to an address at the other end. `on_opened` is told an errno, or 0."""
        connection = self._open[self._next_number] = _Connection(self._next_number, end)
        self._next_number += 2
        connection.on_opened = on_opened
        self._wire.send(Kind.OPEN, connection.number, COUNT.pack(port) + address.encode())
        self._update(connection)

    def listen(self, port: int) -> None:
        """Carry connections to this port of our loopback to the same port of the other end's."""
        listener = socket.create_server((LOOPBACK, port), backlog=_BACKLOG)
        listener.setblocking(False)
        self._listeners.append(listener)
        self._watch_listeners()

    def accept_waiting(self) -> None:
        for listener in self._listeners:
            with suppress(OSError):
                while self._has_room():
                    self.carry(listener.accept()[0], *listener.getsockname())
        self._watch_listeners()

    def close(self) -> None:
        for connection in list(self._open.values()):
            self._drop(connection, errno.ECONNRESET)

    def _has_room(self) -> bool:
        return sum(number % 2 == self._next_number % 2 for number in self._open) < MAX_ACCEPTED

    def _watch_listeners(self) -> None:
        for listener in self._listeners:
            self._wire.loop.watch(listener.fileno(), self.accept_waiting if self._has_room() else None)

    def _for_connection(self, handler: Callable[[_Connection, bytes], None]) -> FrameHandler:
        def handle(number: int, payload: bytes) -> None:
            # Frames may still be on their way to a connection that has gone.
            if connection := self._open.get(number):
                handler(connection, payload)
                self._update(connection)

        return handle

    def _dial(self, number: int, payload: bytes) -> None:
        if number in self._open or number % 2 == self._next_number % 2:
            raise ProtocolError("a connection with a number that is taken")
        (port,) = unpack(COUNT, payload[: COUNT.size])
        address = payload[COUNT.size :].decode(errors="replace")
        try:
            if not self._may_dial(address, port):
                raise OSError(errno.EACCES, "not granted")
            end = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
        except OSError as error:
            self._wire.send(Kind.OPENED, number, COUNT.pack(error.errno or errno.EIO))
            return
        connection = self._open[number] = _Connection(number, end)
        connection.connecting = True
        failure = end.connect_ex((address, port))
        if failure != errno.EINPROGRESS:
            self._connected(connection, failure)
        self._update(connection)

    def _connected(self, connection: _Connection, failure: int) -> None:
        connection.connecting = False
        self._wire.send(Kind.OPENED, connection.number, COUNT.pack(failure))
        if failure:
            self._drop(connection, failure)
        else:
            self._pass_on_end_of_data(connection)

    def _was_opened(self, connection: _Connection, payload: bytes) -> None:
        if failure := unpack(COUNT, payload)[0]:
            self._drop(connection, failure)
        else:
            self._tell_opened(connection, 0)

    def _got_data(self, connection: _Connection, payload: bytes) -> None:
        if len(connection.unwritten) + len(payload) > _WINDOW:
            raise ProtocolError("a connection that overran its window")
        if connection.expecting:
            connection.unwritten += payload

    def _got_credit(self, connection: _Connection, payload: bytes) -> None:
        connection.credit = min(_WINDOW, connection.credit + unpack(COUNT, payload)[0])

    def _got_end_of_data(self, connection: _Connection, _: bytes) -> None:
        connection.expecting = False
        self._pass_on_end_of_data(connection)

    def _is_not_read(self, connection: _Connection, _: bytes) -> None:
        connection.reading = False

    def _pass_on_end_of_data(self, connection: _Connection) -> None:
        if not (connection.expecting or connection.unwritten or connection.connecting):
            with suppress(OSError):
                connection.socket.shutdown(socket.SHUT_WR)

    def _read(self, connection: _Connection) -> None:
        try:
            data = connection.socket.recv(min(CHUNK, connection.credit))
        except BlockingIOError:
            return
        except OSError:
            data = b""
        connection.credit -= len(data)
        connection.reading = bool(data)
        self._wire.send(Kind.DATA if data else Kind.END_OF_DATA, connection.number, data)
        self._update(connection)

    def _write(self, connection: _Connection) -> None:
        if connection.connecting:
            self._connected(connection, connection.socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))
        else:
            try:
                written = connection.socket.send(connection.unwritten)
            except BlockingIOError:
                return
            except OSError:
                # Keep reading: a server may answer and close before it has read the whole request.
                connection.unwritten.clear()
                connection.expecting = False
                self._wire.send(Kind.NOT_READING, connection.number)
            else:
                del connection.unwritten[:written]
                self._wire.send(Kind.CREDIT, connection.number, COUNT.pack(written))
                self._pass_on_end_of_data(connection)
        self._update(connection)

    def _update(self, connection: _Connection) -> None:
        if connection.number not in self._open:
            return
        may_read = connection.reading and connection.credit > 0 and not connection.connecting
        must_write = connection.connecting or connection.unwritten
        if connection.reading or connection.expecting or must_write:
            self._wire.loop.watch(
                connection.socket.fileno(),
                readable=(lambda: self._read(connection)) if may_read else None,
                writable=(lambda: self._write(connection)) if must_write else None,
            )
        else:
            self._drop(connection, errno.ECONNRESET)

    def _drop(self, connection: _Connection, failure: int) -> None:
        self._tell_opened(connection, failure)
        self._wire.loop.watch(connection.socket.fileno())
        connection.socket.close()
        del self._open[connection.number]
        self._watch_listeners()

    def _tell_opened(self, connection: _Connection, failure: int) -> None:
        on_opened, connection.on_opened = connection.on_opened, None
        if on_opened:
            on_opened(failure)
