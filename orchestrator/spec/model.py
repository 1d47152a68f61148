"""The parts of a valid spec: its values, steps, sandbox and services. `case.py` puts them together."""

import graphlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

from msgspec import Struct

from nyx_orch.backends.contract import DEFAULT_MAX_OUTPUT, DEFAULT_TIMEOUT, Feature
from nyx_orch.backends.values import Keyed
from nyx_orch.env_builder.contract import Ready, Repo, address_of
from nyx_orch.orchestrator.results import Finding
from nyx_orch.orchestrator.spec.condition import Condition
from nyx_orch.orchestrator.spec.suite import Suite
from nyx_orch.orchestrator.spec.templates.deferred import Deferred


class Symlink(Struct, frozen=True):
    """A fixture that is a symbolic link. Its target means something only inside the sandbox."""

    target: str


Variables = Deferred[dict[str, str]]
Fixtures = Deferred[dict[str, bytes | Symlink]]

NO_ENTRIES: Deferred[dict[str, Any]] = Deferred({})


class Value(Struct, frozen=True):
    data: bytes
    # Text reaches Python as `str`, the rest as `bytes`.
    is_text: bool = True
    # Which of `{files: GLOB}` it is.
    file: str = ""

    @property
    def text(self) -> str:
        return to_text(self.data)


def regular_files(fixtures: Mapping[str, bytes | Symlink]) -> dict[str, bytes]:
    return {path: each for path, each in fixtures.items() if isinstance(each, bytes)}


def to_text(data: bytes) -> str:
    """Any bytes as text from which `to_bytes` gets them back."""
    return data.decode("utf-8", "surrogateescape")


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


class Runtime(Struct, frozen=True):
    # A bare name is the operator's, or the image's.
    program: str
    # What the sandbox must be able to read for it, when the spec gave a path.
    roots: tuple[Path, ...] = ()


DEFAULT_PYTHON = Runtime("python3")


class NamedTests(Struct, frozen=True, kw_only=True):
    """Tests that the project has already. A pass's payload is their ids, one on each line."""

    # Flags for pytest, or all of another runner's command.
    args: tuple[str, ...] = ()
    suite: Suite
    # With no baseline to fire, nothing would show that the others guard the bug.
    may_skip_some: bool = False


@dataclass(frozen=True, kw_only=True)
class Action:
    """What a step does, as far as planning must know. Each kind in `steps/` adds the rest."""

    # It runs a process in a view of its workspace, which is handed the output of the step before.
    has_sandbox: ClassVar[bool] = False
    features: ClassVar[tuple[Feature, ...]] = ()

    runtime: Runtime = DEFAULT_PYTHON
    requirements: tuple[str, ...] = ()
    tests: NamedTests | None = None
    # Python code that runs first, and once for all runs that can be forked from it.
    preload: str = ""
    # Those that it needs without the spec's saying so.
    tools: tuple[str, ...] = ()
    # How often it is done, and whether all at once. A control pass always does it in turn.
    times: int = 1
    together: bool = False

    @property
    def asked_service(self) -> str | None:
        """The service that must listen on its own port by the time of this step."""
        return None

    @property
    def cookie_jar(self) -> str | None:
        return None

    @property
    def host_service(self) -> str | None:
        """The service in which it runs."""
        return None

    def missing(self) -> list[tuple[str, str]]:
        """What this machine lacks for it, and how to get each."""
        return []


class Extractor(Struct, frozen=True):
    source: Literal["json", "regex", "header", "file"]
    expression: str
    secret: bool = False


class Until(Struct, frozen=True):
    condition: Deferred[Condition]
    within: float
    every: float


