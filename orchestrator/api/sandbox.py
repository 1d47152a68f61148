"""Run a command of the caller's own in a sandbox, with no spec."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from nyx_orch.backends.contract import Outcome, Output, RunOptions
from nyx_orch.backends.values import replace
from nyx_orch.orchestrator import private_files
from nyx_orch.orchestrator.cancel import stop_if_cancelled
from nyx_orch.orchestrator.errors import Refused
from nyx_orch.orchestrator.execute.job import Job
from nyx_orch.orchestrator.permissions import Permissions
from nyx_orch.orchestrator.redaction import REDACTOR
from nyx_orch.orchestrator.results import BackendUsed, Role
from nyx_orch.orchestrator.spec.case import Case
from nyx_orch.orchestrator.spec.parse.source import Source
from nyx_orch.orchestrator.spec.read.cases import Overrides
from nyx_orch.orchestrator.spec.read.loader import load_sources

_PLAIN_HARNESS = """\
{apiVersion: nyx-orch/v1, kind: Harness, name: exec, harness: {lang: sh, invoke: "echo @PAYLOAD"},
 payload: trigger, control: control, oracle: {output_contains: trigger}}
"""


def plain_case(folder: Path, permissions: Permissions) -> Case:
    """A case that asks for a view of this real path, and nothing else."""
    if not permissions.may_read(folder, permissions.current_folder):
        hint = f"change to a project's folder, or pass --allow-path {folder}"
        raise Refused(f"a sandbox gets no view of {folder} unasked: {hint}")
    return load_sources([Source("exec", folder, _PLAIN_HARNESS)], permissions, Overrides()).cases[0]


class CommandSandbox(Struct, frozen=True):
    """Made by `Session.sandbox`. Each command gets a fresh view of the workspace, and no network."""

    _job: Job

    @property
    def backend(self) -> BackendUsed:
        return self._job.backend_used

    def run(
        self,
        argv: Sequence[str],
        *,
        files: Mapping[str, bytes] | None = None,
        capture: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        stdin: bytes = b"",
        timeout: float | None = None,
    ) -> Outcome:
        """Lay `files` into the view, run the command, and read the paths in `capture`. All is masked.

        Raises `SandboxError` if the command cannot be started, or the sandbox fails.
        """
        from nyx_orch.orchestrator.execute.exec_command import ExecCommand

        plan = self._job.current
        step, cancel = plan.target.steps[0], plan.run_context.cancel
        if isinstance(argv, str) or isinstance(capture, str) or not argv:
            raise Refused("`argv` and `capture` are lists of words, and `argv` starts with a program")
        if timeout is not None and not 0 < timeout <= plan.permissions.max_timeout:
            raise Refused("the timeout must be more than zero, and within `max_timeout`")

        def with_ours(options: RunOptions) -> RunOptions:
            return replace(
                options,
                files={**options.files, **(files or {})},
                stdin=stdin,
                capture_files=tuple(capture),
                env={**options.env, **(env or {})},
            )

        private_files.forget()
        command = ExecCommand(plan, step, Role.TRIGGER, tuple(argv), timeout or step.timeout, with_ours)
        outcome = command.run(lambda _: stop_if_cancelled(cancel))
        return replace(
            outcome,
            stdout=_masked(outcome.stdout),
            stderr=_masked(outcome.stderr),
            denials=tuple(map(REDACTOR.text, outcome.denials)),
            captured={
                path: file and replace(file, content=_masked(file.content))
                for path, file in outcome.captured.items()
            },
        )


def _masked(output: Output) -> Output:
    is_cut = output.truncated or bool(output.unreadable)
    return replace(output, data=REDACTOR.data(output.data, truncated=is_cut))
