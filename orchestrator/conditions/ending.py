"""How a step ended: `raised`, `exit_code`, `signal` and `slower_than`."""

import signal
from typing import Self

from nyx_orch.orchestrator.conditions.base import ConditionSite, StepCondition, Trait, either
from nyx_orch.orchestrator.results import Fault, Observation, Reason
from nyx_orch.orchestrator.spec.condition import Answer, RunNeeds
from nyx_orch.orchestrator.spec.fields.field import Field
from nyx_orch.orchestrator.spec.problems import shortened, suggest
from nyx_orch.orchestrator.spec.units import show_duration


class RaisedOneOf(StepCondition, frozen=True):
    names: tuple[str, ...]
    requires = Trait.EXCEPTIONS

    @classmethod
    def read(cls, field: Field, site: ConditionSite) -> Self:
        return cls(field.each(_exception_name))

    def describe(self) -> str:
        return f"it raised {either(self.names)}"

    def of_step(self, seen: Observation) -> Answer:
        return self.yes_if(seen.raised is not None and not set(self.names).isdisjoint(seen.raised.names))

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
    name = field.fixed_text()
    if not all(part.isidentifier() for part in name.split(".")):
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
