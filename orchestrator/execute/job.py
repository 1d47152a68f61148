"""A case that is ready to run, and what all the cases of a run share."""

import copy
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from nyx_orch.backends.contract import Backend, Lane
from nyx_orch.backends.selection import Choice
from nyx_orch.orchestrator.baselines.archive import Archive, Pin
from nyx_orch.orchestrator.execute.requirements import PackageCache
from nyx_orch.orchestrator.results import Revision, Variant
from nyx_orch.orchestrator.spec.model import Case, Target
from nyx_orch.orchestrator.spec.permissions import Permissions

if TYPE_CHECKING:
    from nyx_orch.env_builder.compose.images import Images
    from nyx_orch.env_builder.compose.stack import Stack


class Facilities:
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

    def under(self, permissions: Permissions) -> "Facilities":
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
class Prepared:
    """One variant of a case, with all that it runs on."""

    variant: Variant
    target: Target
    lane: Lane
    backend: Backend
    facilities: Facilities
    spec_folder: Path
    compose_services: tuple[str, ...] = ()
    # Trees that go back to an earlier commit, once `rewound` has written them...
    pins: tuple[Pin, ...] = ()
    # ...what then stands in for each, and for the tops of their repositories.
    stand_ins: Mapping[Path, Path] = field(default_factory=dict)
    stand_in_tops: tuple[Path, ...] = ()
    # A cluster's worker has no pins. It is sent the stand-ins, or told here why there are none.
    history_failure: str | None = None

    def tree(self, path: Path) -> Path:
        """Where the content of this workspace or repo is read from."""
        return self.stand_ins.get(path, path)

    def may_read(self, path: Path) -> bool:
        return self.facilities.permissions.may_read(path, self.spec_folder) or any(
            map(path.is_relative_to, self.stand_in_tops)
        )


@dataclass(frozen=True)
class Job:
    case: Case
    choice: Choice
    current: Prepared
    baseline: Prepared | None
    # What is checked out as the run begins.
    revisions: tuple[Revision, ...] = ()
