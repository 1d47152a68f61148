"""A child of the Linux tiers. Its supervisor drains and times it, so it costs the orchestrator no thread."""

import os
import select
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from nyx_orch.backends.birdcage.supervisors import SupervisorHandle
from nyx_orch.backends.birdcage.wire import Channel, Plan, close_all
from nyx_orch.backends.contract import (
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
from nyx_orch.backends.errors import SandboxIOError
from nyx_orch.backends.host.relay import Relay, dial_loopback
from nyx_orch.backends.view.roots import Roots

_CUT_SHORT: dict[str, Status] = {"killed": Killed(), "timed_out": TimedOut()}
_LONGEST_POLL = 2_000_000


class SupervisedChild:
    def __init__(
        self,
        supervisor: SupervisorHandle,
        descriptors: list[int],
        options: RunOptions,
        plan: Plan,
        layout: Layout,
        refusals: tuple[str, ...],
        private_network: bool,
        on_release: Callable[["SupervisedChild", bool], None],
    ) -> None:
        stdout, stderr, view, scratch, *listeners = descriptors
        self.view_parts = plan.stage, plan.lower, plan.small
        self._supervisor = supervisor
        self._forked = plan.is_forked
        self.cold_because = ""
        self._log_files = stdout, stderr
        self._roots = Roots(view, scratch, layout)
        self._relays = [_relay(listener) for listener in listeners]
        self._options = options
        self._refusals = refusals
        self._private_network = private_network
        self._on_release = on_release
        # Once released, the supervisor and the descriptors' numbers may serve another run.
        self._lock = threading.RLock()
        self._released = False
        self._last_logs = Logs(Output(), Output())
        self._spare_sockets: list[int] = []

    @property
    def pid(self) -> int:
        return self._supervisor.pid

    def ended(self, within: float) -> bool:
        waiting = select.poll()
        with self._lock:
            if self._released:
                return True
            waiting.register(self._supervisor.channel, select.POLLIN)
        return bool(waiting.poll(max(0, min(within, _LONGEST_POLL)) * 1000)) or self._released

    def kill(self) -> None:
        self._order("kill")

    def terminate(self) -> None:
        self._order("terminate")

    def _order(self, kind: str) -> None:
        with self._lock, suppress(OSError):
            if not self._released:
                self._supervisor.channel.send(kind)

    def logs(self) -> Logs:
        with self._lock:
            if not self._released:
                self._last_logs = Logs(*map(self._read_log, self._log_files))
            return self._last_logs

    def was_hindered(self) -> bool:
        # A limit ends the child.
        return bool(self._refusals) or self._ask_for("denied")[0] is not False

    def peek(self, path: str) -> CapturedFile | None:
        with self._lock:
            return None if self._released else self._roots.read(path, self._options.max_output_bytes)

    def dial(self, port: int) -> socket.socket:
        if port not in self._options.listen_ports:
            raise ConnectionRefusedError(f"port {port} is not one on which this child listens")
        if not self._private_network:
            return dial_loopback(port)
        connection = self._socket_inside()
        try:
            connection.settimeout(5)
            connection.connect(("127.0.0.1", port))
            connection.settimeout(None)
        except OSError:
            connection.close()
            raise
        return connection

    def open_namespaces(self) -> list[int]:
        """For a second command's supervisor to join. The caller closes them."""
        if not (handles := self._ask_for("namespaces")[1]):
            raise SandboxIOError("the sandbox has gone, so nothing can run in it")
        return handles

    def reap(self) -> Outcome:
        kind = "gone"
        try:
            # In turns, since `close` may take the descriptor away just as the wait begins.
            while not self.ended(1.0):
                pass
            with self._lock:
                if self._released:
                    return self._outcome(Killed(), 0.0, [], [])
                kind, body, _ = self._supervisor.channel.receive()
                if kind != "ended":
                    raise SandboxIOError("the sandbox's supervisor died, so what the child did is unknown")
                cut_short, code, duration, reached, denials = body
                status = _CUT_SHORT.get(cut_short) or (Signaled(-code) if code < 0 else Exited(code))
                self._refusals += self._roots.keep(self._options)
                return self._outcome(status, duration, reached, denials)
        finally:
            self.release(supervisor_is_fit=kind == "ended")

    def release(self, supervisor_is_fit: bool) -> None:
        with self._lock:
            if self._released:
                return
            if not supervisor_is_fit:
                self._dismiss_supervisor()
                self.logs()
            self._released = True
            for relay in self._relays:
                relay.close()
            self._roots.close()
            close_all((*self._log_files, *self._spare_sockets))
            self._spare_sockets.clear()
        self._on_release(self, supervisor_is_fit)

    def _dismiss_supervisor(self) -> None:
        """It ends the tree before it goes, so the view can be removed afterwards."""
        with suppress(OSError):
            self._supervisor.channel.hang_up()
            while self._supervisor.channel.receive()[0] != "gone":
                pass

    def _outcome(self, status: Status, duration: float, reached: list[str], denials: list[str]) -> Outcome:
        logs = self.logs()
        return Outcome(
            backend="birdcage",
            status=status,
            stdout=logs.stdout,
            stderr=logs.stderr,
            duration=duration,
            refusals=self._refusals,
            denials=tuple(denials),
            limits_reached=tuple(map(Limit, reached)),
            captured={path: self.peek(path) for path in self._options.capture_files},
            forked=self._forked,
            cold_because=self.cold_because,
        )

    def _read_log(self, file: int) -> Output:
        size = os.fstat(file).st_size
        return Output.from_sieve(os.pread(file, size, 0) if size else b"", self._options.max_output_bytes)

    def _socket_inside(self) -> socket.socket:
        with self._lock:
            if self._spare_sockets:
                return socket.socket(fileno=self._spare_sockets.pop())
        _, descriptors = self._ask_for("sockets")
        with self._lock:
            if self._released or not descriptors:
                close_all(descriptors)
                raise ConnectionRefusedError("the sandbox has gone")
            self._spare_sockets += descriptors[1:]
        return socket.socket(fileno=descriptors[0])

    def _ask_for(self, kind: str) -> tuple[object, list[int]]:
        ours, theirs = Channel.pair()
        with self._lock, suppress(OSError):
            if not self._released:
                self._supervisor.channel.send(kind, None, [theirs.fileno()])
        theirs.close()
        _, body, descriptors = ours.receive()
        ours.close()
        return body, descriptors


def _relay(descriptor: int) -> Relay:
    listener = socket.socket(fileno=descriptor)
    return Relay(listener, partial(dial_loopback, listener.getsockname()[1]), on_host=False)
