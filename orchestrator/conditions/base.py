"""What the conditions of the table are built on: one about the step, or one about an effect of it."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto
from typing import ClassVar

from msgspec import Struct

from nyx_orch.backends.contract import Output
from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.conditions.search import matching
from nyx_orch.orchestrator.observations import Observation
from nyx_orch.orchestrator.results import Evidence, Fault, Reason
from nyx_orch.orchestrator.spec.condition import (
    CANNOT_TELL,
    NO,
    Answer,
    Condition,
    Effects,
    RunNeeds,
    WatchedEffect,
)
from nyx_orch.orchestrator.spec.fields.field import Field


class Trait(Enum):
    """What only some steps have."""

    PROCESS = auto()
    EXCEPTIONS = auto()
    HTTP = auto()
    CONSOLE = auto()


class Shows(Struct, frozen=True):
    """What conditions can see of one kind of step."""

    name: str
    traits: frozenset[Trait]
    hint: str

    def require(self, field: Field, trait: Trait) -> None:
        if trait not in self.traits:
            raise field.error(f"`{field.path[-1]}` could never hold for {self.name}", self.hint)


COMMAND = Shows(
    "a shell or command",
    frozenset({Trait.PROCESS}),
    "use `exit_code`, `stderr_contains` or `output_contains`",
)
SCRIPT = Shows(
    "a script", frozenset({Trait.PROCESS, Trait.EXCEPTIONS}), "use `raised`, `exit_code` or `output_contains`"
)
HTTP = Shows("an `http` step", frozenset({Trait.HTTP}), "use `http_status`, `json` or `output_contains`")


class ConditionSite(Struct, frozen=True):
    """The step that a condition looks at."""

    # None if the step could not be read.
    shows: Shows | None
    timeout: float
    read_service: Callable[[Field], str]
    # Noted for a later check: a callback cannot come if nobody is told where to.
    callbacks: list[Field]
    # The spec's own `sandbox.memory`.
    memory: int | None = None
    # How often it sends its request.
    times: int = 1
    # For a condition that holds another.
    read_part: "Callable[[Field, ConditionSite], Condition] | None" = None


class Key(Condition, frozen=True):
    """A condition that is one key in a spec."""

    # It is refused for a step that lacks this.
    requires: ClassVar[Trait | None] = None

    @classmethod
    @abstractmethod
    def read(cls, field: Field, site: ConditionSite) -> Condition: ...

    def yes_if(self, holds: bool, disputed: str = "") -> Answer:
        return Answer(True, (Evidence(says=self.describe()),), disputed=disputed) if holds else NO

    def found(self, excerpt: bytes | None, source: str, disputed: str = "") -> Answer:
        if excerpt is None:
            return NO
        return Answer(
            True, (Evidence(says=self.describe(), source=source, excerpt=excerpt),), disputed=disputed
        )


class StepCondition(Key, frozen=True):
    @abstractmethod
    def of_step(self, seen: Observation) -> Answer:
        """Raises `CannotTell` if the evidence could not be read."""

    def is_about(self, other: Observation) -> bool:
        """Whether another answer of the step, such as a followed redirect, counts too."""
        return True

    def evaluate(self, seen: Sequence[Observation], effects: Effects | None) -> Answer:
        if not seen:
            return CANNOT_TELL
        *earlier, last = seen
        try:
            answer = self.of_step(last)
        except matching.CannotTell as doubt:
            # A refusal need not be in the form that the oracle reads.
            is_excused = last.is_refusal and doubt.reason is Reason.EVIDENCE_UNREADABLE
            answer = CANNOT_TELL if is_excused else in_doubt(self, doubt.reason, str(doubt))
        if not answer.holds:
            others = map(self._of_other_answer, filter(self.is_about, earlier))
            answer = combined([answer, *others], decisive=True)
        # What has not been seen by the time a step is stopped might still have come.
        has_ended = (last.exit_code, last.signal, last.http_status) != (None, None, None)
        return CANNOT_TELL if answer.holds is False and not has_ended else answer

    def _of_other_answer(self, other: Observation) -> Answer:
        """Its evidence names it, and marks nothing in the last answer."""
        answer, where = self.evaluate([other], None), f" (in the answer {other.ending})"
        return Answer(
            answer.holds,
            tuple(Evidence(says=each.says + where) for each in answer.evidence),
            tuple(replace(each, message=each.message + where) for each in answer.doubts),
            answer.disputed,
        )


class EffectCondition(Key, frozen=True):
    @property
    @abstractmethod
    def watched(self) -> WatchedEffect: ...

    @abstractmethod
    def of_effect(self, happened: tuple[Output, ...]) -> Answer:
        """Raises `CannotTell` if the evidence could not be read."""

    @property
    def needs(self) -> RunNeeds:
        return RunNeeds(effects=(self.watched,))

    def evaluate(self, seen: Sequence[Observation], effects: Effects | None) -> Answer:
        if effects is None:
            return CANNOT_TELL
        if self.watched not in effects:
            return in_doubt(self, Reason.EVIDENCE_UNREADABLE, "it was not watched")
        try:
            return self.of_effect(effects[self.watched])
        except matching.CannotTell as doubt:
            return in_doubt(self, doubt.reason, str(doubt))


def in_doubt(condition: Condition, reason: Reason, why: str) -> Answer:
    return Answer(None, doubts=(Fault(reason, f"it cannot be told whether {condition.describe()}: {why}"),))


def combined(answers: list[Answer], decisive: bool) -> Answer:
    """Any of them if a yes is `decisive`, and all of them if a no is."""
    verdicts = [answer.holds for answer in answers]
    holds = decisive if decisive in verdicts else None if None in verdicts else not decisive
    if holds:
        evidence = dict.fromkeys(each for answer in answers for each in answer.evidence)
        disputes = [answer.disputed for answer in answers if answer.holds]
        return Answer(
            True, tuple(evidence), disputed=min(disputes) if decisive else max(disputes, default="")
        )
    return Answer(holds, doubts=tuple(dict.fromkeys(doubt for answer in answers for doubt in answer.doubts)))


def either(values: Iterable[object]) -> str:
    return " or ".join(map(str, values))
