"""How a step ended: `raised`, `exit_code`, `signal`, `crashed`, `slower_than` and `memory_over`."""

import signal
from typing import Self

from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.conditions.base import ConditionSite, StepCondition, Trait, either
from nyx_orch.orchestrator.conditions.search import matching
from nyx_orch.orchestrator.observations import Observation
from nyx_orch.orchestrator.results import Evidence, Fault, Reason
from nyx_orch.orchestrator.spec.condition import NO, Answer, RunNeeds
from nyx_orch.orchestrator.spec.fields.field import Field
from nyx_orch.orchestrator.spec.fields.values import read_memory
from nyx_orch.orchestrator.spec.problems import shortened, suggest
from nyx_orch.orchestrator.spec.units import show_duration, show_size


class RaisedOneOf(StepCondition, frozen=True):
    names: tuple[str, ...]
    requires = Trait.EXCEPTIONS

    @classmethod
    def read(cls, field: Field, site: ConditionSite) -> Self:
        return cls(field.each(_exception_name))

    def describe(self) -> str:
        return f"it raised {either(self.names)}"

    def of_step(self, seen: Observation) -> Answer:
        if not (seen.raised and seen.raised.is_or_holds(self.names)):
            return NO
        is_other = set(self.names).isdisjoint
        is_mixed = is_other(seen.raised.names) and any(map(is_other, seen.raised.members))
        return self.yes_if(True, "its group holds other exceptions too" if is_mixed else "")

    @property
    def needs(self) -> RunNeeds:
        return RunNeeds(exceptions=self.names)


class ExitCode(StepCondition, frozen=True):
    codes: tuple[int, ...]
    requires = Trait.PROCESS

    @classmethod
    def read(cls, field: Field, site: ConditionSite) -> Self:
        return cls(field.each(lambda code: code.integer(0, 255)))

    def describe(self) -> str:
        return f"it exited with {either(self.codes)}"

    def of_step(self, seen: Observation) -> Answer:
        return self.yes_if(seen.exit_code in self.codes)


class Signal(StepCondition, frozen=True):
    numbers: tuple[int, ...]
    requires = Trait.PROCESS

    @classmethod
    def read(cls, field: Field, site: ConditionSite) -> Self:
        return cls(field.each(_signal_number))

    def describe(self) -> str:
        return f"it was ended by signal {either(self.numbers)}"

    def of_step(self, seen: Observation) -> Answer:
        return self.yes_if(seen.signal in self.numbers)


class Crashed(StepCondition, frozen=True):
    # Empty for any.
    kind: str
    requires = Trait.PROCESS

    @classmethod
    def read(cls, field: Field, site: ConditionSite) -> Self:
        if (kind := field.marker()).lower() == "false":
            raise field.error("`crashed` cannot be false", "write `not: {crashed: true}`")
        return cls("" if kind.lower() == "true" else kind)

    def describe(self) -> str:
        return f'it crashed with "{self.kind}"' if self.kind else "it crashed"

    def of_step(self, seen: Observation) -> Answer:
        fitting = [crash for crash in seen.crashes if self.kind.lower() in crash.kind.lower()]
        if crash := next((crash for crash in fitting if not crash.doubt), None):
            evidence = Evidence(says=f"it crashed: {crash}")
            # So that reports show its stack, and not the legend with which a sanitizer ends.
            if (heading := crash.heading.encode()) and heading in seen.stderr.data:
                evidence = replace(evidence, excerpt=heading, source="stderr")
            return Answer(True, (evidence,))
        matching.require_whole(seen.stderr, seen.output)
        if fitting:
            why = f"it looks like {fitting[0].kind}, but {fitting[0].doubt}"
            raise matching.CannotTell(Reason.EVIDENCE_UNREADABLE, why)
        return NO

    @property
    def needs(self) -> RunNeeds:
        return RunNeeds(asks_for_crash=True)


class MemoryOver(StepCondition, frozen=True):
    size: int
    requires = Trait.PROCESS

    @classmethod
    def read(cls, field: Field, site: ConditionSite) -> Self:
        size = read_memory(field)
        if site.memory and size > site.memory:
            message = f"this could never hold, since the limit of {show_size(site.memory)} comes first"
            raise field.error(message, "lower it, or raise `sandbox.memory`")
        return cls(size)

    def describe(self) -> str:
        return f"its memory passed {show_size(self.size)}"

    def of_step(self, seen: Observation) -> Answer:
        least, most = seen.memory
        if least < self.size < most:
            why = "only a step's largest `memory_over` is measured, within its limits, and none under `in`"
            raise matching.CannotTell(Reason.LIMIT_REACHED, why)
        return self.yes_if(least >= self.size)

    @property
    def needs(self) -> RunNeeds:
        return RunNeeds(stop_at_memory=self.size)


class SlowerThan(StepCondition, frozen=True):
    seconds: float

    @classmethod
    def read(cls, field: Field, site: ConditionSite) -> Self:
        if (seconds := field.duration()) >= site.timeout:
            message = f"this could never hold, since the timeout of {show_duration(site.timeout)} comes first"
            raise field.error(message, "lower it, or raise the `timeout`")
        return cls(seconds)

    def describe(self) -> str:
        return f"it was still going after {show_duration(self.seconds)}"

    def of_step(self, seen: Observation) -> Answer:
        if seen.elapsed < self.seconds <= seen.elapsed_at_most:
            message = (
                f"it passed {show_duration(self.seconds)} by the wall clock, but load or emulation may be "
                "the cause: run it on an idle machine, or widen the margin"
            )
            return Answer(None, doubts=(Fault(Reason.TIMED_OUT, message),))
        return self.yes_if(seen.elapsed >= self.seconds)

    @property
    def needs(self) -> RunNeeds:
        return RunNeeds(stop_after=self.seconds)


def _exception_name(field: Field) -> str:
    # Ruby and PHP have separators of their own.
    name = field.fixed_text().removeprefix("::").removeprefix("\\")
    if not all(part.isidentifier() for part in name.replace("::", ".").replace("\\", ".").split(".")):
        raise field.error(
            f"`{shortened(name)}` is not the name of an exception", "write one like `ValueError`"
        )
    return name


def _signal_number(field: Field) -> int:
    name = field.fixed_text().upper()
    if name.isdigit():
        return field.integer(1, 64)
    known = signal.Signals.__members__
    if (full := f"SIG{name.removeprefix('SIG')}") not in known:
        raise field.error(f"there is no signal `{shortened(name)}`", suggest(full, known))
    return int(known[full])
