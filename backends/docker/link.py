"""The host's end of a container that runs the agent.

All that passes goes through the client's attached streams. The agent is the container's first process
and leaves when its stdin closes, so the container ends with the orchestrator, however that dies.
"""

import errno
import functools
import json
import os
import queue
import secrets
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from nyx_orch.backends.docker.agent.connections import LOOPBACK, MAX_ACCEPTED, Connections
from nyx_orch.backends.docker.agent.wire import MESSAGE, Loop, Wire
from nyx_orch.backends.docker.engine import (
    DEFAULT_DEADLINE,
    Engine,
    EngineCancelled,
    EngineError,
    EngineTimeout,
    kill_client,
    last_words,
)
from nyx_orch.backends.docker.ownership import label_flags
from nyx_orch.backends.docker.runtime import PYTHON
from nyx_orch.backends.host.folders import temporary_folder

_DIAL_DEADLINE = 10.0
_LEAVE_DEADLINE = 20.0
_DELIVERY_DEADLINE = 1.0
_MOST_CONNECTIONS = 4 * MAX_ACCEPTED

_SEALED = (
    *("--rm", "--interactive", "--pull=never", "--log-driver=none", "--no-healthcheck", "--init=false"),
    *("--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges", "--workdir=/"),
    # An image's own libraries do not fit the agent's Python.
    *("--env=LD_PRELOAD=", "--env=LD_AUDIT="),
)

# The agent's source arrives on stdin, so that the cached runtime does not depend on our version.
_BOOT = """import json, os, sys
left, sources = int(sys.argv[1]), b""
while left > len(sources):
    sources += os.read(0, left - len(sources)) or sys.exit()
for name, source in json.loads(sources):
    parent, _, leaf = name.rpartition(".")
    package = sys.modules.setdefault(parent, type(sys)(parent))
    module = sys.modules[name] = vars(package)[leaf] = type(sys)(name)
    exec(compile(source, name, "exec"), vars(module))
module.main()"""


