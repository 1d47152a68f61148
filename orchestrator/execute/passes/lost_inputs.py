"""Notice evidence that was lost on its way from one step to a later one."""

from collections.abc import Iterator

from nyx_orch.backends.contract import Output
from nyx_orch.orchestrator.execute.passes.runner import PassRunner
from nyx_orch.orchestrator.results import Fault, Reason
from nyx_orch.orchestrator.spec.model import Step
from nyx_orch.orchestrator.steps.process.run import PREVIOUS_OUTPUT, PREVIOUS_OUTPUT_PATH, as_variable


def lost_inputs(runner: PassRunner) -> Iterator[Fault]:
    """A fault for each output that a later step read, or may have read, and did not get whole."""
    steps = runner.target.steps[: len(runner.taken)]
    outputs = {taken.record.id: taken.record.observation.output for taken in runner.taken}
    for step in steps:
        for earlier in sorted(step.reads_output_of & outputs.keys()):
            yield from _if_not_whole(outputs[earlier], earlier, "a later step read it")
    for taken, step in zip(runner.taken, steps[1:], strict=False):
        if step.action.has_sandbox:
            yield from _lost_in_variables(runner, step, taken.record.id, outputs[taken.record.id])


def _lost_in_variables(runner: PassRunner, step: Step, earlier: str, output: Output) -> Iterator[Fault]:
    """Any program may read its variables, unless the spec has emptied them."""
    env = runner.target.env.sample | step.env.sample
    if given := [name for name in (PREVIOUS_OUTPUT, PREVIOUS_OUTPUT_PATH) if env.get(name) != ""]:
        emptied = ", ".join(f'{name}: ""' for name in given)
        reader = f"step {step.id} may have read it. If it does not, give it `env: {{{emptied}}}`"
        yield from _if_not_whole(output, earlier, reader)
    if PREVIOUS_OUTPUT in given and as_variable(output.data) != output.data:
        message = (
            f"${PREVIOUS_OUTPUT} cannot hold the output of step {earlier}, and step {step.id} "
            f'may have read it. Give that step `env: {{{PREVIOUS_OUTPUT}: ""}}`, '
            f"and have it read ${PREVIOUS_OUTPUT_PATH} if it needs the output"
        )
        yield Fault(Reason.OUTPUT_TRUNCATED, message)


def _if_not_whole(output: Output, step_id: str, reader: str) -> Iterator[Fault]:
    if output.unreadable:
        message = f"the output of step {step_id} could not be read ({output.unreadable}), and {reader}"
        yield Fault(Reason.EVIDENCE_UNREADABLE, message)
    elif output.truncated:
        yield Fault(Reason.OUTPUT_TRUNCATED, f"the output of step {step_id} was cut, and {reader}")
