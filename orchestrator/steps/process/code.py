"""Code in one of the languages, which its driver runs."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

from msgspec import structs

from nyx_orch.backends.contract import Layout, Outcome
from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.languages.base import Command, Language, Script
from nyx_orch.orchestrator.languages.notes import Notes, kept_path
from nyx_orch.orchestrator.languages.read import read_requirements, read_runtime, read_script
from nyx_orch.orchestrator.languages.slots import PATH_VARIABLE
from nyx_orch.orchestrator.languages.table import LANGUAGES
from nyx_orch.orchestrator.results import Fault, Observation, Reason
from nyx_orch.orchestrator.spec.fields.field import Field
from nyx_orch.orchestrator.spec.model import Runtime, Step, Value, to_bytes
from nyx_orch.orchestrator.steps.attempt import Attempt, StepInputs
from nyx_orch.orchestrator.steps.kind import StepContext, StepScope
from nyx_orch.orchestrator.steps.process.endings import last_words, setup_failure
from nyx_orch.orchestrator.steps.process.run import Process, ProcessRun

_NO_NUL = "a shell cannot hold the NUL of this value in @PAYLOAD"


@dataclass(frozen=True, kw_only=True)
class ScriptProcess(Process):
    lang: str
    script: Script
    # The keys that lead to it, from its step or spec.
    code_at: tuple[str, ...]

    @property
    def language(self) -> Language:
        return LANGUAGES[self.lang]

    def takes_payload(self, step: Step) -> bool:
        return self.script.has_slot or self.script.reads_path or super().takes_payload(step)

    def check_payload(self, owner: Field, step: Step, has_payload: bool) -> None:
        code = reduce(Field.__getitem__, self.code_at, owner)
        if self.script.has_slot and not has_payload:
            code.report("this uses @PAYLOAD, but the step has no `payload`", "add `payload` and `control`")
        elif self._loses_a_nul(each.sample for each in step.payloads + step.controls + step.witnesses):
            code.report(_NO_NUL, f'read the file "${PATH_VARIABLE}"')
        elif step.payloads and not self.takes_payload(step):
            where, hint = (
                "here",
                f"write @PAYLOAD where it belongs, or read the file named by ${PATH_VARIABLE}",
            )
            if self.script.file:
                where = "in this file"
                hint += (
                    '; if other code does the reading, hand it over in `env`, as in {INPUT: "{{ payload }}"}'
                )
            code.report(f"nothing {where} uses the payload, so it would never arrive", hint)

    def attempt(self, context: StepContext, step: Step, inputs: StepInputs) -> Attempt:
        if inputs.payload and self._loses_a_nul([inputs.payload]):
            return Attempt(seen=Observation(), broken=_NO_NUL)
        return super().attempt(context, step, inputs)

    def command(self, run: ProcessRun, layout: Layout) -> Command:
        invocation, workspace, probed = run.invocation(layout), run.step.workspace, run.inputs.probed
        if file := self.script.file:
            in_view = str(file.relative_to(workspace)) if workspace in file.parents else file.name
            invocation = structs.replace(invocation, file=in_view)
        command = self.language.command(self.script, invocation)
        if not self.script.teardown:
            return command
        # The driver copies these files before `teardown` can tidy them away.
        keep = {f"{layout.scratch}/keep": to_bytes("".join(f"{layout.view}/{path}\n" for path in probed))}
        kept = (kept_path(layout, number) for number in range(len(probed)))
        return Command(command.argv, command.files | keep, (*command.reports_in, *kept))

    def conclude(
        self, run: ProcessRun, attempt: Attempt, outcome: Outcome, notes: Notes, layout: Layout
    ) -> Attempt:
        seen, faults, broken = attempt.seen, attempt.faults, notes.unrun
        if not notes.began:
            broken = f"the code failed before it began ({seen.ending}){last_words(seen)}"
            if "harness" in self.code_at:
                faults += (Fault(Reason.SETUP_FAILED, setup_failure(seen, outcome)),)
        elif self.script.teardown and notes.code == 0 and seen.exit_code != 0:
            broken = f"its `teardown` failed ({seen.ending}){last_words(seen)}"
        return replace(attempt, faults=faults, broken=broken)

    def _loses_a_nul(self, values: Iterable[Value]) -> bool:
        return self.script.has_slot and self.language.is_shell and any(b"\0" in each.data for each in values)


def read_harness(harness: Field, scope: StepScope) -> ScriptProcess:
    if "args" in harness:
        harness["args"].report("`args` are flags for pytest, and this harness is code", "remove them")
    language = LANGUAGES[harness["lang"].value]
    runtime = harness.get("runtime", read_runtime, Runtime(language.interpreter))
    requirements = harness.get("requirements", read_requirements, ())
    if requirements and not language.takes_requirements:
        message = f"`requirements` are Python packages, and this is {language.name}"
        harness["requirements"].report(message, "remove them")
    script = read_script(harness, language)
    code_at = ("harness", "file" if script.file else "invoke")
    return ScriptProcess(
        lang=language.name, runtime=runtime, requirements=requirements, script=script, code_at=code_at
    )
