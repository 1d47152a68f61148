"""One step's container, as the host sees it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

from nyx_orch.backends.agent import STEP_MODULES
from nyx_orch.backends.agent.child import AgentChild, reach_ports
from nyx_orch.backends.agent.link import STOPPED
from nyx_orch.backends.agent.wire import Frame
from nyx_orch.backends.contract import RunOptions
from nyx_orch.backends.docker.agent_container import AgentContainer
from nyx_orch.backends.docker.engine import Engine, EngineError, on_this_host
from nyx_orch.backends.errors import SandboxIOError

NAME = "docker"


class DockerChild(AgentChild):
    """`opening` holds the view and the job. `on_gone` is called once its container has been removed."""

    def __init__(
        self,
        engine: Engine,
        options: RunOptions,
        *,
        image: str,
        flags: Sequence[str],
        labels: Mapping[str, str],
        opening: Iterator[Frame],
        refusals: Sequence[str],
        on_gone: Callable[["DockerChild"], None],
    ) -> None:
        super().__init__(NAME, options)
        self._engine = engine
        self._refusals += refusals
        self._on_gone = on_gone
        self.container = AgentContainer(
            engine,
            "step",
            image=image,
            flags=flags,
            labels=labels,
            modules=(*STEP_MODULES, "docker.agent.unpack", "docker.agent.main"),
            opening=opening,
            handlers=self._handlers,
            reach_ports=reach_ports(options),
        )
        self._link = self.container.link

    @cached_property
    def pid(self) -> int | None:
        with suppress(EngineError, ValueError):
            arguments = ["inspect", "--format={{.State.Pid}} {{.Id}}", self.container.name]
            pid, container_id = self._engine.run("looking at a container", arguments).stdout.decode().split()
            return on_this_host(int(pid), container_id)
        return None

    def discard(self) -> None:
        self._discarded = True
        self.container.close()
        self._on_gone(self)

    def _lost(self) -> SandboxIOError:
        self.container.close()
        guess = "was stopped from outside, or ran out of memory"
        cause = self.container.last_words or f"it {guess if self._link.lost == STOPPED else self._link.lost}"
        return SandboxIOError(f"lost contact with the step's container: {cause}")
