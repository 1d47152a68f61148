"""Run the operator's own command where a step would run."""

from collections.abc import Callable, Iterator

from msgspec import Struct

from nyx_orch.backends.contract import Logs, Outcome, RunOptions
from nyx_orch.backends.log import log
from nyx_orch.backends.sandbox import Sandbox
from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.cancel import TICK
from nyx_orch.orchestrator.credentials import add_credentials
from nyx_orch.orchestrator.errors import Refused
from nyx_orch.orchestrator.execute.passes.run import plan_passes
from nyx_orch.orchestrator.execute.passes.runner import PassPlan, PassRunner
from nyx_orch.orchestrator.execute.passes.step import StepResult
from nyx_orch.orchestrator.execute.passes.withheld import withheld_hint
from nyx_orch.orchestrator.execute.resources.environment import open_pass_context, open_trial
from nyx_orch.orchestrator.execute.resources.pass_context import PassContext
from nyx_orch.orchestrator.execute.resources.start_services import launch_alone
from nyx_orch.orchestrator.execute.resources.variant_plan import VariantPlan
from nyx_orch.orchestrator.redaction import REDACTOR
from nyx_orch.orchestrator.results import Role, Run
from nyx_orch.orchestrator.spec.case import Target
from nyx_orch.orchestrator.spec.model import NO_ENTRIES, Step
from nyx_orch.orchestrator.spec.problems import suggest
from nyx_orch.orchestrator.spec.templates.deferred import Deferred
from nyx_orch.orchestrator.spec.units import show_size
from nyx_orch.orchestrator.steps.attempt import StepInputs
from nyx_orch.orchestrator.steps.kind import StepContext
from nyx_orch.orchestrator.steps.process.run import ProcessRun
from nyx_orch.orchestrator.steps.run import Argv, process_of


class NotReached(Exception):
    """An earlier step was not clean."""


class ExecCommand(Struct, frozen=True):
    variant_plan: VariantPlan
    step: Step
    role: Role
    argv: tuple[str, ...]
    timeout: float
    adjust: Callable[[RunOptions], RunOptions] = lambda options: options
    # Run in this service, and not where the step would.
    service: str | None = None

    def run(self, on_output: Callable[[Logs], None], warn: Callable[[str], None] = log.warning) -> Outcome:
        """Start the services and take the steps before this one, as a pass would. Then run the command."""
        variant_plan = replace(self.variant_plan, outlasts_failed_start=True)
        with open_trial(variant_plan) as trial, open_pass_context(variant_plan, trial) as context:
            local = {each.name: each for each in context.target.environment.services}
            if failure := context.environment.failure:
                name = self.service if self.service in local else failure.service
                assert name
                instead = f"the command runs in place of {name}, on a fresh view"
                warn(f"{failure}\nSo no step is taken, and {instead}.")
                sandbox, options = self._in_place_of_a_service(context, name)
            elif self.service and self.service in local and local[self.service].job:
                sandbox, options = self._in_place_of_a_service(context, self.service)
            else:
                sandbox, options = self._in_place_of_the_step(context)
            with sandbox:
                sandbox.run(self.adjust(replace(options, timeout=self.timeout)))
                while not sandbox.ended(TICK):
                    on_output(sandbox.logs())
                return sandbox.wait()

    def warnings(self, outcome: Outcome) -> Iterator[str]:
        """What the sandbox did to the command, which its output may not show."""
        plan = self.variant_plan
        yield from outcome.refusals
        for denial in outcome.denials:
            yield f"the sandbox denied {denial}"
        if outcome.contained and (hint := withheld_hint(plan.target, plan.withheld)):
            yield hint
        for limit in outcome.limits_reached:
            yield f"the command reached the limit on {limit}"
        if outcome.stdout.truncated or outcome.stderr.truncated:
            most = show_size(plan.target.sandbox.max_output)
            yield f"the output was cut at `sandbox.max_output`, which is {most}"

    def _in_place_of_the_step(self, context: PassContext) -> tuple[Sandbox, RunOptions]:
        target = context.target
        # In an access table only one role's pass may have the step.
        plans = [*plan_passes(target, self.role), *plan_passes(target, Role.WITNESS)]
        plan = next(
            each for each in plans if any(s is self.step for s in target.of_role(each.access_role).steps)
        )
        inputs = _WalkUpTo(context, plan, self.step).arrive()
        process, (program, *arguments) = process_of(self.step), self.argv
        if process.language and program in process.language.aliases:
            program = process.runtime.program
        where: StepContext = context
        step = self.step
        if service := self.service or process.host_service:
            from nyx_orch.orchestrator.steps.in_service import inside

            where = inside(context, service)
            if self.service:
                process, program = Argv(words=Deferred(("sh",))), self.argv[0]
                step = replace(step, env=NO_ENTRIES, files=NO_ENTRIES)
        sandbox = Sandbox(where.backend)
        options = ProcessRun(process, where, step, inputs).options(sandbox.layout)
        return sandbox, replace(options, argv=(program, *arguments))

    def _in_place_of_a_service(self, context: PassContext, name: str) -> tuple[Sandbox, RunOptions]:
        if silent := context.environment.local.get(name):
            silent.stop()
        launch, sandbox = launch_alone(name, context), Sandbox(context.backend)
        return sandbox, replace(launch.options(sandbox.layout), argv=(*launch.prefix, *self.argv))


def chosen_step(target: Target, step_id: str | None) -> Step:
    """By default the first that has a sandbox."""
    steps = {step.id: step for step in target.steps}
    if step_id is None:
        return next((step for step in target.steps if step.action.has_sandbox), target.steps[0])
    if step_id not in steps:
        raise Refused(f"there is no step `{step_id}`; {suggest(step_id, steps)}")
    return steps[step_id]


class _Arrived(Exception):
    pass


class _WalkUpTo(PassRunner):
    def __init__(self, context: PassContext, plan: PassPlan, goal: Step) -> None:
        super().__init__(context, plan)
        self._goal = goal

    def arrive(self) -> StepInputs:
        """What the goal would be given."""
        try:
            self.run()
        except _Arrived:
            return self.inputs(self._goal)[0]
        finally:
            # The command may print a token that an earlier step captured.
            add_credentials(
                REDACTOR, [Run(role=Role.TRIGGER, steps=tuple(each.record for each in self.taken))]
            )
        last = self.taken[-1].record
        raise NotReached(f"the step `{last.id}`, which comes first, failed: {last.problem}")

    def take(self, step: Step) -> StepResult:
        if step is self._goal:
            raise _Arrived
        return super().take(step)
