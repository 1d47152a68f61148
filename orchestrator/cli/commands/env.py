"""`nyx-orch env`: a chain's environment on its own, for someone who is writing the chain."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import click

from nyx_orch.backends.contract import MIB
from nyx_orch.backends.errors import BackendUnavailable, SandboxError
from nyx_orch.backends.values import replace
from nyx_orch.env_builder.compose.plan.stack_plan import StackPlan
from nyx_orch.env_builder.contract import EnvironmentFailed, EnvironmentRefused
from nyx_orch.orchestrator.api import environments, held_environments
from nyx_orch.orchestrator.cli.interrupts import Interrupts
from nyx_orch.orchestrator.cli.options.common import (
    backend_options,
    name_option,
    permission_options,
    spec_argument,
    var_option,
)
from nyx_orch.orchestrator.cli.output import tell
from nyx_orch.orchestrator.cli.session import load_one, open_session
from nyx_orch.orchestrator.errors import Refused
from nyx_orch.orchestrator.options import BackendOptions
from nyx_orch.orchestrator.packages.interpreter import InstallFailed
from nyx_orch.orchestrator.permissions import Permissions
from nyx_orch.orchestrator.redaction import REDACTOR
from nyx_orch.orchestrator.report.printable import printable
from nyx_orch.orchestrator.spec.problems import SpecError

_HOLD = "--hold"


class _Failed(click.ClickException):
    exit_code = 3


@click.group()
def command() -> None:
    """Render, start and inspect the environment of a chain."""


@command.command()
@spec_argument
@name_option
@var_option
@permission_options
def render(*, spec: str, name: str | None, variables: dict[str, object], permissions: Permissions) -> None:
    """Print the merged compose file. It needs Compose, but no running engine."""
    with Interrupts():
        plan = environments.stack_plan(load_one(spec, name, permissions, variables), permissions)
    _warn(plan)
    click.echo(plan.render(REDACTOR.text), nl=False)


@command.command()
@spec_argument
@name_option
@var_option
@backend_options
@permission_options
@click.option(_HOLD, "holds", is_flag=True, hidden=True)
def up(
    *,
    spec: str,
    name: str | None,
    variables: dict[str, object],
    backend_flags: BackendOptions,
    permissions: Permissions,
    holds: bool,
) -> None:
    """Start the chain's services, and leave them running on ports of 127.0.0.1.

    It replaces the chain's earlier environment, so it also serves as a reset.
    """
    if holds:
        with open_session(permissions, backend_flags) as session, _reported():
            [job] = session.plan([replace(load_one(spec, name, permissions, variables), baseline=None)])
            session.tell_warnings()
            held_environments.hold(job, environments.spec_file(job.case))
        return
    with Interrupts() as interrupts:
        case = load_one(spec, name, permissions, variables)
        if case.current.environment.services:
            with _reported():
                click.echo(environments.replacing_older(_start_holder(case.document.source.text)))
            return
        plan = environments.stack_plan(case, permissions)
        _warn(plan)
        interrupts.stop_unwinding()
        with _reported():
            if description := environments.start(case, plan, permissions, tell, interrupts.cancel):
                click.echo(description)


def _start_holder(spec_text: str) -> held_environments.Held:
    """Run this command again, to stay. Its words are passed on until the services are up."""
    words = sys.argv[1:]
    words.insert(words.index("up") + 1, _HOLD)
    argv = [sys.executable, "-P", "-c", "from nyx_orch.orchestrator.cli.main import main; main()", *words]
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as said, ExitStack() as unless_up:
        # If the spec came on standard input, that has been read to its end.
        os.pwrite(given.fileno(), spec_text.encode(), 0)
        holder = subprocess.Popen(argv, stdin=given, stdout=said, stderr=said, start_new_session=True)
        unless_up.callback(holder.wait)
        unless_up.callback(holder.terminate)
        shown = 0
        while True:
            code = holder.poll()
            held = next((each for each in held_environments.find() if each.pid == holder.pid), None)
            shown += len(new := os.pread(said.fileno(), MIB, shown))
            click.echo(new, err=True, nl=False)
            if held:
                unless_up.pop_all()
                return held
            if code is not None:
                raise click.exceptions.Exit(code if code > 0 else _Failed.exit_code)
            time.sleep(0.03)


@command.command()
@click.argument("which", required=False)
def status(which: str | None) -> None:
    """List the kept environments. WHICH is a spec, a chain's name or an environment's id."""
    with _reported():
        chosen = environments.matching(environments.find(), which)
        click.echo("\n\n".join(map(environments.describe, chosen)) or _none_kept(which))


@command.command()
@click.argument("words", nargs=-1, metavar="[WHICH] [SERVICE]...")
@click.option("--tail", type=click.IntRange(1), default=200, show_default=True, help="Lines of each service.")
def logs(words: tuple[str, ...], tail: int) -> None:
    """Show the logs of a kept environment's services, or of some of them."""
    with _reported():
        found = environments.find()
        names_one = words and (environments.matching(found, words[0]) or os.path.exists(words[0]))
        which, services = (words[0], words[1:]) if names_one else (None, words)
        if not (chosen := environments.matching(found, which)):
            raise Refused(_none_kept(which))
        by_service = environments.logs(_only(chosen, "name one"), services, tail)
        width = max(map(len, by_service))
        for name, lines in by_service.items():
            for line in lines:
                click.echo(printable(f"{name:<{width}} | {line}"))


@command.command()
@click.argument("which", required=False)
@click.option("--all", "everything", is_flag=True, help="Every environment that you have kept.")
def down(which: str | None, everything: bool) -> None:
    """Remove a kept environment, with its volumes. WHICH is a spec, a chain's name or an id."""
    with Interrupts() as interrupts, _reported():
        chosen = environments.matching(environments.find(), which)
        if not chosen:
            click.echo(_none_kept(which))
        elif not which and not everything:
            _only(chosen, "name one, or pass --all")
        interrupts.stop_unwinding()
        for each in chosen:
            environments.remove(each)
            click.echo(printable(f"removed {each.project} ({each.chain})"))


def _warn(plan: StackPlan) -> None:
    for note in plan.notes:
        tell(f"warning: {note}")


def _only(chosen: Sequence[environments.Lasting], hint: str) -> environments.Lasting:
    if len(chosen) > 1:
        listed = ", ".join(f"{each.project} ({each.chain})" for each in chosen)
        raise Refused(f"several environments are kept; {hint}: {listed}")
    return chosen[0]


def _none_kept(which: str | None) -> str:
    return printable(f"no environment is kept for {which}" if which else "no environment is kept")


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except (EnvironmentFailed, EnvironmentRefused, InstallFailed, SandboxError, SpecError) as error:
        hint = f"; {error.hint}" if isinstance(error, BackendUnavailable) else ""
        raise _Failed(printable(REDACTOR.text(f"{error}{hint}"))) from None
