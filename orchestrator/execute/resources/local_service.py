"""How a local service is started: its command, its variables and its sandbox."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from nyx_orch.backends.contract import Layout, RunOptions, Strength
from nyx_orch.backends.values import replace
from nyx_orch.env_builder.contract import EnvironmentFailed, address_of, port_variable
from nyx_orch.env_builder.local import ServiceLaunch
from nyx_orch.orchestrator.clock import FairClock
from nyx_orch.orchestrator.execute.resources.pass_context import PassContext
from nyx_orch.orchestrator.execute.resources.sandbox_options import sandbox_options
from nyx_orch.orchestrator.execute.resources.scope import Lifetime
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


def start_services(context: PassContext, probed: Mapping[str, Sequence[str]]) -> None:
    """Return once they are up. `probed` has the files that conditions read in each."""
    try:
        start(context, _launches(context, probed))
    except EnvironmentFailed as failure:
        if not (failure.service and context.variant_plan.outlasts_failed_start):
            raise
        context.environment.failure = failure


def launch_alone(name: str, context: PassContext) -> ServiceLaunch:
    """For a look at the view of one that did not start: prepared, if that has worked."""
    with suppress(EnvironmentFailed):
        if found := [each for each in _launches(context, {}) if each.name == name]:
            return found[0]
    service = next(each for each in context.target.environment.services if each.name == name)
    return launch_of(service, context, _of_the_pass(service, context))


def _launches(context: PassContext, probed: Mapping[str, Sequence[str]]) -> list[ServiceLaunch]:
    """Those of this pass. Whatever is still to be prepared is prepared first."""
    services, prepared = context.target.environment.services, None
    if any(each.prepare for each in services):
        from nyx_orch.orchestrator.execute.resources.prepared import open_prepared

        prepared = context.environment.hold(open_prepared(context))
        context.environment.earlier_endings = prepared.endings
    found = []
    for each in services:
        given = _of_the_pass(each, context)
        launch = launch_of(each, context, given, tuple(probed.get(each.name, ())))
        if not (prepared and prepared.has_done(each)):
            found.append(prepared.resume(launch, given) if prepared else launch)
    return found


def start(context: PassContext, wanted: Sequence[ServiceLaunch]) -> None:
    running = context.environment.services
    context.environment.start(
        wanted,
        context.backend,
        context.cancel,
        timer=lambda: FairClock(lambda: [service.pid for service in running.values()]).elapsed,
    )


def _of_the_pass(service: ServiceSpec, context: PassContext) -> Given:
    target, names = context.target, context.names
    env = {**target.env.resolve(names), **service.env.resolve(names), **context.variables}
    if context.variant_plan.environment_lifetime is not Lifetime.PASS:
        del env["NYX_CANARY"]
    return Given(names, env, target.files.resolve(names))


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
        usual = sandbox_options(
            variant_plan,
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
        installed_versions(packages) if packages else {}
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
