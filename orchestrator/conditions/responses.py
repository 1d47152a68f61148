"""`responses`: how many answers of a repeated request meet a condition."""

from collections.abc import Sequence
from typing import Self

from msgspec import structs

from nyx_orch.orchestrator.conditions.base import ConditionSite, Key, Trait
from nyx_orch.orchestrator.observations import Observation, by_request
from nyx_orch.orchestrator.results import Evidence
from nyx_orch.orchestrator.spec import limits
from nyx_orch.orchestrator.spec.condition import CANNOT_TELL, Answer, Condition, Effects, RunNeeds
from nyx_orch.orchestrator.spec.fields.field import Field


class Responses(Key, frozen=True):
    part: Condition
    more_than: int | None = None
    fewer_than: int | None = None
    requires = Trait.HTTP

    @classmethod
    def read(cls, field: Field, site: ConditionSite) -> Self:
        low, high = (
            field[key].integer(0, limits.TIMES) if key in field else None
            for key in ("more_than", "fewer_than")
        )
        assert site.read_part
        part = site.read_part(field, site)
        if part.needs.effects or counts_responses(part):
            raise field.error("only what one response shows can be counted", "write that beside `responses`")
        if low is None and high is None:
            raise field.error("this says no number", "add `more_than` or `fewer_than`")
        counted = cls(part, low, high)
        if site.shows and len(outcomes := set(map(counted._fits, range(site.times + 1)))) == 1:
            how = "would always" if True in outcomes else "could never"
            message = f"this {how} hold, since the step gets {site.times} response{'s' * (site.times > 1)}"
            raise field.error(message, "change the number, or the request's `times`")
        return counted

    def describe(self) -> str:
        bounds = {"more than": self.more_than, "fewer than": self.fewer_than}
        many = " and ".join(f"{words} {number}" for words, number in bounds.items() if number is not None)
        return f"for {many} of the responses {self.part.describe()}"

    def evaluate(self, seen: Sequence[Observation], effects: Effects | None) -> Answer:
        if not (answers := [self.part.evaluate(each, None) for each in by_request(seen)]):
            return CANNOT_TELL
        holds = [answer.holds for answer in answers]
        count = holds.count(True)
        # It can be told only if those in doubt would not change the answer.
        outcomes = set(map(self._fits, range(count, count + holds.count(None) + 1)))
        if len(outcomes) > 1:
            return Answer(None, doubts=tuple(dict.fromkeys(each for one in answers for each in one.doubts)))
        says = f"for {count} of {len(answers)} responses {self.part.describe()}"
        return Answer(True, (Evidence(says=says),)) if True in outcomes else Answer(False)

    def _fits(self, count: int) -> bool:
        is_enough = self.more_than is None or count > self.more_than
        return is_enough and (self.fewer_than is None or count < self.fewer_than)

    @property
    def needs(self) -> RunNeeds:
        needs = self.part.needs
        return needs if self.fewer_than is None else structs.replace(needs, markers=(), may_lapse=True)


def counts_responses(condition: Condition | None) -> bool:
    return condition is not None and any(isinstance(leaf, Responses) for leaf in condition.leaves())
