"""A child that an agent runs, as the host sees it."""

import errno
import os
import posixpath
import socket
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar
from weakref import WeakSet

from nyx_orch.backends.agent import link
from nyx_orch.backends.agent.connections import LOOPBACK
from nyx_orch.backends.agent.job import AgentJob
from nyx_orch.backends.agent.wire import ENDING, FILE_TIME, LIMITS, FrameHandler, Kind, ProtocolError, unpack
from nyx_orch.backends.contract import (
    DEFAULT_OPEN_FILES,
    MIB,
    CapturedFile,
    Exited,
    Killed,
    Layout,
    Limit,
    Logs,
    Outcome,
    Output,
    RunOptions,
    Signaled,
    Status,
    TimedOut,
)
from nyx_orch.backends.errors import SandboxIOError, StateError
from nyx_orch.backends.os_errors import MOST_AFTER_CUT

_MAX_SIGNAL = 64


def reach_ports(options: RunOptions) -> list[int]:
    return sorted({*options.reach_ports, *options.allow_loopback} - {*options.listen_ports})


def job_for(options: RunOptions, layout: Layout, base_env: Mapping[str, str]) -> AgentJob:
    return {
        "argv": [os.fsencode(word) for word in options.argv],
        "env": {os.fsencode(name): os.fsencode(value) for name, value in {**base_env, **options.env}.items()},
        "cwd": os.fsencode(posixpath.join(layout.view, options.cwd)),
        "stdin": options.stdin,
        "timeout": options.timeout,
        "max_output": options.max_output_bytes,
        "open_files": options.open_files or DEFAULT_OPEN_FILES,
        "reach_ports": reach_ports(options),
        "asked": [limit.value for limit in Limit if getattr(options, limit.value) is not None],
    }


@dataclass(frozen=True)
class _End:
    status: Status
    duration: float
    limits_reached: tuple[Limit, ...] = ()


@dataclass
class _Reading:
    content: bytearray = field(default_factory=bytearray)
    done: bool = False
    file: CapturedFile | None = None


