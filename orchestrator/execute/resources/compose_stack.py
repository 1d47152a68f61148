"""A chain's compose stack: what is asked of the env-builder, and how long it lives."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from nyx_orch.backends.values import replace
from nyx_orch.env_builder.contract import EnvironmentRefused, StackRequest
from nyx_orch.orchestrator.execute.resources.scope import Lifetime, Resource, ResourceScope
from nyx_orch.orchestrator.execute.resources.variant_plan import VariantPlan
from nyx_orch.orchestrator.permissions import Permissions
from nyx_orch.orchestrator.redaction import REDACTOR, secrets_among
from nyx_orch.orchestrator.results import Variant
from nyx_orch.orchestrator.spec.case import Case, Target
from nyx_orch.orchestrator.spec.problems import Problem
from nyx_orch.orchestrator.spec.templates.rendering import Names

if TYPE_CHECKING:
    from nyx_orch.env_builder.compose.run.stack import Stack


def compose_stack(variant_plan: VariantPlan, names: Names | None = None) -> Resource["Stack"]:
    """It opens before it is up, so that one which fails to start can be kept too."""
    run = variant_plan.run_context

    @contextmanager
    def open_stack(_: ResourceScope) -> Iterator["Stack"]:
        from nyx_orch.env_builder.compose.plan.stack_plan import plan_stack
        from nyx_orch.env_builder.compose.run.stack import Stack

        stack = Stack(plan_stack(stack_request(variant_plan, names)), run.images, run.cancel)
        try:
            yield stack
        finally:
            stack.down()

    is_kept = run.keeps_stacks and variant_plan.variant is Variant.CURRENT
    lifetime = Lifetime.RUN if is_kept else variant_plan.environment_lifetime
    return Resource(lifetime, ("stack", variant_plan), open_stack)


def kept_stack(variant_plan: VariantPlan) -> "Stack | None":
    """With `keeps_stacks`, that of the last pass."""
    return variant_plan.run_context.scope.find(compose_stack(variant_plan))


def stack_request(variant_plan: VariantPlan, names: Names | None = None) -> StackRequest:
    """With no names of a pass, the made-up ones stand in."""
    request = request_for(variant_plan.target, variant_plan.permissions, variant_plan.spec_folder, names)
    repos = tuple(replace(repo, path=variant_plan.tree(repo.path)) for repo in request.repos)
    return replace(request, repos=repos, may_read=variant_plan.may_read)


def request_for(
    target: Target, permissions: Permissions, spec_folder: Path, names: Names | None = None
) -> StackRequest:
    """With no names of a pass, the made-up ones stand in."""
    environment = target.environment
    return StackRequest(
        repos=tuple(
            replace(each.repo, env=each.env.resolve(names) if names else each.env.sample)
            for each in environment.repos
        ),
        env_file=environment.env_file,
        pull=environment.pull,
        allowed_credentials=environment.allowed_credentials,
        named_services=tuple(target.named_services),
        mask=_mask,
        may_read=lambda path: permissions.may_read(path, spec_folder),
        withheld=lambda folder: permissions.withheld(folder, spec_folder),
        allow_host_access=permissions.host_access,
        allow_install=permissions.install,
        passed_env=permissions.env,
    )


def problems_of(case: Case, refusal: EnvironmentRefused) -> list[Problem]:
    """Placed in the spec, and masked: a cluster's worker sends them to a client that knows no env file."""
    return [
        case.problem(
            ("environment", "repos", each.repo) if each.repo else ("environment", "env_file"),
            REDACTOR.text(each.message),
            REDACTOR.text(each.hint),
            each.grant,
        )
        for each in refusal.problems
    ]


def _mask(values: Mapping[str, str], every: bool) -> list[str]:
    secrets = secrets_among(values)
    others = list(values.values()) if every else []
    REDACTOR.add(secrets)
    REDACTOR.add(others, whole_words=True)
    return secrets + others
