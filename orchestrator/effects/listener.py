"""The listener behind `callback_url`, which catches requests that a step cannot see."""

import selectors
import socket
import threading
import time
from contextlib import suppress
from typing import Self

from nyx_orch.backends.contract import MIB, Output
from nyx_orch.backends.host.peers import is_stranger
from nyx_orch.orchestrator.effects.received import Received

_ANSWER = b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 2\r\nConnection: close\r\n\r\nok"
_MOST_CONNECTIONS = 64
_MOST_KEPT = 1000
# So many requests are kept up to a MiB. The others are cut at `_SHORT`.
_KEPT_LONG = 16
_SHORT = 8192
# How long a caller that has sent half a request may pause before it is answered.
_PATIENCE = 0.5


class CallbackListener:
    """Any bytes count as a request, since the caller may speak TLS or no HTTP at all."""

    def __init__(self) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.setblocking(False)
        self.port: int = self._listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self._requests: list[Received] = []
        self._open: dict[socket.socket, Received] = {}
        # When each is to be answered, if its request is not whole by then.
        self._due: dict[socket.socket, float] = {}
        self._wake, self._woken = socket.socketpair()
        self._thread = threading.Thread(target=self._serve, name="callback", daemon=True)
        self._thread.start()

    @property
    def requests(self) -> tuple[Output, ...]:
        kept = tuple(each.evidence for each in list(self._requests))
        return (*kept, Output(b"...", truncated=True)) if len(kept) >= _MOST_KEPT else kept

    def forget(self) -> None:
        self._requests.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._wake.close()
        self._thread.join()
        for each in (self._listener, self._woken, *self._open):
            each.close()

    def _serve(self) -> None:
        with selectors.DefaultSelector() as selector:
            for each in (self._listener, self._woken):
                selector.register(each, selectors.EVENT_READ, each)
            while True:
                for key, _ in selector.select(_PATIENCE if self._due else None)[:1]:
                    if key.data is self._woken:
                        return
                    if key.data is self._listener:
                        self._accept(selector)
                    elif not self._read(key.data):
                        self._drop(key.data, selector)
                for each in [each for each, due in self._due.items() if due <= time.monotonic()]:
                    self._answer(each)

    def _accept(self, selector: selectors.BaseSelector) -> None:
        with suppress(OSError):
            connection, _ = self._listener.accept()
            if is_stranger(connection):
                connection.close()
                return
            if len(self._open) >= _MOST_CONNECTIONS:
                self._drop(next(iter(self._open)), selector)
            connection.setblocking(False)
            self._open[connection] = Received()
            selector.register(connection, selectors.EVENT_READ, connection)

    def _read(self, connection: socket.socket) -> bool:
        """False once it is done. The rest of a request is drained, so that the caller sees no reset."""
        try:
            if not (data := connection.recv(65536)):
                return False
            received = self._open[connection]
            is_new = not received.evidence.data
            long_ones = sum(
                len(each.evidence.data) > _SHORT for each in self._requests if each is not received
            )
            received.add(data, MIB if long_ones < _KEPT_LONG else _SHORT)
            if is_new and len(self._requests) < _MOST_KEPT:
                self._requests.append(received)
            if is_new or connection in self._due:
                # A client that has its answer may never send its body.
                self._due[connection] = time.monotonic() + _PATIENCE * received.is_coming
                if received.is_coming and b"\nexpect: 100-continue" in data.lower():
                    connection.send(b"HTTP/1.1 100 Continue\r\n\r\n")
        except OSError:
            return False
        return True

    def _answer(self, connection: socket.socket) -> None:
        del self._due[connection]
        with suppress(OSError):
            connection.send(_ANSWER)
            connection.shutdown(socket.SHUT_WR)

    def _drop(self, connection: socket.socket, selector: selectors.BaseSelector) -> None:
        selector.unregister(connection)
        if connection in self._due:
            self._answer(connection)
        del self._open[connection]
        connection.close()