class Step(Keyed, frozen=True, kw_only=True):
    id: str
    action: Action
    workspace: Path
    timeout: float
    payloads: tuple[Deferred[Value], ...] = ()
    controls: tuple[Deferred[Value], ...] = ()
    witnesses: tuple[Deferred[Value], ...] = ()
    rejected_when: Deferred[Condition] | None = None
    check: Deferred[Condition] | None = None
    until: Until | None = None
    outputs: Deferred[dict[str, Extractor]] = NO_ENTRIES
    env: Variables = NO_ENTRIES
    files: Fixtures = NO_ENTRIES
    # Earlier steps whose whole output it reads.
    reads_output_of: frozenset[str] = frozenset()
    finding: Finding | None = None

    aside = ("finding",)

    @property
    def differs_by_pass(self) -> bool:
        return bool(self.payloads or self.witnesses) or self.action.together

    @property
    def conditions(self) -> list[Deferred[Condition]]:
        return [c for c in (self.rejected_when, self.check, self.until and self.until.condition) if c]


class SandboxSettings(Struct, frozen=True, kw_only=True):
    backend: str | None = None
    image: str | None = None
    timeout: float = DEFAULT_TIMEOUT
    cwd: str = "."
    allow_read: tuple[Path, ...] = ()
    allow_write: tuple[Path, ...] = ()
    allow_loopback: tuple[int, ...] = ()
    max_output: int = DEFAULT_MAX_OUTPUT
    memory: int | None = None
    pids: int | None = None
    open_files: int | None = None
    disk: int | None = None
    capture: tuple[str, ...] = ()


class Build(Struct, frozen=True, kw_only=True):
    argv: tuple[str, ...]
    timeout: float
    # With those of the spec's variables and fixtures that are the same in every pass.
    env: Mapping[str, str]
    files: Fixtures

    def __hash__(self) -> int:
        return hash(self.argv)


class ServiceSpec(Struct, frozen=True, kw_only=True):
    name: str
    command: Deferred[tuple[str, ...]]
    workspace: Path
    env: Variables
    ready: Deferred[Ready]
    runtime: Runtime
    requirements: tuple[str, ...] = ()
    tls: bool = False
    depends_on: tuple[str, ...] = ()
    not_root: bool = False
    # The names of its further ports.
    ports: tuple[str, ...] = ()
    job: bool = False
    prepare: Deferred[tuple[str, ...]] | None = None

    @property
    def names_a_pass(self) -> bool:
        """Its command or variables have what is new in each pass."""
        uses = self.command.uses | self.env.uses
        return bool(uses - {"services"}) or any("NYX_CANARY" in word for word in self.command.sample)


class RepoSpec(Struct, frozen=True):
    repo: Repo
    env: Variables


class EnvironmentSpec(Struct, frozen=True, kw_only=True):
    services: tuple[ServiceSpec, ...] = ()
    repos: tuple[RepoSpec, ...] = ()
    env_file: Path | None = None
    pull: Literal["missing", "always", "never"] = "missing"
    allowed_credentials: tuple[str, ...] = ()
    reuse: bool = False
    # None if the spec does not say.
    share: bool | None = None
    reset: tuple[Step, ...] = ()

    @property
    def addresses(self) -> list[str]:
        """Of the local services."""
        further = (address_of(each.name, port) for each in self.services for port in each.ports)
        return [*(each.name for each in self.services), *further]

    @property
    def in_order(self) -> list[ServiceSpec]:
        """The local services, each after those that it depends on."""
        by_name = {each.name: each for each in self.services}
        order = graphlib.TopologicalSorter({each.name: each.depends_on for each in self.services})
        return [by_name[name] for name in order.static_order() if name in by_name]

    def needed_by(self, names: Iterable[str]) -> set[str]:
        """All that these services depend on, directly or not."""
        users, needed = set(names), set[str]()
        for each in reversed(self.in_order):
            if each.name in users | needed:
                needed.update(each.depends_on)
        return needed

    @property
    def up_for_prepare(self) -> set[str]:
        """What the `prepare` commands depend on, but for jobs that have work to do in each pass."""
        later: set[str] = set()
        for each in self.in_order:
            if each.job and (each.names_a_pass or later & self.needed_by([each.name])):
                later.add(each.name)
        return self.needed_by(each.name for each in self.services if each.prepare) - later

    def speaks_tls(self, service: str) -> bool:
        of_repos = (
            f"{each.repo.name}-{name}"
            for each in self.repos
            for name, ready in each.repo.ready.items()
            if ready.tls
        )
        return service in (*(local.name for local in self.services if local.tls), *of_repos)
