"""Watch for what a step causes elsewhere: callbacks, log lines and files in a service."""

from collections.abc import Mapping, Sequence

from nyx_orch.backends.contract import CapturedFile, Output
from nyx_orch.env_builder.contract import Service
from nyx_orch.orchestrator.clock import Deadline
from nyx_orch.orchestrator.conditions.evaluate import Effects
from nyx_orch.orchestrator.conditions.model import Condition, LogContains, SinkProbe, found_in
from nyx_orch.orchestrator.effects.callback import CallbackListener
from nyx_orch.orchestrator.execute.passes.denials import since


class EffectWatch:
    """Looks only at what the given conditions ask about."""

    def __init__(
        self,
        conditions: Sequence[Condition],
        services: Mapping[str, Service],
        callback: CallbackListener | None,
    ) -> None:
        self._services = services
        self._callback = callback
        self._logged = {leaf.service for leaf in found_in(conditions, LogContains)}
        self._probed = {(leaf.service, leaf.path) for leaf in found_in(conditions, SinkProbe) if leaf.service}
        self._log_marks: dict[str, tuple[Output, ...]] = {}
        self._file_marks: dict[tuple[str, str], CapturedFile | None] = {}

    @property
    def is_idle(self) -> bool:
        return not (self._callback or self._logged or self._probed)

    def deadline(self, seconds: float) -> Deadline:
        """For a wait on the services. It stretches on a busy machine."""
        return Deadline(seconds, lambda: [service.pid for service in self._services.values()])

    def mark(self) -> None:
        """From now on, what has happened so far does not count."""
        if self._callback:
            self._callback.forget()
        self._log_marks = {name: self._services[name].log() for name in self._logged}
        self._file_marks = {(name, path): self._services[name].peek(path) for name, path in self._probed}

    def since_mark(self) -> Effects:
        files = {key: self._new_content(*key) for key in self._probed}
        return Effects(
            callbacks=self._callback.requests if self._callback else (),
            logs={name: self._new_log(name) for name in self._logged},
            files={key: content for key, content in files.items() if content},
        )

    def _new_log(self, name: str) -> tuple[Output, ...]:
        streams = self._services[name].log()
        return tuple(map(since, self._log_marks[name], streams)) if name in self._log_marks else streams

    def _new_content(self, name: str, path: str) -> Output | None:
        before, now = self._file_marks.get((name, path)), self._services[name].peek(path)
        if now and now.content.unreadable:
            return now.content
        if now is None or now == before:
            return None
        # Of a file that has only grown, such as a log, just the new part is this pass's doing.
        has_grown = before and len(now.content.data) > len(before.content.data)
        return Output(
            now.content.data.removeprefix(before.content.data if before and has_grown else b""),
            now.content.truncated,
        )
