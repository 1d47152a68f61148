"""The host's end of the byte stream to an agent. Nothing that arrives is trusted."""

import errno
import os
import queue
import socket
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import IO

from nyx_orch.backends.agent.connections import LOOPBACK, MAX_ACCEPTED, Connections
from nyx_orch.backends.agent.wire import CHUNK, Frame, FrameHandler, Kind, Loop, ProtocolError, Wire
from nyx_orch.backends.errors import SandboxError, SpawnError, WorkspaceError

# How long an agent may stay silent when it owes an answer. Emulation on a busy host is slow.
PATIENCE = 30.0
# `Link.lost`, if the agent did nothing wrong.
STOPPED = "stopped"

_DELIVERY_DEADLINE = 1.0
_MOST_CONNECTIONS = 4 * MAX_ACCEPTED
_MAX_SENTENCE = 5000


class Link:
    """Serves the stream on a thread of its own, and closes `source` and `sink` at the end.

    It sends `preamble` at once, and `opening` when the agent is ready. Once the agent has started,
    `handlers` take its frames, under the lock of `wait`. It may open `reach_ports` of the host's loopback.
    """

    def __init__(
        self,
        source: IO[bytes] | socket.socket,
        sink: IO[bytes] | socket.socket,
        *,
        opening: Iterable[Frame],
        handlers: Mapping[int, FrameHandler],
        reach_ports: Collection[int],
        preamble: bytes = b"",
    ) -> None:
        # These only ever go from unset to set.
        self.started: float | None = None
        self.refusals: list[str] = []
        self.failure: SandboxError | None = None
        # Completes the sentence "the agent ...".
        self.lost: str | None = None

        self._ends = (source, sink)
        self._opening, self._handlers, self._reach_ports = opening, handlers, frozenset(reach_ports)
        self._changed = threading.Condition()
        self._tasks: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._wire = Wire(Loop(), source.fileno(), sink.fileno(), largest=CHUNK)
        self._wire.send_unframed(preamble)
        self._connections = Connections(self._wire, first_number=1, may_dial=self._may_dial)
        self._expect({Kind.READY: self._got_ready})
        self._wake, self._woken = socket.socketpair()
        self._wake.setblocking(False)
        self._wire.loop.watch(self._woken.fileno(), self._do_tasks)
        self._thread = threading.Thread(target=self._serve, name="agent-link", daemon=True)
        self._thread.start()

    def wait(self, until: Callable[[], object], within: float) -> bool:
        """False if the time ran out first. The loss of the agent ends every wait."""
        with self._changed:
            timeout = min(within, threading.TIMEOUT_MAX)
            return bool(self._changed.wait_for(lambda: self.lost or until(), timeout))

    def await_start(self, within: float) -> bool:
        """Wait until the agent has started or is lost. Raises its reason if it could not start."""
        answered = self.wait(lambda: self.started or self.failure, within)
        if self.failure:
            raise self.failure
        return answered

    def send(self, kind: int, number: int = 0, payload: bytes = b"") -> None:
        self._submit(lambda: self._wire.send(kind, number, payload))

    def dial(self, address: str, port: int) -> socket.socket:
        """One end of a socket pair, joined to an address on the agent's side."""
        ours, theirs = socket.socketpair()
        answer: queue.SimpleQueue[int] = queue.SimpleQueue()
        if not self._submit(lambda: self._connections.carry(ours, address, port, answer.put)):
            ours.close()
            answer.put(errno.ECONNREFUSED)
        try:
            failure = answer.get(timeout=PATIENCE)
        except queue.Empty:
            theirs.close()
            raise TimeoutError(errno.ETIMEDOUT, os.strerror(errno.ETIMEDOUT)) from None
        if failure:
            theirs.close()
            # The agent's numbers are Linux's, which the host's may not be.
            raise OSError(errno.ECONNREFUSED, f"nothing accepts on port {port} in the sandbox")
        return theirs

    def hang_up(self, why: str) -> None:
        with self._changed:
            if not self.lost:
                # Set first: once woken, the thread looks at it without the lock.
                self.lost = why
                self._wake_thread()
                self._changed.notify_all()

    def close(self) -> None:
        """Return once both ends are closed. Idempotent."""
        self.hang_up(STOPPED)
        self._thread.join()

    def _submit(self, task: Callable[[], object]) -> bool:
        """Have the link's thread, which alone may touch the wire, run a task. False if it has ended."""
        with self._changed:
            if not self.lost:
                self._tasks.put(task)
                self._wake_thread()
            return not self.lost

    def _wake_thread(self) -> None:
        with suppress(BlockingIOError):
            self._wake.send(b".")

    def _do_tasks(self) -> None:
        self._woken.recv(4096)
        while not self._tasks.empty():
            self._tasks.get()()

    def _expect(self, handlers: Mapping[int, FrameHandler]) -> None:
        """From now on, any other frame but a connection's is out of turn."""

        def handle(kind: int, number: int, payload: bytes) -> None:
            with self._changed:
                handlers[kind](number, payload)
                self._changed.notify_all()

        self._wire.handlers = self._connections.handlers | {kind: partial(handle, kind) for kind in handlers}

    def _got_ready(self, _: int, __: bytes) -> None:
        self._expect({Kind.STARTED: self._got_started, Kind.FAILED: self._got_failed})
        self._wire.feed(iter(self._opening))

    def _got_started(self, _: int, payload: bytes) -> None:
        self._expect(self._handlers)
        self.refusals = [sentence(refusal) for refusal in payload.split(b"\0") if refusal]
        self.started = time.monotonic()

    def _got_failed(self, view_is_at_fault: int, payload: bytes) -> None:
        self._expect({})
        self.failure = (WorkspaceError if view_is_at_fault else SpawnError)(sentence(payload))

    def _may_dial(self, address: str, port: int) -> bool:
        return (
            address == LOOPBACK and port in self._reach_ports and len(self._connections) < _MOST_CONNECTIONS
        )

    def _serve(self) -> None:
        try:
            while self._wire.is_open and not self.lost:
                self._wire.loop.turn()
            deadline = time.monotonic() + _DELIVERY_DEADLINE
            while self._connections.have_unwritten and (left := deadline - time.monotonic()) > 0:
                self._wire.loop.turn(left)
        except ProtocolError as error:
            self.hang_up(f"broke the protocol with {error}")
        except SandboxError as error:
            # From `opening`, which may read the workspace.
            self.failure = error
        finally:
            self.hang_up(STOPPED)
            self._wake.close()
            with self._woken:
                self._do_tasks()
            self._connections.close()
            for end in self._ends:
                end.close()


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)


def sentence(payload: bytes) -> str:
    return printable(payload[:_MAX_SENTENCE].decode(errors="replace"))
