"""What one try of a step is given, and what comes of it."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from nyx_orch.orchestrator.observations import Observation
from nyx_orch.orchestrator.results import Fault
from nyx_orch.orchestrator.spec.model import Value
from nyx_orch.orchestrator.spec.templates.rendering import Names

if TYPE_CHECKING:
    from nyx_orch.orchestrator.steps.http.cookies import CookieJar


class StepInputs(Struct, frozen=True, kw_only=True):
    names: Names
    payload: Value | None
    # Our own `NYX_*` variables.
    variables: Mapping[str, str]
    # None outside a chain.
    previous_output: bytes | None
    # Files that must be made by this run to count, and others to keep.
    probed: tuple[str, ...]
    wanted: tuple[str, ...]
    # The longest `slower_than` that looks at this step: there is no point in waiting past it.
    stop_after: float | None
    # The cookie jars of this pass, by `client`.
    jars: dict[str, "CookieJar"]
    is_control: bool = False
    # Whether `until` holds for what has come so far.
    until: Callable[[Observation], bool] | None = None
    # The largest `memory_over` that looks at it.
    stop_at_memory: int | None = None
    asks_for_crash: bool = False


class Attempt(Struct, frozen=True, kw_only=True):
    # How it ended, and what it brought before that.
    seen: Observation
    earlier: tuple[Observation, ...] = ()
    faults: tuple[Fault, ...] = ()
    # Why it can count as neither clean nor rejected, whatever the conditions say.
    broken: str = ""
    # It was stopped at `stop_after` or `stop_at_memory`.
    was_stopped: bool = False
    # What suggests that the sandbox refused it something.
    denial: str = ""
    # Why it was not forked from its `preload`.
    cold_because: str = ""
    versions: Mapping[str, str] = {}
    # Each time that a repeated request was sent. The fields above are of them all.
    repeats: tuple["Attempt", ...] = ()

    @classmethod
    def of_all(cls, repeats: Sequence["Attempt"]) -> "Attempt":
        *earlier, last = (seen for each in repeats for seen in each.observations)
        return cls(
            seen=last,
            earlier=tuple(earlier),
            faults=tuple(dict.fromkeys(fault for each in repeats for fault in each.faults)),
            broken=next((each.broken for each in repeats if each.broken), ""),
            was_stopped=any(each.was_stopped for each in repeats),
            repeats=tuple(repeats),
        )

    @property
    def observations(self) -> tuple[Observation, ...]:
        return *self.earlier, self.seen

    @property
    def stopped_at(self) -> str:
        return "`memory_over`" if self.seen.memory[0] else "`slower_than`"
