"""Requests to `callback_url`. Results keep the first line of each."""

from collections.abc import Iterable

from nyx_orch.backends.contract import Output
from nyx_orch.orchestrator.conditions.log_and_callback import first_line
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
        return {_CALLBACK: self.scene.callback.requests if self.scene.callback else ()}

    def records(self, counted: Effects) -> Iterable[Effect]:
        lines = map(first_line, counted.get(_CALLBACK, ())[:_MOST_RECORDED])
        return (Effect(_CALLBACK.source, "callback", Output(line.encode())) for line in lines)
