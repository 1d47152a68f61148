"""Run a command in a service's container, as the container's own user and with its variables."""

import re
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, cast

from nyx_orch.backends.contract import (
    CapturedFile,
    Child,
    Exited,
    Feature,
    Layout,
    Outcome,
    RunOptions,
    Strength,
)
from nyx_orch.backends.docker.engine import Engine
from nyx_orch.backends.errors import SpawnError
from nyx_orch.backends.host.folders import temporary_folder
from nyx_orch.backends.process import ProcessChild
from nyx_orch.env_builder.contract import Service

if TYPE_CHECKING:
    from nyx_orch.backends.view.roots import Roots

# The client exits as the command does, so only its words tell that the command never ran.
_NEVER_RAN = re.compile(
    rb"OCI runtime exec failed|Error response from daemon|Error: No such container"
    rb"|Cannot connect to the Docker daemon|error during connect"
)
_LONGEST_LINE = 60_000


class ContainerInterior:
    """As much of a `Backend` as a step needs. Of its files only the payload arrives, as standard input."""

    name = "docker"
    strength = Strength.CONTAINER
    emulated = False
    features = frozenset[Feature]()

    def __init__(self, engine: Engine, service: Service, container: str, working_folder: str) -> None:
        self._engine = engine
        self._service = service
        self._container = container
        self._working_folder = working_folder

    def new_layout(self) -> Layout:
        return Layout(view=self._working_folder, scratch="/nyx-orch-scratch")

    def start(self, options: RunOptions, layout: Layout) -> Child:
        payload = options.env["NYX_PAYLOAD_PATH"]
        argv = ["/dev/stdin" if word == payload else word for word in options.argv]
        env = {name: value for name, value in options.env.items() if _reaches_a_container(name)}
        env |= {"NYX_PAYLOAD_PATH": "/dev/stdin", "NYX_VIEW": layout.view}
        if previous := env.get("NYX_PREV_OUTPUT"):
            env["NYX_PREV_OUTPUT"] = previous.encode(errors="replace").decode()
        pairs = [f"{name}={value}" for name, value in env.items()]
        if any(re.search("[\ud800-\udfff]", word) for word in (*argv, *pairs)):
            raise SpawnError("the engine would alter bytes that are not UTF-8: use @PAYLOAD for those")
        with ExitStack() as cleanup:
            stdin = cleanup.enter_context(tempfile.TemporaryFile(dir=temporary_folder()))
            stdin.write(options.files[payload])
            stdin.seek(0)
            # Other users can read a client's arguments, so those have only what such a file cannot hold.
            listed = cleanup.enter_context(tempfile.NamedTemporaryFile(dir=temporary_folder()))
            listed.write("".join(f"{pair}\n" for pair in pairs if _fits_a_line(pair)).encode())
            listed.flush()
            flags = [
                f"--env-file={listed.name}",
                *(f"--env={pair}" for pair in pairs if not _fits_a_line(pair)),
            ]
            arguments = ["exec", "--interactive", *flags, self._container, *argv]
            client = self._engine.spawn(arguments, stdin, subprocess.PIPE, subprocess.PIPE)
            files = cast("Roots", _Files(self._service.peek))
            return _Client(self.name, client, options, Layout("", ""), (), files, cleanup.pop_all())


class _Files:
    def __init__(self, peek: Callable[[str], CapturedFile | None]) -> None:
        self._peek = peek

    def read(self, path: str, limit: int) -> CapturedFile | None:
        return None if path.startswith("/") else self._peek(path)

    def keep(self, options: RunOptions) -> tuple[str, ...]:
        return ()


class _Client(ProcessChild):
    def reap(self) -> Outcome:
        outcome = super().reap()
        for stream in (outcome.stdout, outcome.stderr) if outcome.status != Exited(0) else ():
            if said := next((line for line in stream.last_lines(5) if _NEVER_RAN.match(line.encode())), None):
                raise SpawnError(f"cannot run this in the container: {said}")
        return outcome


def _reaches_a_container(variable: str) -> bool:
    """Containers know each other by name, and may have no way to these addresses."""
    return variable != "NYX_PREV_OUTPUT_PATH" and not variable.startswith("NYX_SERVICE_")


def _fits_a_line(pair: str) -> bool:
    return len(pair.encode()) < _LONGEST_LINE and bool(re.fullmatch(r"\w+=[^\r\n]*", pair, re.ASCII))
