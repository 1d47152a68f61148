"""A service that is a sandboxed process."""

import signal
import socket
from collections.abc import Callable

from msgspec import Struct

from nyx_orch.backends.contract import (
    Backend,
    CapturedFile,
    Exited,
    Layout,
    Outcome,
    Output,
    RunOptions,
    Signaled,
)
from nyx_orch.backends.sandbox import Sandbox
from nyx_orch.env_builder.contract import Ready

_SECONDS_TO_SHUT_DOWN = 10.0


class ServiceLaunch(Struct, frozen=True):
    name: str
    options: Callable[[Layout], RunOptions]
    ready: Ready
    depends_on: tuple[str, ...] = ()
    is_job: bool = False
    # What goes before a command, so that it finds the service's own programs.
    prefix: tuple[str, ...] = ()
    on_end: Callable[[Outcome], None] = lambda _: None


class LocalService:
    def __init__(self, launch: ServiceLaunch, port: int, sandbox: Sandbox) -> None:
        self.name = launch.name
        self.port = port
        self.is_job = launch.is_job
        self._prefix = launch.prefix
        self._on_end = launch.on_end
        self._sandbox = sandbox
        self._outcome: Outcome | None = None

    @property
    def pid(self) -> int | None:
        return None if self._outcome else self._sandbox.pid

    @property
    def has_succeeded(self) -> bool:
        return self.is_job and self._outcome is not None and self._outcome.status == Exited(0)

    def dial(self, port: int) -> socket.socket:
        if self._outcome:
            raise ConnectionRefusedError(f"{self.name} has ended")
        return self._sandbox.dial(port)

    def log(self) -> tuple[Output, ...]:
        logs = self._sandbox.logs()
        return logs.stdout, logs.stderr

    def peek(self, path: str) -> CapturedFile | None:
        return self._outcome.captured.get(path) if self._outcome else self._sandbox.peek(path)

    def death(self) -> str | None:
        if self._outcome is None and self._sandbox.ended():
            self.stop()
        return describe_ending(self._outcome) if self._outcome and not self.has_succeeded else None

    def interior(self) -> Backend:
        return self._sandbox.interior(self._prefix)

    def shut_down(self) -> Outcome:
        """Stop it, but first let it write out what it holds in memory."""
        if self._outcome is None:
            self._sandbox.terminate()
            self._sandbox.ended(_SECONDS_TO_SHUT_DOWN)
        return self.stop()

    def was_hindered(self) -> bool:
        return self._outcome.was_hindered if self._outcome else self._sandbox.was_hindered()

    def stop(self) -> Outcome:
        if self._outcome is None:
            self._sandbox.kill()
            self._outcome = self._sandbox.wait()
            self._on_end(self._outcome)
        return self._outcome


def describe_ending(outcome: Outcome) -> str:
    match outcome.status:
        case Exited(code):
            ending = f"exit {code}"
        case Signaled(number):
            ending = (
                f"signal {number}, {signal.strsignal(number) if number in signal.valid_signals() else '?'}"
            )
        case _:
            ending = "stopped"
    return ending + "".join(f", at its limit on {limit}" for limit in outcome.limits_reached)
