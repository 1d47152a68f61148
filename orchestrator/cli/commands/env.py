"""`nyx-orch env`: a chain's compose environment on its own, for someone who is writing the chain."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click

from nyx_orch.backends.docker.engine import Engine, find_engine
from nyx_orch.backends.errors import BackendUnavailable, SandboxError
from nyx_orch.env_builder.compose import containers, kept
from nyx_orch.env_builder.compose.images import Images
from nyx_orch.env_builder.compose.plan import StackPlan, plan_stack
from nyx_orch.env_builder.compose.stack import Stack
from nyx_orch.env_builder.contract import EnvironmentFailed, EnvironmentRefused
from nyx_orch.orchestrator.cli.interrupts import Interrupts
from nyx_orch.orchestrator.cli.kept_env import describe, keep
from nyx_orch.orchestrator.cli.options.common import name_option, permission_options, var_option
from nyx_orch.orchestrator.cli.output import tell
from nyx_orch.orchestrator.cli.session import load_one
from nyx_orch.orchestrator.errors import Refused
from nyx_orch.orchestrator.execute.plan.stacks import problems_of
from nyx_orch.orchestrator.execute.resources.compose_stack import request_for
from nyx_orch.orchestrator.execute.resources.environment import new_canary
from nyx_orch.orchestrator.permissions import Permissions
from nyx_orch.orchestrator.redaction import REDACTOR
from nyx_orch.orchestrator.report.printable import printable
from nyx_orch.orchestrator.spec.model import Case
from nyx_orch.orchestrator.spec.problems import InvalidSpecs, SpecError, suggest
from nyx_orch.orchestrator.spec.templates.rendering import Names

_spec_argument = click.argument("spec", type=click.Path(readable=False, allow_dash=True))


class _Failed(click.ClickException):
    exit_code = 3


@click.group()
def command() -> None:
    """Render, start and inspect the compose environment of a chain."""


@command.command()
@_spec_argument
@name_option
@var_option
@permission_options
def render(*, spec: str, name: str | None, variables: dict[str, str], permissions: Permissions) -> None:
    """Print the merged compose file. It needs Compose, but no running engine."""
    with Interrupts():
        plan = _plan(load_one(spec, name, permissions, variables), permissions)
    _warn(plan)
    click.echo(plan.render(REDACTOR.text), nl=False)


@command.command()
@_spec_argument
@name_option
@var_option
@permission_options
def up(*, spec: str, name: str | None, variables: dict[str, str], permissions: Permissions) -> None:
    """Start the chain's compose services, and leave them running on ports of 127.0.0.1.

    It replaces the chain's earlier environment, so it also serves as a reset.
    """
    with Interrupts() as interrupts, ExitStack() as closing:
        case = load_one(spec, name, permissions, variables)
        plan = _plan(case, permissions)
        _warn(plan)
        if local := [service.name for service in case.current.environment.services]:
            tell(f"warning: only `apply` starts {', '.join(local)}: a sandbox ends with its command")
        names = _lasting_names(plan, case)
        images = Images(tell, interrupts.cancel)
        closing.callback(images.close)
        interrupts.stop_unwinding()
        with _reported(), _refusals(case):
            plan = _plan(case, permissions, names)
            images.check(plan)
            stack = Stack(plan, images, interrupts.cancel)
            closing.callback(stack.down)
            stack.up((), case.current.files.resolve(names), {})
            if description := keep(stack, case):
                click.echo(description)


@command.command()
@click.argument("which", required=False)
def status(which: str | None) -> None:
    """List the kept environments. WHICH is a spec, a chain's name or an environment's id."""
    with _reported():
        engine = _engine()
        chosen = _matching(kept.find(engine), which)
        click.echo("\n\n".join(describe(engine, each) for each in chosen) or _none_kept(which))


@command.command()
@click.argument("words", nargs=-1, metavar="[WHICH] [SERVICE]...")
@click.option("--tail", type=click.IntRange(1), default=200, show_default=True, help="Lines of each service.")
def logs(words: tuple[str, ...], tail: int) -> None:
    """Show the logs of a kept environment's services, or of some of them."""
    with _reported():
        engine = _engine()
        found = kept.find(engine)
        names_one = words and (_matching(found, words[0]) or os.path.exists(words[0]))
        which, services = (words[0], words[1:]) if names_one else (None, words)
        if not (chosen := _matching(found, which)):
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
        engine = _engine()
        chosen = _matching(kept.find(engine), which)
        if not chosen:
            click.echo(_none_kept(which))
        elif not which and not everything:
            _only(chosen, "name one, or pass --all")
        interrupts.stop_unwinding()
        for each in chosen:
            kept.remove(engine, each)
            click.echo(printable(f"removed {each.project} ({each.chain})"))


def _plan(case: Case, permissions: Permissions, names: Names | None = None) -> StackPlan:
    with _refusals(case):
        plan = plan_stack(request_for(case.current, permissions, case.document.source.folder, names))
    if not plan.services:
        raise Refused(f"{case.subject.name} has no `environment.repos` with a compose file")
    return plan


def _lasting_names(plan: StackPlan, case: Case) -> Names:
    """A run's own addresses end with it, so here the services know each other by name."""
    services = {}
    for name in (*case.current.named_services, *(local.name for local in case.current.environment.services)):
        port = plan.services.get(name) or 80
        services[name] = {"url": f"http://{name}:{port}", "host": name, "port": port}
    return {"canary": new_canary(), "callback_url": "http://callback.invalid/", "services": services}


def _warn(plan: StackPlan) -> None:
    for note in plan.notes:
        tell(f"warning: {note}")


def _engine() -> Engine:
    engine = find_engine()
    engine.require_server()
    return engine


def _matching(found: Sequence[kept.Kept], which: str | None) -> list[kept.Kept]:
    def matches(each: kept.Kept, which: str) -> bool:
        within = each.spec and os.path.exists(which) and Path(each.spec).is_relative_to(Path(which).resolve())
        return bool(within) or which in (each.project, each.chain) or each.spec == os.path.realpath(which)

    return [each for each in found if which is None or matches(each, which)]


def _only(chosen: Sequence[kept.Kept], hint: str) -> kept.Kept:
    if len(chosen) > 1:
        listed = ", ".join(f"{each.project} ({each.chain})" for each in chosen)
        raise Refused(f"several environments are kept; {hint}: {listed}")
    return chosen[0]


def _none_kept(which: str | None) -> str:
    return printable(f"no environment is kept for {which}" if which else "no environment is kept")


@contextmanager
def _refusals(case: Case) -> Iterator[None]:
    try:
        yield
    except EnvironmentRefused as refusal:
        raise InvalidSpecs(problems_of(case, refusal)) from None


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except (EnvironmentFailed, SandboxError, SpecError) as error:
        hint = f"; {error.hint}" if isinstance(error, BackendUnavailable) else ""
        raise _Failed(printable(REDACTOR.text(f"{error}{hint}"))) from None
