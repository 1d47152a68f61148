"""One HTTP exchange on a socket: sent exactly as written, and read within a deadline and a size."""

import http.client
import io
import re
import socket
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from nyx_orch.backends.contract import Output
from nyx_orch.orchestrator.execute.attempt import TICK
from nyx_orch.orchestrator.results import Request
from nyx_orch.orchestrator.spec.model import Pairs, to_bytes, to_text

_HEAD_END = re.compile(rb"\r?\n\r?\n")
_INTERIM = re.compile(rb"HTTP/\S+ +1(?!01)")
_HEADER = re.compile(rb"[!-9;-~]+:|[ \t]")
_MOST_HEAD = 256 * 1024


@dataclass
class Response:
    """Filled in as it arrives, so that what came before a failure or a deadline is still evidence."""

    status: int | None = None
    headers: Pairs = ()
    message: http.client.HTTPMessage = field(default_factory=http.client.HTTPMessage)
    raw: bytearray = field(default_factory=bytearray)
    is_cut: bool = False

    def body(self, most: int) -> Output:
        data, encoding = bytes(self.raw), self.message.get("Content-Encoding", "identity").strip().lower()
        if encoding == "identity" or not data:
            return Output(data[:most], self.is_cut)
        # Bytes that cannot be unpacked could hide any marker, so they count as cut.
        for window in (
            (zlib.MAX_WBITS | 32, -zlib.MAX_WBITS) if encoding in ("gzip", "x-gzip", "deflate") else ()
        ):
            unpacker = zlib.decompressobj(window)
            try:
                return Output(unpacker.decompress(data, most), not unpacker.eof or bool(unpacker.unused_data))
            except zlib.error:
                continue
        return Output(data[:most], truncated=True)


def exchange(
    connection: socket.socket, request: Request, response: Response, most: int, tick: Callable[[], None]
) -> None:
    """`tick` is called while waiting, and raises to give up. Failures are `OSError` or `HTTPException`."""
    connection.settimeout(TICK / 2)
    lines = [
        f"{request.method} {request.target} HTTP/1.1",
        *(f"{name}: {value}" for name, value in request.headers),
    ]
    _send(connection, memoryview(to_bytes("\r\n".join([*lines, "", ""])) + request.body), tick)

    patient: Any = _PatientReader(connection, tick)
    patient.tidy_head()
    reader = http.client.HTTPResponse(patient, method=request.method)
    reader.begin()
    response.status, response.message = reader.status, reader.headers
    response.headers = tuple(
        (name, to_text(value.encode("latin-1", "replace"))) for name, value in reader.headers.raw_items()
    )
    while len(response.raw) <= most and (chunk := reader.read1(65536)):
        response.raw += chunk
    response.is_cut = len(response.raw) > most
    if reader.length and not response.is_cut:
        raise http.client.IncompleteRead(b"", reader.length)


def _send(connection: socket.socket, data: memoryview, tick: Callable[[], None]) -> None:
    while data:
        tick()
        try:
            data = data[connection.send(data[:65536]) :]
        except TimeoutError:
            continue
        except ConnectionError:
            return  # A server may answer and close before it has read a big body.


class _PatientReader(io.RawIOBase):
    """Looks up before every read, so that a response that drips cannot outlast the deadline."""

    def __init__(self, connection: socket.socket, tick: Callable[[], None]) -> None:
        self._connection = connection
        self._tick = tick
        self._ahead = b""

    def tidy_head(self) -> None:
        """Read on as a browser does. `http.client` takes a 103 for the answer, and stops at an odd line."""
        while True:
            while not (end := _HEAD_END.search(self._ahead)):
                if len(self._ahead) > _MOST_HEAD or not (chunk := self._receive()):
                    return
                self._ahead += chunk
            (status, *lines), rest = self._ahead[: end.start()].split(b"\n"), self._ahead[end.end() :]
            if not _INTERIM.match(status):
                self._ahead = b"\n".join([status, *filter(_HEADER.match, lines), b"\r", rest])
                return
            self._ahead = rest

    def makefile(self, _mode: str) -> io.BufferedReader:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        ahead = self._ahead or self._receive()
        size = min(len(ahead), len(buffer))
        buffer[:size], self._ahead = ahead[:size], ahead[size:]
        return size

    def _receive(self) -> bytes:
        while True:
            self._tick()
            try:
                return self._connection.recv(65536)
            except TimeoutError:
                continue
