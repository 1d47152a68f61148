"""What all steps share that run a process in a sandbox of their own."""

from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property, partial
from pathlib import Path

from msgspec import Struct

from nyx_orch.backends.contract import Layout, Outcome, Output, RunOptions, Strength
from nyx_orch.backends.sandbox import Sandbox
from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.cancel import stop_if_cancelled
from nyx_orch.orchestrator.clock import MOST_STRETCH
from nyx_orch.orchestrator.conditions.base import COMMAND, SCRIPT, Shows
from nyx_orch.orchestrator.languages.base import Command, Language, ScriptRun
from nyx_orch.orchestrator.languages.notes import Notes, kept_path, notes_path, read_notes
from nyx_orch.orchestrator.languages.slots import PATH_VARIABLE
from nyx_orch.orchestrator.observations import Observation
from nyx_orch.orchestrator.packages.interpreter import interpreter_of
from nyx_orch.orchestrator.packages.pinned_packages import wrong_version
from nyx_orch.orchestrator.packages.requirements import installed_versions
from nyx_orch.orchestrator.results import Fault, Reason
from nyx_orch.orchestrator.spec.condition import needs_of
from nyx_orch.orchestrator.spec.model import DEFAULT_PYTHON, Step, Symlink, to_text
from nyx_orch.orchestrator.steps.attempt import Attempt, StepInputs
from nyx_orch.orchestrator.steps.kind import StepContext, StepKind
from nyx_orch.orchestrator.steps.process.crashes import with_crashes
from nyx_orch.orchestrator.steps.process.endings import attempt_from, attempt_under_memory_over
from nyx_orch.orchestrator.steps.process.watch import ProcessWatch

PREVIOUS_OUTPUT, PREVIOUS_OUTPUT_PATH = "NYX_PREV_OUTPUT", "NYX_PREV_OUTPUT_PATH"
# Linux allows one variable 128 KiB.
_MOST_IN_A_VARIABLE = 100_000


class Process(StepKind):
    has_sandbox = True
    # The bytes that its `reports_in` may need, if that is more than `sandbox.max_output`.
    largest_report = 0

    @property
    def language(self) -> Language | None:
        """That of the driver which runs it, if one does."""
        return None

    @property
    def runs_commands(self) -> bool:
        return self.language is None or self.language.is_shell

    @property
    def shows(self) -> Shows:
        return COMMAND if self.runs_commands else SCRIPT

    def takes_payload(self, step: Step) -> bool:
        return "payload" in step.env.uses | step.files.uses

    def attempt(self, context: StepContext, step: Step, inputs: StepInputs) -> Attempt:
        return ProcessRun(self, context, step, inputs).attempt()

    def is_clean(self, attempt: Attempt) -> bool:
        return attempt.seen.exit_code == 0

    @abstractmethod
    def command(self, run: "ProcessRun", layout: Layout) -> Command: ...

    def is_decided(self, run: "ProcessRun", sandbox: Sandbox) -> bool:
        """Whether it may be ended, since nothing that is still to come could change its verdict."""
        return False

    def conclude(
        self, run: "ProcessRun", attempt: Attempt, outcome: Outcome, notes: Notes, layout: Layout
    ) -> Attempt:
        """Add what its driver tells to how the process ended."""
        return replace(attempt, broken=notes.unrun)


