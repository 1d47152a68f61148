"""Conditions that are made of others: several keys side by side, `any` and `not`."""

from collections.abc import Iterator, Sequence

from msgspec import structs

from nyx_orch.orchestrator.conditions.base import combined, either, in_doubt
from nyx_orch.orchestrator.observations import Observation
from nyx_orch.orchestrator.results import Evidence, Reason
from nyx_orch.orchestrator.spec.condition import (
    CANNOT_TELL,
    NO,
    Answer,
    Condition,
    Effects,
    RunNeeds,
    needs_of,
)


class _Combination(Condition, frozen=True):
    parts: tuple[Condition, ...]

    @property
    def needs(self) -> RunNeeds:
        return needs_of(self.parts)

    def leaves(self) -> Iterator[Condition]:
        return (leaf for part in self.parts for leaf in part.leaves())


class AllOf(_Combination, frozen=True):
    def describe(self) -> str:
        return " and ".join(part.describe() for part in self.parts)

    def evaluate(self, seen: Sequence[Observation], effects: Effects | None) -> Answer:
        return combined([part.evaluate(seen, effects) for part in self.parts], decisive=False)


class AnyOf(_Combination, frozen=True):
    def describe(self) -> str:
        return f"({either(part.describe() for part in self.parts)})"

    def evaluate(self, seen: Sequence[Observation], effects: Effects | None) -> Answer:
        return combined([part.evaluate(seen, effects) for part in self.parts], decisive=True)


class Not(Condition, frozen=True):
    part: Condition

    def describe(self) -> str:
        return f"not ({self.part.describe()})"

    def evaluate(self, seen: Sequence[Observation], effects: Effects | None) -> Answer:
        inner = self.part.evaluate(seen, effects)
        if inner.holds is None:
            return inner
        if not inner.holds:
            return Answer(True, (Evidence(says=f"it is not so that {self.part.describe()}"),))
        if inner.disputed:
            return in_doubt(self.part, Reason.EVIDENCE_UNREADABLE, inner.disputed)
        # A protective header that only a redirect has must not pass for the page's own.
        if len(seen) > 1 and not self.part.evaluate(_last_answers(seen), effects).holds:
            why = "it is so for a redirect or another answer on the way, and not for the last one"
            return in_doubt(self.part, Reason.EVIDENCE_UNREADABLE, why)
        return NO

    @property
    def needs(self) -> RunNeeds:
        # Here it is a marker's absence that fires.
        return structs.replace(self.part.needs, markers=(), may_lapse=True)

    def leaves(self) -> Iterator[Condition]:
        return self.part.leaves()


class Absent(Not, frozen=True):
    """A request's own last answer, or a process's output, was read whole and lacks something."""

    says: str

    def describe(self) -> str:
        return self.says

    def evaluate(self, seen: Sequence[Observation], effects: Effects | None) -> Answer:
        lacking = [Not(self.part).evaluate([each], effects) for each in _last_answers(seen)]
        answer = combined(lacking or [CANNOT_TELL], decisive=True)
        return Answer(True, (Evidence(says=self.says),)) if answer.holds else answer


def _last_answers(seen: Sequence[Observation]) -> list[Observation]:
    return [each for each in seen if not each.is_interim]


class Unknown(Condition, frozen=True):
    """It was made from an output that has not come, so whether it holds cannot be told."""

    part: Condition

    def describe(self) -> str:
        return self.part.describe()

    def evaluate(self, seen: Sequence[Observation], effects: Effects | None) -> Answer:
        return CANNOT_TELL

    @property
    def needs(self) -> RunNeeds:
        return structs.replace(self.part.needs, markers=())
