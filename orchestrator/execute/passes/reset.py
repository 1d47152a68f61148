"""Take the steps of `environment.reset`."""

from nyx_orch.backends.values import replace
from nyx_orch.env_builder.contract import EnvironmentFailed
from nyx_orch.orchestrator.conditions.logic import AllOf
from nyx_orch.orchestrator.execute.passes.runner import PassPlan, PassRunner
from nyx_orch.orchestrator.execute.resources.pass_context import PassContext
from nyx_orch.orchestrator.results import Role
from nyx_orch.orchestrator.spec.templates.deferred import Deferred


def reset(context: PassContext) -> None:
    """Raises `EnvironmentFailed`."""
    steps = context.target.environment.reset
    target = replace(context.target, steps=steps, oracle=Deferred(AllOf(())), control_shows=None)
    context = replace(context, variant_plan=replace(context.variant_plan, target=target))
    runner = PassRunner(context, PassPlan(Role.CONTROL, 0, {}))
    runner.run()
    if not (last := runner.taken[-1].record).clean:
        # No more than that, since the credentials of steps that no result keeps are not masked.
        ending = last.observation.ending.partition(":")[0]
        raise EnvironmentFailed(f"`reset` failed at step {last.id} ({ending})")
