"""What the fields of a spec share while it is read: its names, its problems and its budget."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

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


@dataclass
class Budget:
    """What is left for reading one spec, over all its variants."""

    size: int = limits.SPEC_BYTES
    deadline: float = field(default_factory=lambda: _cpu_seconds() + limits.SPEC_CPU_SECONDS)

    @property
    def is_spent(self) -> bool:
        return self.size < 0 or _cpu_seconds() > self.deadline


@dataclass
class Tally:
    """What the specs of a run have used so far, all together."""

    # What their templates read, and each of the `vars` that they declare.
    lookups: set[Lookup] = field(default_factory=set)
    # The bytes of their values that are in memory, and the values that need not stay there.
    size: int = 0
    large: list[tuple[Large[Any], int]] = field(default_factory=list)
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


@dataclass(frozen=True)
class Reading:
    """What the fields of one variant of one document share."""

    document: Document
    permissions: Permissions
    # Decides what may be read, also by the files that this spec uses.
    spec_folder: Path
    # `vars`, `matrix` and `env`.
    names: Names
    faults: SchemaFaults = field(default_factory=SchemaFaults)
    problems: list[Problem] = field(default_factory=list)
    budget: Budget = field(default_factory=Budget)
    tally: Tally = field(default_factory=Tally)
    # Each is told what a template reads, before that is rendered.
    watchers: list[Callable[[Lookup], None]] = field(default_factory=list)
    # The parts of the test, each with its place: a baseline may not alter them.
    pinned: list[tuple[KeyPath, Document, object]] = field(default_factory=list)
    # The names of a pass that any template has used.
    used: set[str] = field(default_factory=set)
    # The files that the spec names.
    files: set[Path] = field(default_factory=set)
    mentions: dict[Mention, Path] = field(default_factory=dict)
    # The hash of each Base and Steps file among them.
    shared: dict[Path, str] = field(default_factory=dict)
    # In a Steps file that is used with an `id`: the chain's id for each step that it knows by a shorter one.
    step_aliases: Mapping[str, str] = field(default_factory=dict)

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


@dataclass(frozen=True)
class Scope:
    names: Names
    # The names of a pass are made up, since none has started.
    is_trial: bool = True
    # Some steps have not run, so a template may fail on what stands in for them.
    steps_unknown: bool = True
    # In a pass: what templates have asked for of steps that gave none.
    missed: list[Lookup] = field(default_factory=list)
    lookups: set[Lookup] = field(default_factory=set)
