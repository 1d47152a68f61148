"""Files that a service makes or changes."""

from collections.abc import Iterable, Mapping

from nyx_orch.backends.contract import CapturedFile, Output
from nyx_orch.orchestrator.effects.base import EffectSource
from nyx_orch.orchestrator.results import Effect
from nyx_orch.orchestrator.spec.condition import Effects, WatchedEffect


class ServiceFiles(EffectSource):
    _marks: Mapping[WatchedEffect, CapturedFile | None] = {}

    def mark(self) -> None:
        self._marks = self._read()

    def since_mark(self) -> Effects:
        return {each: _new_content(self._marks.get(each), now) for each, now in self._read().items()}

    def records(self, counted: Effects) -> Iterable[Effect]:
        for each in self.asked:
            for content in counted.get(each, ()):
                yield Effect(each.source, f"file {each.path} of {each.service}", content)

    def _read(self) -> Mapping[WatchedEffect, CapturedFile | None]:
        return {each: self.scene.services[each.service].peek(each.path) for each in self.asked}


def paths_by_service(effects: Iterable[WatchedEffect]) -> dict[str, list[str]]:
    """The files to take out of each service's view before it starts."""
    paths: dict[str, list[str]] = {}
    for each in effects:
        if each.kind == "file":
            paths.setdefault(each.service, []).append(each.path)
    return paths


def _new_content(before: CapturedFile | None, now: CapturedFile | None) -> tuple[Output, ...]:
    if now and now.content.unreadable:
        return (now.content,)
    if now is None or now == before:
        return ()
    # Of a file that has only grown, such as a log, just the new part is this pass's doing.
    if before and len(now.content.data) > len(before.content.data):
        return (Output(now.content.data.removeprefix(before.content.data), now.content.truncated),)
    return (now.content,)
