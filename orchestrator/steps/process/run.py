"""Run a harness or a `run` step in a sandbox of its own."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from nyx_orch.backends.contract import Layout, Outcome, Output, RunOptions, Strength
from nyx_orch.backends.sandbox import Sandbox
from nyx_orch.orchestrator.cancel import stop_if_cancelled
from nyx_orch.orchestrator.clock import MOST_STRETCH
from nyx_orch.orchestrator.execute import pytest_run
from nyx_orch.orchestrator.execute.named_tests import with_tests
from nyx_orch.orchestrator.execute.resources.sandbox_options import interpreter_of, sandbox_options
from nyx_orch.orchestrator.execute.resources.variant_plan import VariantPlan
from nyx_orch.orchestrator.languages import scripts
from nyx_orch.orchestrator.packages.pinned_packages import wrong_version
from nyx_orch.orchestrator.packages.requirements import installed_versions
from nyx_orch.orchestrator.results import Fault, Observation, Reason
from nyx_orch.orchestrator.spec.condition import needs_of
from nyx_orch.orchestrator.spec.model import DEFAULT_PYTHON, Argv, Script, Step, to_text
from nyx_orch.orchestrator.steps.attempt import Attempt, StepInputs
from nyx_orch.orchestrator.steps.process.endings import attempt_from
from nyx_orch.orchestrator.steps.process.watch import ProcessWatch

# Linux allows one variable 128 KiB.
_MOST_IN_A_VARIABLE = 100_000


@dataclass(frozen=True)
class ProcessStep:
    variant_plan: VariantPlan
    step: Step
    action: Script | Argv
    reach_ports: tuple[int, ...]

    def attempt(self, inputs: StepInputs) -> Attempt:
        script = self.action if isinstance(self.action, Script) else None
        if (
            script
            and script.has_slot
            and script.lang in ("sh", "bash")
            and inputs.payload
            and b"\0" in inputs.payload.data
        ):
            return Attempt(seen=Observation(), broken="a shell cannot hold the NUL of this value in @PAYLOAD")
        if script and script.tests and inputs.is_control:
            # Controls are other tests, and their time says nothing of the bug.
            inputs = replace(inputs, stop_after=None)
        with Sandbox(self.variant_plan.backend) as sandbox:
            layout = sandbox.layout
            options = self.options(layout, inputs)
            sandbox.run(options)
            watch = ProcessWatch(sandbox, script is not None, self.variant_plan.run_context.cancel)
            watched = watch.wait(self.step.timeout, inputs.stop_after)
            outcome = sandbox.wait()
        stop_if_cancelled(self.variant_plan.run_context.cancel)
        noted = outcome.captured.get(scripts.notes_path(layout))
        notes = scripts.read_notes(noted.content.data if noted else b"", script.lang if script else "")
        seen = Observation(
            output=self._capped(outcome.stdout),
            stderr=self._capped(outcome.stderr),
            elapsed=outcome.duration if inputs.stop_after is None else watched.elapsed,
            elapsed_at_most=0.0 if inputs.stop_after is None else watch.at_most(),
            files=self._files(outcome, layout, inputs, options.files, notes),
        )
        attempt = attempt_from(outcome, seen, watched, script, notes if script else None, self.step.timeout)
        if script and script.tests:
            attempt = with_tests(attempt, script.tests, inputs, outcome, layout, self._exceptions)
        elif notes.unrun and not attempt.broken:
            attempt = replace(attempt, broken=notes.unrun)
        return self._with_versions(attempt, options)

    @property
    def _exceptions(self) -> list[str]:
        """Those that the spec's conditions ask about."""
        return list(needs_of(each.sample for each in self.variant_plan.target.conditions).exceptions)

    def _with_versions(self, attempt: Attempt, options: RunOptions) -> Attempt:
        action, versions = self.action, dict(attempt.versions)
        if isinstance(action, Argv) or action.lang in ("sh", "bash"):
            # Commands find their Python on the PATH.
            versions |= interpreter_of(DEFAULT_PYTHON, self.variant_plan, "python3 on PATH")
        elif action.requirements:
            versions |= installed_versions(options.allow_read[-1])
        elif self.variant_plan.backend.strength <= Strength.OS and (
            wrong := wrong_version(versions, self.step.workspace)
        ):
            attempt = replace(attempt, faults=(*attempt.faults, Fault(Reason.SETUP_FAILED, wrong)))
        return replace(attempt, versions=versions)

    def options(self, layout: Layout, inputs: StepInputs) -> RunOptions:
        variant_plan, step, action = self.variant_plan, self.step, self.action
        target = variant_plan.target
        packages = None
        captured = (*inputs.probed, *inputs.wanted, *target.sandbox.capture, scripts.notes_path(layout))
        variables, files = _inputs(layout, inputs)
        env = {**target.env.resolve(inputs.names), **step.env.resolve(inputs.names)}
        # A step may empty these, to say that it does not read the output of the one before.
        variables |= {name: "" for name in ("NYX_PREV_OUTPUT", "NYX_PREV_OUTPUT_PATH") if env.get(name) == ""}
        if isinstance(action, Argv):
            known = variables | {"NYX_VIEW": layout.view}
            words = enumerate(action.words.resolve(inputs.names))
            command = scripts.Command(
                tuple(known.get(action.variables.get(at, ""), word) for at, word in words)
            )
        else:
            cwd, exceptions = target.sandbox.cwd, self._exceptions
            if action.tests:
                command = pytest_run.command_for(action, layout, exceptions)
                captured += (pytest_run.records_path(layout),)
            else:
                command = scripts.command_for(
                    action, layout, inputs.payload, step.workspace, cwd, inputs.probed, exceptions
                )
            kept = (
                scripts.kept_path(layout, number) for number, _ in enumerate(inputs.probed) if action.teardown
            )
            captured += tuple(kept)
            if action.requirements:
                packages = variant_plan.packages(action.runtime, action.requirements)
        options = sandbox_options(
            variant_plan,
            layout,
            command,
            workspace=step.workspace,
            env=env | variables,
            fixtures={**target.files.resolve(inputs.names), **step.files.resolve(inputs.names), **files},
            packages=packages,
            runtime_roots=action.runtime.roots if isinstance(action, Script) else (),
        )
        return replace(
            options,
            cwd=target.sandbox.cwd,
            # Only a backstop: the watch holds the step to its timeout, by a clock that allows for load.
            timeout=min(step.timeout * MOST_STRETCH, variant_plan.permissions.max_timeout),
            hide=(*options.hide, *inputs.probed),
            capture_files=tuple(dict.fromkeys(captured)),
            reach_ports=self.reach_ports,
        )

    def _files(
        self,
        outcome: Outcome,
        layout: Layout,
        inputs: StepInputs,
        fixtures: Mapping[str, bytes],
        notes: scripts.Notes,
    ) -> dict[str, Output]:
        captured = {path: file.content for path, file in outcome.captured.items() if file}
        for number, path in enumerate(inputs.probed):
            found = captured.get(scripts.kept_path(layout, number)) or captured.get(path)
            captured.pop(path, None)
            if str(number) in notes.unkept:
                why = "it could not be read before `teardown`, as beneath a linked or locked folder"
                captured[path] = Output(unreadable=why)
            # A fixture that is still as we laid it was not made by this run.
            elif found and not (path in fixtures and found == Output(fixtures[path])):
                captured[path] = found
        return {path: self._capped(content) for path, content in captured.items() if path[0] != "/"}

    def _capped(self, output: Output) -> Output:
        return output.cut_to(self.variant_plan.target.sandbox.max_output)


def as_variable(output: bytes) -> bytes:
    return output[:_MOST_IN_A_VARIABLE].replace(b"\0", b"")


def _inputs(layout: Layout, inputs: StepInputs) -> tuple[dict[str, str], dict[str, bytes]]:
    """The payload and the previous output, as variables and the files that they name."""
    variables = {**inputs.variables, "NYX_PAYLOAD_PATH": f"{layout.scratch}/payload"}
    files = {variables["NYX_PAYLOAD_PATH"]: inputs.payload.data if inputs.payload else b""}
    if inputs.previous_output is not None:
        variables["NYX_PREV_OUTPUT"] = to_text(as_variable(inputs.previous_output))
        variables["NYX_PREV_OUTPUT_PATH"] = f"{layout.scratch}/previous-output"
        files[variables["NYX_PREV_OUTPUT_PATH"]] = inputs.previous_output
    return variables, files
