"""One variant of a case, with all that it runs on."""

from functools import partial
from pathlib import Path

import msgspec
from msgspec import Struct

from nyx_orch.backends.contract import Backend, Lane
from nyx_orch.orchestrator.baselines.stand_ins import StandIns
from nyx_orch.orchestrator.execute.resources.run_context import RunContext
from nyx_orch.orchestrator.execute.resources.scope import Lifetime
from nyx_orch.orchestrator.packages.interpreter import InstallFailed, Interpreter, ask
from nyx_orch.orchestrator.packages.requirements import folder_for, install
from nyx_orch.orchestrator.permissions import Permissions
from nyx_orch.orchestrator.results import Variant
from nyx_orch.orchestrator.spec.case import Target
from nyx_orch.orchestrator.spec.model import Runtime


class VariantPlan(Struct, frozen=True, kw_only=True, eq=False):
    """It equals only itself, so a resource with one in its key is shared with no other case."""

    variant: Variant
    target: Target
    lane: Lane
    backend: Backend
    permissions: Permissions
    run_context: RunContext
    spec_folder: Path
    # That of its case, for notes of progress.
    label: str
    attempts: int = 1
    compose_services: tuple[str, ...] = ()
    stand_ins: StandIns = msgspec.field(default_factory=StandIns)
    # Its passes run on an environment that other specs use too.
    is_shared: bool = False
    # On a cluster's worker, which has no git to ask: what the client's ignores in the workspace.
    ignored: tuple[str, ...] | None = None
    # For `exec`: a local service that does not start is only noted, in `Environment.failure`.
    outlasts_failed_start: bool = False

    @property
    def environment_lifetime(self) -> Lifetime:
        return Lifetime.TRIAL if self.is_shared or self.target.environment.reuse else Lifetime.PASS

    def tree(self, path: Path) -> Path:
        """Where the content of this workspace or repo is read from."""
        return self.stand_ins.folders.get(path, path)

    def edits(self, workspace: Path) -> dict[str, bytes | None]:
        """What a baseline lays over a view of this workspace. None takes a path away."""
        named, top = ((str(path), data) for path, data in self.stand_ins.files.items()), f"{workspace}/"
        return {path.removeprefix(top): data for path, data in named if path.startswith(top)}

    def withheld(self, folder: Path) -> tuple[Path, ...]:
        return self.permissions.withheld(folder, self.spec_folder)

    def may_read(self, path: Path) -> bool:
        return self.permissions.may_read(path, self.spec_folder) or any(
            map(path.is_relative_to, self.stand_ins.tops)
        )

    def interpreter(self, runtime: Runtime) -> Interpreter:
        """What the runtime says of itself. Raises `InstallFailed`."""
        key = ("interpreter", self.backend, runtime)
        return self.run_context.scope.once(key, lambda: ask(self.backend, runtime))

    def packages(self, runtime: Runtime, requirements: tuple[str, ...]) -> Path:
        """The folder that holds them. Raises `InstallFailed`."""
        key = "packages", self.backend, runtime, requirements
        return self.run_context.scope.once(key, partial(self._packages, runtime, requirements))

    def _packages(self, runtime: Runtime, requirements: tuple[str, ...]) -> Path:
        run, interpreter = self.run_context, self.interpreter(runtime)
        if (folder := folder_for(interpreter, requirements)).is_dir():
            return folder.resolve()
        if not self.permissions.install:
            raise InstallFailed("its `requirements` are not in the cache: pass --allow-install")
        return install(interpreter, requirements, run.cancel, run.note)
