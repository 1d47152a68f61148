"""The one way to run a child: checks the options and the order of calls for every backend."""

import socket
from contextlib import suppress
from typing import Any, Self, cast

from nyx_orch.backends.contract import (
    Backend,
    CapturedFile,
    Child,
    Feature,
    Layout,
    Logs,
    Outcome,
    RunOptions,
    Terminable,
)
from nyx_orch.backends.errors import ConfigError, SandboxError, StateError
from nyx_orch.backends.values import replace
from nyx_orch.backends.view import safe_files


def lack_of(feature: Feature, backend: Backend) -> tuple[str, str] | None:
    """A message and a hint, if the backend cannot do this."""
    if feature in backend.features:
        return None
    hint = "run nyx-orch as another user" if feature is Feature.NOT_ROOT else "use birdcage"
    return f"the {backend.name} backend cannot {feature} here", hint


class Sandbox:
    """Owns one child at a time: `run`, then `wait` or `kill`, then `logs`. Reusable after `wait`."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.layout = backend.new_layout()
        self._child: Child | None = None
        self._options: RunOptions | None = None
        self._last_logs: Logs | None = None

    def run(self, options: RunOptions) -> None:
        if self._child is not None:
            raise StateError("this sandbox already has a child: wait for it first")
        if options.inside:
            raise ConfigError("a second command is started through `interior`")
        self._check(options)
        self._options, self._child = options, self.backend.start(options, self.layout)

    def interior(self, prefix: tuple[str, ...] = ()) -> Backend:
        """A backend whose children run on the live child's view and network. Each must end before `wait`.

        They have its user, grants and limits, and its variables under their own. `prefix` goes before argv.
        """
        if lack := lack_of(Feature.INSIDE, self.backend):
            raise ConfigError(": ".join(lack))
        if (first := self._live()).ended(0):
            raise StateError("this sandbox's child has ended, so nothing can run beside it")
        assert self._options
        return cast("Backend", _Interior(self, replace(self._options, inside=first), prefix))

    def wait(self) -> Outcome:
        child = self._live()
        try:
            outcome = child.reap()
        finally:
            self._child = None
        self._last_logs = Logs(outcome.stdout, outcome.stderr)
        return outcome

    def kill(self) -> None:
        if child := self._child:
            child.kill()

    def terminate(self) -> None:
        """Ask the child to end, where the backend can."""
        if isinstance(child := self._live(), Terminable):
            child.terminate()

    def logs(self) -> Logs:
        if self._child is None and self._last_logs is not None:
            return self._last_logs
        return self._live().logs()

    def ended(self, within: float = 0.0) -> bool:
        return self._live().ended(within)

    def was_hindered(self) -> bool:
        return self._live().was_hindered()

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
        if options.home and not options.home.is_dir():
            raise ConfigError(f"the home {options.home} is not a folder")
        if options.keep and options.keep.exists():
            raise ConfigError(f"the view cannot be kept as {options.keep}, which exists already")
        for feature, asked in (
            (Feature.STDIN, options.stdin),
            (Feature.KEEP, options.keep or options.home),
            (Feature.NOT_ROOT, options.not_root),
        ):
            if asked and (lack := lack_of(feature, self.backend)):
                raise ConfigError(": ".join(lack))
        if any("\0" in word for word in options.argv):
            raise ConfigError("an argument holds a NUL, which no program can receive")
        for name, value in options.env.items():
            if not name or "=" in name or "\0" in name + value:
                raise ConfigError(f"the variable {name!r} holds a character that no environment can")
        for path in (options.cwd, *options.hide, *options.files, *options.links, *options.capture_files):
            self._check_inner_path(path)
        self._check_links(options)

    def _check_links(self, options: RunOptions) -> None:
        for path, target in options.links.items():
            if not target or "\0" in target:
                raise ConfigError(f"the link {path!r} cannot lead to {target!r}")
            # It would seem that no file is there, whatever the child wrote through it.
            if path in options.capture_files:
                raise ConfigError(f"{path} is a link, and none is followed: name the file it leads to")

    def _check_inner_path(self, path: str) -> None:
        _, relative = safe_files.locate(path, self.layout.scratch)
        if not path or "\0" in path or relative.startswith("/") or ".." in relative.split("/"):
            raise ConfigError(f"the path {path!r} leaves the view")


class _Interior:
    def __init__(self, outer: Sandbox, first: RunOptions, prefix: tuple[str, ...]) -> None:
        self._outer = outer
        self._first = first
        self._prefix = prefix

    def __getattr__(self, name: str) -> Any:
        return getattr(self._outer.backend, name)

    def new_layout(self) -> Layout:
        return self._outer.layout

    def start(self, own: RunOptions, layout: Layout) -> Child:
        options = replace(
            self._first,
            argv=(*self._prefix, *own.argv),
            cwd=own.cwd,
            env={**self._first.env, **own.env},
            stdin=own.stdin,
            timeout=own.timeout,
            files=own.files,
            capture_files=own.capture_files,
            reach_ports=(*self._first.reach_ports, *self._first.listen_ports),
            listen_ports=(),
            memory=own.memory or self._first.memory,
            # What the view holds is the first child's work, and stays.
            hide=(),
            links={},
            home=None,
            keep=None,
        )
        return self._outer.backend.start(options, layout)
