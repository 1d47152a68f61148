"""A part of a spec that cannot be rendered until its pass has begun."""

from typing import Generic, Protocol, TypeVar

from msgspec import Struct

from nyx_orch.orchestrator.spec.templates.rendering import Names

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Renderable(Protocol[T_co]):
    def render(self, names: Names, steps_unknown: bool) -> T_co: ...


class Large(Struct, Generic[T], frozen=True, eq=False):
    """A value that is held only while its spec is read, and then made anew for each use."""

    template: Renderable[T]
    made_up: Names
    held: list[T]

    def __repr__(self) -> str:
        return f"Large({self.template!r})"

    def get(self) -> T:
        return self.held[0] if self.held else self.template.render(self.made_up, steps_unknown=True)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Large) and self.get() == other.get()

    def __hash__(self) -> int:
        return 0  # Not worth making the value for.


class Deferred(Struct, Generic[T], frozen=True):
    """A part that may use the names of a pass, and is then read again when those are known.

    Two that are equal give the same in every pass, in whichever files they were written.
    """

    kept: T | Large[T]
    uses: frozenset[str] = frozenset()
    # Made-up names can hide a difference, so this is compared too. None if it uses no name of a pass.
    template: Renderable[T] | None = None

    @property
    def sample(self) -> T:
        """As read with made-up names: right in its shape, and good for checks."""
        return self.kept.get() if isinstance(self.kept, Large) else self.kept

    def resolve(self, names: Names, steps_unknown: bool = False) -> T:
        """Raises `SpecError` if it does not work with the real values."""
        return self.template.render(names, steps_unknown) if self.template else self.sample

    def __hash__(self) -> int:
        return hash(
            (frozenset(self.kept.items()) if isinstance(self.kept, dict) else self.kept, self.template)
        )