class ProcessRun(Struct, frozen=True, dict=True):
    process: Process
    context: StepContext
    step: Step
    inputs: StepInputs

    def attempt(self) -> Attempt:
        language, stop_after = self.process.language, self.inputs.stop_after
        python = self.process.runtime if language and language.takes_requirements else DEFAULT_PYTHON
        bytecode = self.context.bytecode(python, self.step.workspace, self._packages)
        with Sandbox(self.context.backend) as sandbox:
            layout = sandbox.layout
            options, cold_because = self.options(layout), ""
            given = bytecode.offer(options, layout, lasts=bool(self.process.preload))
            if self.process.preload:
                from nyx_orch.orchestrator.steps.process.preload import with_preload

                given, cold_because = with_preload(self, given, layout)
            sandbox.run(given)
            watch = ProcessWatch(sandbox, language is not None, self.context.cancel)
            watched = watch.wait(self.step.timeout, stop_after, partial(self.process.is_decided, self))
            outcome = sandbox.wait()
        bytecode.learn(outcome)
        stop_if_cancelled(self.context.cancel)
        noted = outcome.captured.get(notes_path(layout))
        notes = read_notes(noted.content.data if noted else b"", language.name if language else "")
        if not language:
            # It has no driver, but any Python that it starts still notes code that never ran.
            notes = Notes(unrun=notes.unrun)
        seen = Observation(
            output=self._capped(outcome.stdout),
            stderr=self._capped(outcome.stderr),
            elapsed=outcome.duration if stop_after is None else watched.elapsed,
            elapsed_at_most=0.0 if stop_after is None else watch.at_most(),
            files=self._files(outcome, layout, options.files, notes),
        )
        if options.memory and options.memory == self.inputs.stop_at_memory:
            attempt = attempt_under_memory_over(
                options.memory, outcome, seen, watched, notes, self.step.timeout
            )
        else:
            attempt = attempt_from(outcome, seen, watched, notes, self.step.timeout)
        if self.inputs.asks_for_crash or attempt.seen.exit_code != 0:
            sent = (
                self.inputs.payload.data if self.inputs.payload else b"",
                self.inputs.previous_output or b"",
            )
            is_shell = bool(language and language.is_shell)
            attempt = replace(attempt, seen=with_crashes(attempt.seen, sent, layout.view, is_shell))
        if self.process.preload and not outcome.forked:
            why = cold_because or outcome.cold_because or f"the {outcome.backend} backend cannot fork a run"
            attempt = replace(attempt, cold_because=why)
        return self._with_versions(self.process.conclude(self, attempt, outcome, notes, layout))

    def invocation(self, layout: Layout) -> ScriptRun:
        target = self.context.target
        return ScriptRun(
            program=self.process.runtime.program,
            layout=layout,
            payload_type="bytes" if self.inputs.payload and not self.inputs.payload.is_text else "text",
            cwd=target.sandbox.cwd,
            exceptions=needs_of(each.sample for each in target.conditions).exceptions,
        )

    def variables(self, layout: Layout) -> dict[str, str]:
        """Our own, which lead to the payload and to the output of the step before."""
        variables = {**self.inputs.variables, PATH_VARIABLE: _payload_path(layout)}
        if (previous := self.inputs.previous_output) is not None:
            given = {
                PREVIOUS_OUTPUT: to_text(as_variable(previous)),
                PREVIOUS_OUTPUT_PATH: _previous_path(layout),
            }
            # A step may empty these, to say that it does not read that output.
            variables |= {name: "" if self._env.get(name) == "" else value for name, value in given.items()}
        return variables

    def options(self, layout: Layout) -> RunOptions:
        process, context, step, inputs = self.process, self.context, self.step, self.inputs
        target = context.target
        command = process.command(self, layout)
        options = context.sandbox_options(
            layout,
            command,
            workspace=step.workspace,
            env=self._env | self.variables(layout),
            fixtures=self.fixtures(layout),
            packages=self._packages,
            runtime_roots=process.runtime.roots,
        )
        captured = (*inputs.probed, *inputs.wanted, *target.sandbox.capture, notes_path(layout))
        return replace(
            options,
            cwd=target.sandbox.cwd,
            memory=min(filter(None, (options.memory, inputs.stop_at_memory)), default=None),
            # Only a backstop: the watch holds the step to its timeout, by a clock that allows for load.
            timeout=min(step.timeout * MOST_STRETCH, context.max_timeout),
            hide=(*options.hide, *inputs.probed),
            capture_files=tuple(dict.fromkeys((*captured, *command.reports_in))),
            max_output_bytes=max(options.max_output_bytes, process.largest_report),
            reach_ports=context.ports,
        )

    def fixtures(self, layout: Layout) -> dict[str, bytes | Symlink]:
        inputs = self.inputs
        files = self._files_of_spec | {_payload_path(layout): inputs.payload.data if inputs.payload else b""}
        if inputs.previous_output is not None:
            files[_previous_path(layout)] = inputs.previous_output
        return files

    @cached_property
    def _files_of_spec(self) -> dict[str, bytes | Symlink]:
        return self.context.target.files.resolve(self.inputs.names) | self.step.files.resolve(
            self.inputs.names
        )

    @cached_property
    def _packages(self) -> Path | None:
        requirements = self.process.requirements
        return self.context.packages(self.process.runtime, requirements) if requirements else None

    @cached_property
    def _env(self) -> dict[str, str]:
        """The spec's own variables."""
        return self.context.target.env.resolve(self.inputs.names) | self.step.env.resolve(self.inputs.names)

    def _with_versions(self, attempt: Attempt) -> Attempt:
        backend, versions = self.context.backend, dict(attempt.versions)
        if self.process.runs_commands:
            # Commands find their Python on the PATH.
            versions |= interpreter_of(DEFAULT_PYTHON, backend, "python3 on PATH")
        elif self._packages:
            versions |= installed_versions(self._packages)
        elif backend.strength <= Strength.OS and (wrong := wrong_version(versions, self.step.workspace)):
            attempt = replace(attempt, faults=(*attempt.faults, Fault(Reason.SETUP_FAILED, wrong)))
        return replace(attempt, versions=versions)

    def _files(
        self, outcome: Outcome, layout: Layout, fixtures: Mapping[str, bytes], notes: Notes
    ) -> dict[str, Output]:
        captured = {path: file.content for path, file in outcome.captured.items() if file}
        for number, path in enumerate(self.inputs.probed):
            found = captured.get(kept_path(layout, number)) or captured.get(path)
            captured.pop(path, None)
            if str(number) in notes.unkept:
                why = "it could not be read before `teardown`, as beneath a linked or locked folder"
                captured[path] = Output(unreadable=why)
            # A fixture that is still as we laid it was not made by this run.
            elif found and not (path in fixtures and found == Output(fixtures[path])):
                captured[path] = found
        return {path: self._capped(content) for path, content in captured.items() if path[0] != "/"}

    def _capped(self, output: Output) -> Output:
        return output.cut_to(self.context.target.sandbox.max_output)


def as_variable(output: bytes) -> bytes:
    return output[:_MOST_IN_A_VARIABLE].replace(b"\0", b"")


def _payload_path(layout: Layout) -> str:
    return f"{layout.scratch}/payload"


def _previous_path(layout: Layout) -> str:
    return f"{layout.scratch}/previous-output"
