"""Watch all the effects of one pass."""

from collections.abc import Sequence

from nyx_orch.orchestrator.clock import Deadline
from nyx_orch.orchestrator.effects.base import Scene
from nyx_orch.orchestrator.effects.table import EFFECTS
from nyx_orch.orchestrator.results import Effect
from nyx_orch.orchestrator.spec.condition import Effects, WatchedEffect


class EffectWatch:
    def __init__(self, asked: Sequence[WatchedEffect], scene: Scene) -> None:
        self.is_idle = not (asked or scene.callback)
        self._services = scene.services
        self._sources = [
            source([each for each in asked if each.kind == kind], scene) for kind, source in EFFECTS.items()
        ]

    def deadline(self, seconds: float) -> Deadline:
        """For a wait on the services. It stretches on a busy machine."""
        return Deadline(seconds, lambda: [service.pid for service in self._services.values()])

    def mark(self) -> None:
        """From now on, what has happened so far does not count."""
        for source in self._sources:
            source.mark()

    def since_mark(self) -> Effects:
        return {each: happened for source in self._sources for each, happened in source.since_mark().items()}

    def records(self, counted: Effects | None) -> tuple[Effect, ...]:
        return tuple(record for source in self._sources for record in source.records(counted or {}))
