"""What all the cases of a run share."""

import threading
from collections.abc import Callable, Hashable
from contextlib import closing
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from nyx_orch.orchestrator.baselines.history.archive import Archive
from nyx_orch.orchestrator.execute.resources.scope import Lifetime, Resource, ResourceScope

if TYPE_CHECKING:
    from nyx_orch.env_builder.compose.images.provider import Images

_BUILDS = Resource(Lifetime.RUN, ("builds",), lambda _: closing(ResourceScope(Lifetime.RUN)))


class RunContext(Struct):
    cancel: threading.Event
    # Tells the user of progress.
    note: Callable[[str], None]
    # For --keep-env: the last compose stack on today's code outlives its pass.
    keeps_stacks: bool = False
    # By the code of a preload: the paths that its harnesses lay fixtures at.
    preload_fixtures: dict[str, set[str]] = {}
    # For --watch: the groups that stay open for the next run, and how many runs have begun.
    kept_groups: set[Hashable] = set()
    runs: int = 0
    scope: ResourceScope = msgspec.field(default_factory=lambda: ResourceScope(Lifetime.RUN))

    def group_scope(self, key: Hashable) -> ResourceScope:
        """For what the specs with this key share. `end_group` closes it, or else the end of the run."""
        return self.scope.get(_group(key))

    def end_group(self, key: Hashable) -> None:
        if key not in self.kept_groups:
            self.scope.discard(_group(key))

    def keep_groups(self, keys: set[Hashable]) -> None:
        """Before each run on trees that have not changed."""
        before, self.kept_groups = self.kept_groups, keys
        self.runs += 1
        for key in before:
            self.end_group(key)

    @property
    def builds(self) -> ResourceScope:
        return self.scope.get(_BUILDS)

    def forget_builds(self) -> None:
        """The sources may have been edited since. Nothing may be running."""
        if not self.kept_groups:
            self.scope.discard(_BUILDS)

    @property
    def archive(self) -> Archive:
        return self.scope.get(Resource(Lifetime.RUN, ("archive",), lambda _: closing(Archive(self.cancel))))

    @property
    def images(self) -> "Images":
        from nyx_orch.env_builder.compose.images.provider import Images

        return self.scope.get(
            Resource(Lifetime.RUN, ("images",), lambda _: closing(Images(self.note, self.cancel)))
        )

    def close(self) -> None:
        self.scope.close()


def _group(key: Hashable) -> Resource[ResourceScope]:
    return Resource(Lifetime.RUN, ("group", key), lambda run: closing(ResourceScope(Lifetime.GROUP, run)))
