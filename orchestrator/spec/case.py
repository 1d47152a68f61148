"""A spec that has been read and found valid. A Harness is read as a chain of one step."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from nyx_orch.backends.contract import Lane
from nyx_orch.backends.errors import MissingGrant
from nyx_orch.backends.values import Keyed, replace
from nyx_orch.orchestrator.permissions import Mention
from nyx_orch.orchestrator.results import Subject
from nyx_orch.orchestrator.spec.baseline import UndoEntry
from nyx_orch.orchestrator.spec.condition import Condition
from nyx_orch.orchestrator.spec.model import (
    NO_ENTRIES,
    Build,
    EnvironmentSpec,
    Fixtures,
    NamedTests,
    SandboxSettings,
    Step,
    Variables,
)
from nyx_orch.orchestrator.spec.parse.document import Document, KeyPath, Origin
from nyx_orch.orchestrator.spec.problems import Problem
from nyx_orch.orchestrator.spec.suite import Suite
from nyx_orch.orchestrator.spec.templates.deferred import Deferred


class AccessRole(Struct, frozen=True):
    """One role at one rule of an access table."""

    name: str
    login: tuple[Step, ...]
    request: Step
    shows: Deferred[Condition]
    is_allowed: bool
    # The same role at a rule that allows it, if no `check` shows that its login works.
    login_proof: "AccessRole | None" = None
    is_login_proof: bool = False


class Target(Keyed, frozen=True, kw_only=True):
    """What to run for one variant: today's code, or the baseline."""

    workspace: Path
    sandbox: SandboxSettings
    steps: tuple[Step, ...]
    oracle: Deferred[Condition]
    control_shows: Deferred[Condition] | None
    settle: float
    tools: tuple[str, ...] = ()
    build: Build | None = None
    environment: EnvironmentSpec = EnvironmentSpec()
    # For every sandbox of a chain. A Harness has them in its step, where they see the payload.
    env: Variables = NO_ENTRIES
    files: Fixtures = NO_ENTRIES
    # Compose services that it names, and where. Only the compose files can say if they exist.
    named_services: Mapping[str, Origin] = {}
    # Which names of a pass it uses anywhere: `canary`, `services`, `payload` and so on.
    uses: frozenset[str] = frozenset()
    # For a rule of an access table. Then `steps` has those of every role, and the rule's request last.
    access_roles: tuple[AccessRole, ...] = ()
    # What that request sees of the logins, in the pass of a role that has none.
    blank_steps: Mapping[str, Any] = {}

    @property
    def allows_every_role(self) -> bool:
        """Such a rule has no trigger, so no baseline could fire."""
        return bool(self.access_roles) and all(role.is_allowed for role in self.access_roles)

    def of_role(self, role: AccessRole | None) -> "Target":
        """With the steps that one pass walks."""
        return replace(self, steps=(*role.login, role.request), oracle=role.shows) if role else self

    @property
    def has_control(self) -> bool:
        return any(step.controls or step.action.together for step in self.steps)

    @property
    def has_one_pass(self) -> bool:
        """As for a missing header, where nothing that is sent could be more harmless."""
        return not any(step.differs_by_pass for step in self.steps)

    @property
    def has_witness(self) -> bool:
        return any(step.witnesses for step in self.steps)

    @property
    def matched_files(self) -> tuple[str, ...]:
        """What each `{files: GLOB}` found, named from the file that has the pattern."""
        values = (each for step in self.steps for each in (*step.payloads, *step.controls, *step.witnesses))
        return tuple(name for each in values if not each.uses and (name := each.sample.file))

    @property
    def named_tests(self) -> NamedTests | None:
        return next((step.action.tests for step in self.steps), None)

    @property
    def needs_control(self) -> bool:
        """A witness shows that the way to the bug is open, and so does a test that passes."""
        return not (self.has_witness or self.named_tests or self.access_roles)

    @property
    def declares_rejection(self) -> bool:
        return any(step.rejected_when for step in self.steps)

    @property
    def folders(self) -> dict[str, Path]:
        """Of each repo and service."""
        repos = {each.repo.name: each.repo.path for each in self.environment.repos}
        return repos | {service.name: service.workspace for service in self.environment.services}

    @property
    def given_to_services(self) -> frozenset[str]:
        """The names of a pass that its services are started with."""
        given: list[Deferred[Any]] = [
            self.env,
            self.files,
            *(repo.env for repo in self.environment.repos),
            *(part for service in self.environment.services for part in (service.env, service.command)),
        ]
        return frozenset(name for part in given for name in part.uses)

    @property
    def conditions(self) -> list[Deferred[Condition]]:
        own = [c for c in (self.oracle, self.control_shows) if c]
        own += (role.login_proof.shows for role in self.access_roles if role.login_proof)
        return own + [condition for step in self.steps for condition in step.conditions]


class Baseline(Keyed, frozen=True):
    # With `baseline.vars`, if it has any.
    target: Target
    # One revision for the code under test, or one for each of several repos.
    git: str | Mapping[str, str] | None = None
    undo: tuple[UndoEntry, ...] = ()
    has_vars: bool = False
    # It comes from --against: the operator says that the change since then is the fix.
    is_against: bool = False


class TestFiles(Struct, frozen=True):
    """The test, which never goes back with a baseline."""

    # The spec, and the files that it names.
    files: frozenset[Path] = frozenset()
    # The spec's own folder, if that lies strictly inside the code under test.
    folder: Path | None = None
    # The project's own tests, where the spec names some.
    suite: Suite | None = None

    @property
    def places(self) -> tuple[Path, ...]:
        """The files and folders of today that an earlier tree is given."""
        return (*([self.folder] if self.folder else ()), *(self.suite.needed if self.suite else ()))

    def __contains__(self, path: Path) -> bool:
        is_in_folder = bool(self.folder and path.is_relative_to(self.folder))
        return path in self.files or is_in_folder or bool(self.suite and path in self.suite)


class Case(Keyed, frozen=True, kw_only=True):
    """One spec with one combination of its matrix: it gives one result."""

    subject: Subject
    document: Document
    current: Target
    baseline: Baseline | None
    test_files: TestFiles = TestFiles()
    # Each host path that it names, and where that led when it was read.
    mentions: Mapping[Mention, Path] = {}
    # None if the spec does not say.
    replay: int | None = None
    attempts: int = 1
    # The spec itself says `expect: not_confirmed`.
    accepts_silence: bool = False
    # For `apply --only baseline`.
    only_baseline: bool = False

    @property
    def times_to_agree(self) -> int:
        """How often a proof runs. With three, a bug that fires on a coin toss passes once in 64."""
        return 1 if self.replay == 0 else max(3, (self.replay or 0) + 1)

    @property
    def lane(self) -> Lane:
        return Lane.CHAIN if self.subject.kind == "Chain" else Lane.FAST

    def problem(
        self, path: KeyPath, message: str, hint: str = "", grant: MissingGrant | None = None
    ) -> Problem:
        """For what is found wrong only when the run is planned."""
        return Problem(self.document.place(path), message, hint, grant)
