"""`sink_probe`: a file that the run made, in the step's view or in a service's."""

from typing import Self

from nyx_orch.backends.contract import Output
from nyx_orch.orchestrator.conditions.base import ConditionSite, EffectCondition, StepCondition, Trait
from nyx_orch.orchestrator.conditions.search import matching
from nyx_orch.orchestrator.observations import Observation
from nyx_orch.orchestrator.spec.condition import NO, Answer, Condition, RunNeeds, WatchedEffect
from nyx_orch.orchestrator.spec.fields.field import Field


class SinkProbe(StepCondition, frozen=True):
    path: str
    contains: str = ""

    @classmethod
    def read(cls, field: Field, site: ConditionSite) -> Condition:
        is_mapping = isinstance(field.value, dict)
        if is_mapping and "service" in field:
            return ServiceFileProbe.read(field, site)
        probe = cls(_path(field["path"]), _contains(field)) if is_mapping else cls(_path(field))
        if site.shows and Trait.PROCESS not in site.shows.traits:
            message = f"{site.shows.name} has no view in which to make a file"
            raise field.error(message, "write {path: ..., service: ...}")
        return probe

    def describe(self) -> str:
        return f'the file "{self.path}" was made{_with(self.contains)}'

    def of_step(self, seen: Observation) -> Answer:
        if self.path not in seen.files:
            return NO
        return self.found(matching.find_in_streams(self.contains, seen.files[self.path]), f"file:{self.path}")

    @property
    def needs(self) -> RunNeeds:
        return RunNeeds(files=(self.path,))


class ServiceFileProbe(EffectCondition, frozen=True):
    service: str
    path: str
    contains: str = ""

    @classmethod
    def read(cls, field: Field, site: ConditionSite) -> Self:
        return cls(
            site.read_service(field["service"]), _path(field["path"].without("payload")), _contains(field)
        )

    def describe(self) -> str:
        return f'the file "{self.path}" was made in {self.service}{_with(self.contains)}'

    @property
    def watched(self) -> WatchedEffect:
        return WatchedEffect("file", self.service, self.path)

    def of_effect(self, happened: tuple[Output, ...]) -> Answer:
        return self.found(matching.find_in_streams(self.contains, *happened), self.watched.source)


def _path(field: Field) -> str:
    # The file is taken out of the view before anything runs, so its path must be known by then.
    return field.without("steps").view_path()


def _contains(field: Field) -> str:
    return field["contains"].marker() if "contains" in field else ""


def _with(text: str) -> str:
    return f' with "{text}"' if text else ""
