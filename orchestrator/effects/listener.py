"""The listener behind `callback_url`, which catches requests that a step cannot see."""

import selectors
import socket
import threading
from contextlib import suppress
from typing import Self

from nyx_orch.backends.host.peers import is_stranger

_ANSWER = b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 2\r\nConnection: close\r\n\r\nok"
_MOST_CONNECTIONS = 64
_MOST_KEPT = 1000


class CallbackListener:
    """Any bytes count as a request, since the caller may speak TLS or no HTTP at all."""

    def __init__(self) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.setblocking(False)
        self.port: int = self._listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self._requests: list[str] = []
        # Each open connection, and whether it has been answered.
        self._answered: dict[socket.socket, bool] = {}
        self._wake, self._woken = socket.socketpair()
        self._thread = threading.Thread(target=self._serve, name="callback", daemon=True)
        self._thread.start()

    @property
    def requests(self) -> tuple[str, ...]:
        """The first line of each."""
        return tuple(self._requests)

    def forget(self) -> None:
        self._requests.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._wake.close()
        self._thread.join()
        for each in (self._listener, self._woken, *self._answered):
            each.close()

    def _serve(self) -> None:
        with selectors.DefaultSelector() as selector:
            for each in (self._listener, self._woken):
                selector.register(each, selectors.EVENT_READ, each)
            while True:
                ready = selector.select()[0][0].data
                if ready is self._woken:
                    return
                if ready is self._listener:
                    self._accept(selector)
                elif not self._read(ready):
                    self._drop(ready, selector)

    def _accept(self, selector: selectors.BaseSelector) -> None:
        with suppress(OSError):
            connection, _ = self._listener.accept()
            if is_stranger(connection):
                connection.close()
                return
            if len(self._answered) >= _MOST_CONNECTIONS:
                self._drop(next(iter(self._answered)), selector)
            connection.setblocking(False)
            self._answered[connection] = False
            selector.register(connection, selectors.EVENT_READ, connection)

    def _read(self, connection: socket.socket) -> bool:
        """False once it is done. The rest of a request is drained, so that the caller sees no reset."""
        try:
            data = connection.recv(65536)
            if data and not self._answered[connection]:
                self._answered[connection] = True
                if len(self._requests) < _MOST_KEPT:
                    self._requests.append(data[:4096].partition(b"\r\n")[0].decode(errors="replace"))
                connection.send(_ANSWER)
                connection.shutdown(socket.SHUT_WR)
        except OSError:
            return False
        return bool(data)

    def _drop(self, connection: socket.socket, selector: selectors.BaseSelector) -> None:
        selector.unregister(connection)
        del self._answered[connection]
        connection.close()