class Link:
    """Starts the container. It loads `modules` of `backends` in order, and runs the last one's `main`.

    The agent may open `reach_ports` of the host's loopback. `handlers`, by kind of frame, and
    `on_message` are called on the link's own thread; the last message is always `{"event": "gone"}`.
    """

    def __init__(
        self,
        engine: Engine,
        *,
        image: str,
        flags: Sequence[str],
        labels: Mapping[str, str],
        modules: tuple[str, ...],
        reach_ports: Collection[int],
        handlers: Mapping[int, Callable[[int, bytes], object]] | None = None,
        on_message: Callable[[dict[str, Any]], object] | None = None,
    ) -> None:
        self.name = f"nyx-orch-{modules[-1].rpartition('.')[2]}-{secrets.token_hex(6)}"
        self._engine = engine
        self._reach_ports = frozenset(reach_ports)
        self._on_message = on_message
        self._answered = threading.Event()
        self._started = False
        self._tasks: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._closing = threading.Lock()
        self._serving = True
        self._leaving = False
        self._last_words = ""

        sources = _sources(("docker.agent.wire", *modules))
        command = [*PYTHON[1:], "-I", "-S", "-X", "utf8", "-c", _BOOT, str(len(sources))]
        arguments = ["run", f"--name={self.name}", *_SEALED, *flags, *label_flags(labels)]
        self._stderr = tempfile.TemporaryFile(dir=temporary_folder())  # noqa: SIM115 - until `close`
        self._client = engine.spawn(
            [*arguments, f"--entrypoint={PYTHON[0]}", "--", image, *command],
            subprocess.PIPE,
            subprocess.PIPE,
            self._stderr,
        )
        assert self._client.stdin and self._client.stdout
        self._pipes = (self._client.stdin, self._client.stdout)
        self.wire = Wire(Loop(), self._client.stdout.fileno(), self._client.stdin.fileno())
        self.wire.send_unframed(sources)
        self.wire.handlers |= {MESSAGE: self._got_message, **(handlers or {})}
        self._connections = Connections(self.wire, first_number=1, may_dial=self._may_dial)
        self._wake, self._woken = socket.socketpair()
        self._wake.setblocking(False)
        self.wire.loop.watch(self._woken.fileno(), self._do_tasks)
        self._thread = threading.Thread(target=self._serve, name="docker-link", daemon=True)
        self._thread.start()

    @property
    def is_open(self) -> bool:
        return self._serving

    def submit(self, task: Callable[[], object]) -> bool:
        """Have the link's thread, which alone may touch `wire`, run a task. False if it has ended."""
        with self._lock:
            if self._serving:
                self._tasks.put(task)
                with suppress(BlockingIOError):
                    self._wake.send(b".")
            return self._serving

    def say(self, **message: object) -> bool:
        return self.submit(lambda: self.wire.say(**message))

    def leave(self) -> None:
        """Stop serving. For the link's own thread; others call `close`."""
        self._leaving = True

    def await_start(self, doing: str, within: float = DEFAULT_DEADLINE) -> None:
        """Until the agent says that it has started. If it does not, the container is removed."""
        deadline = time.monotonic() + within
        try:
            while not self._answered.wait(0.05):
                if self._engine.cancel.is_set():
                    raise EngineCancelled(f"{doing} was cancelled")
                if time.monotonic() > deadline:
                    raise EngineTimeout(f"{doing} took more than {within:.0f} s")
        finally:
            if not self._started:
                self.close()
        if not self._started:
            raise EngineError(
                f"{doing} failed: {self.last_words or 'it left without a word'}", self.last_words
            )

    @property
    def last_words(self) -> str:
        """What the client and the agent wrote to stderr. Known after `close`."""
        return self._last_words

    def dial(self, address: str, port: int) -> socket.socket:
        ours, theirs = socket.socketpair()
        answer: queue.SimpleQueue[int] = queue.SimpleQueue()
        if not self.submit(lambda: self._connections.carry(ours, address, port, answer.put)):
            ours.close()
            answer.put(errno.ECONNREFUSED)
        try:
            failure = answer.get(timeout=_DIAL_DEADLINE)
        except queue.Empty:
            failure = errno.ETIMEDOUT
        if failure:
            theirs.close()
            # The agent's numbers are Linux's, which the host's may not be.
            known = errno.ETIMEDOUT if failure == errno.ETIMEDOUT else errno.ECONNREFUSED
            raise OSError(known, f"nothing accepts on port {port} in the container")
        return theirs

    def close(self, force: bool = False) -> None:
        """Return once the container is gone. Idempotent. `force` is for an agent that does not answer."""
        with self._closing:
            if self._stderr.closed:
                return
            self.submit(self.leave)
            self._thread.join()
            for pipe in self._pipes:
                pipe.close()
            if not force and self._await_client():
                self._remove(needed=self._client.returncode != 0)
            else:
                self._remove(needed=True)
                kill_client(self._client)
            with self._stderr:
                self._stderr.seek(max(0, self._stderr.seek(0, os.SEEK_END) - 8192))
                said = self._stderr.read().decode(errors="replace")
            self._last_words = last_words(said) if said.strip() else ""

    def _await_client(self) -> bool:
        # `wait` with a timeout polls, and would add up to 50 ms to each step.
        waiter = threading.Thread(target=self._client.wait, name="docker-wait", daemon=True)
        waiter.start()
        waiter.join(_LEAVE_DEADLINE)
        return not waiter.is_alive()

    def _remove(self, needed: bool) -> None:
        if needed:
            with suppress(EngineError):
                arguments = ["rm", "--force", "--volumes", self.name]
                self._engine.uncancellable().run("removing a container", arguments, _LEAVE_DEADLINE)

    def _may_dial(self, address: str, port: int) -> bool:
        return (
            address == LOOPBACK and port in self._reach_ports and len(self._connections) < _MOST_CONNECTIONS
        )

    def _got_message(self, _: int, payload: bytes) -> None:
        message = json.loads(payload)
        if self._on_message:
            self._on_message(message)
        if message["event"] in ("started", "failed"):
            self._started = message["event"] == "started"
            self._answered.set()

    def _do_tasks(self) -> None:
        self._woken.recv(4096)
        while not self._tasks.empty():
            self._tasks.get()()

    def _serve(self) -> None:
        try:
            # An agent that talks nonsense counts as one that has gone.
            with suppress(ValueError, LookupError, TypeError):
                while self.wire.is_open and not self._leaving:
                    self.wire.loop.turn()
                deadline = time.monotonic() + _DELIVERY_DEADLINE
                while self._connections.have_unwritten and (left := deadline - time.monotonic()) > 0:
                    self.wire.loop.turn(left)
        finally:
            with self._lock:
                self._serving = False
            self._wake.close()
            with self._woken:
                self._do_tasks()
            self._connections.close()
            if self._on_message:
                self._on_message({"event": "gone"})
            self._answered.set()


@functools.cache
def _sources(modules: tuple[str, ...]) -> bytes:
    backends = Path(__file__).parents[1]
    paths = {f"nyx_orch.backends.{name}": backends / f"{name.replace('.', '/')}.py" for name in modules}
    return json.dumps([(name, path.read_text("utf-8")) for name, path in paths.items()]).encode()
