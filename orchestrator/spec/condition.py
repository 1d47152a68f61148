"""A condition, as the rest of nyx-orch sees it. The conditions themselves are in `conditions/`."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec import Struct

from nyx_orch.backends.contract import Output
from nyx_orch.orchestrator.observations import Observation
from nyx_orch.orchestrator.results import Evidence, Fault


class WatchedEffect(Struct, frozen=True):
    """An effect to look for."""

    # A key of the table of effects.
    kind: str
    service: str = ""
    path: str = ""

    @property
    def source(self) -> str:
        """As evidence and records name it, such as `log:web`."""
        return ":".join(filter(None, (self.kind, self.service, self.path)))


# What has happened beyond the step, in the time that counts.
Effects = Mapping[WatchedEffect, tuple[Output, ...]]


class Marker(Struct, frozen=True):
    """A text that shows the bug, and where it is looked for: "output", "stderr" or a service's "log"."""

    text: str
    stream: str
    service: str = ""


class RunNeeds(Struct, frozen=True, kw_only=True):
    """How conditions steer a run."""

    # Files of the step's view: taken out before it runs, and read afterwards.
    files: tuple[str, ...] = ()
    # The step is stopped after this many seconds.
    stop_after: float | None = None
    # ...or once it has this many bytes.
    stop_at_memory: int | None = None
    asks_for_crash: bool = False
    exceptions: tuple[str, ...] = ()
    effects: tuple[WatchedEffect, ...] = ()
    # If one turns up in another place or form, silence does not pass.
    markers: tuple[Marker, ...] = ()
    # An effect that comes late could turn a yes into a no, so `settle` is waited out.
    may_lapse: bool = False


class Answer(Struct, frozen=True):
    # None if it cannot be told. That stays so under `not`, so that missing evidence decides nothing.
    holds: bool | None
    evidence: tuple[Evidence, ...] = ()
    # What kept any part of it from a clear answer.
    doubts: tuple[Fault, ...] = ()
    # Why another reader of the same evidence might say no. Then `not` cannot be told.
    disputed: str = ""


NO = Answer(False)
CANNOT_TELL = Answer(None)


class Condition(Struct, frozen=True):
    @abstractmethod
    def describe(self) -> str:
        """As a clause, for messages."""

    @abstractmethod
    def evaluate(self, seen: Sequence[Observation], effects: Effects | None) -> Answer:
        """`seen` is empty if the step never ran. `effects` is None if the time that counts never began."""

    def looked_at(self, seen: Observation) -> tuple[Evidence, ...]:
        """What a single condition met, to explain a silent oracle. It decides nothing.

        Text that is cut out of an output goes in `excerpt`, where reports can mask half of a secret too.
        """
        return ()

    @property
    def needs(self) -> RunNeeds:
        return RunNeeds()

    def leaves(self) -> Iterator["Condition"]:
        """The single conditions that it is made of."""
        yield self


def needs_of(conditions: Iterable[Condition | None]) -> RunNeeds:
    needs = [condition.needs for condition in conditions if condition]
    return RunNeeds(
        files=tuple(dict.fromkeys(path for each in needs for path in each.files)),
        stop_after=max((each.stop_after for each in needs if each.stop_after), default=None),
        stop_at_memory=max((each.stop_at_memory for each in needs if each.stop_at_memory), default=None),
        asks_for_crash=any(each.asks_for_crash for each in needs),
        exceptions=tuple(name for each in needs for name in each.exceptions),
        effects=tuple(dict.fromkeys(watched for each in needs for watched in each.effects)),
        markers=tuple(marker for each in needs for marker in each.markers),
        may_lapse=any(each.may_lapse for each in needs),
    )
