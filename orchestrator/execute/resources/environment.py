"""Open what a pass runs against, or find it open: the listener, a compose stack and local services."""

import secrets
import string
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from typing import TypeVar

from nyx_orch.backends.values import replace
from nyx_orch.env_builder.environment import Environment
from nyx_orch.orchestrator.effects.listener import CallbackListener
from nyx_orch.orchestrator.effects.service_file import paths_by_service
from nyx_orch.orchestrator.execute.resources.compose_stack import compose_stack
from nyx_orch.orchestrator.execute.resources.pass_context import PassContext
from nyx_orch.orchestrator.execute.resources.scope import Lifetime, Resource, ResourceScope
from nyx_orch.orchestrator.execute.resources.start_services import start_services
from nyx_orch.orchestrator.execute.resources.variant_plan import VariantPlan
from nyx_orch.orchestrator.spec.condition import needs_of
from nyx_orch.orchestrator.spec.model import regular_files

T = TypeVar("T")


def new_canary() -> str:
    # It starts with a letter, so that it also serves as a name in most languages.
    rest = secrets.token_hex(12)[1:]
    return secrets.choice(string.ascii_lowercase) + rest


def new_unique() -> str:
    """Short enough for a user name, with room for a prefix."""
    return new_canary()[:12]


def open_trial(variant_plan: VariantPlan) -> AbstractContextManager[ResourceScope]:
    return closing(ResourceScope(Lifetime.TRIAL, variant_plan.run_context.scope))


@contextmanager
def open_pass_context(variant_plan: VariantPlan, trial: ResourceScope) -> Iterator[PassContext]:
    with closing(ResourceScope(Lifetime.PASS, trial)) as scope:
        context = scope.get(_of_the_environment(variant_plan, "services", partial(_start, variant_plan)))
        if variant_plan.environment_lifetime is not Lifetime.PASS:
            # A canary that the services were given has to stay, or no trigger could find it.
            keeps_canary = "canary" in variant_plan.target.given_to_services
            canary = context.canary if keeps_canary else new_canary()
            callback = context.callback if "callback_url" in variant_plan.target.uses else None
            context = replace(
                context, variant_plan=variant_plan, canary=canary, unique=new_unique(), callback=callback
            )
        yield context


def _of_the_environment(
    variant_plan: VariantPlan, kind: str, open_it: Callable[[ResourceScope], AbstractContextManager[T]]
) -> Resource[T]:
    """The parts of an environment know each other's addresses, so they are shared together or not at all."""
    return Resource(variant_plan.environment_lifetime, (kind,), open_it)


@contextmanager
def _start(variant_plan: VariantPlan, scope: ResourceScope) -> Iterator[PassContext]:
    """Each part is a resource of its own, so a start that fails halfway leaves nothing running."""
    target = variant_plan.target
    local = target.environment.services
    names = [*variant_plan.compose_services, *target.environment.addresses]
    listener = _of_the_environment(variant_plan, "callback", lambda _: CallbackListener())
    callback = scope.get(listener) if _may_use(variant_plan, "callback_url") else None
    environment = scope.get(_of_the_environment(variant_plan, "addresses", lambda _: Environment(names)))
    context = PassContext(variant_plan, new_canary(), new_unique(), callback, environment)
    if variant_plan.compose_services:
        _start_stack(context, scope)
    if local:
        start_services(context, _probed_files(context))
    yield context


def _may_use(variant_plan: VariantPlan, name: str) -> bool:
    """On a shared environment, a later spec may use what the first does not."""
    return variant_plan.is_shared or name in variant_plan.target.uses


def _start_stack(context: PassContext, scope: ResourceScope) -> None:
    variant_plan, ports = context.variant_plan, context.environment.ports
    target = variant_plan.target
    # A way back into each container has a cost, so they get only the addresses that they may be handed.
    handed_on = (
        ports
        if _may_use(variant_plan, "services")
        else [service.name for service in target.environment.services]
    )
    reach = [*(ports[name] for name in handed_on), *([context.callback.port] if context.callback else [])]
    stack = compose_stack(variant_plan, context.names)
    # One that was kept holds what an earlier pass did.
    scope.discard(stack)
    services = scope.get(stack).up(
        reach, regular_files(target.files.resolve(context.names)), _probed_files(context)
    )
    context.environment.adopt(services)


def _probed_files(context: PassContext) -> Mapping[str, list[str]]:
    return paths_by_service(needs_of(context.previewed_conditions()).effects)
