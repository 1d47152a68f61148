"""A part of a spec that cannot be rendered until its pass has begun."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from nyx_orch.orchestrator.spec.templates.rendering import Lookup, Names

T = TypeVar("T")

# Stands in for what a step will give, while a spec is checked. No real output matches it.
UNKNOWN_YET = "8160472935018273645"


def is_made_up(lookup: Lookup, names: Names) -> bool:
    """Whether it reads what stands in for a payload, or for what a step has not given."""
    if lookup[0] not in ("steps", "payload"):
        return False
    found: Any = names
    # A status has no stand-in of its own, and comes when the output does.
    for key in (*lookup[:2], "stdout") if lookup[2:3] == ("status",) else lookup:
        if isinstance(found, Mapping):
            found = found.get(key)
    return _holds_stand_in(found)


def _holds_stand_in(value: object) -> bool:
    return any(map(_holds_stand_in, value.values())) if isinstance(value, Mapping) else value == UNKNOWN_YET


class Large(Generic[T]):
    """A value that is held only while its spec is read, and then made anew for each use."""

    def __init__(self, value: T, make: Callable[[], T]) -> None:
        self._held = [value]
        self._make = make

    def get(self) -> T:
        return self._held[0] if self._held else self._make()

    def release(self) -> None:
        self._held.clear()

    def __eq__(self, other: object) -> bool:
        return self.get() == (other.get() if isinstance(other, Large) else other)


@dataclass(frozen=True)
class Deferred(Generic[T]):
    """A part that may use the names of a pass, and is then read again when those are known."""

    kept: T | Large[T]
    uses: frozenset[str] = frozenset()
    read: Callable[[Names, bool], T] | None = field(default=None, compare=False)

    @property
    def sample(self) -> T:
        """As read with made-up names: right in its shape, and good for checks."""
        return self.kept.get() if isinstance(self.kept, Large) else self.kept

    def resolve(self, names: Names, steps_unknown: bool = False) -> T:
        """Raises `SpecError` if it does not work with the real values."""
        return self.read(names, steps_unknown) if self.read else self.sample
