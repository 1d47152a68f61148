"""The head of an HTTP response: `http_status` and `http_header`."""

from collections.abc import Sequence
from typing import Self

from nyx_orch.orchestrator.conditions.base import ConditionSite, StepCondition, Trait, either
from nyx_orch.orchestrator.conditions.logic import Absent
from nyx_orch.orchestrator.conditions.search import matching
from nyx_orch.orchestrator.conditions.text import read_regex
from nyx_orch.orchestrator.credentials import masked
from nyx_orch.orchestrator.observations import Observation
from nyx_orch.orchestrator.results import Evidence
from nyx_orch.orchestrator.spec.condition import NO, Answer, Condition, Effects
from nyx_orch.orchestrator.spec.fields.field import Field
from nyx_orch.orchestrator.spec.model import to_bytes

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


class Success(HttpStatus, frozen=True):
    """What a rule of an access table `shows` by default."""

    codes: tuple[int, ...] = tuple(range(200, 300))

    def describe(self) -> str:
        return "it answered with a 2xx status"

    def evaluate(self, seen: Sequence[Observation], effects: Effects | None) -> Answer:
        answer = super().evaluate(seen, effects)
        if answer.holds and (path := led_elsewhere(seen)):
            says = f"{self.describe()}, from {path}; if that page is a refusal, give the rule `shows`"
            return Answer(True, (Evidence(says=says),))
        return answer


def led_elsewhere(seen: Sequence[Observation]) -> str:
    """The path at which redirects ended, if it is another than was asked for."""
    paths = [each.request.target.partition("?")[0] for each in seen if each.request]
    return paths[-1] if paths and paths[-1].rstrip("/") != paths[0].rstrip("/") else ""


class HttpHeader(StepCondition, frozen=True):
    name: str
    contains: str = ""
    pattern: str = ""
    requires = Trait.HTTP

    @classmethod
    def read(cls, field: Field, site: ConditionSite) -> Condition:
        # An answer's line is split at its first colon.
        if ":" in (name := field["name"].marker()) or name != name.strip():
            raise field["name"].error(
                "no header can have this name", "give the name alone, and its value as `contains`"
            )
        header = cls(name, field.get("contains", Field.marker, ""), field.get("matches", read_regex, ""))
        if not field.get("absent", Field.flag, False):
            return header
        if header.contains or header.pattern:
            hint = "for a header that is missing or has another value, write `not: {http_header: ...}`"
            raise field["absent"].error("a header that is absent has no value to compare", hint)
        return Absent(header, f'the response has no header "{name}"')

    def describe(self) -> str:
        asked = (self.contains and f' with "{self.contains}"', self.pattern and f' matching "{self.pattern}"')
        return f'the response has the header "{self.name}"{"".join(asked)}'

    def of_step(self, seen: Observation) -> Answer:
        for at, (name, value) in enumerate(seen.http_headers):
            # Servers write header values in UTF-8 or in Latin-1, and do not say which.
            if name.lower() == self.name.lower() and any(
                map(self._fits, {value, to_bytes(value).decode("latin-1")})
            ):
                is_stray = at >= len(seen.http_headers) - seen.stray_headers
                return self.yes_if(True, "it is only in a trailer, or after a bare CR" if is_stray else "")
        matching.require_all_headers(seen)
        return NO

    def _fits(self, value: str) -> bool:
        return self.contains in value and (not self.pattern or matching.search_value(self.pattern, value))

    def looked_at(self, seen: Observation) -> tuple[Evidence, ...]:
        if values := matching.header_values(seen, self.name):
            shown = (masked(self.name, value) for value in values[:_MOST_SHOWN])
            return tuple(Evidence(says=f'the header "{self.name}" is "{value}"') for value in shown)
        names = ", ".join(dict.fromkeys(name for name, _ in seen.http_headers))
        return (Evidence(says=f'there is no header "{self.name}"' + (names and f", only {names}")),)
