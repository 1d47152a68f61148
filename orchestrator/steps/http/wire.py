"""One HTTP exchange on a socket: sent exactly as written, and read within a deadline and a size.

`http.client` is of no use here: it takes a 103 for the answer, stops at an odd header line, and
drops trailers. All of those are evidence.
"""

import io
import re
import socket
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from nyx_orch.backends.contract import Output
from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.cancel import TICK
from nyx_orch.orchestrator.results import Observation, Request
from nyx_orch.orchestrator.spec.model import to_bytes, to_text

_STATUS_LINE = re.compile(rb"HTTP/\S+ +([1-9]\d\d)(\s|$)")
_CHUNK_SIZE = re.compile(rb"\s*([0-9A-Fa-f]{1,16})\s*(;|$)")
# For all the heads and trailers of one exchange.
_MOST_HEAD = 256 * 1024
_MOST_INTERIM = 100
_MOST_ENCODINGS = 8
_BLOCK = 65536


class BadAnswer(OSError):
    """What came is no whole HTTP answer."""


class NotHttp(BadAnswer):
    """It did not even begin as one."""


@dataclass
class Response:
    """Filled in as it arrives, so that what came before a failure or a deadline is still evidence."""

    # None until the head is whole.
    status: int | None = None
    headers: list[tuple[str, str]] = field(default_factory=list)
    trailers: list[tuple[str, str]] = field(default_factory=list)
    raw: bytearray = field(default_factory=bytearray)
    # The answer was read to its end.
    is_whole: bool = False
    # The 1xx answers before it.
    interim: list["Response"] = field(default_factory=list)
    # What followed its end, as after a wrong Content-Length or a split response.
    surplus: bytearray = field(default_factory=bytearray)

    def values(self, name: str) -> list[str]:
        return [value for key, value in self.headers if key.lower() == name]

    def listed(self, name: str) -> list[str]:
        """The items of a header that is a list, over all its lines."""
        items = (item.strip().lower() for value in self.values(name) for item in value.split(","))
        return [item for item in items if item]

    def observation(self, most: int) -> Observation:
        return Observation(
            output=self._body(bytes(self.raw), most, self.is_whole),
            http_status=self.status,
            http_headers=(*self.headers, *self.trailers),
            ending=f"HTTP {self.status}",
        )

    def other_answers(self, most: int) -> tuple[Observation, ...]:
        """The 1xx answers before it, and itself with any bytes that came past its end."""
        others = [each.observation(most) for each in self.interim]
        if self.surplus.strip():
            longer = self._body(bytes(self.raw + self.surplus), most, len(self.surplus) <= most)
            ending = f"HTTP {self.status} with the bytes past its end"
            others.append(
                Observation(
                    output=longer, http_status=self.status, http_headers=tuple(self.headers), ending=ending
                )
            )
        return tuple(replace(each, is_interim=True) for each in others)

    def _body(self, data: bytes, most: int, is_whole: bool) -> Output:
        """With its encodings undone, the last one first."""
        body = Output(data[:most], truncated=not is_whole or len(data) > most)
        transfer = self.listed("transfer-encoding")
        layers = [("Content-Encoding", name) for name in self.listed("content-encoding")]
        layers += [("Transfer-Encoding", name) for name in transfer[: -1 if self.is_chunked else None]]
        for depth, (header, name) in enumerate(reversed(layers)):
            if name == "identity" or not body.data:
                continue
            if name not in ("gzip", "x-gzip", "deflate") or depth >= _MOST_ENCODINGS:
                why = f"the body has the {header} `{name}`, which nyx-orch cannot unpack"
                return replace(body, unreadable=f"{why}; send `Accept-Encoding: gzip`")
            body = _unpacked(body, most, f"the body is not all in its {header} `{name}`")
        return body

    @property
    def is_chunked(self) -> bool:
        return self.listed("transfer-encoding")[-1:] == ["chunked"]


def _unpacked(packed: Output, most: int, complaint: str) -> Output:
    """gzip, or deflate with or without its wrapper: servers mix them up. Several streams may follow on."""
    data, rest = bytearray(), packed.data
    is_wrapped = rest.startswith(b"\x1f\x8b") or (rest[0] & 0x0F == 8 and int.from_bytes(rest[:2]) % 31 == 0)
    # Each stream costs a copy of the rest, so their number is bounded.
    for _ in range(1000):
        unpacker = zlib.decompressobj(zlib.MAX_WBITS | 32 if is_wrapped else -zlib.MAX_WBITS)
        try:
            data += unpacker.decompress(rest, most + 1 - len(data))
        except zlib.error:
            break
        if len(data) > most:
            return replace(packed, data=bytes(data[:most]), truncated=True)
        if not unpacker.eof:
            break
        if not (rest := unpacker.unused_data):
            return replace(packed, data=bytes(data))
    # What is left may be plain text, so it can still be searched.
    return replace(packed, data=bytes(data + rest)[:most], unreadable=complaint)


