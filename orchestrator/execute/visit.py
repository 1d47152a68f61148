"""Run the operator's own command where a step would run."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from nyx_orch.backends.contract import Layout, Logs, Outcome, RunOptions
from nyx_orch.backends.sandbox import Sandbox
from nyx_orch.orchestrator.credentials import add_credentials
from nyx_orch.orchestrator.execute.attempt import TICK, Brief
from nyx_orch.orchestrator.execute.job import Prepared
from nyx_orch.orchestrator.execute.passes import plan_passes
from nyx_orch.orchestrator.execute.process_step import ProcessStep
from nyx_orch.orchestrator.execute.stage import Stage, open_stage
from nyx_orch.orchestrator.execute.steps import Taken
from nyx_orch.orchestrator.execute.walk import PassPlan, Walk
from nyx_orch.orchestrator.redaction import REDACTOR
from nyx_orch.orchestrator.results import Role, Run
from nyx_orch.orchestrator.spec.model import HttpCall, Runtime, Script, Step

_NAMES_OF_INTERPRETERS = {"python": ("python", "python3"), "node": ("node",)}


class NotReached(Exception):
    """An earlier step was not clean."""


@dataclass(frozen=True)
class Visit:
    prepared: Prepared
    step: Step
    role: Role
    argv: tuple[str, ...]
    timeout: float

    def run(self, on_output: Callable[[Logs], None]) -> Outcome:
        """Start the services and take the steps before this one, as a pass would. Then run the command."""
        plan = plan_passes(self.prepared.target, self.role)[0]
        with open_stage(self.prepared) as stage:
            brief = _WalkUpTo(stage, plan, self.step).arrive()
            with Sandbox(self.prepared.backend) as sandbox:
                sandbox.run(self._options(stage, sandbox.layout, brief))
                while not sandbox.ended(TICK):
                    on_output(sandbox.logs())
                return sandbox.wait()

    def _options(self, stage: Stage, layout: Layout, brief: Brief) -> RunOptions:
        action, (program, *arguments) = self.step.action, self.argv
        if isinstance(action, HttpCall):
            # It has no sandbox of its own, so it gets that of an empty `run` step.
            action = Script(lang="sh", runtime=Runtime("sh"), invoke="", is_harness=False)
        elif isinstance(action, Script) and program in _NAMES_OF_INTERPRETERS.get(action.lang, ()):
            program = action.runtime.program
        options = ProcessStep(self.prepared, self.step, action, stage.ports).options(layout, brief)
        return replace(options, argv=(program, *arguments), timeout=self.timeout)


class _Arrived(Exception):
    pass


class _WalkUpTo(Walk):
    def __init__(self, stage: Stage, plan: PassPlan, goal: Step) -> None:
        super().__init__(stage, plan)
        self._goal = goal

    def arrive(self) -> Brief:
        """What the goal would be given."""
        try:
            self.run()
        except _Arrived:
            return self.brief(self._goal)[0]
        finally:
            # The command may print a token that an earlier step captured.
            add_credentials(
                REDACTOR, [Run(role=Role.TRIGGER, steps=tuple(each.record for each in self.taken))]
            )
        last = self.taken[-1].record
        raise NotReached(f"the step `{last.id}`, which comes first, failed: {last.problem}")

    def take(self, step: Step) -> Taken:
        if step is self._goal:
            raise _Arrived
        return super().take(step)