class AgentChild(ABC):
    """A backend starts what the agent lives in, and sets `_link` to a link that calls `_handlers`."""

    _link: link.Link

    def __init__(self, backend: str, options: RunOptions) -> None:
        self._backend, self._options = backend, options
        self._refusals: list[str] = []
        self._streams = {1: bytearray(), 2: bytearray()}
        self._end: _End | None = None
        self._killed_at: float | None = None
        self._discarded = False
        self._reading = _Reading(done=True)
        self._one_reader = threading.Lock()
        # None while the question is open.
        self._is_limited: bool | None = False
        self._handlers: dict[int, FrameHandler] = {
            Kind.OUTPUT: self._got_output,
            Kind.ENDED: self._got_end,
            Kind.LIMITED: self._got_limited,
            Kind.FILE_DATA: lambda _, chunk: self._append(self._unfinished_reading().content, chunk),
            Kind.FILE_END: self._got_file_end,
        }

    @abstractmethod
    def discard(self) -> None:
        """Set `_discarded`, and remove the sandbox whatever it is doing. Any thread may, at any time."""

    @abstractmethod
    def _lost(self) -> SandboxIOError:
        """Stop the sandbox, and say what is known of why its agent was lost."""

    def ended(self, within: float) -> bool:
        deadline = time.monotonic() + within
        while True:
            killed_at, now = self._killed_at, time.monotonic()
            # The agent keeps the time, but cannot make the host wait without end.
            give_up_at = (killed_at or (self._link.started or now) + self._options.timeout) + link.PATIENCE
            # A kill brings that time forward.
            if self._link.wait(lambda: self._end, min(deadline - now, give_up_at - now, link.PATIENCE)):
                return True
            if time.monotonic() >= give_up_at:
                self._link.hang_up("stopped answering")
            elif time.monotonic() >= deadline:
                return False

    def kill(self) -> None:
        if not (self._end or self._killed_at):
            self._killed_at = time.monotonic()
            self._link.send(Kind.KILL)

    def logs(self) -> Logs:
        return Logs(self._capped(self._streams[1]), self._capped(self._streams[2]))

    def was_hindered(self) -> bool:
        with self._one_reader:
            self._is_limited = None
            self._link.send(Kind.LIMITED)
            self._link.wait(lambda: self._is_limited is not None, link.PATIENCE)
            return self._is_limited is not False or bool(self._refusals or self._link.refusals)

    def peek(self, path: str) -> CapturedFile | None:
        with self._one_reader:
            reading = self._reading = _Reading()
            self._link.send(Kind.READ, payload=os.fsencode(path))
            # A second more for each MiB that may come.
            patience = link.PATIENCE + self._options.max_output_bytes / MIB
            if not self._link.wait(lambda: reading.done, patience):
                self._link.hang_up("stopped answering")
        if reading.done:
            return reading.file
        if self._discarded:
            return CapturedFile.unreadable("the sandbox was closed")
        raise self._lost()

    def dial(self, port: int) -> socket.socket:
        if port not in self._options.listen_ports:
            raise OSError(errno.ECONNREFUSED, f"port {port} is not one on which the child was to listen")
        return self._link.dial(LOOPBACK, port)

    def reap(self) -> Outcome:
        try:
            self.ended(float("inf"))
            if not (self._end or self._discarded):
                raise self._lost()
            end = self._end or _End(Killed(), time.monotonic() - (self._link.started or 0))
            logs = self.logs()
            return Outcome(
                backend=self._backend,
                status=Killed() if self._killed_at else end.status,
                stdout=logs.stdout,
                stderr=logs.stderr,
                duration=end.duration,
                refusals=(*self._refusals, *self._link.refusals),
                limits_reached=end.limits_reached,
                captured={path: self.peek(path) for path in self._options.capture_files},
            )
        finally:
            self.discard()

    def _got_output(self, stream: int, chunk: bytes) -> None:
        if stream not in self._streams or self._end:
            raise ProtocolError("output out of turn")
        self._append(self._streams[stream], chunk)

    def _got_limited(self, is_limited: int, _: bytes) -> None:
        if self._is_limited is not None:
            raise ProtocolError("an answer that was not asked for")
        self._is_limited = bool(is_limited)

    def _got_end(self, _: int, payload: bytes) -> None:
        code, timed_out, nanoseconds, *reached = unpack(ENDING, payload)
        if self._end or not -_MAX_SIGNAL <= code <= 255:
            raise ProtocolError(f"the status {code}")
        status = TimedOut() if timed_out else Signaled(-code) if code < 0 else Exited(code)
        limits = tuple(Limit(name) for name, hit in zip(LIMITS, reached, strict=True) if hit)
        self._end = _End(status, nanoseconds / 1e9, limits)

    def _got_file_end(self, is_unreadable: int, payload: bytes) -> None:
        reading = self._unfinished_reading()
        if is_unreadable:
            reading.file = CapturedFile.unreadable(link.sentence(payload) or "it cannot be read")
        elif payload:
            reading.file = CapturedFile(self._capped(reading.content), *unpack(FILE_TIME, payload))
        reading.done = True

    def _unfinished_reading(self) -> _Reading:
        if self._reading.done:
            raise ProtocolError("a file that was not asked for")
        return self._reading

    def _append(self, data: bytearray, more: bytes) -> None:
        if len(data) + len(more) > self._options.max_output_bytes + MOST_AFTER_CUT:
            raise ProtocolError("more bytes than were asked for")
        data += more

    def _capped(self, data: bytearray) -> Output:
        return Output.from_sieve(bytes(data), self._options.max_output_bytes)


C = TypeVar("C", bound=AgentChild)


class Children(Generic[C]):
    """Those of one backend, from before they start, so that closing it misses none."""

    def __init__(self) -> None:
        self._known: WeakSet[C] = WeakSet()
        self._closed = False
        self._lock = threading.Lock()

    def add(self, make: Callable[[], C]) -> C:
        with self._lock:
            if self._closed:
                raise StateError("the backend was closed")
            self._known.add(child := make())
        return child

    def close(self) -> list[C]:
        """Take no more, and return those that may need to be discarded."""
        with self._lock:
            self._closed = True
            return list(self._known)
