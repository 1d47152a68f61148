"""What a kind of step is, what it is read with, and what it runs against."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Set
from pathlib import Path
from typing import Protocol, TypeVar, cast

from msgspec import Struct

from nyx_orch.backends.contract import Backend, Layout, RunOptions
from nyx_orch.env_builder.environment import Environment
from nyx_orch.orchestrator.conditions.base import Shows
from nyx_orch.orchestrator.languages.base import Command
from nyx_orch.orchestrator.packages.bytecode import BytecodeCache
from nyx_orch.orchestrator.spec.case import Target
from nyx_orch.orchestrator.spec.fields.field import Field
from nyx_orch.orchestrator.spec.model import Action, Runtime, Step, Symlink
from nyx_orch.orchestrator.spec.templates.rendering import Names
from nyx_orch.orchestrator.steps.attempt import Attempt, StepInputs

T = TypeVar("T")


class StepScope(Struct, frozen=True):
    """What a step's key may refer to, and the workspace and timeout that it has."""

    workspace: Path
    timeout: float
    # Made-up names of a pass.
    names: Names
    read_service: Callable[[Field], str]
    # Each with the names of its further ports.
    local_services: Mapping[str, tuple[str, ...]]


class StepContext(Protocol):
    """The pass in which a step runs."""

    @property
    def target(self) -> Target: ...
    @property
    def attempts(self) -> int: ...
    @property
    def backend(self) -> Backend: ...
    @property
    def cancel(self) -> threading.Event: ...
    @property
    def max_timeout(self) -> float: ...
    @property
    def environment(self) -> Environment: ...
    @property
    def ports(self) -> tuple[int, ...]: ...

    def once(self, key: tuple[object, ...], make: Callable[[], T]) -> T:
        """Equal keys share one value, or one failure, for the whole run."""

    def fixtures_beside(self, preload: str) -> Set[str]:
        """The paths of the fixtures of all planned harnesses with this preload."""

    def bytecode(self, runtime: Runtime, workspace: Path, packages: Path | None) -> BytecodeCache: ...

    def packages(self, runtime: Runtime, requirements: tuple[str, ...]) -> Path: ...

    def sandbox_options(
        self,
        layout: Layout,
        command: Command,
        *,
        workspace: Path,
        env: Mapping[str, str],
        fixtures: Mapping[str, bytes | Symlink],
        packages: Path | None = None,
        runtime_roots: tuple[Path, ...] = (),
    ) -> RunOptions: ...


class StepKind(Action, ABC):
    """The action of a step, as frozen data that can run itself. A reader in `table.py` makes it."""

    @property
    @abstractmethod
    def shows(self) -> Shows:
        """Decides which conditions and outputs apply to it."""

    @abstractmethod
    def takes_payload(self, step: Step) -> bool:
        """Whether the payload arrives. One that does not would make every bug look fixed."""

    def check_payload(self, owner: Field, step: Step, has_payload: bool) -> None:
        """Report what keeps the payload from arriving. `owner` is the mapping with this kind's key."""
        if step.payloads and not self.takes_payload(step):
            hint = 'write "{{ payload }}" where it belongs; @PAYLOAD works only in scripts'
            owner["payload"].report("nothing here uses the payload, so it would never arrive", hint)

    @abstractmethod
    def attempt(self, context: StepContext, step: Step, inputs: StepInputs) -> Attempt:
        """One try. An observation with no exit code, signal or status never gives a condition a "no"."""

    @abstractmethod
    def is_clean(self, attempt: Attempt) -> bool:
        """For a step that has no `check`."""


def kind_of(step: Step) -> StepKind:
    """The spec's model lies below this package, and so knows a step's action only by its base class."""
    return cast("StepKind", step.action)
