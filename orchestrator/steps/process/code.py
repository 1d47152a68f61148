"""Code in one of the languages, which its driver runs."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

from nyx_orch.backends.contract import Layout, Outcome
from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.languages.base import Command, Language, Script, ScriptRun
from nyx_orch.orchestrator.languages.notes import Notes, kept_path
from nyx_orch.orchestrator.languages.read import read_requirements, read_runtime, read_script
from nyx_orch.orchestrator.languages.slots import PATH_VARIABLE
from nyx_orch.orchestrator.languages.table import LANGUAGES
from nyx_orch.orchestrator.observations import Observation
from nyx_orch.orchestrator.results import Fault, Reason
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
    compiled: bytes = b""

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
        if self.language.compiled_from and not self.compiled:
            return self._compile_and_attempt(ProcessRun(self, context, step, inputs))
        return super().attempt(context, step, inputs)

    def command(self, run: ProcessRun, layout: Layout) -> Command:
        command, probed = self.language.command(self.script, self._invocation(run, layout)), run.inputs.probed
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
        elif seen.exit_code == 0 and (notes.abrupt or (self.language.notes_every_end and not notes.stopped)):
            seen = replace(seen, is_abrupt=True)
        return replace(attempt, seen=seen, faults=faults, broken=broken)

    def _invocation(self, run: ProcessRun, layout: Layout) -> ScriptRun:
        invocation, workspace = replace(run.invocation(layout), compiled=self.compiled), run.step.workspace
        if file := self.script.file:
            in_view = str(file.relative_to(workspace)) if workspace in file.parents else file.name
            return replace(invocation, file=in_view)
        return invocation

    def _compile_and_attempt(self, run: ProcessRun) -> Attempt:
        from nyx_orch.orchestrator.steps.process.compiled import NotCompiled, compiled

        # The payload has one type in all passes.
        values = run.step.payloads + run.step.controls + run.step.witnesses
        is_text = all(each.sample.is_text for each in values)

        def compilation(layout: Layout) -> Command:
            invocation = replace(self._invocation(run, layout), payload_type="text" if is_text else "bytes")
            return self.language.compilation(self.script, invocation)

        try:
            product = compiled(run, self.language, compilation)
        except NotCompiled as why:
            faults = (Fault(Reason.SETUP_FAILED, str(why)),)
            return Attempt(seen=Observation(ending="not run"), faults=faults, broken=str(why))
        return replace(self, compiled=product).attempt(run.context, run.step, run.inputs)

    def _loses_a_nul(self, values: Iterable[Value]) -> bool:
        return self.script.has_slot and self.language.is_shell and any(b"\0" in each.data for each in values)


def read_harness(harness: Field, scope: StepScope) -> ScriptProcess:
    if "args" in harness:
        harness["args"].report("`args` are flags for pytest, and this harness is code", "remove them")
    if "stdin" in harness:
        harness["stdin"].report("`stdin` feeds a `command`, and this harness is code", "use @PAYLOAD")
    language = LANGUAGES[harness["lang"].value]
    runtime = harness.get("runtime", read_runtime, Runtime(language.interpreter))
    requirements = harness.get("requirements", read_requirements, ())
    if requirements and not language.takes_requirements:
        message = f"`requirements` are Python packages, and this is {language.name}"
        harness["requirements"].report(message, "remove them")
    script = read_script(harness, language)
    code_at = ("harness", "file" if script.file else "invoke")
    return ScriptProcess(
        tools=_tools(language, runtime),
        lang=language.name,
        runtime=runtime,
        requirements=requirements,
        preload=script.preload,
        script=script,
        code_at=code_at,
    )


def _tools(language: Language, runtime: Runtime) -> tuple[str, ...]:
    """A runtime at a path of its own shares the settings of the one on PATH, if there is one."""
    if not language.is_tool:
        return ()
    from nyx_orch.backends.host.runtimes import on_operator_path

    return (
        tuple(filter(on_operator_path, [language.interpreter]))
        if "/" in runtime.program
        else (runtime.program,)
    )