def exchange(
    connection: socket.socket,
    request: Request,
    response: Response,
    most: int,
    tick: Callable[[], None],
    linger: float,
) -> None:
    """Send the request and fill in the response. Failures are `OSError`.

    `tick` is called while waiting, and raises to give up. After the answer's end, the service has `linger`
    seconds to close the connection or to send more.
    """
    connection.settimeout(TICK / 2)
    lines = [
        f"{request.method} {request.target} HTTP/1.1",
        *(f"{name}: {value}" for name, value in request.headers),
    ]
    _send(connection, memoryview(to_bytes("\r\n".join([*lines, "", ""])) + request.body), tick)

    source = _PatientSocket(connection, tick)
    reader = _ResponseReader(io.BufferedReader(source, _BLOCK), most)
    while (status := reader.head(response)) < 200 and status != 101:
        response.interim.append(Response(status, response.headers, is_whole=True))
        response.headers = []
        if len(response.interim) > _MOST_INTERIM:
            raise BadAnswer(f"it sent more than {_MOST_INTERIM} answers of 1xx")
    response.status = status
    if request.method == "HEAD" or status in (101, 204, 304):
        response.is_whole = True
    else:
        response.is_whole = reader.body(response)
    if response.is_whole:
        source.give_up_at = time.monotonic() + linger
        with suppress(OSError):
            reader.copy(None, response.surplus)


def _send(connection: socket.socket, data: memoryview, tick: Callable[[], None]) -> None:
    while data:
        tick()
        try:
            data = data[connection.send(data[:_BLOCK]) :]
        except TimeoutError:
            continue
        except ConnectionError:
            return  # A server may answer and close before it has read a big body.


@dataclass
class _ResponseReader:
    """Reads an answer's parts as RFC 9112 frames them."""

    stream: io.BufferedReader
    most: int
    head_left: int = _MOST_HEAD

    def head(self, response: Response) -> int:
        start = self.stream.peek(1)[:5]
        if (
            not start
            or not b"HTTP/".startswith(start)
            or not (found := _STATUS_LINE.match(self._field_line()))
        ):
            raise NotHttp("what came is not HTTP" if start else "it closed the connection")
        self._fields(response.headers)
        return int(found[1])

    def body(self, response: Response) -> bool:
        """False if there is more of it than is kept."""
        if not response.is_chunked:
            return self.copy(_declared_length(response), response.raw)
        while size := self._chunk_size():
            if not self.copy(size, response.raw):
                return False
            if self._line(2):
                raise BadAnswer("a chunk is longer than it says")
        self._fields(response.trailers)
        return True

    def copy(self, size: int | None, into: bytearray) -> bool:
        """So many bytes, or all until the connection ends. False if that is more than is kept."""
        end = None if size is None else len(into) + size
        while len(into) != end and len(into) <= self.most:
            if not (block := self.stream.read1(_BLOCK if end is None else min(_BLOCK, end - len(into)))):
                if end is None:
                    break
                raise BadAnswer(f"it ended {end - len(into)} bytes early")
            into += block
        return len(into) <= self.most

    def _fields(self, into: list[tuple[str, str]]) -> None:
        while line := self._field_line():
            if line[:1] in b" \t" and into:
                into[-1] = into[-1][0], f"{into[-1][1]} {to_text(line.strip())}".strip(" ")
            else:
                name, _, value = line.partition(b":")
                into.append((to_text(name.strip()), to_text(value.strip())))

    def _field_line(self) -> bytes:
        line = self._line(max(1, self.head_left))
        self.head_left -= len(line) + 2
        return line

    def _chunk_size(self) -> int:
        if not (found := _CHUNK_SIZE.match(self._line(_BLOCK))):
            raise BadAnswer("a chunk does not say its size")
        return int(found[1], 16)

    def _line(self, most: int) -> bytes:
        if not (line := self.stream.readline(most)).endswith(b"\n"):
            raise BadAnswer("it ended early" if len(line) < most else "its headers or chunks are too long")
        return line[:-1].removesuffix(b"\r")


def _declared_length(response: Response) -> int | None:
    """None if it declares none that can be trusted. The body then lasts until the connection ends."""
    match list(set(response.listed("content-length"))):
        case [length] if re.fullmatch("[0-9]{1,18}", length) and not response.listed("transfer-encoding"):
            return int(length)
    return None


class _PatientSocket(io.RawIOBase):
    """Looks up before every read, so that a response that drips cannot outlast the deadline."""

    def __init__(self, connection: socket.socket, tick: Callable[[], None]) -> None:
        self._connection = connection
        self._tick = tick
        # Once this is set, it is the only deadline, and reaching it reads as the connection's end.
        self.give_up_at: float | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while self.give_up_at is None or time.monotonic() < self.give_up_at:
            if self.give_up_at is None:
                self._tick()
            with suppress(TimeoutError):
                return self._connection.recv_into(buffer)
        return 0
