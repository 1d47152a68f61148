"""A `run` step with `in`: it runs in a local service's view, or in a compose service's container."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from nyx_orch.backends.contract import Layout, RunOptions
from nyx_orch.backends.errors import SpawnError
from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.languages.base import Command
from nyx_orch.orchestrator.languages.notes import notes_path
from nyx_orch.orchestrator.languages.slots import PATH_VARIABLE
from nyx_orch.orchestrator.observations import Observation
from nyx_orch.orchestrator.spec.fields.field import Field
from nyx_orch.orchestrator.spec.model import NO_ENTRIES, Step
from nyx_orch.orchestrator.steps.attempt import Attempt, StepInputs
from nyx_orch.orchestrator.steps.kind import StepContext, StepScope
from nyx_orch.orchestrator.steps.process.code import ScriptProcess
from nyx_orch.orchestrator.steps.process.run import PREVIOUS_OUTPUT_PATH, Process, ProcessRun


@dataclass(frozen=True, kw_only=True)
class InService(Process):
    service: str
    process: Process

    @property
    def host_service(self) -> str:
        return self.service

    def takes_payload(self, step: Step) -> bool:
        return self.process.takes_payload(step)

    def check_payload(self, owner: Field, step: Step, has_payload: bool) -> None:
        self.process.check_payload(owner, step, has_payload)

    def attempt(self, context: StepContext, step: Step, inputs: StepInputs) -> Attempt:
        if ending := context.environment.services[self.service].death():
            return Attempt(seen=Observation(ending="not run"), broken=f"{self.service} has ended ({ending})")
        # It is under the service's limits, so its own memory is not measured.
        inputs = replace(inputs, stop_at_memory=None)
        return self.process.attempt(inside(context, self.service), step, inputs)

    def command(self, run: ProcessRun, layout: Layout) -> Command:
        return self.process.command(run, layout)


@dataclass(frozen=True, kw_only=True)
class _BareScript(Process):
    """With no driver, since a container may have nowhere to write one."""

    written: ScriptProcess

    def takes_payload(self, step: Step) -> bool:
        return self.written.takes_payload(step)

    def check_payload(self, owner: Field, step: Step, has_payload: bool) -> None:
        self.written.check_payload(owner, step, has_payload)

    def command(self, run: ProcessRun, layout: Layout) -> Command:
        # The dot keeps the shell from dropping final line breaks.
        slot = f'_nyx_pay=$(cat "${PATH_VARIABLE}" && echo .); _nyx_pay=${{_nyx_pay%.}}; '
        script, payload = self.written.script, run.inputs.payload
        if script.has_slot and payload and b"\0" in payload.data:
            raise SpawnError("a shell cannot hold the NUL of this value in @PAYLOAD")
        return Command(("sh", "-ec", slot * script.has_slot + script.invoke))


class _Inside:
    """A pass as a step sees it in a service, which has the chain's variables and fixtures already."""

    def __init__(self, context: StepContext, service: str) -> None:
        self._context = context
        self.backend = context.environment.services[service].interior()
        sandbox = replace(context.target.sandbox, cwd=".")
        self.target = replace(context.target, env=NO_ENTRIES, files=NO_ENTRIES, sandbox=sandbox)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def sandbox_options(
        self,
        layout: Layout,
        command: Command,
        *,
        workspace: Path,
        env: Mapping[str, str],
        fixtures: Mapping[str, bytes],
        **_: object,
    ) -> RunOptions:
        return RunOptions(
            argv=command.argv,
            workspace=workspace,
            env=env,
            # An earlier step may have left its notes there.
            files={**fixtures, **command.files, notes_path(layout): b""},
            max_output_bytes=self.target.sandbox.max_output,
        )


def inside(context: StepContext, service: str) -> StepContext:
    return cast("StepContext", _Inside(context, service))


def read(step: Field, scope: StepScope, process: Process) -> InService:
    step["in"].pin(service := scope.read_service(step["in"]))
    if "repo" in step:
        step["repo"].report(f"this step runs in `{service}`, so `repo` would do nothing", "remove it")
    if service not in scope.local_services:
        _check_for_a_container(step["run"], process)
        if isinstance(process, ScriptProcess):
            process = _BareScript(written=process)
    return InService(service=service, process=process)


def _check_for_a_container(run: Field, process: Process) -> None:
    if PREVIOUS_OUTPUT_PATH in run.as_typed():
        run.report(f"a container has no ${PREVIOUS_OUTPUT_PATH}", "hand the output over in `env`")
    uses = run.as_typed().count(PATH_VARIABLE) + (
        isinstance(process, ScriptProcess) and process.script.has_slot
    )
    if uses > 1:
        message = f"in a container ${PATH_VARIABLE} is the standard input, which can be read only once"
        run.report(message, "use @PAYLOAD alone, or copy the file first")
