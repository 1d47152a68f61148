"""Walk the steps of one pass, and collect what they were seen to do."""

import math
import secrets
from collections.abc import Mapping
from functools import partial
from typing import Any

from msgspec import Struct

from nyx_orch.backends.contract import Lane, Output
from nyx_orch.orchestrator.cancel import TICK
from nyx_orch.orchestrator.effects.base import Scene
from nyx_orch.orchestrator.effects.watch import EffectWatch
from nyx_orch.orchestrator.execute.passes.step import Rules, StepResult, StepTaker
from nyx_orch.orchestrator.execute.resources.pass_context import PassContext
from nyx_orch.orchestrator.observations import Observation
from nyx_orch.orchestrator.results import Role, StepRecord
from nyx_orch.orchestrator.spec.case import AccessRole
from nyx_orch.orchestrator.spec.condition import Condition, needs_of
from nyx_orch.orchestrator.spec.model import Step, Value, to_text
from nyx_orch.orchestrator.spec.problems import SpecError
from nyx_orch.orchestrator.spec.templates.deferred import Deferred
from nyx_orch.orchestrator.spec.templates.unknown import UNKNOWN_YET, unknown_step
from nyx_orch.orchestrator.steps.attempt import Attempt, StepInputs
from nyx_orch.orchestrator.steps.kind import kind_of


class PassPlan(Struct, frozen=True):
    role: Role
    index: int
    # The payload or control of each step that has one.
    values: Mapping[str, Deferred[Value]]
    # Whether a silent trigger gives the services the whole of `settle` to die of it.
    awaits_death: bool = True
    access_role: AccessRole | None = None


class PassRunner:
    def __init__(self, context: PassContext, plan: PassPlan) -> None:
        self.context = context
        self.plan = plan
        self.target = context.variant_plan.target.of_role(plan.access_role)
        self.taken: list[StepResult] = []
        self.watch = EffectWatch(
            needs_of(context.previewed_conditions()).effects,
            Scene(context.environment.services, context.callback, context.variant_plan.is_shared),
        )
        # Whether the step from which effects count has been reached.
        self.effects_count = False
        # What each service had logged by then.
        self.logged_before: dict[str, tuple[Output, ...]] = {}
        self._names: dict[str, Any] = context.names | {"steps": {}}
        self._variables = context.variables
        self._last_payload: str | None = None
        self._chain_id = secrets.token_hex(8)
        self._jars: dict[str, Any] = {}

    def run(self) -> None:
        """Up to the first step that is not clean."""
        steps = self.target.steps
        first_to_count = next((step for step in steps if step.differs_by_pass), steps[0])
        for step in steps:
            if step is first_to_count:
                self._start_counting()
            taken = self.take(step)
            self.taken.append(taken)
            seen = taken.record.observation
            self._names["steps"][step.id] = {
                "stdout": to_text(seen.output.data) if "steps" in self.target.uses else "",
                "status": next(
                    (s for s in (seen.http_status, seen.exit_code) if s is not None), -(seen.signal or 1)
                ),
                "outputs": taken.record.outputs,
            }
            if not taken.record.clean:
                return

    @property
    def triggers(self) -> int:
        """How many trigger passes the spec has."""
        return math.prod(len(step.payloads) for step in self.target.steps if step.payloads)

    @property
    def control_shows(self) -> Deferred[Condition] | None:
        """If it is asked of this pass."""
        is_asked = self.plan.role is Role.CONTROL or self.target.has_one_pass
        return self.target.control_shows if is_asked else None

    def final(self, condition: Deferred[Condition]) -> Condition:
        """A condition on the whole pass. Steps and outputs that are not there yet get stand-ins."""
        if not condition.uses:
            return condition.sample
        known = self._names["steps"]
        steps = {step.id: {**unknown_step(step.outputs.sample)} for step in self.target.steps}
        for step_id, given in known.items():
            steps[step_id] = given | {"outputs": steps[step_id]["outputs"] | given["outputs"]}
        is_whole = len(known) == len(steps) and self.taken[-1].record.clean
        names = self._names | {
            "steps": steps,
            "payload": UNKNOWN_YET if self._last_payload is None else self._last_payload,
        }
        return condition.resolve(names, steps_unknown=not is_whole)

    def _start_counting(self) -> None:
        if self.taken and not self.watch.is_idle:
            # A service often logs a request just after it has answered.
            self.watch.deadline(TICK).wait(self.context.variant_plan.run_context.cancel)
        self.watch.mark()
        self.effects_count = True
        self.logged_before = {name: each.log() for name, each in self.context.environment.services.items()}

    def inputs(self, step: Step) -> tuple[StepInputs, Rules, Condition | None]:
        """What the step is given, its own conditions, and the oracle if that looks at it."""
        names = self._names | {"steps": {**self.target.blank_steps, **self._names["steps"]}}
        payload = self.plan.values[step.id].resolve(names) if step.id in self.plan.values else None
        if payload:
            names["payload"] = self._last_payload = payload.text
        check, until, rejected_when = (
            each.resolve(names) if each else None
            for each in (step.check, step.until and step.until.condition, step.rejected_when)
        )
        rules = Rules(check, until, rejected_when, step.outputs.resolve(names))
        conditions, oracle = [check, until, rejected_when], None
        if step is self.target.steps[-1]:
            oracle = self.final(self.target.oracle)
            shows = self.control_shows
            conditions += [oracle, self.final(shows) if shows else None]
        is_chain = self.context.variant_plan.lane is Lane.CHAIN
        position = (
            {"NYX_CHAIN_ID": self._chain_id, "NYX_CHAIN_STEP": str(len(self.taken))} if is_chain else {}
        )
        previous = self.taken[-1].record.observation.output.data if self.taken else b""
        needs = needs_of(conditions)
        inputs = StepInputs(
            names=names,
            payload=payload,
            variables=self._variables | position,
            previous_output=previous if is_chain else None,
            probed=needs.files,
            wanted=tuple(output.expression for output in rules.outputs.values() if output.source == "file"),
            stop_after=needs.stop_after,
            asks_for_crash=needs.asks_for_crash,
            stop_at_memory=needs.stop_at_memory,
            jars=self._jars,
            is_control=self.plan.role is Role.CONTROL,
        )
        return inputs, rules, oracle

    def take(self, step: Step) -> StepResult:
        try:
            inputs, rules, oracle = self.inputs(step)
            taker = StepTaker(
                step, rules, self.watch, self.target.settle, self.context.variant_plan.run_context.cancel
            )
            return taker.take(partial(kind_of(step).attempt, self.context, step), inputs, oracle)
        except SpecError as error:
            problem = f"it could not be rendered: {explain(error)}"
            seen = Observation(ending="not run")
            record = StepRecord(id=step.id, observations=(seen,), clean=False, problem=problem)
            return StepResult(record, Attempt(seen=seen, broken=problem))


def explain(error: SpecError) -> str:
    problem = error.problem
    return (
        f"{problem.place}: {problem.message}" + (f" ({problem.hint})" if problem.hint else "")
        if problem
        else ""
    )
