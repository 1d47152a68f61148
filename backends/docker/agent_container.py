"""A container that runs an agent, which speaks through the client's attached streams.

The agent is the container's first process and leaves when its stdin closes, so the container ends with
the orchestrator, however that dies.
"""

import functools
import marshal
import os
import secrets
import tempfile
import threading
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from subprocess import PIPE

from nyx_orch.backends.agent import source_of
from nyx_orch.backends.agent.link import STOPPED, Link
from nyx_orch.backends.agent.wire import Frame, FrameHandler
from nyx_orch.backends.docker.engine import DEFAULT_DEADLINE, Engine, EngineError, kill_client, last_words
from nyx_orch.backends.docker.runtime import python_container
from nyx_orch.backends.host.folders import temporary_folder

_LEAVE_DEADLINE = 20.0

_FLAGS = (
    *("--interactive", "--no-healthcheck", "--init=false", "--workdir=/"),
    # An image's own libraries do not fit the agent's Python.
    *("--env=LD_PRELOAD=", "--env=LD_AUDIT="),
)

# The agent's source arrives on stdin, so that the cached runtime does not depend on our version.
_BOOT = """import marshal, os, sys
left, sources = int(sys.argv[1]), b""
while left > len(sources):
    sources += os.read(0, left - len(sources)) or sys.exit()
for name, source in marshal.loads(sources):
    parent, _, leaf = name.rpartition(".")
    package = sys.modules.setdefault(parent, type(sys)(parent))
    module = sys.modules[name] = vars(package)[leaf] = type(sys)(name)
    exec(compile(source, name, "exec"), vars(module))
module.main()"""


class AgentContainer:
    """Starts the container. It loads `modules` of `backends` in order, and runs the last one's `main`.

    `opening`, `handlers` and `reach_ports` are its `link`'s.
    """

    def __init__(
        self,
        engine: Engine,
        role: str,
        *,
        image: str,
        flags: Sequence[str],
        labels: Mapping[str, str],
        modules: tuple[str, ...],
        opening: Iterable[Frame] = (),
        handlers: Mapping[int, FrameHandler] | None = None,
        reach_ports: Collection[int] = (),
    ) -> None:
        self.name = f"nyx-orch-{role}-{secrets.token_hex(6)}"
        # What the client and the agent wrote to stderr. Known after `close`.
        self.last_words = ""
        self.engine = engine
        self._closing = threading.Lock()

        sources = _sources(modules)
        arguments = python_container(image, [f"--name={self.name}", *_FLAGS, *flags], labels, _BOOT)
        self._stderr = tempfile.TemporaryFile(dir=temporary_folder())  # noqa: SIM115 - until `close`
        self._client = engine.spawn([*arguments, str(len(sources))], PIPE, PIPE, self._stderr)
        assert self._client.stdin and self._client.stdout
        self.link = Link(
            self._client.stdout,
            self._client.stdin,
            preamble=sources,
            opening=opening,
            handlers=handlers or {},
            reach_ports=reach_ports,
        )

    def await_start(self, doing: str, within: float = DEFAULT_DEADLINE) -> None:
        """Until the agent says that it has started. If it does not, the container is removed."""
        deadline = time.monotonic() + within
        try:
            while not self.link.await_start(0.05):
                self.engine.raise_if_over(doing, within, deadline)
        finally:
            if not self.link.started:
                self.close()
        if not self.link.started:
            cause = self.last_words or f"its agent {self.link.lost} without a word"
            raise EngineError(f"{doing} failed: {cause}", self.last_words)

    def close(self) -> None:
        """Return once the container is gone. Idempotent."""
        with self._closing:
            if self._stderr.closed:
                return
            self.link.close()
            # An agent that hangs or talks nonsense is not waited for.
            if not (self.link.lost == STOPPED and self._await_client() == 0):
                self.engine.tidy("rm", "--force", "--volumes", self.name, within=_LEAVE_DEADLINE)
                kill_client(self._client)
            with self._stderr:
                self._stderr.seek(max(0, self._stderr.seek(0, os.SEEK_END) - 8192))
                said = self._stderr.read().decode(errors="replace")
            self.last_words = last_words(said) if said.strip() else ""

    def _await_client(self) -> int | None:
        # `wait` with a timeout polls, and would add up to 50 ms to each step.
        waiter = threading.Thread(target=self._client.wait, name="docker-wait", daemon=True)
        waiter.start()
        waiter.join(_LEAVE_DEADLINE)
        return self._client.returncode


@functools.cache
def _sources(modules: tuple[str, ...]) -> bytes:
    return marshal.dumps([(f"nyx_orch.backends.{name}", source_of(name)) for name in modules], 4)
