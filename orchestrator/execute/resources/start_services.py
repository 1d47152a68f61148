"""Start the local services of a pass, from where `prepare` left them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from nyx_orch.env_builder.contract import EnvironmentFailed
from nyx_orch.env_builder.local import ServiceLaunch
from nyx_orch.orchestrator.execute.resources.local_service import Given, launch_of, start
from nyx_orch.orchestrator.execute.resources.pass_context import PassContext
from nyx_orch.orchestrator.execute.resources.scope import Lifetime
from nyx_orch.orchestrator.spec.model import ServiceSpec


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


def _of_the_pass(service: ServiceSpec, context: PassContext) -> Given:
    target, names = context.target, context.names
    env = {**target.env.resolve(names), **service.env.resolve(names), **context.variables}
    if context.variant_plan.environment_lifetime is not Lifetime.PASS:
        del env["NYX_CANARY"]
    return Given(names, env, target.files.resolve(names))
