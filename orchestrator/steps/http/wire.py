"""One HTTP exchange on a socket: sent exactly as written, and read within a deadline and a size.

`http.client` is of no use here: it takes a 103 for the answer, stops at an odd header line, and
drops trailers. All of those are evidence.
"""

import io
import re
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from nyx_orch.backends.contract import Output
from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.cancel import TICK
from nyx_orch.orchestrator.conditions.search.packed import inflated
from nyx_orch.orchestrator.observations import Observation, Request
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
    # With what follows a bare CR in its head, which some clients take for a header.
    trailers: list[tuple[str, str]] = field(default_factory=list)
    # Its status line and chunk extensions.
    framing: bytearray = field(default_factory=bytearray)
    raw: bytearray = field(default_factory=bytearray)
    # The answer was read to its end.
    is_whole: bool = False
    # `until` ended it.
    is_unfinished: bool = False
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
            stray_headers=len(self.trailers),
            framing=Output(bytes(self.framing)),
            ending=f"HTTP {self.status}" + ", ended by `until`" * self.is_unfinished,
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
            others += self._further_answers(most)
        return tuple(replace(each, is_interim=True) for each in others)

    def _further_answers(self, most: int) -> Iterator[Observation]:
        """As after a split response, or a raw request that held several."""
        stream: io.BufferedReader = io.BufferedReader(io.BytesIO(self.surplus.lstrip()))
        reader, left = _ResponseReader(stream, most), most
        for _ in range(_MOST_INTERIM):
            further = Response()
            with suppress(OSError):
                reader.answer(further, "GET")
            if further.status is None:
                return
            yield (seen := further.observation(max(1, left)))
            left -= len(seen.output.data)

    @property
    def is_streaming(self) -> bool:
        """It has begun, and does not say where it ends."""
        return self.status is not None and _declared_length(self) is None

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
            body = inflated(body, most, f"the body is not all in its {header} `{name}`", self.is_unfinished)
        return body

    @property
    def is_chunked(self) -> bool:
        return self.listed("transfer-encoding")[-1:] == ["chunked"]


def on_the_wire(request: Request) -> tuple[bytes, bytes]:
    """Its start and the rest. A large body is not copied, since many may be sent at once."""
    lines = [f"{request.method} {request.target} HTTP/1.1", *map(": ".join, request.headers)]
    head = to_bytes("\r\n".join([*lines, "", ""]))
    return (head, request.body) if len(request.body) > _BLOCK else (head + request.body, b"")


def receive(
    connection: socket.socket,
    method: str,
    response: Response,
    most: int,
    tick: Callable[[], None],
    linger: float,
) -> None:
    """Fill in the response. Failures are `OSError`.

    `tick` is called while waiting, and raises to give up. After the answer's end, the service has `linger`
    seconds to close the connection or to send more.
    """
    connection.settimeout(TICK / 2)
    source = _PatientSocket(connection, tick)
    reader = _ResponseReader(io.BufferedReader(source, _BLOCK), most)
    reader.answer(response, method)
    if response.is_whole:
        source.give_up_at = time.monotonic() + linger
        with suppress(OSError):
            reader.copy(None, response.surplus)


def send(connection: socket.socket, data: memoryview, tick: Callable[[], None]) -> None:
    connection.settimeout(TICK / 2)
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

    def answer(self, response: Response, method: str) -> None:
        while (status := self.head(response)) < 200 and status != 101:
            response.interim.append(replace(response, status=status, raw=bytearray(), is_whole=True))
            response.headers, response.trailers, response.framing = [], [], bytearray()
            if len(response.interim) > _MOST_INTERIM:
                raise BadAnswer(f"it sent more than {_MOST_INTERIM} answers of 1xx")
        response.status = status
        if method == "HEAD" or status in (101, 204, 304):
            response.is_whole = True
        else:
            response.is_whole = self.body(response)

    def head(self, response: Response) -> int:
        start = self.stream.peek(1)[:5]
        line = self._field_line(response) if start and b"HTTP/".startswith(start) else b""
        response.framing += line
        if not (found := _STATUS_LINE.match(line)):
            response.raw += b"" if line or not start else self.stream.read1()
            raise NotHttp("what came is not HTTP" if start else "it closed the connection")
        self._fields(response, response.headers)
        return int(found[1])

    def body(self, response: Response) -> bool:
        """False if there is more of it than is kept."""
        if not response.is_chunked:
            return self.copy(_declared_length(response), response.raw)
        while size := self._chunk_size(response):
            if not self.copy(size, response.raw):
                return False
            if self._line(2):
                raise BadAnswer("a chunk is longer than it says")
        self._fields(response, response.trailers)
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

    def _fields(self, response: Response, into: list[tuple[str, str]]) -> None:
        while line := self._field_line(response):
            if line[:1] in b" \t" and into:
                into[-1] = into[-1][0], f"{into[-1][1]} {to_text(line.strip())}".strip(" ")
            else:
                into.append(header_in(line))

    def _field_line(self, response: Response) -> bytes:
        line = self._line(max(1, self.head_left))
        self.head_left -= len(line) + 2
        response.trailers += map(header_in, filter(None, line.split(b"\r")[1:]))
        return line

    def _chunk_size(self, response: Response) -> int:
        found = _CHUNK_SIZE.match(line := self._line(_BLOCK))
        if (not found or found[2]) and len(response.framing) < _MOST_HEAD:
            response.framing += b"\n" + line
        if not found:
            raise BadAnswer("a chunk does not say its size")
        return int(found[1], 16)

    def _line(self, most: int) -> bytes:
        if not (line := self.stream.readline(most)).endswith(b"\n"):
            raise BadAnswer("it ended early" if len(line) < most else "its headers or chunks are too long")
        return line[:-1].removesuffix(b"\r")


def header_in(line: bytes) -> tuple[str, str]:
    name, _, value = line.partition(b":")
    return to_text(name.strip()), to_text(value.strip())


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
