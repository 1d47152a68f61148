"""How a local service is started: its command, its variables and its sandbox."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from nyx_orch.backends.contract import Layout, RunOptions, Strength
from nyx_orch.backends.values import replace
from nyx_orch.env_builder.contract import address_of, port_variable
from nyx_orch.env_builder.local import ServiceLaunch
from nyx_orch.orchestrator.clock import FairClock
from nyx_orch.orchestrator.execute.resources.pass_context import PassContext
from nyx_orch.orchestrator.execute.resources.variant_plan import VariantPlan
from nyx_orch.orchestrator.languages.base import Command
from nyx_orch.orchestrator.packages.interpreter import interpreter_of
from nyx_orch.orchestrator.packages.requirements import installed_versions
from nyx_orch.orchestrator.spec import limits
from nyx_orch.orchestrator.spec.model import DEFAULT_PYTHON, ServiceSpec, Symlink
from nyx_orch.orchestrator.spec.templates.rendering import Names

_PORT = re.compile(r"\$(PORT\w*)|\$\{(PORT\w*)\}")
# A guest starts with cold caches, and may be emulated.
_VM_PATIENCE = 4
_WITH_PATH_BEFORE = ("sh", "-c", 'PATH="$0:$PATH"; exec "$@"')


class Given(Struct, frozen=True):
    """What a service is started with."""

    names: Names
    env: Mapping[str, str]
    fixtures: Mapping[str, bytes | Symlink]


def start(context: PassContext, wanted: Sequence[ServiceLaunch]) -> None:
    running = context.environment.services
    context.environment.start(
        wanted,
        context.backend,
        context.cancel,
        timer=lambda: FairClock(lambda: [service.pid for service in running.values()]).elapsed,
    )


def launch_of(
    service: ServiceSpec, context: PassContext, given: Given, probed: tuple[str, ...] = ()
) -> ServiceLaunch:
    variant_plan, target = context.variant_plan, context.target
    address = given.names["services"][service.name]
    ports = {"PORT": address["port"]} | {port_variable(name): port for name, port in address["ports"].items()}
    packages = _packages_of(service, variant_plan)
    prefix = _prefix(service, packages)
    command = Command((*prefix, *_argv(service, given.names, ports)))
    bytecode = context.bytecode(service.runtime, service.workspace, packages)

    def options(layout: Layout) -> RunOptions:
        usual = context.sandbox_options(
            layout,
            command,
            workspace=service.workspace,
            env={**given.env, **{name: str(port) for name, port in ports.items()}},
            fixtures=given.fixtures,
            packages=packages,
            runtime_roots=service.runtime.roots,
        )
        own = replace(
            usual,
            not_root=service.not_root,
            timeout=limits.DURATION_SECONDS,
            hide=(*usual.hide, *probed),
            capture_files=probed,
            listen_ports=tuple(ports.values()),
            reach_ports=tuple(other for other in context.ports if other not in ports.values()),
        )
        return bytecode.offer(own, layout)

    asked = {step.action.asked_service for step in target.steps}
    ready = replace(
        service.ready.resolve(given.names),
        port="required" if service.name in asked else "optional",
        further_ports=tuple(
            port for name, port in address["ports"].items() if address_of(service.name, name) in asked
        ),
    )
    if variant_plan.backend.strength is Strength.VM:
        ready = replace(ready, within=ready.within * _VM_PATIENCE)
    # Through a job that has run already, it still waits for what that depends on.
    depends_on = tuple(sorted(target.environment.needed_by([service.name])))
    return ServiceLaunch(service.name, options, ready, depends_on, service.job, prefix, bytecode.learn)


def _packages_of(service: ServiceSpec, variant_plan: VariantPlan) -> Path | None:
    return variant_plan.packages(service.runtime, service.requirements) if service.requirements else None


def versions_of(service: ServiceSpec, variant_plan: VariantPlan) -> dict[str, str]:
    """Its interpreter and its `requirements`, for `Run.versions`."""
    packages = _packages_of(service, variant_plan)
    label = f"{service.name} interpreter" if service.runtime != DEFAULT_PYTHON else "python3 on PATH"
    return interpreter_of(service.runtime, variant_plan.backend, label) | (
        dict(installed_versions(packages)) if packages else {}
    )


def _argv(service: ServiceSpec, names: Names, ports: Mapping[str, int]) -> tuple[str, ...]:
    """No shell stands between a list and its program, yet `$PORT` is what people write."""

    def port(found: re.Match[str]) -> str:
        return str(ports.get(found[1] or found[2], found[0]))

    return tuple(_PORT.sub(port, word) for word in service.command.resolve(names))


def _prefix(service: ServiceSpec, packages: Path | None) -> tuple[str, ...]:
    folders = [packages and f"{packages}/bin", os.path.dirname(service.runtime.program)]
    first = ":".join(folder for folder in folders if folder)
    return (*_WITH_PATH_BEFORE, first) if first else ()
