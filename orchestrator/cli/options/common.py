"""Options that several commands share. Each also has a `NYX_ORCH_*` variable.

A group of options hands its command one keyword argument, with their values checked and gathered.
"""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from nyx_orch.backends.selection import BACKENDS
from nyx_orch.orchestrator.errors import BadOption, Refused
from nyx_orch.orchestrator.options import BackendOptions, grant
from nyx_orch.orchestrator.permissions import MAX_MEMORY, MAX_TIMEOUT, Permissions
from nyx_orch.orchestrator.spec.selection import SEVERITIES, Selection
from nyx_orch.orchestrator.spec.units import parse_duration, parse_size, show_duration, show_size

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]


def option(flag: str, *others: str, **settings: Any) -> Decorator:
    return click.option(flag, *others, envvar=f"NYX_ORCH_{flag[2:].upper().replace('-', '_')}", **settings)


def gathered(keyword: str, gather: Command, *options: Decorator) -> Decorator:
    """Hand the values of these options to `gather`, and what it returns to the command, as `keyword`."""

    def with_options(command: Command) -> Command:
        return functools.reduce(lambda decorated, each: each(decorated), reversed(options), command)

    names = [str(each.name) for each in click.command()(with_options(lambda: None)).params]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_gathered(**given: Any) -> Any:
            try:
                given[keyword] = gather(**{name: given.pop(name) for name in names})
            except BadOption as error:
                raise click.BadParameter(str(error), param_hint=error.flag) from None
            return command(**given)

        return with_options(with_gathered)

    return decorate


def positive(parse: Callable[[str], float]) -> Callable[[str], float]:
    def convert(text: str) -> float:
        if (amount := parse(text)) <= 0:
            raise ValueError("it must be more than zero")
        return amount

    return convert


def _passed_variable(text: str) -> tuple[str, str]:
    name, has_value, value = text.partition("=")
    if not has_value and name not in os.environ:
        # What is no name may be the secret itself, as after `--env $TOKEN`.
        is_name = name.isidentifier() and name.isascii()
        raise BadOption(
            "--env", f"{name} is not set in your environment" if is_name else "give the name of a variable"
        )
    return name, value if has_value else os.environ[name]


def _permissions(env: tuple[str, ...], **flags: Any) -> Permissions:
    try:
        return grant(env=dict(map(_passed_variable, env)), **flags)
    except OSError as error:
        raise click.UsageError("the current folder no longer exists") from error


_HOST_PATH = click.Path(exists=True, readable=False, resolve_path=True, path_type=Path)

permission_options = gathered(
    "permissions",
    _permissions,
    option("--allow-path", multiple=True, type=_HOST_PATH, metavar="DIR", help="Let specs read this folder."),
    option("--allow-write", multiple=True, type=_HOST_PATH, metavar="DIR", help="Let specs write here."),
    option(
        "--allow-loopback",
        multiple=True,
        type=click.IntRange(1, 65535),
        metavar="PORT",
        help="Let specs reach this port of the host's loopback.",
    ),
    option(
        "--allow-install", is_flag=True, help="Let set-up use the network: packages, image pulls and builds."
    ),
    option("--allow-host-access", is_flag=True, help="Permit compose features that reach the host."),
    option(
        "--allow-open-network",
        is_flag=True,
        help="Permit sockets where this host cannot hold them to the run's own ports.",
    ),
    option(
        "--env",
        multiple=True,
        metavar="NAME",
        help="Pass this variable to every sandbox. Its value is redacted.",
    ),
    option(
        "--max-timeout",
        type=positive(parse_duration),
        default=show_duration(MAX_TIMEOUT),
        show_default=True,
        metavar="TIME",
        help="The longest that a spec may ask to wait.",
    ),
    option(
        "--max-memory",
        type=positive(parse_size),
        default=show_size(MAX_MEMORY),
        show_default=True,
        metavar="SIZE",
        help="The most memory that a spec may ask for.",
    ),
)


def _variables(var: tuple[str, ...]) -> dict[str, object]:
    if not var:
        return {}
    from nyx_orch.orchestrator.spec.parse.yaml_parser import typed

    if wrong := next((text for text in var if "=" not in text[1:]), None):
        raise click.BadParameter(f"write {wrong!r} as NAME=VALUE", param_hint="--var")
    return {name: typed(value) for name, _, value in (text.partition("=") for text in var)}


var_option = gathered(
    "variables",
    _variables,
    option("--var", multiple=True, metavar="NAME=VALUE", help="Override one of `vars`."),
)

paths_argument = click.argument(
    "paths", nargs=-1, required=True, type=click.Path(readable=False, allow_dash=True)
)
spec_argument = click.argument("spec", type=click.Path(readable=False, allow_dash=True))
against_option = option("--against", metavar="REV", help="Take this git revision as every spec's baseline.")
name_option = option("--name", metavar="NAME", help="The spec to take, or the combination of its matrix.")

selection_options = gathered(
    "selection",
    lambda tag, name, severity: Selection(tag, name, min(severity, key=SEVERITIES.index, default=None)),
    option("--tag", multiple=True, metavar="TAG", help="Only specs with this tag."),
    option("--name", multiple=True, metavar="NAME", help="Only specs of this name, which may hold * and ?."),
    option(
        "--severity",
        multiple=True,
        type=click.Choice(SEVERITIES),
        help="Only findings of this severity or worse.",
    ),
)


backend_options = gathered(
    "backend_flags",
    BackendOptions,
    option(
        "--backend",
        type=click.Choice(["auto", *BACKENDS]),
        metavar="NAME",
        help=f"One of auto, {', '.join(BACKENDS)}.",
    ),
    option("--image", metavar="IMAGE", help="Run specs in this image, on the docker backend."),
    option(
        "--min-isolation",
        type=click.Choice(["none", "os", "container", "vm"]),
        help="Refuse any weaker backend. The default is os; none lets specs run where no sandbox works.",
    ),
)


def from_environment() -> tuple[Permissions, BackendOptions]:
    """What the `NYX_ORCH_*` variables choose, for a caller with no command line. Raises `Refused`."""

    @click.command()
    @permission_options
    @backend_options
    def chosen(permissions: Permissions, backend_flags: BackendOptions) -> tuple[Permissions, BackendOptions]:
        return permissions, backend_flags

    try:
        found: tuple[Permissions, BackendOptions] = chosen.invoke(chosen.make_context("nyx-orch", []))
    except click.ClickException as error:
        raise Refused(error.format_message()) from None
    return found
