"""What all the cases of a run share."""

import threading
from collections.abc import Callable
from contextlib import closing, nullcontext
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from nyx_orch.orchestrator.baselines.history.archive import Archive
from nyx_orch.orchestrator.execute.resources.scope import Lifetime, Resource, ResourceScope

if TYPE_CHECKING:
    from nyx_orch.env_builder.compose.images.provider import Images


class RunContext(Struct):
    cancel: threading.Event
    on_note: Callable[[str], None]
    # For --keep-env: the last compose stack on today's code outlives its pass.
    keeps_stacks: bool = False
    scope: ResourceScope = msgspec.field(default_factory=lambda: ResourceScope(Lifetime.RUN))

    def note(self, text: str) -> None:
        """Tell the user of progress."""
        self.on_note(text)

    @property
    def archive(self) -> Archive:
        return self.scope.get(
            Resource(Lifetime.RUN, ("archive",), lambda _: nullcontext(Archive(self.cancel)))
        )

    @property
    def images(self) -> "Images":
        from nyx_orch.env_builder.compose.images.provider import Images

        return self.scope.get(
            Resource(Lifetime.RUN, ("images",), lambda _: closing(Images(self.note, self.cancel)))
        )

    def close(self) -> None:
        self.scope.close()
