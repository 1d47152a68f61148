"""`nyx-orch env`: a chain's compose environment on its own, for someone who is writing the chain."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import click

from nyx_orch.backends.errors import BackendUnavailable, SandboxError
from nyx_orch.env_builder.compose.engine import containers
from nyx_orch.env_builder.compose.plan.stack_plan import StackPlan
from nyx_orch.env_builder.compose.run import kept_environments
from nyx_orch.env_builder.contract import EnvironmentFailed
from nyx_orch.orchestrator.api import environments
from nyx_orch.orchestrator.cli.interrupts import Interrupts
from nyx_orch.orchestrator.cli.options.common import (
    name_option,
    permission_options,
    spec_argument,
    var_option,
)
from nyx_orch.orchestrator.cli.output import tell
from nyx_orch.orchestrator.cli.session import load_one
from nyx_orch.orchestrator.errors import Refused
from nyx_orch.orchestrator.permissions import Permissions
from nyx_orch.orchestrator.redaction import REDACTOR
from nyx_orch.orchestrator.report.printable import printable
from nyx_orch.orchestrator.spec.problems import SpecError, suggest


class _Failed(click.ClickException):
    exit_code = 3


@click.group()
def command() -> None:
    """Render, start and inspect the compose environment of a chain."""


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
@permission_options
def up(*, spec: str, name: str | None, variables: dict[str, object], permissions: Permissions) -> None:
    """Start the chain's compose services, and leave them running on ports of 127.0.0.1.

    It replaces the chain's earlier environment, so it also serves as a reset.
    """
    with Interrupts() as interrupts:
        case = load_one(spec, name, permissions, variables)
        plan = environments.stack_plan(case, permissions)
        _warn(plan)
        if local := [service.name for service in case.current.environment.services]:
            tell(f"warning: only `apply` starts {', '.join(local)}: a sandbox ends with its command")
        interrupts.stop_unwinding()
        with _reported():
            if description := environments.start(case, plan, permissions, tell, interrupts.cancel):
                click.echo(description)


@command.command()
@click.argument("which", required=False)
def status(which: str | None) -> None:
    """List the kept environments. WHICH is a spec, a chain's name or an environment's id."""
    with _reported():
        engine = environments.running_engine()
        chosen = environments.matching(kept_environments.find(engine), which)
        click.echo("\n\n".join(environments.describe(engine, each) for each in chosen) or _none_kept(which))


@command.command()
@click.argument("words", nargs=-1, metavar="[WHICH] [SERVICE]...")
@click.option("--tail", type=click.IntRange(1), default=200, show_default=True, help="Lines of each service.")
def logs(words: tuple[str, ...], tail: int) -> None:
    """Show the logs of a kept environment's services, or of some of them."""
    with _reported():
        engine = environments.running_engine()
        found = kept_environments.find(engine)
        names_one = words and (environments.matching(found, words[0]) or os.path.exists(words[0]))
        which, services = (words[0], words[1:]) if names_one else (None, words)
        if not (chosen := environments.matching(found, which)):
            raise Refused(_none_kept(which))
        environment = _only(chosen, "name one")
        if unknown := next((name for name in services if name not in environment.ports), None):
            raise Refused(f"there is no service {unknown}; {suggest(unknown, environment.ports)}")
        REDACTOR.add(environment.secrets, whole_words=True)
        seen = containers.look(engine, environment.project)
        width = max(map(len, services or environment.ports))
        for name in services or environment.ports:
            for container in seen.get(name, ()):
                text = REDACTOR.text("\n".join(containers.last_lines(engine, container.id, tail)))
                for line in text.splitlines():
                    click.echo(printable(f"{name:<{width}} | {line}"))


@command.command()
@click.argument("which", required=False)
@click.option("--all", "everything", is_flag=True, help="Every environment that you have kept.")
def down(which: str | None, everything: bool) -> None:
    """Remove a kept environment, with its volumes. WHICH is a spec, a chain's name or an id."""
    with Interrupts() as interrupts, _reported():
        engine = environments.running_engine()
        chosen = environments.matching(kept_environments.find(engine), which)
        if not chosen:
            click.echo(_none_kept(which))
        elif not which and not everything:
            _only(chosen, "name one, or pass --all")
        interrupts.stop_unwinding()
        for each in chosen:
            kept_environments.remove(engine, each)
            click.echo(printable(f"removed {each.project} ({each.chain})"))


def _warn(plan: StackPlan) -> None:
    for note in plan.notes:
        tell(f"warning: {note}")


def _only(chosen: Sequence[kept_environments.Kept], hint: str) -> kept_environments.Kept:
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
    except (EnvironmentFailed, SandboxError, SpecError) as error:
        hint = f"; {error.hint}" if isinstance(error, BackendUnavailable) else ""
        raise _Failed(printable(REDACTOR.text(f"{error}{hint}"))) from None
