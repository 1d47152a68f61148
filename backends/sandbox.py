"""The one way to run a child: checks the options and the order of calls for every backend."""

import socket
from contextlib import suppress
from typing import Self

from nyx_orch.backends.contract import Backend, CapturedFile, Child, Logs, Outcome, RunOptions
from nyx_orch.backends.errors import ConfigError, SandboxError, StateError
from nyx_orch.backends.view import safe_files


class Sandbox:
    """Owns one child at a time: `run`, then `wait` or `kill`, then `logs`. Reusable after `wait`."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.layout = backend.new_layout()
        self._child: Child | None = None
        self._last_logs: Logs | None = None

    def run(self, options: RunOptions) -> None:
        if self._child is not None:
            raise StateError("this sandbox already has a child: wait for it first")
        self._check(options)
        self._child = self.backend.start(options, self.layout)

    def wait(self) -> Outcome:
        try:
            outcome = self._live().reap()
        finally:
            self._child = None
        self._last_logs = Logs(outcome.stdout, outcome.stderr)
        return outcome

    def kill(self) -> None:
        if child := self._child:
            child.kill()

    def logs(self) -> Logs:
        if self._child is None and self._last_logs is not None:
            return self._last_logs
        return self._live().logs()

    def ended(self, within: float = 0.0) -> bool:
        return self._live().ended(within)

    def peek(self, path: str) -> CapturedFile | None:
        self._check_inner_path(path)
        return self._live().peek(path)

    def dial(self, port: int) -> socket.socket:
        return self._live().dial(port)

    @property
    def pid(self) -> int | None:
        return self._live().pid

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._child is not None:
            self.kill()
            with suppress(SandboxError):
                self.wait()

    def _live(self) -> Child:
        if self._child is None:
            raise StateError("this sandbox has no child: run one first")
        return self._child

    def _check(self, options: RunOptions) -> None:
        if not options.argv:
            raise ConfigError("the command is empty")
        if not options.workspace.is_dir():
            raise ConfigError(f"the workspace {options.workspace} is not a folder")
        if any("\0" in word for word in options.argv):
            raise ConfigError("an argument holds a NUL, which no program can receive")
        for name, value in options.env.items():
            if not name or "=" in name or "\0" in name + value:
                raise ConfigError(f"the variable {name!r} holds a character that no environment can")
        for path in (options.cwd, *options.hide, *options.files, *options.capture_files):
            self._check_inner_path(path)

    def _check_inner_path(self, path: str) -> None:
        _, relative = safe_files.locate(path, self.layout.scratch)
        if not path or "\0" in path or relative.startswith("/") or ".." in relative.split("/"):
            raise ConfigError(f"the path {path!r} leaves the view")
