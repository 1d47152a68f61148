"""A case that is ready to run, and what all the cases of a run share."""

import copy
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from nyx_orch.backends.contract import Backend, Lane
from nyx_orch.backends.selection import Choice
from nyx_orch.orchestrator.baselines.history.archive import Archive
from nyx_orch.orchestrator.baselines.source import Baselines, StandIns
from nyx_orch.orchestrator.packages.requirements import PackageCache
from nyx_orch.orchestrator.permissions import Permissions
from nyx_orch.orchestrator.results import BackendUsed, Variant
from nyx_orch.orchestrator.spec.model import Case, Target

if TYPE_CHECKING:
    from nyx_orch.env_builder.compose.images import Images
    from nyx_orch.env_builder.compose.stack import Stack


class RunContext:
    """Lives as long as the run."""

    def __init__(
        self, permissions: Permissions, cancel: threading.Event, on_note: Callable[[str], None]
    ) -> None:
        self.permissions = permissions
        self.cancel = cancel
        self.packages = PackageCache(permissions.install, cancel, self.note)
        self.archive = Archive(cancel)
        self.on_note = on_note
        # With --keep-env, the latest stack of each target, by the target's `id`.
        self.held_stacks: dict[int, Stack] | None = None
        # At most one, made when first needed, and shared with every copy.
        self._images: list[Images] = []
        self._lock = threading.Lock()

    def under(self, permissions: Permissions) -> "RunContext":
        """The same caches, for a case that may read other paths."""
        narrowed = copy.copy(self)
        narrowed.permissions = permissions
        return narrowed

    def note(self, text: str) -> None:
        """Tell the user of progress."""
        self.on_note(text)

    @property
    def images(self) -> "Images":
        from nyx_orch.env_builder.compose.images import Images

        with self._lock:
            if not self._images:
                self._images.append(Images(self.note, self.cancel))
            return self._images[0]

    def close(self) -> None:
        for stack in (self.held_stacks or {}).values():
            stack.down()
        for images in self._images:
            images.close()


@dataclass(frozen=True, kw_only=True)
class VariantPlan:
    """One variant of a case, with all that it runs on."""

    variant: Variant
    target: Target
    lane: Lane
    backend: Backend
    run_context: RunContext
    spec_folder: Path
    compose_services: tuple[str, ...] = ()
    stand_ins: StandIns = field(default_factory=StandIns)

    def tree(self, path: Path) -> Path:
        """Where the content of this workspace or repo is read from."""
        return self.stand_ins.folders.get(path, path)

    def edits(self, workspace: Path) -> dict[str, bytes | None]:
        """What a baseline lays over a view of this workspace. None takes a path away."""
        inside = (path for path in self.stand_ins.files if workspace in path.parents)
        return {str(path.relative_to(workspace)): self.stand_ins.files[path] for path in inside}

    def withheld(self, folder: Path) -> tuple[Path, ...]:
        return self.run_context.permissions.withheld(folder, self.spec_folder)

    def may_read(self, path: Path) -> bool:
        return self.run_context.permissions.may_read(path, self.spec_folder) or any(
            map(path.is_relative_to, self.stand_ins.tops)
        )


@dataclass(frozen=True)
class Job:
    case: Case
    choice: Choice
    current: VariantPlan
    # The same with `baseline.vars`, if there are any.
    with_vars: VariantPlan
    baselines: Baselines

    @property
    def backend_used(self) -> BackendUsed:
        backend = self.choice.backend
        return BackendUsed(name=backend.name, isolation=backend.isolation, reason=self.choice.reason)
