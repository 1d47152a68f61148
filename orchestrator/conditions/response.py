"""The head of an HTTP response: `http_status` and `http_header`."""

from typing import Self

from nyx_orch.orchestrator.conditions import matching
from nyx_orch.orchestrator.conditions.base import ConditionSite, StepCondition, Trait, either
from nyx_orch.orchestrator.credentials import masked
from nyx_orch.orchestrator.results import Evidence, Observation
from nyx_orch.orchestrator.spec.condition import Answer
from nyx_orch.orchestrator.spec.fields.field import Field

_MOST_SHOWN = 10


class HttpStatus(StepCondition, frozen=True):
    codes: tuple[int, ...]
    requires = Trait.HTTP

    @classmethod
    def read(cls, field: Field, site: ConditionSite) -> Self:
        return cls(field.each(lambda code: code.integer(100, 599)))

    def describe(self) -> str:
        return f"it answered HTTP {either(self.codes)}"

    def of_step(self, seen: Observation) -> Answer:
        return self.yes_if(seen.http_status in self.codes)


class HttpHeader(StepCondition, frozen=True):
    name: str
    contains: str = ""
    requires = Trait.HTTP

    @classmethod
    def read(cls, field: Field, site: ConditionSite) -> Self:
        # An answer's line is split at its first colon.
        if ":" in (name := field["name"].marker()) or name != name.strip():
            raise field["name"].error(
                "no header can have this name", "give the name alone, and its value as `contains`"
            )
        return cls(name, field["contains"].marker() if "contains" in field else "")

    def describe(self) -> str:
        return f'the response has the header "{self.name}"' + (
            f' with "{self.contains}"' if self.contains else ""
        )

    def of_step(self, seen: Observation) -> Answer:
        return self.yes_if(matching.has_header(seen, self.name, self.contains))

    def looked_at(self, seen: Observation) -> tuple[Evidence, ...]:
        if values := matching.header_values(seen, self.name):
            shown = (masked(self.name, value) for value in values[:_MOST_SHOWN])
            return tuple(Evidence(says=f'the header "{self.name}" is "{value}"') for value in shown)
        names = ", ".join(dict.fromkeys(name for name, _ in seen.http_headers))
        return (Evidence(says=f'there is no header "{self.name}"' + (names and f", only {names}")),)
