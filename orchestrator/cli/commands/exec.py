"""`nyx-orch exec`: run a command inside the sandbox that a spec would get."""

import os
import sys
from contextlib import nullcontext, suppress
from typing import NoReturn, TextIO

import click

from nyx_orch.backends.contract import Exited, Logs, Outcome, Signaled
from nyx_orch.backends.errors import SpawnError
from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.api.sandbox import plain_case
from nyx_orch.orchestrator.cli.options.common import (
    backend_options,
    name_option,
    permission_options,
    var_option,
)
from nyx_orch.orchestrator.cli.output import tell
from nyx_orch.orchestrator.cli.session import load_one, open_session
from nyx_orch.orchestrator.errors import Refused
from nyx_orch.orchestrator.execute.exec_command import ExecCommand, NotReached, chosen_step
from nyx_orch.orchestrator.execute.passes.run import NOT_RUN, fault_of
from nyx_orch.orchestrator.execute.passes.trial import open_baseline
from nyx_orch.orchestrator.git import HistoryError
from nyx_orch.orchestrator.options import BackendOptions
from nyx_orch.orchestrator.permissions import Permissions
from nyx_orch.orchestrator.redaction import REDACTOR
from nyx_orch.orchestrator.report.printable import visible, without_commands
from nyx_orch.orchestrator.report.terminal.streams import Stream
from nyx_orch.orchestrator.results import Role
from nyx_orch.orchestrator.spec.problems import suggest
from nyx_orch.orchestrator.spec.units import parse_duration, show_duration

# As `timeout`, `env` and `docker run` have them.
_TIMED_OUT, _NO_SANDBOX, _NO_PROGRAM, _BROKEN_PIPE = 124, 125, 127, 141
# Set by the CI runners that obey commands in a job's output.
_RUNNERS = ("GITHUB_ACTIONS", "TF_BUILD", "TEAMCITY_VERSION")


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("argv", nargs=-1, required=True, metavar="-- COMMAND...")
@click.option("--spec", type=click.Path(readable=False), metavar="FILE", help="The spec whose sandbox it is.")
@name_option
@click.option("--step", "step_id", metavar="ID", help="The step of a chain. Those before it run first.")
@click.option("--in", "service", metavar="SERVICE", help="Run in this service's view or container.")
@click.option("--control", is_flag=True, help="Take the control pass, not the first trigger.")
@click.option("--baseline", is_flag=True, help="Take the spec's baseline, not today's code.")
@click.option("--no-build", is_flag=True, help="Skip the spec's `build`.")
@click.option("--timeout", type=parse_duration, metavar="TIME", help="In place of the step's own.")
@var_option
@backend_options
@permission_options
def command(
    *,
    argv: tuple[str, ...],
    spec: str | None,
    name: str | None,
    step_id: str | None,
    service: str | None,
    control: bool,
    baseline: bool,
    no_build: bool,
    timeout: float | None,
    variables: dict[str, object],
    backend_flags: BackendOptions,
    permissions: Permissions,
) -> None:
    """Run COMMAND with the view, fixtures, variables and services of a spec, or on a view of this folder.

    Like a step, it has an empty stdin and no terminal, so give a shell its script: -- sh -c 'ls; env'.
    Exits as COMMAND does; 124 if it timed out, 125 if the sandbox or a compose service failed, 127 if it
    could not be started.
    """
    if spec is None and (step_id or service or control or baseline):
        raise click.UsageError("--step, --in, --control and --baseline need --spec")
    if timeout is not None and not 0 < timeout <= permissions.max_timeout:
        raise click.BadParameter(
            "it must be more than zero, and within --max-timeout", param_hint="--timeout"
        )
    with open_session(permissions, backend_flags) as session:
        here = permissions.current_folder
        case = plain_case(here, permissions) if spec is None else load_one(spec, name, permissions, variables)
        [job] = session.plan([case if baseline else replace(case, baseline=None)])
        if baseline and not case.baseline:
            raise Refused("this spec has no `baseline`")
        target = (job.with_vars if baseline else job.current).target
        if control and not target.has_control:
            raise Refused("no step of this spec has a `control`")
        step = target.steps[0] if service and not step_id else chosen_step(target, step_id)
        known = [*job.current.compose_services, *(s.name for s in target.environment.services)]
        if service and service not in known:
            raise Refused(
                f"no service `{service}` is declared; {suggest(service, known) or 'the spec has none'}"
            )
        session.tell_warnings()
        echo = _Echo()
        try:
            role = Role.CONTROL if control else Role.TRIGGER
            with open_baseline(job) if baseline else nullcontext(job.current) as variant_plan:
                if no_build:
                    variant_plan = replace(variant_plan, target=replace(target, build=None))
                exec_command = ExecCommand(
                    variant_plan, step, role, argv, timeout or step.timeout, service=service
                )
                outcome = exec_command.run(echo.so_far, echo.warn)
        except SpawnError as error:
            echo.fail(str(error), _NO_PROGRAM)
        except (NotReached, HistoryError) as error:
            echo.fail(str(error), _NO_SANDBOX)
        except NOT_RUN as error:
            echo.fail(fault_of(error).message, _NO_SANDBOX)
        echo.so_far(Logs(outcome.stdout, outcome.stderr), is_all=True)
        sys.exit(_exit_code(outcome, exec_command, echo))


def _exit_code(outcome: Outcome, exec_command: ExecCommand, echo: "_Echo") -> int:
    for warning in exec_command.warnings(outcome):
        echo.warn(warning)
    match outcome.status:
        case Exited(code):
            return code
        case Signaled(number):
            return 128 + number
    echo.warn(
        f"the command was stopped after {show_duration(exec_command.timeout)}; --timeout gives it longer"
    )
    return _TIMED_OUT


class _Echo:
    """Passes the command's output on as it comes."""

    def __init__(self) -> None:
        self._shown = {sys.stdout: 0, sys.stderr: 0}

    def so_far(self, logs: Logs, is_all: bool = False) -> None:
        for file, output in ((sys.stdout, logs.stdout), (sys.stderr, logs.stderr)):
            data = output.data
            if REDACTOR:
                # Half a line may hold half a secret.
                whole = data if is_all else data[: data.rfind(b"\n") + 1]
                data = REDACTOR.data(whole, truncated=output.truncated or not is_all)
            if _may_be_a_job_log(file) and not is_all:
                # Half a line may hold half a command.
                data = data[: data.rfind(b"\n") + 1]
            if new := data[self._shown[file] :]:
                self._shown[file] = len(data)
                _write(file, new)

    def warn(self, text: str) -> None:
        tell(f"warning: {text}")

    def fail(self, text: str, code: int) -> NoReturn:
        tell(f"Error: {text}")
        sys.exit(code)


def _may_be_a_job_log(file: TextIO | None) -> bool:
    return file is not None and any(map(os.environ.get, _RUNNERS)) and not os.path.isfile(file.fileno())


def _write(file: TextIO, data: bytes) -> None:
    """Byte for byte, but for what a terminal or a CI runner would obey."""
    stream = Stream(file)
    if _may_be_a_job_log(file):
        data = without_commands(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")
    if stream.is_terminal:
        data = visible(data.decode(errors="backslashreplace")).encode()
    with suppress(OSError):
        stream.write_all([data])
    if stream.error and file is sys.stdout:
        sys.exit(_BROKEN_PIPE)
