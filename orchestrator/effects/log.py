"""What services log."""

from collections.abc import Iterable, Sequence

from nyx_orch.backends.contract import Output
from nyx_orch.orchestrator.effects.base import EffectSource, Scene
from nyx_orch.orchestrator.results import Effect
from nyx_orch.orchestrator.spec.condition import Effects, WatchedEffect


class ServiceLogs(EffectSource):
    def __init__(self, asked: Sequence[WatchedEffect], scene: Scene) -> None:
        super().__init__(asked, scene)
        self._marks: Effects | None = None
        self._of_others = {name: each.log() for name, each in scene.services.items() if scene.is_shared}

    def mark(self) -> None:
        self._marks = self._read()

    def since_mark(self) -> Effects:
        return {
            each: tuple(map(since, self._marks[each], streams)) if self._marks else streams
            for each, streams in self._read().items()
        }

    def records(self, counted: Effects) -> Iterable[Effect]:
        """Every service's log, less that of other specs, whether or not a condition asks about it."""
        for name, service in self.scene.services.items():
            streams = service.log()
            if name in self._of_others:
                streams = tuple(map(since, self._of_others[name], streams))
            yield Effect(WatchedEffect("log", name).source, f"log of {name}", _joined(streams))

    def _read(self) -> Effects:
        return {each: self.scene.services[each.service].log() for each in self.asked}


def since(before: Output, now: Output) -> Output:
    """What a stream has gained. Errors after a cut have no place, so they may all be new."""
    return Output(now.data[len(before.data) :], now.truncated, now.unreadable, now.errors_after_cut)


def _joined(streams: Sequence[Output]) -> Output:
    # Reports mask what is left of a secret before an ellipsis.
    data = b"".join(stream.data + b"...\n" * stream.truncated for stream in streams)
    errors = tuple(name for stream in streams for name in stream.errors_after_cut)
    return Output(data, any(stream.truncated for stream in streams), errors_after_cut=errors)
