"""What a case may have in common with others, and would otherwise open for itself."""

from collections.abc import Hashable

from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.conditions.logic import AllOf
from nyx_orch.orchestrator.spec.case import Case, Target
from nyx_orch.orchestrator.spec.templates.deferred import Deferred


def environment_key(target: Target) -> Hashable:
    """All of a target but its test, so that a key which is added later counts too."""
    return replace(
        target,
        steps=(),
        access_roles=(),
        blank_steps={},
        oracle=Deferred(AllOf(())),
        control_shows=None,
        settle=0,
        named_services={},
        uses=frozenset(),
        sandbox=replace(target.sandbox, timeout=0, capture=()),
    )


def shared_environment_key(case: Case) -> Hashable | None:
    environment = case.current.environment
    is_shared = environment.share and (environment.services or environment.repos)
    return environment_key(case.current) if is_shared else None


def group_keys(case: Case) -> tuple[Hashable, ...]:
    """Cases with an equal key run together, and its `group_scope` ends with the last. The widest is first."""
    target = case.current
    preloads = tuple(step.action.preload for step in target.steps if step.action.preload)
    build, preload = ((target.workspace, each) if each else None for each in (target.build, preloads))
    return tuple(key for key in (build, shared_environment_key(case), preload) if key is not None)
