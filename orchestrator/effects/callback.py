"""Requests to `callback_url`, each as its first line."""

from collections.abc import Iterable

from nyx_orch.backends.contract import Output
from nyx_orch.orchestrator.effects.base import EffectSource
from nyx_orch.orchestrator.results import Effect
from nyx_orch.orchestrator.spec.condition import Effects, WatchedEffect

_CALLBACK = WatchedEffect("callback")
_MOST_RECORDED = 20


class Callbacks(EffectSource):
    def mark(self) -> None:
        if self.scene.callback:
            self.scene.callback.forget()

    def since_mark(self) -> Effects:
        lines = self.scene.callback.requests if self.scene.callback else ()
        return {_CALLBACK: tuple(Output(line.encode()) for line in lines)}

    def records(self, counted: Effects) -> Iterable[Effect]:
        return (
            Effect(_CALLBACK.source, "callback", line) for line in counted.get(_CALLBACK, ())[:_MOST_RECORDED]
        )
