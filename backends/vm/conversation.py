"""The host's side of the talk with one agent. Nothing that arrives is trusted, and all of it is capped."""

import errno
import marshal
import os
import socket
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from nyx_orch.backends.contract import CapturedFile, Exited, Limit, Logs, Output, Signaled
from nyx_orch.backends.os_errors import MOST_AFTER_CUT
from nyx_orch.backends.vm.agent import tunnels, wire
from nyx_orch.backends.vm.machine import printable

if TYPE_CHECKING:
    from nyx_orch.backends.vm.agent.job import Job

# How long a guest may stay silent when it owes an answer. Emulation on a busy host is slow.
PATIENCE = 30

_MAX_SENTENCE = 5000
_MAX_SIGNAL = 64


@dataclass(frozen=True)
class Ending:
    status: Exited | Signaled
    limits_reached: tuple[Limit, ...]
    at: float


@dataclass
class _Reading:
    content: bytearray = field(default_factory=bytearray)
    done: bool = False
    modified_ns: int | None = None
    unreadable: str = ""


class Conversation:
    """The public fields only ever go from unset to set. `wait` blocks on any test of them."""

    def __init__(self, channel: socket.socket, job: "Job") -> None:
        self.refusals: list[str] = []
        self.started: float | None = None
        self.not_started: str | None = None
        self.ending: Ending | None = None
        # Completes the sentence "the guest ...".
        self.lost: str | None = None

        self._channel = channel
        self._job = job
        self._greeted = False
        self._streams = {1: bytearray(), 2: bytearray()}
        self._reading: _Reading | None = None
        self._one_reader = threading.Lock()
        self._changed = threading.Condition()
        channel.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", PATIENCE, 0))
        self._link = wire.Link(channel.recv, self._write, wire.CHUNK)
        self._tunnels = tunnels.Tunnels(self._link, job["reach_ports"], on_host=True)
        threading.Thread(target=self._receive, name="vm-channel", daemon=True).start()

    def wait(self, until: Callable[[], object], within: float | None) -> bool:
        """False if the time ran out first. The loss of the guest ends every wait."""
        with self._changed:
            timeout = None if within is None else min(within, threading.TIMEOUT_MAX)
            return bool(self._changed.wait_for(lambda: self.lost or until(), timeout))

    def wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def hang_up(self, why: str) -> None:
        with self._changed:
            self.lost = self.lost or why
            self._changed.notify_all()
            with suppress(OSError):
                self._channel.shutdown(socket.SHUT_RDWR)

    def kill(self) -> None:
        self._send(wire.KILL)

    def logs(self) -> Logs:
        return Logs(self._capped(self._streams[1]), self._capped(self._streams[2]))

    def read(self, path: str) -> CapturedFile | None:
        """Raises `EOFError` if the guest is lost, since then nobody knows whether the file is there."""
        with self._one_reader:
            reading = self._reading = _Reading()
            self._send(wire.READ, self._job["max_output"] + 1, os.fsencode(path))
            # A second more for each MiB that may come.
            if not self.wait(lambda: reading.done, PATIENCE + (self._job["max_output"] >> 20)):
                self.hang_up("stopped answering")
        if not reading.done:
            raise EOFError
        if reading.unreadable:
            return CapturedFile.unreadable(reading.unreadable)
        if reading.modified_ns is None:
            return None
        return CapturedFile(self._capped(reading.content), reading.modified_ns)

    def dial(self, port: int) -> socket.socket:
        if port in self._job["listen_ports"] and not (self.ending or self.lost):
            asked = time.monotonic()
            tunnel = self._tunnels.open(port)
            if tunnel.accepted(PATIENCE):
                ours, theirs = socket.socketpair()
                threading.Thread(target=tunnel.carry, args=(ours,), name="vm-tunnel", daemon=True).start()
                return theirs
            tunnel.refuse()
            # Under emulation, a caller that polls would take the processor from the service it waits for.
            self.wait(lambda: self.ending, min(1.0, 5 * (time.monotonic() - asked)))
        raise ConnectionRefusedError(errno.ECONNREFUSED, os.strerror(errno.ECONNREFUSED))

    def _capped(self, data: bytearray) -> Output:
        return Output.from_sieve(bytes(data), self._job["max_output"])

    def _send(self, kind: int, number: int = 0, body: bytes = b"") -> None:
        with suppress(OSError):
            self._link.send(kind, number, body)

    def _write(self, data: bytes) -> int:
        try:
            return self._channel.send(data)
        except OSError as error:
            self.hang_up("stopped answering" if isinstance(error, BlockingIOError) else "stopped")
            raise

    def _receive(self) -> None:
        try:
            while True:
                kind, number, body = self._link.receive()
                if kind in tunnels.KINDS and self.started:
                    self._tunnels.take(kind, number, body)
                else:
                    (self._take if self.started else self._take_at_start)(kind, number, body)
                    self.wake()
        except wire.ProtocolError as error:
            self.hang_up(f"broke the protocol with {error}")
        except (EOFError, OSError):
            pass
        finally:
            self.hang_up("stopped")
            self._tunnels.abandon()
            self._channel.close()

    def _take_at_start(self, kind: int, _: int, body: bytes) -> None:
        sentence = _sentence(body)
        if kind == wire.READY and not self._greeted:
            self._greeted = True
            # Every Python that the agent runs on reads this version.
            self._send(wire.JOB, 0, marshal.dumps(dict(self._job), 4))
        elif kind == wire.REFUSAL and len(self.refusals) < len(self._job["grants"]) + len(Limit):
            self.refusals.append(sentence)
        elif kind == wire.STARTED and self._greeted:
            self.started = time.monotonic()
        elif kind == wire.FAILED:
            self.not_started = sentence or "the guest could not start the command"
        else:
            raise wire.ProtocolError(f"a frame of kind {kind} before the start")

    def _take(self, kind: int, number: int, body: bytes) -> None:
        reading = self._reading
        if kind == wire.OUTPUT and number in self._streams and not self.ending:
            self._append(self._streams[number], body)
        elif kind == wire.ENDED and not self.ending:
            self.ending = _ending(body)
        elif kind == wire.FILE_DATA and reading and not reading.done:
            self._append(reading.content, body)
        elif kind == wire.FILE_END and reading and not reading.done:
            reading.modified_ns = wire.unpack(wire.FILE_TIME, body)[0] if body else None
            reading.done = True
        elif kind == wire.FILE_UNREADABLE and body and reading and not reading.done:
            reading.unreadable = _sentence(body) or "it cannot be read"
            reading.done = True
        else:
            raise wire.ProtocolError(f"a frame of kind {kind} out of turn")

    def _append(self, data: bytearray, more: bytes) -> None:
        if len(data) + len(more) > self._job["max_output"] + MOST_AFTER_CUT:
            raise wire.ProtocolError("more bytes than were asked for")
        data += more


def _sentence(body: bytes) -> str:
    return printable(body[:_MAX_SENTENCE].decode(errors="replace"))


def _ending(body: bytes) -> Ending:
    code, *reached = wire.unpack(wire.ENDING, body)
    if not -_MAX_SIGNAL <= code <= 255:
        raise wire.ProtocolError(f"the status {code}")
    limits = zip((Limit.MEMORY, Limit.PIDS, Limit.DISK), reached, strict=True)
    status = Signaled(-code) if code < 0 else Exited(code)
    return Ending(status, tuple(limit for limit, hit in limits if hit), time.monotonic())
