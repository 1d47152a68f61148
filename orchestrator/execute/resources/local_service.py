"""How a local service is started: its command, its variables and its sandbox."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from nyx_orch.backends.contract import Layout, RunOptions, Strength
from nyx_orch.backends.values import replace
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
from nyx_orch.orchestrator.spec.model import DEFAULT_PYTHON, ServiceSpec
from nyx_orch.orchestrator.spec.templates.rendering import Names

_PORT = re.compile(r"\$PORT\b|\$\{PORT\}")
# A guest starts with cold caches, and may be emulated.
_VM_PATIENCE = 4
_WITH_PATH_BEFORE = ("sh", "-c", 'PATH="$0:$PATH"; exec "$@"')


def start_services(context: PassContext, probed: Mapping[str, Sequence[str]]) -> None:
    """Return once they are up. `probed` has the files that conditions read in each."""
    running = context.environment.services
    context.environment.start(
        [
            _launch(each, context, tuple(probed.get(each.name, ())))
            for each in context.target.environment.services
        ],
        context.backend,
        context.cancel,
        timer=lambda: FairClock(lambda: [service.pid for service in running.values()]).elapsed,
    )


def _launch(service: ServiceSpec, context: PassContext, probed: tuple[str, ...]) -> ServiceLaunch:
    variant_plan, target, names = context.variant_plan, context.target, context.names
    port = names["services"][service.name]["port"]
    packages = _packages_of(service, variant_plan)
    command = Command(_argv(service, names, port, packages))
    env = {**target.env.resolve(names), **service.env.resolve(names), **context.variables, "PORT": str(port)}
    if variant_plan.environment_lifetime is not Lifetime.PASS:
        del env["NYX_CANARY"]
    fixtures = target.files.resolve(names)

    def options(layout: Layout) -> RunOptions:
        usual = sandbox_options(
            variant_plan,
            layout,
            command,
            workspace=service.workspace,
            env=env,
            fixtures=fixtures,
            packages=packages,
            runtime_roots=service.runtime.roots,
        )
        return replace(
            usual,
            timeout=limits.DURATION_SECONDS,
            hide=(*usual.hide, *probed),
            capture_files=probed,
            listen_ports=(port,),
            reach_ports=tuple(other for other in context.ports if other != port),
        )

    is_asked = any(step.action.asked_service == service.name for step in target.steps)
    ready = replace(service.ready.resolve(names), port="required" if is_asked else "optional")
    if variant_plan.backend.strength is Strength.VM:
        ready = replace(ready, within=ready.within * _VM_PATIENCE)
    return ServiceLaunch(service.name, options, ready, service.depends_on)


def _packages_of(service: ServiceSpec, variant_plan: VariantPlan) -> Path | None:
    return variant_plan.packages(service.runtime, service.requirements) if service.requirements else None


def versions_of(service: ServiceSpec, variant_plan: VariantPlan) -> dict[str, str]:
    """Its interpreter and its `requirements`, for `Run.versions`."""
    packages = _packages_of(service, variant_plan)
    label = f"{service.name} interpreter" if service.runtime != DEFAULT_PYTHON else "python3 on PATH"
    return interpreter_of(service.runtime, variant_plan.backend, label) | (
        installed_versions(packages) if packages else {}
    )


def _argv(service: ServiceSpec, names: Names, port: int, packages: Path | None) -> tuple[str, ...]:
    # No shell stands between a list and its program, yet `$PORT` is what people write.
    argv = tuple(_PORT.sub(str(port), word) for word in service.command.resolve(names))
    folders = [packages and f"{packages}/bin", os.path.dirname(service.runtime.program)]
    first = ":".join(folder for folder in folders if folder)
    return (*_WITH_PATH_BEFORE, first, *argv) if first else argv
