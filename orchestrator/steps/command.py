"""`harness.command`: a program that is handed the payload, with no shell and no driver between."""

import os
from dataclasses import dataclass

from nyx_orch.backends.contract import Layout
from nyx_orch.orchestrator.languages.base import Command
from nyx_orch.orchestrator.languages.slots import PATH_VARIABLE
from nyx_orch.orchestrator.observations import Observation
from nyx_orch.orchestrator.spec.fields.field import Field
from nyx_orch.orchestrator.spec.model import Step, Value
from nyx_orch.orchestrator.steps.attempt import Attempt, StepInputs
from nyx_orch.orchestrator.steps.kind import StepContext, StepScope
from nyx_orch.orchestrator.steps.process.run import ProcessRun
from nyx_orch.orchestrator.steps.run import Argv, read_argv

_SLOT = "@PAYLOAD"
# Linux allows one argument 128 KiB.
_LONGEST_ARGUMENT = 128 * 1024 - 1
_NO_ARGUMENT = "a value with a NUL, or of 128 KiB or more, cannot be an argument"
_OTHER_WAYS = f"pass its file as ${PATH_VARIABLE}, or write `stdin: payload`"


@dataclass(frozen=True, kw_only=True)
class Program(Argv):
    # The positions of @PAYLOAD.
    slots: frozenset[int]
    feeds_stdin: bool

    def takes_payload(self, step: Step) -> bool:
        return bool(self.slots) or self.feeds_stdin or super().takes_payload(step)

    def check_payload(self, owner: Field, step: Step, has_payload: bool) -> None:
        command = owner["harness"]["command"]
        if (self.slots or self.feeds_stdin) and not has_payload:
            command.report("this takes a payload, but the step has none", "add `payload` and `control`")
        elif not all(self._fits(each.sample) for each in step.payloads + step.controls + step.witnesses):
            command.report(_NO_ARGUMENT, _OTHER_WAYS)
        elif step.payloads and not self.takes_payload(step):
            hint = f'write "{_SLOT}" as an argument, {_OTHER_WAYS}'
            command.report("nothing here uses the payload, so it would never arrive", hint)

    def attempt(self, context: StepContext, step: Step, inputs: StepInputs) -> Attempt:
        if inputs.payload and not self._fits(inputs.payload):
            return Attempt(seen=Observation(), broken=_NO_ARGUMENT)
        return super().attempt(context, step, inputs)

    def command(self, run: ProcessRun, layout: Layout) -> Command:
        data = run.inputs.payload.data if run.inputs.payload else b""
        words = enumerate(super().command(run, layout).argv)
        argv = tuple(os.fsdecode(data) if at in self.slots else word for at, word in words)
        return Command(argv, stdin=data if self.feeds_stdin else b"")

    def _fits(self, value: Value) -> bool:
        return not self.slots or (b"\0" not in value.data and len(value.data) <= _LONGEST_ARGUMENT)


def read(harness: Field, scope: StepScope) -> Program:
    for key in (key for key in harness.value if key not in ("command", "stdin")):
        harness[key].report(f"`{key}` would do nothing beside `command`", "remove it")
    command = harness["command"]
    typed = command.each(Field.as_typed)
    for at, word in enumerate(typed):
        if word == _SLOT and at == 0:
            command[at].report("the payload cannot be the program", "name the program first")
        elif word != _SLOT and _SLOT in word:
            hint = 'make it an argument of its own, or write "{{ payload }}" inside one'
            command[at].report(f"{_SLOT} is filled in only where it stands alone", hint)
    argv = read_argv(command, scope.names)
    slots = frozenset(at for at, word in enumerate(typed) if word == _SLOT)
    return Program(words=argv.words, variables=argv.variables, slots=slots, feeds_stdin="stdin" in harness)
