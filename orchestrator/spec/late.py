"""A part of a spec that cannot be rendered until its pass has begun."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from nyx_orch.orchestrator.spec.templates import Names

T = TypeVar("T")

# Stands in for what a step will give, while a spec is checked. No real output matches it.
UNKNOWN_YET = "8160472935018273645"


@dataclass(frozen=True)
class Late(Generic[T]):
    """A part that may use the names of a pass, and is then read again when those are known."""

    # As read with made-up names: right in its shape, and good for checks.
    sample: T
    uses: frozenset[str] = frozenset()
    read: Callable[[Names, bool], T] | None = field(default=None, compare=False)

    def resolve(self, names: Names, steps_unknown: bool = False) -> T:
        """Raises `SpecError` if it does not work with the real values."""
        return self.read(names, steps_unknown) if self.read else self.sample
