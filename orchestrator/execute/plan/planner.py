"""Give each case its backend, and refuse what only this host can show to be wrong. Nothing of a spec runs."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec import Struct

from nyx_orch.backends.contract import Backend, Feature, Lane, Strength
from nyx_orch.backends.errors import BackendUnavailable, ConfigError, MissingGrant, SandboxError
from nyx_orch.backends.log import log
from nyx_orch.backends.sandbox import lack_of
from nyx_orch.backends.selection import Choice, Selector, fallback_order
from nyx_orch.backends.values import replace
from nyx_orch.env_builder.contract import EnvironmentFailed, EnvironmentRefused
from nyx_orch.orchestrator.baselines.source import Baselines
from nyx_orch.orchestrator.execute.job import Job
from nyx_orch.orchestrator.execute.resources.compose_stack import problems_of, stack_request
from nyx_orch.orchestrator.execute.resources.run_context import RunContext
from nyx_orch.orchestrator.execute.resources.variant_plan import VariantPlan
from nyx_orch.orchestrator.packages.interpreter import InstallFailed
from nyx_orch.orchestrator.packages.requirements import folder_for
from nyx_orch.orchestrator.permissions import Permissions
from nyx_orch.orchestrator.redaction import REDACTOR
from nyx_orch.orchestrator.results import Variant
from nyx_orch.orchestrator.spec.case import Case, Target
from nyx_orch.orchestrator.spec.model import Runtime
from nyx_orch.orchestrator.spec.parse.document import KeyPath
from nyx_orch.orchestrator.spec.problems import InvalidSpecs, Place, Problem, suggest


class Planner(Struct):
    selector: Selector
    run_context: RunContext
    permissions: Permissions
    # The operator's --backend, which beats the spec's.
    pinned: str | None = None

    problems: list[Problem] = []
    warnings: dict[str, None] = {}
    # Values of env files, which no output may show.
    secrets: set[str] = set()

    def plan(self, cases: Sequence[Case]) -> list[Job]:
        """Raises `InvalidSpecs` with every refusal."""
        jobs = [job for case in cases if (job := self.job(case))]
        if self.problems:
            raise InvalidSpecs(self.problems)
        return jobs

    def job(self, case: Case) -> Job | None:
        try:
            choice = self._choose(case)
        except (ConfigError, BackendUnavailable) as refusal:
            problem = case.problem(("sandbox",), str(refusal), grant=refusal.grant)
            if self.pinned not in (None, "auto"):
                problem = replace(problem, place=Place(f"--backend {self.pinned}"))
            self.problems.append(problem)
            return None
        current = self._prepare(case, choice, Variant.CURRENT, case.current)
        with_vars = current
        if case.baseline and case.baseline.has_vars:
            with_vars = self._prepare(case, choice, Variant.BASELINE, case.baseline.target)
        try:
            baselines = Baselines(case, self.run_context.archive, self.permissions)
        except InvalidSpecs as invalid:
            self.problems += invalid.problems
            return None
        return Job(case, choice, current, with_vars, baselines)

    def _refuse(self, case: Case, path: KeyPath, message: str, grant: MissingGrant) -> None:
        self.problems.append(case.problem(path, message, f"to permit it, pass {grant}", grant))

    def _choose(self, case: Case) -> Choice:
        settings = case.current.sandbox
        asked = settings.backend if self.pinned is None else None if self.pinned == "auto" else self.pinned
        if settings.image and asked not in (None, "docker"):
            if self.pinned is None:
                raise ConfigError(f"only docker runs an image, and `backend` is {asked}: remove one of them")
            self.warnings[f"--backend {asked} does not run the image {settings.image}"] = None
        if asked == "process" and self.pinned is None:
            self._check_no_sandbox_works(case)
            asked = None
        features = [feature for _, feature in _features_of(case.current)]
        # The operator's toolchains are in no container or guest.
        lane = Lane.FAST if case.current.tools else case.lane
        choice = self.selector.choose(lane, asked, settings.image, features)
        if case.current.tools and choice.backend.strength > Strength.OS:
            self.warnings[f"{choice.backend.name} runs its image's programs, and none of your `tools`"] = None
        log.debug("%s gets %s: %s", case.subject.label, choice.backend.name, choice.reason)
        if choice.backend.strength is Strength.NONE:
            self.warnings[
                f"the process backend isolates nothing: specs run with all your rights ({choice.reason})"
            ] = None
        if settings.allow_loopback and case.lane is Lane.FAST and choice.backend.name == "birdcage":
            message = "birdcage gives a Harness no port of the host's loopback"
            self.problems.append(
                case.problem(("sandbox", "allow_loopback"), message, "write it as a Chain of one step")
            )
        return choice

    def _check_no_sandbox_works(self, case: Case) -> None:
        for name in fallback_order(case.lane):
            if not isinstance(self.selector.probe(name), BackendUnavailable):
                message = f"a spec may not switch the sandbox off where {name} works"
                self._refuse(case, ("sandbox", "backend"), message, MissingGrant("--backend", "process"))
                return

    def _prepare(self, case: Case, choice: Choice, variant: Variant, target: Target) -> VariantPlan:
        self._check_writable(case, target)
        self._check_features(case, target, choice.backend)
        if target.tools and choice.backend.strength <= Strength.OS:
            self._check_tools(case, target)
        for step in (step for step in target.steps if step.action.preload):
            paths = self.run_context.preload_fixtures.setdefault(step.action.preload, set())
            paths.update(target.files.sample, step.files.sample)
        variant_plan = VariantPlan(
            variant=variant,
            target=target,
            lane=case.lane,
            attempts=case.attempts,
            backend=choice.backend,
            permissions=self.permissions,
            run_context=self.run_context,
            spec_folder=case.document.source.folder,
            label=case.subject.label,
        )
        if not self.permissions.install:
            self.check_requirements(case, variant_plan)
        return self.with_stack(case, variant_plan) if target.environment.repos else variant_plan

    def _check_features(self, case: Case, target: Target, backend: Backend) -> None:
        for path, feature in _features_of(target):
            if lack := lack_of(feature, backend):
                self.problems.append(case.problem(path, *lack))
        for lack in dict.fromkeys(each for step in target.steps for each in step.action.missing()):
            self.problems.append(case.problem(_steps_key(target), *lack))

    def _check_tools(self, case: Case, target: Target) -> None:
        from nyx_orch.backends.host import runtimes, tools

        found = tuple(filter(runtimes.on_operator_path, target.tools))
        for position, name in enumerate(target.tools):
            if name not in found:
                hint = f"{tools.how_to_get(name)}, or put its folder on PATH"
                # A harness brings its own, after those that the spec names.
                is_named = position < len(case.document.data.get("tools", ()))
                place = ("tools", position) if is_named else ("harness",)
                self.problems.append(case.problem(place, f"there is no `{name}` on PATH", hint))
        for file in tools.grant(found, target.workspace).closed:
            self.warnings[f"{file} may hold a credential, so tools run without it"] = None

    def _check_writable(self, case: Case, target: Target) -> None:
        """Nothing can be kept from a spec in a folder where it may move things about."""
        for folder in target.sandbox.allow_write:
            for path in self.permissions.withheld(folder, case.document.source.folder)[:1]:
                message = f"{folder} holds {path.relative_to(folder)}, which may hold secrets"
                self._refuse(
                    case, ("sandbox", "allow_write"), message, MissingGrant("--allow-path", str(folder))
                )
        self.selector.expect_writes(target.sandbox.allow_write)

    def check_requirements(self, case: Case, variant_plan: VariantPlan) -> None:
        for path, runtime, requirements in requirements_of(case, variant_plan.target):
            # An interpreter that does not start is that spec's result, not a reason to run none.
            with suppress(InstallFailed, SandboxError, OSError):
                if not folder_for(variant_plan.interpreter(runtime), requirements).is_dir():
                    message = f"{', '.join(requirements)} would have to be downloaded"
                    self._refuse(case, path, message, MissingGrant("--allow-install"))

    def with_stack(self, case: Case, variant_plan: VariantPlan) -> VariantPlan:
        from nyx_orch.env_builder.compose.plan.stack_plan import plan_stack

        target = variant_plan.target
        try:
            plan = plan_stack(stack_request(variant_plan))
            # With no engine, the chain's own result says so.
            with suppress(EnvironmentFailed):
                if plan.services:
                    self.run_context.images.check(plan)
        except EnvironmentRefused as refusal:
            self.problems += problems_of(case, refusal)
            return variant_plan
        except EnvironmentFailed as failure:
            self.problems.append(case.problem(("environment", "repos"), str(failure)))
            return variant_plan
        self.secrets.update(plan.secrets)
        REDACTOR.add(plan.secrets, whole_words=True)
        self.warnings |= dict.fromkeys(plan.notes)
        for name, origin in target.named_services.items():
            if name not in plan.services:
                self.problems.append(
                    Problem(origin.place, f"no repo has a service `{name}`", suggest(name, plan.services))
                )
        for name in (
            service.name for service in target.environment.services if service.name in plan.services
        ):
            path = ("environment", "services", name)
            self.problems.append(
                case.problem(path, f"a compose service is called `{name}` too", "rename this one")
            )
        return replace(variant_plan, compose_services=tuple(plan.services))


def _features_of(target: Target) -> Iterator[tuple[KeyPath, Feature]]:
    """Each key that not every backend can serve."""
    for feature in {feature for step in target.steps for feature in step.action.features}:
        yield _steps_key(target), feature
    if target.build:
        yield ("build",), Feature.KEEP
    for service in target.environment.services:
        if service.prepare:
            yield ("environment", "services", service.name, "prepare"), Feature.KEEP
        if service.not_root:
            yield ("environment", "services", service.name, "user"), Feature.NOT_ROOT
        if any(
            step.action.host_service == service.name for step in (*target.steps, *target.environment.reset)
        ):
            yield ("environment", "services", service.name), Feature.INSIDE


def _steps_key(target: Target) -> KeyPath:
    return ("access" if target.access_roles else "steps",)


def requirements_of(case: Case, target: Target) -> Iterator[tuple[KeyPath, Runtime, tuple[str, ...]]]:
    for position, step in enumerate(target.steps):
        if step.action.requirements:
            within: KeyPath = ("steps", position) if case.lane is Lane.CHAIN else ()
            yield (*within, "harness", "requirements"), step.action.runtime, step.action.requirements
    for service in target.environment.services:
        if service.requirements:
            yield (
                ("environment", "services", service.name, "requirements"),
                service.runtime,
                service.requirements,
            )
