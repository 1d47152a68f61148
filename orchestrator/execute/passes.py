"""Run the control and trigger passes of one variant."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace

from nyx_orch.backends.contract import Lane
from nyx_orch.backends.errors import SandboxError
from nyx_orch.env_builder.contract import EnvironmentFailed, EnvironmentRefused
from nyx_orch.orchestrator.execute.assess import assess
from nyx_orch.orchestrator.execute.attempt import stop_if_cancelled
from nyx_orch.orchestrator.execute.endings import outcome_faults
from nyx_orch.orchestrator.execute.job import Prepared
from nyx_orch.orchestrator.execute.requirements import InstallFailed
from nyx_orch.orchestrator.execute.stage import Stage, open_stage
from nyx_orch.orchestrator.execute.walk import PassPlan, Walk, explain
from nyx_orch.orchestrator.judge.verdict import control_stands
from nyx_orch.orchestrator.results import Fault, Reason, Role, Run
from nyx_orch.orchestrator.spec.model import Target
from nyx_orch.orchestrator.spec.problems import SpecError

# Like `map`, but it may run the passes side by side.
MapPasses = Callable[[Callable[[PassPlan], Run], Iterable[PassPlan]], Iterable[Run]]


def plan_passes(target: Target) -> list[PassPlan]:
    """The controls first. A step with no control keeps its payload in them."""
    steps = [step for step in target.steps if step.payloads]
    choices = {Role.TRIGGER: [step.payloads for step in steps]}
    if target.has_control:
        choices = {Role.CONTROL: [step.controls or step.payloads[:1] for step in steps]} | choices
    return [
        PassPlan(role, index, {step.id: value for step, value in zip(steps, values, strict=True)})
        for role, lists in choices.items()
        for index, values in enumerate(itertools.product(*lists))
    ]


def run_passes(prepared: Prepared, map_passes: MapPasses) -> list[Run]:
    plans = plan_passes(prepared.target)
    if prepared.lane is Lane.FAST:
        return list(map_passes(lambda plan: _on_its_own_stage(prepared, plan), plans))
    if not prepared.target.environment.reuse:
        return list(_in_turn(plans, lambda plan: _on_its_own_stage(prepared, plan)))
    with ExitStack() as closing:
        opened: list[Stage] = []

        def on_the_shared_stage(plan: PassPlan) -> Run:
            stage = opened[0].for_another_pass() if opened else closing.enter_context(open_stage(prepared))
            opened.append(stage)
            return _walked(stage, plan, is_last=plan is plans[-1])

        return list(_in_turn(plans, lambda plan: _guarded(prepared, plan, on_the_shared_stage)))


def _in_turn(plans: list[PassPlan], run_one: Callable[[PassPlan], Run]) -> Iterator[Run]:
    for plan in plans:
        yield (run := run_one(plan))
        if not run.steps or (run.role is Role.CONTROL and not control_stands(run)):
            return


def _on_its_own_stage(prepared: Prepared, plan: PassPlan) -> Run:
    def staged(plan: PassPlan) -> Run:
        with open_stage(prepared) as stage:
            return _walked(stage, plan, is_last=True)

    return _guarded(prepared, plan, staged)


def _walked(stage: Stage, plan: PassPlan, is_last: bool) -> Run:
    walk = Walk(stage, plan)
    walk.run()
    run = assess(walk)
    endings = stage.environment.stop_local() if is_last else {}
    faults = [fault for name, outcome in endings.items() for fault in outcome_faults(outcome, name)]
    return replace(run, faults=(*run.faults, *faults)) if faults else run


def _guarded(prepared: Prepared, plan: PassPlan, run_one: Callable[[PassPlan], Run]) -> Run:
    """Whatever keeps a pass from running is that pass's result, and never a silent oracle."""
    stop_if_cancelled(prepared.facilities.cancel)
    began = time.monotonic()
    try:
        run = run_one(plan)
    except (SandboxError, OSError, EnvironmentFailed, EnvironmentRefused, InstallFailed, SpecError) as error:
        fault = fault_of(error)
        run = Run(
            role=plan.role, variant=prepared.variant, index=plan.index, faults=(fault,), problem=fault.message
        )
    # What was killed by the interruption would look like a failure of its own.
    stop_if_cancelled(prepared.facilities.cancel)
    return replace(run, duration=time.monotonic() - began)


def fault_of(error: Exception) -> Fault:
    match error:
        case EnvironmentFailed() | EnvironmentRefused():
            return Fault(Reason.ENVIRONMENT_FAILED, str(error))
        case InstallFailed():
            return Fault(Reason.SETUP_FAILED, str(error))
        case SpecError():
            return Fault(Reason.SETUP_FAILED, f"the spec could not be rendered: {explain(error)}")
    return Fault(Reason.SANDBOX_FAILED, f"the sandbox failed: {error}")
