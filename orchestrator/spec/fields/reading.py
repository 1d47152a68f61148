"""What the fields of a spec share while it is read: its names, its problems and its budget."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from nyx_orch.orchestrator.permissions import Mention, Permissions
from nyx_orch.orchestrator.spec import limits
from nyx_orch.orchestrator.spec.parse.document import Document, KeyPath
from nyx_orch.orchestrator.spec.parse.schema import SchemaFaults
from nyx_orch.orchestrator.spec.problems import Problem
from nyx_orch.orchestrator.spec.templates.bounded import worker_cpu_seconds
from nyx_orch.orchestrator.spec.templates.deferred import Large
from nyx_orch.orchestrator.spec.templates.rendering import Lookup, Names


def _cpu_seconds() -> float:
    return time.thread_time() + worker_cpu_seconds()


class Budget(Struct):
    """What is left for reading one spec, over all its variants."""

    size: int = limits.SPEC_BYTES
    deadline: float = msgspec.field(default_factory=lambda: _cpu_seconds() + limits.SPEC_CPU_SECONDS)

    @property
    def is_spent(self) -> bool:
        return self.size < 0 or _cpu_seconds() > self.deadline


class Tally(Struct):
    """What the specs of a run have used so far, all together."""

    # What their templates read, and each of the `vars` that they declare.
    lookups: set[Lookup] = set()
    # The bytes of their values that are in memory, and the values that need not stay there.
    size: int = 0
    large: list[tuple[Large[Any], int]] = []
    # For `plan`, whose cases never run: the refusals that reading went past. See `Field.refuse`.
    waived: list[Problem] | None = None

    def release_large_values(self) -> None:
        while self.large:
            value, size = self.large.pop()
            value.held.clear()
            self.size -= size

    def has(self, owner: str, name: str) -> bool:
        """Whether a spec may have used this entry of `vars` or `env`. A computed key could be any."""
        return any(lookup[:2] in ((owner,), (owner, name)) for lookup in self.lookups)


class Reading(Struct, frozen=True):
    """What the fields of one variant of one document share."""

    document: Document
    permissions: Permissions
    # Decides what may be read, also by the files that this spec uses.
    spec_folder: Path
    # `vars`, `matrix` and `env`.
    names: Names
    faults: SchemaFaults = msgspec.field(default_factory=SchemaFaults)
    problems: list[Problem] = []
    budget: Budget = msgspec.field(default_factory=Budget)
    tally: Tally = msgspec.field(default_factory=Tally)
    # Each is told what a template reads, before that is rendered.
    watchers: list[Callable[[Lookup], None]] = []
    # The parts of the test, each with its place: a baseline may not alter them.
    pinned: list[tuple[KeyPath, Document, object]] = []
    # The names of a pass that any template has used.
    used: set[str] = set()
    # The files that the spec names.
    files: set[Path] = set()
    mentions: dict[Mention, Path] = {}
    # The hash of each Base and Steps file among them.
    shared: dict[Path, str] = {}
    # In a Steps file that is used with an `id`: the chain's id for each step that it knows by a shorter one.
    step_aliases: Mapping[str, str] = {}

    def with_aliases(self, names: Names) -> Names:
        """The names of a pass, as this document's templates see them."""
        if not (self.step_aliases and "steps" in names):
            return names
        steps = names["steps"]
        own = {short: steps[full] for short, full in self.step_aliases.items() if full in steps}
        return {**names, "steps": {**steps, **own}}

    def without_alias(self, lookup: Lookup) -> Lookup:
        """As the chain would write it."""
        match lookup:
            case ("steps", short, *rest):
                return ("steps", self.step_aliases.get(short, short), *rest)
        return lookup


class Scope(Struct, frozen=True):
    names: Names
    # The names of a pass are made up, since none has started.
    is_trial: bool = True
    # Some steps have not run, so a template may fail on what stands in for them.
    steps_unknown: bool = True
    # In a pass: what templates have asked for of steps that gave none.
    missed: list[Lookup] = []
    lookups: set[Lookup] = set()
