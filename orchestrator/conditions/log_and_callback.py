"""What a step causes elsewhere: `log_contains` and `callback`."""

from typing import Self

from msgspec import structs

from nyx_orch.backends.contract import Output
from nyx_orch.orchestrator.conditions.base import ConditionSite, EffectCondition
from nyx_orch.orchestrator.conditions.logic import Not
from nyx_orch.orchestrator.conditions.search import matching
from nyx_orch.orchestrator.conditions.search.escapes import form_in
from nyx_orch.orchestrator.results import Evidence
from nyx_orch.orchestrator.spec.condition import NO, Answer, Condition, Marker, RunNeeds, WatchedEffect
from nyx_orch.orchestrator.spec.fields.field import Field
from nyx_orch.orchestrator.spec.model import to_text


class LogContains(EffectCondition, frozen=True):
    service: str
    text: str

    @classmethod
    def read(cls, field: Field, site: ConditionSite) -> Self:
        return cls(site.read_service(field["service"]), field["text"].marker())

    def describe(self) -> str:
        return f'"{self.service}" logged "{self.text}"'

    @property
    def watched(self) -> WatchedEffect:
        return WatchedEffect("log", self.service)

    def of_effect(self, happened: tuple[Output, ...]) -> Answer:
        return self.found(matching.find_in_streams(self.text, *happened), self.watched.source)

    @property
    def needs(self) -> RunNeeds:
        return structs.replace(super().needs, markers=(Marker(self.text, "log", self.service),))


class Callback(EffectCondition, frozen=True):
    contains: str = ""
    watched = WatchedEffect("callback")

    @classmethod
    def read(cls, field: Field, site: ConditionSite) -> Condition:
        if field.scope.is_trial:
            site.callbacks.append(field)
        if isinstance(field.value, dict):
            return cls(field["contains"].marker())
        return cls() if field.value else Not(cls())

    def describe(self) -> str:
        return f'the callback was sent "{self.contains}"' if self.contains else "the callback was requested"

    def of_effect(self, happened: tuple[Output, ...]) -> Answer:
        # What leaves in a URL or a body is escaped as a matter of course.
        for request in happened:
            if form_in(to_text(request.data), self.contains):
                return Answer(True, (Evidence(says=f"{self.describe()}: {first_line(request)}"),))
        matching.require_whole(*happened)
        return NO


def first_line(request: Output) -> str:
    return request.data[:4096].partition(b"\r\n")[0].decode(errors="replace")
