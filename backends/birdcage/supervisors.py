"""The orchestrator's side of the fork server: start it, and lend out its supervisors."""

import subprocess
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec import Struct

from nyx_orch.backends.birdcage.server_process import take_server
from nyx_orch.backends.birdcage.wire import Channel, Setup
from nyx_orch.backends.errors import Shortage, SpawnError, StateError

_MAX_IDLE = 16


class SupervisorHandle(Struct, frozen=True):
    channel: Channel
    pid: int
    server: subprocess.Popen[bytes]
    # False if it was made for one run, or has held large fixtures.
    is_reusable: bool


class StartedRun(Struct, frozen=True):
    """A run that its supervisor has started, and what to do with the supervisor afterwards."""

    supervisor: SupervisorHandle
    refusals: list[str]
    descriptors: list[int]
    give_back: Callable[[], None]
    drop: Callable[[], None]


class Supervisors:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._idle: deque[SupervisorHandle] = deque()
        self._lock = threading.Lock()
        self._closed = False
        self._start_server()

    @property
    def server_pid(self) -> int:
        return self._server.pid

    def take(self, hide_root: bool = False, namespaces: Sequence[int] = ()) -> SupervisorHandle:
        """An idle one, or a new one if it must be `nobody` or join a live run's namespaces."""
        is_ordinary = not hide_root and not namespaces
        with self._lock:
            if self._closed:
                raise StateError("the birdcage backend is closed")
            if self._server.poll() is not None:
                self._drop_server()
                self._start_server()
            if is_ordinary and self._idle:
                return self._idle.popleft()
            return SupervisorHandle(*self._fork(hide_root, namespaces), self._server, is_ordinary)

    def give_back(self, supervisor: SupervisorHandle) -> None:
        with self._lock:
            is_reusable = supervisor.server is self._server and supervisor.is_reusable
            if not self._closed and is_reusable and len(self._idle) < _MAX_IDLE:
                self._idle.append(supervisor)
                return
        supervisor.channel.close()

    def close(self) -> None:
        """Returns when every supervisor has ended its run and gone."""
        with self._lock:
            self._closed = True
            self._drop_server()

    def _start_server(self) -> None:
        try:
            self._server, ours = take_server()
        except OSError as error:
            raise SpawnError(f"cannot start the fork server: {error.strerror}") from error
        self._control = Channel(ours)
        with suppress(OSError):
            self._control.send("setup", vars(self._setup))
        kind, body, _ = self._control.receive()
        if kind != "ready":
            self._drop_server()
            raise SpawnError(body) if body else Shortage("birdcage's fork server died as it started")
        self.abi: int = body

    def _drop_server(self) -> None:
        self._control.close()
        while self._idle:
            self._idle.pop().channel.close()
        self._server.wait()

    def _fork(self, hide_root: bool, namespaces: Sequence[int]) -> tuple[Channel, int]:
        ours, theirs = Channel.pair()
        with suppress(OSError):
            self._control.send("supervisor", hide_root, [theirs.fileno(), *namespaces])
        theirs.close()
        kind, body, _ = ours.receive()
        if kind == "hello":
            return ours, body
        ours.close()
        if kind == "failed":
            raise SpawnError(body[1])
        self._drop_server()
        raise ConnectionResetError("the fork server died")
