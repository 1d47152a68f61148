"""What a pass runs against: its canary, its callback listener and its services."""

import secrets
import string
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from nyx_orch.backends.contract import Backend, Layout, RunOptions
from nyx_orch.env_builder.contract import url_variable
from nyx_orch.env_builder.environment import Environment
from nyx_orch.env_builder.local import ServiceLaunch
from nyx_orch.orchestrator.clock import FairClock
from nyx_orch.orchestrator.effects.listener import CallbackListener
from nyx_orch.orchestrator.effects.service_file import paths_by_service
from nyx_orch.orchestrator.execute.resources.compose_stack import compose_stack
from nyx_orch.orchestrator.execute.resources.local_service import launch_of
from nyx_orch.orchestrator.execute.resources.sandbox_options import sandbox_options
from nyx_orch.orchestrator.execute.resources.scope import Lifetime, Resource, ResourceScope
from nyx_orch.orchestrator.execute.resources.variant_plan import VariantPlan
from nyx_orch.orchestrator.languages.base import Command
from nyx_orch.orchestrator.spec.condition import Condition, needs_of
from nyx_orch.orchestrator.spec.model import Runtime, Target
from nyx_orch.orchestrator.spec.read.target import unknown_step
from nyx_orch.orchestrator.spec.templates.deferred import Deferred

T = TypeVar("T")


@dataclass(frozen=True)
class PassContext:
    """Also the `StepContext` of its steps."""

    variant_plan: VariantPlan
    canary: str
    callback: CallbackListener | None
    environment: Environment

    @property
    def names(self) -> dict[str, Any]:
        """For templates."""
        services = {
            name: {"url": self._url(name), "host": "127.0.0.1", "port": port}
            for name, port in self.environment.ports.items()
        }
        return {
            "canary": self.canary,
            "callback_url": self.callback.url if self.callback else "",
            "services": services,
        }

    @property
    def variables(self) -> dict[str, str]:
        return {"NYX_CANARY": self.canary} | {
            url_variable(name): self._url(name) for name in self.environment.ports
        }

    @property
    def ports(self) -> tuple[int, ...]:
        """All that a sandbox of this pass may reach."""
        return (*self.environment.ports.values(), *([self.callback.port] if self.callback else []))

    @property
    def target(self) -> Target:
        return self.variant_plan.target

    @property
    def backend(self) -> Backend:
        return self.variant_plan.backend

    @property
    def cancel(self) -> threading.Event:
        return self.variant_plan.run_context.cancel

    @property
    def max_timeout(self) -> float:
        return self.variant_plan.permissions.max_timeout

    def packages(self, runtime: Runtime, requirements: tuple[str, ...]) -> Path:
        return self.variant_plan.packages(runtime, requirements)

    def sandbox_options(self, layout: Layout, command: Command, **own: Any) -> RunOptions:
        return sandbox_options(self.variant_plan, layout, command, **own)

    def previewed_conditions(self) -> list[Condition]:
        """Every condition, right in the files and services that it names, before any step has run."""
        target = self.variant_plan.target
        steps = {step.id: unknown_step(list(step.outputs.sample)) for step in target.steps}
        payload = next((step.payloads[0].sample.text for step in target.steps if step.payloads), "")
        names = self.names | {"steps": steps, "payload": payload}
        return [
            each.resolve(names, steps_unknown=True)
            if any(watched.path for watched in each.sample.needs.effects)
            else each.sample
            for each in target.conditions
        ]

    def _url(self, name: str) -> str:
        is_tls = self.variant_plan.target.environment.speaks_tls(name)
        return f"{'https' if is_tls else 'http'}://127.0.0.1:{self.environment.ports[name]}"


def new_canary() -> str:
    # It starts with a letter, so that it also serves as a name in most languages.
    rest = secrets.token_hex(12)[1:]
    return secrets.choice(string.ascii_lowercase) + rest


