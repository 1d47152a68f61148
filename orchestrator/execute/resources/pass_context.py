"""What a pass runs against: its canary, its callback listener and its services."""

import threading
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct

from nyx_orch.backends.contract import Backend, Layout, RunOptions
from nyx_orch.env_builder.contract import address_of, url_variable
from nyx_orch.env_builder.environment import Environment
from nyx_orch.orchestrator.effects.listener import CallbackListener
from nyx_orch.orchestrator.execute.resources.sandbox_options import sandbox_options
from nyx_orch.orchestrator.execute.resources.scope import Lifetime, Resource
from nyx_orch.orchestrator.execute.resources.variant_plan import VariantPlan
from nyx_orch.orchestrator.languages.base import Command
from nyx_orch.orchestrator.packages.bytecode import BytecodeCache
from nyx_orch.orchestrator.spec.case import Target
from nyx_orch.orchestrator.spec.condition import Condition
from nyx_orch.orchestrator.spec.model import Runtime
from nyx_orch.orchestrator.spec.templates.unknown import unknown_step

T = TypeVar("T")


class PassContext(Struct, frozen=True):
    """Also the `StepContext` of its steps."""

    variant_plan: VariantPlan
    canary: str
    unique: str
    callback: CallbackListener | None
    environment: Environment

    @property
    def names(self) -> dict[str, Any]:
        """For templates."""
        ports = self.environment.ports
        services = {
            name: {"url": self._url(name), "host": "127.0.0.1", "port": ports[name], "ports": {}}
            for name in self._services
        }
        for each in self.target.environment.services:
            services[each.name]["ports"] = {port: ports[address_of(each.name, port)] for port in each.ports}
        return {
            "canary": self.canary,
            "unique": self.unique,
            "callback_url": self.callback.url if self.callback else "",
            "services": services,
        }

    @property
    def variables(self) -> dict[str, str]:
        return {"NYX_CANARY": self.canary} | {url_variable(name): self._url(name) for name in self._services}

    @property
    def ports(self) -> tuple[int, ...]:
        """All that a sandbox of this pass may reach."""
        return (*self.environment.ports.values(), *([self.callback.port] if self.callback else []))

    @property
    def target(self) -> Target:
        return self.variant_plan.target

    @property
    def attempts(self) -> int:
        return self.variant_plan.attempts

    @property
    def backend(self) -> Backend:
        return self.variant_plan.backend

    @property
    def cancel(self) -> threading.Event:
        return self.variant_plan.run_context.cancel

    @property
    def max_timeout(self) -> float:
        return self.variant_plan.permissions.max_timeout

    def once(self, key: tuple[object, ...], make: Callable[[], T]) -> T:
        return self.variant_plan.run_context.scope.once(key, make)

    def fixtures_beside(self, preload: str) -> set[str]:
        return self.variant_plan.run_context.preload_fixtures.get(preload, set())

    def bytecode(self, runtime: Runtime, workspace: Path, packages: Path | None) -> BytecodeCache:
        """It holds today's files, which serve a baseline too wherever they are the same."""
        plan = self.variant_plan
        granted = (*self.target.sandbox.allow_read, *runtime.roots)
        readable = RunOptions(
            argv=(runtime.program,),
            workspace=workspace,
            hide=tuple(str(path.relative_to(workspace)) for path in plan.withheld(workspace)),
            allow_read=(*granted, *([packages] if packages else [])),
            withheld=tuple(path for folder in granted for path in plan.withheld(folder)),
        )
        key = (
            "bytecode",
            self.backend,
            runtime,
            workspace,
            readable.hide,
            readable.allow_read,
            readable.withheld,
        )
        make = partial(BytecodeCache, self.backend, readable, plan.permissions.writable)
        return plan.run_context.scope.get(Resource(Lifetime.RUN, key, lambda _: closing(make())))

    def packages(self, runtime: Runtime, requirements: tuple[str, ...]) -> Path:
        return self.variant_plan.packages(runtime, requirements)

    def sandbox_options(self, layout: Layout, command: Command, *, workspace: Path, **own: Any) -> RunOptions:
        """On the view that the spec's `build` leaves, if it has one. Raises `BuildFailed`."""
        options = sandbox_options(self.variant_plan, layout, command, workspace=workspace, **own)
        if not (self.target.build and workspace.is_relative_to(self.target.workspace)):
            return options
        from nyx_orch.orchestrator.execute.resources.build import on_built_view

        return on_built_view(self.variant_plan, options, workspace)

    def previewed_conditions(self) -> list[Condition]:
        """Every condition, right in the files and services that it names, before any step has run."""
        target = self.variant_plan.target
        steps = {step.id: unknown_step(step.outputs.sample) for step in target.steps}
        payload = next((step.payloads[0].sample.text for step in target.steps if step.payloads), "")
        names = self.names | {"steps": steps, "payload": payload}
        return [
            each.resolve(names, steps_unknown=True)
            if any(watched.path for watched in each.sample.needs.effects)
            else each.sample
            for each in target.conditions
        ]

    @property
    def _services(self) -> list[str]:
        return [address for address in self.environment.ports if ":" not in address]

    def _url(self, name: str) -> str:
        is_tls = self.variant_plan.target.environment.speaks_tls(name)
        return f"{'https' if is_tls else 'http'}://127.0.0.1:{self.environment.ports[name]}"
