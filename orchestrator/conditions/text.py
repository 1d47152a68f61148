"""Text in what a step wrote: `output_contains`, `output_matches` and `stderr_contains`."""

from functools import lru_cache
from typing import Self

from nyx_orch.orchestrator.conditions.base import ConditionSite, StepCondition, Trait
from nyx_orch.orchestrator.conditions.search import matching
from nyx_orch.orchestrator.conditions.search.nearest import nearest
from nyx_orch.orchestrator.observations import Observation
from nyx_orch.orchestrator.results import Evidence
from nyx_orch.orchestrator.spec.condition import NO, Answer, Marker, RunNeeds
from nyx_orch.orchestrator.spec.fields.field import Field
from nyx_orch.orchestrator.spec.model import to_bytes
from nyx_orch.orchestrator.spec.templates.bounded import OverLimit, call_bounded


class OutputContains(StepCondition, frozen=True):
    text: str

    @classmethod
    def read(cls, field: Field, site: ConditionSite) -> Self:
        return cls(field.marker())

    def describe(self) -> str:
        return f'the output contains "{self.text}"'

    def of_step(self, seen: Observation) -> Answer:
        return self.found(matching.find_text(seen, self.text), "output")

    def looked_at(self, seen: Observation) -> tuple[Evidence, ...]:
        return nearest(self.text, seen.output, "output")

    @property
    def needs(self) -> RunNeeds:
        return RunNeeds(markers=(Marker(self.text, "output"),))


class StderrContains(StepCondition, frozen=True):
    text: str
    requires = Trait.PROCESS

    @classmethod
    def read(cls, field: Field, site: ConditionSite) -> Self:
        return cls(field.marker())

    def describe(self) -> str:
        return f'stderr contains "{self.text}"'

    def of_step(self, seen: Observation) -> Answer:
        return self.found(matching.find_in_streams(self.text, seen.stderr), "stderr")

    def looked_at(self, seen: Observation) -> tuple[Evidence, ...]:
        return nearest(self.text, seen.stderr, "stderr")

    @property
    def needs(self) -> RunNeeds:
        return RunNeeds(markers=(Marker(self.text, "stderr"),))


class ConsoleContains(StepCondition, frozen=True):
    text: str
    requires = Trait.CONSOLE

    @classmethod
    def read(cls, field: Field, site: ConditionSite) -> Self:
        return cls(field.marker())

    def describe(self) -> str:
        return f'a script of the page logged "{self.text}"'

    def of_step(self, seen: Observation) -> Answer:
        return self.found(matching.find_in_streams(self.text, seen.console), "console")

    def is_about(self, other: Observation) -> bool:
        return False

    def looked_at(self, seen: Observation) -> tuple[Evidence, ...]:
        return nearest(self.text, seen.console, "console")


class OutputMatches(StepCondition, frozen=True):
    pattern: str

    @classmethod
    def read(cls, field: Field, site: ConditionSite) -> Self:
        return cls(read_regex(field))

    def describe(self) -> str:
        return f'the output matches "{self.pattern}"'

    def of_step(self, seen: Observation) -> Answer:
        match = matching.find_regex(seen, self.pattern)
        return self.found(to_bytes(match.whole), "output") if match else NO


def read_regex(field: Field) -> str:
    pattern = field.marker()
    if "\b" in field.as_typed():
        raise field.error(
            r"between double quotes `\b` is a backspace, and no word boundary",
            r"use single quotes; there `\x08` is a backspace",
        )
    try:
        wrong = _regex_fault(pattern)
    except OverLimit as limit:
        raise field.over_limit(
            f"compiling this regex passes {limit}", "use smaller counts in `{n}`"
        ) from None
    field.spend(len(pattern))
    if wrong:
        raise field.error(
            f"not a valid regular expression: {wrong}", r"put `\` before a literal ( ) [ ] + * ?"
        )
    return pattern


@lru_cache(maxsize=1024)
def _regex_fault(pattern: str) -> str | None:
    fault: str | None = call_bounded("compile_regex", pattern)
    return fault