@contextmanager
def open_trial(variant_plan: VariantPlan) -> Iterator[ResourceScope]:
    with closing(ResourceScope(Lifetime.TRIAL, variant_plan.run_context.scope)) as scope:
        yield scope


@contextmanager
def open_pass_context(variant_plan: VariantPlan, trial: ResourceScope) -> Iterator[PassContext]:
    with closing(ResourceScope(Lifetime.PASS, trial)) as scope:
        context = scope.get(_of_the_environment(variant_plan, "services", partial(_start, variant_plan)))
        # A canary that the services were given has to stay, or no trigger could find it.
        is_given = variant_plan.environment_lifetime is Lifetime.PASS or _hands_on_the_canary(
            variant_plan.target
        )
        yield context if is_given else replace(context, canary=new_canary())


def _of_the_environment(
    variant_plan: VariantPlan, kind: str, open_it: Callable[[ResourceScope], AbstractContextManager[T]]
) -> Resource[T]:
    """The parts of an environment know each other's addresses, so they are shared together or not at all."""
    return Resource(variant_plan.environment_lifetime, (kind, variant_plan), open_it)


@contextmanager
def _start(variant_plan: VariantPlan, scope: ResourceScope) -> Iterator[PassContext]:
    target = variant_plan.target
    local = target.environment.services
    names = [*variant_plan.compose_services, *(service.name for service in local)]
    listener = _of_the_environment(variant_plan, "callback", lambda _: CallbackListener())
    callback = scope.get(listener) if "callback_url" in target.uses else None
    environment = scope.get(_of_the_environment(variant_plan, "addresses", lambda _: Environment(names)))
    context = PassContext(variant_plan, new_canary(), callback, environment)
    if variant_plan.compose_services:
        _start_stack(context, scope)
    if local:
        _start_services(context)
    yield context


def _start_stack(context: PassContext, scope: ResourceScope) -> None:
    variant_plan, ports = context.variant_plan, context.environment.ports
    target = variant_plan.target
    # A way back into each container has a cost, so they get only the addresses that they may be handed.
    handed_on = (
        ports if "services" in target.uses else [service.name for service in target.environment.services]
    )
    reach = [*(ports[name] for name in handed_on), *([context.callback.port] if context.callback else [])]
    stack = compose_stack(variant_plan, context.names)
    # One that was kept holds what an earlier pass did.
    scope.discard(stack)
    services = scope.get(stack).up(reach, target.files.resolve(context.names), _probed_files(context))
    context.environment.adopt(services)


def _start_services(context: PassContext) -> None:
    variant_plan, probed = context.variant_plan, _probed_files(context)
    launches = [
        launch_of(
            service,
            variant_plan,
            context.names,
            variables=context.variables,
            ports=context.ports,
            probed=tuple(probed.get(service.name, ())),
        )
        for service in variant_plan.target.environment.services
    ]
    running = context.environment.services
    context.environment.start(
        [_awaiting_its_port(launch, variant_plan.target) for launch in launches],
        variant_plan.backend,
        variant_plan.run_context.cancel,
        timer=lambda: FairClock(lambda: [service.pid for service in running.values()]).elapsed,
    )


def _hands_on_the_canary(target: Target) -> bool:
    given: list[Deferred[Any]] = [
        target.env,
        target.files,
        *(repo.env for repo in target.environment.repos),
        *(part for service in target.environment.services for part in (service.env, service.command)),
    ]
    return any("canary" in part.uses for part in given)


def _awaiting_its_port(launch: ServiceLaunch, target: Target) -> ServiceLaunch:
    is_asked = any(step.action.asked_service == launch.name for step in target.steps)
    return replace(launch, ready=replace(launch.ready, port="required" if is_asked else "optional"))


def _probed_files(context: PassContext) -> Mapping[str, list[str]]:
    return paths_by_service(needs_of(context.previewed_conditions()).effects)
