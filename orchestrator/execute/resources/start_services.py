"""Start the local services of a pass, from where `prepare` left them."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from nyx_orch.env_builder.contract import EnvironmentFailed
from nyx_orch.env_builder.local import ServiceLaunch
from nyx_orch.orchestrator.execute.resources.local_service import Given, launch_of, start
from nyx_orch.orchestrator.execute.resources.pass_context import PassContext
from nyx_orch.orchestrator.execute.resources.scope import Lifetime
from nyx_orch.orchestrator.spec.model import ServiceSpec

if TYPE_CHECKING:
    from nyx_orch.orchestrator.execute.resources.prepared import Prepared


def start_services(context: PassContext, probed: Mapping[str, Sequence[str]]) -> None:
    """Return once they are up. `probed` has the files that conditions read in each."""
    prepared, spec = _prepared(context), context.target.environment
    wanted = [each for each in spec.services if not (prepared and prepared.has_done(each))]
    failure, goes_on = prepared.failure if prepared else None, context.variant_plan.outlasts_failed_start
    if failure:
        # With what it needs up, `exec` can try the command that failed.
        needed = spec.needed_by([failure.service]) if goes_on and failure.service else ()
        wanted = [each for each in wanted if each.name in needed]
    try:
        start(context, [_launch(each, context, prepared, probed.get(each.name, ())) for each in wanted])
        if failure:
            raise failure
    except EnvironmentFailed as met:
        if not (goes_on and met.service):
            raise
        context.environment.failure = failure or met


def launch_alone(name: str, context: PassContext) -> ServiceLaunch:
    """For a look at the view of one that does not run: prepared, if that has worked."""
    service = next(each for each in context.target.environment.services if each.name == name)
    return _launch(service, context, _prepared(context))


def _prepared(context: PassContext) -> "Prepared | None":
    if not any(each.prepare for each in context.target.environment.services):
        return None
    from nyx_orch.orchestrator.execute.resources.prepared import open_prepared

    prepared = context.environment.hold(open_prepared(context))
    context.environment.earlier_endings = prepared.endings
    return prepared


def _launch(
    service: ServiceSpec, context: PassContext, prepared: "Prepared | None", probed: Sequence[str] = ()
) -> ServiceLaunch:
    given = _of_the_pass(service, context)
    launch = launch_of(service, context, given, tuple(probed))
    return prepared.resume(launch, given) if prepared else launch


def _of_the_pass(service: ServiceSpec, context: PassContext) -> Given:
    target, names = context.target, context.names
    env = {**target.env.resolve(names), **service.env.resolve(names), **context.variables}
    if context.variant_plan.environment_lifetime is not Lifetime.PASS:
        del env["NYX_CANARY"]
    return Given(names, env, target.files.resolve(names))
