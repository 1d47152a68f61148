"""Run passes of one variant: controls, triggers or witnesses."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from nyx_orch.backends.contract import Lane
from nyx_orch.backends.errors import SandboxError
from nyx_orch.backends.values import replace
from nyx_orch.env_builder.contract import EnvironmentFailed, EnvironmentRefused
from nyx_orch.orchestrator.cancel import stop_if_cancelled
from nyx_orch.orchestrator.execute.passes.assess import assess
from nyx_orch.orchestrator.execute.passes.obstacles import with_service_endings
from nyx_orch.orchestrator.execute.passes.reset import reset
from nyx_orch.orchestrator.execute.passes.runner import PassPlan, PassRunner, explain
from nyx_orch.orchestrator.execute.resources.environment import open_pass_context, open_trial
from nyx_orch.orchestrator.execute.resources.sandbox_options import BuildFailed
from nyx_orch.orchestrator.execute.resources.scope import Lifetime, ResourceScope
from nyx_orch.orchestrator.execute.resources.variant_plan import VariantPlan
from nyx_orch.orchestrator.judge.access import as_role
from nyx_orch.orchestrator.judge.verdict import control_stands
from nyx_orch.orchestrator.packages.interpreter import InstallFailed
from nyx_orch.orchestrator.results import Fault, Reason, Role, Run
from nyx_orch.orchestrator.spec.case import Target
from nyx_orch.orchestrator.spec.problems import SpecError

# Like `map`, but it may run the passes side by side.
MapPasses = Callable[[Callable[[PassPlan], Run], Iterable[PassPlan]], Iterable[Run]]
# What may keep a pass from running.
NOT_RUN = (SandboxError, OSError, EnvironmentFailed, EnvironmentRefused, InstallFailed, SpecError)


def plan_passes(target: Target, role: Role) -> list[PassPlan]:
    """A step with no control, or no witness, keeps its payload in those passes."""
    if target.access_roles:
        denied = [each for each in target.access_roles if not each.is_allowed]
        allowed = [each for each in target.access_roles if each.is_allowed]
        allowed += (each.login_proof for each in denied if each.login_proof)
        roles = {Role.TRIGGER: denied, Role.WITNESS: allowed, Role.CONTROL: []}[role]
        return [PassPlan(role, index, {}, access_role=each) for index, each in enumerate(roles)]
    steps = [step for step in target.steps if step.payloads]
    own = [
        {Role.TRIGGER: step.payloads, Role.CONTROL: step.controls, Role.WITNESS: step.witnesses}[role]
        for step in steps
    ]
    if not {Role.TRIGGER: True, Role.CONTROL: target.has_control, Role.WITNESS: target.has_witness}[role]:
        return []
    lists = (values or step.payloads[:1] for step, values in zip(steps, own, strict=True))
    return [
        PassPlan(role, index, {step.id: value for step, value in zip(steps, values, strict=True)})
        for index, values in enumerate(itertools.product(*lists))
    ]


def run_passes(
    variant_plan: VariantPlan, plans: list[PassPlan], attempts: int, map_passes: MapPasses
) -> list[Run]:
    if variant_plan.target.build and plans and (fault := _build_first(variant_plan)):
        return [Run(role=plans[0].role, variant=variant_plan.variant, faults=(fault,), problem=fault.message)]
    if variant_plan.environment_lifetime is not Lifetime.PASS:
        return _run_on_one_environment(variant_plan, plans, attempts)

    def run_one(plan: PassPlan) -> Run:
        def again() -> Run:
            return _run_series(variant_plan, [plan])[0]

        return until_it_fires(again(), again, attempts)

    return list(map_passes(run_one, plans) if variant_plan.lane is Lane.FAST else in_turn(plans, run_one))


def _build_first(variant_plan: VariantPlan) -> Fault | None:
    """Before any clock of a pass runs, and so that a failure is told once."""
    from nyx_orch.orchestrator.execute.resources.build import built

    try:
        built(variant_plan)
    except (SandboxError, OSError) as error:
        return fault_of(error)
    return None


def _run_on_one_environment(variant_plan: VariantPlan, plans: list[PassPlan], attempts: int) -> list[Run]:
    """The others may count on what the controls left there, so those always go first."""
    controls = plan_passes(variant_plan.target, Role.CONTROL)
    plans = [*controls, *(plan for plan in plans if plan.role is not Role.CONTROL)]

    def again(plan: PassPlan, run: Run) -> Run:
        last = _run_series(variant_plan, [*controls, plan])[-1]
        return (
            last if last.role is run.role else replace(run, clean=False, rejected=False, problem=last.problem)
        )

    runs = zip(plans, _run_series(variant_plan, plans), strict=False)
    return [until_it_fires(run, partial(again, plan, run), attempts) for plan, run in runs]


def until_it_fires(run: Run, again: Callable[[], Run], attempts: int) -> Run:
    """It is silent only if every try was. So a try that went wrong is kept before one that did not."""
    kept, tries = run, 1
    while run.role is not Role.CONTROL and run.steps and not run.fired and tries < attempts:
        run, tries = again(), tries + 1
        if run.fired or _trouble(run) > _trouble(kept):
            kept = run
    return replace(kept, tries=tries) if tries > 1 else kept


def _trouble(run: Run) -> tuple[bool, ...]:
    return (
        bool(run.faults),
        not (run.clean or run.rejected),
        run.denied,
        bool(run.sightings),
        bool(run.swallowed),
    )


def _run_series(variant_plan: VariantPlan, plans: list[PassPlan]) -> list[Run]:
    with open_trial(variant_plan) as trial:
        run_one = partial(run_pass, variant_plan, trial)
        return list(in_turn(plans, lambda plan: run_one(plan, plan is plans[0], plan is plans[-1])))


def in_turn(plans: list[PassPlan], run_one: Callable[[PassPlan], Run]) -> Iterator[Run]:
    for plan in plans:
        yield (run := run_one(plan))
        if not run.steps or (run.role is Role.CONTROL and not control_stands(run)):
            return


def run_pass(
    variant_plan: VariantPlan, trial: ResourceScope, plan: PassPlan, is_first: bool, is_last: bool
) -> Run:
    """Whatever keeps a pass from running is that pass's result, and never a silent oracle."""
    stop_if_cancelled(variant_plan.run_context.cancel)
    began = time.monotonic()
    try:
        with open_pass_context(variant_plan, trial) as context:
            if not is_first and variant_plan.target.environment.reset:
                reset(context)
            runner = PassRunner(context, plan)
            runner.run()
            run = with_service_endings(assess(runner), context.environment.stop_local() if is_last else {})
    except NOT_RUN as error:
        fault = fault_of(error)
        run = Run(
            role=plan.role,
            variant=variant_plan.variant,
            index=plan.index,
            faults=(fault,),
            problem=fault.message,
        )
    # What was killed by the interruption would look like a failure of its own.
    stop_if_cancelled(variant_plan.run_context.cancel)
    if plan.access_role:
        run = as_role(run, plan.access_role)
    return replace(run, duration=time.monotonic() - began)


def fault_of(error: Exception) -> Fault:
    match error:
        case EnvironmentFailed() | EnvironmentRefused():
            return Fault(Reason.ENVIRONMENT_FAILED, str(error))
        case BuildFailed():
            return Fault(Reason.BUILD_FAILED, str(error))
        case InstallFailed():
            return Fault(Reason.SETUP_FAILED, str(error))
        case SpecError():
            return Fault(Reason.SETUP_FAILED, f"the spec could not be rendered: {explain(error)}")
    return Fault(Reason.SANDBOX_FAILED, f"the sandbox failed: {error}")
