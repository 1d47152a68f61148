"""Options that several commands share. Each also has a `NYX_ORCH_*` variable.

A group of options hands its command one keyword argument, with their values checked and gathered.
"""

import functools
import inspect
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from nyx_orch.backends.contract import Strength
from nyx_orch.backends.selection import BACKENDS
from nyx_orch.orchestrator.permissions import Permissions
from nyx_orch.orchestrator.redaction import REDACTOR, SHORTEST_SECRET
from nyx_orch.orchestrator.spec.selection import SEVERITIES, Selection
from nyx_orch.orchestrator.spec.units import parse_duration, parse_size, show_duration, show_size

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]


def option(flag: str, *others: str, **settings: Any) -> Decorator:
    return click.option(flag, *others, envvar=f"NYX_ORCH_{flag[2:].upper().replace('-', '_')}", **settings)


def gathered(keyword: str, gather: Command, *options: Decorator) -> Decorator:
    """The options whose names are the parameters of `gather`, as one argument called `keyword`."""
    names = list(inspect.signature(gather).parameters)

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_gathered(*args: Any, **given: Any) -> Any:
            own = {name: given.pop(name) for name in names}
            return command(*args, **given, **{keyword: gather(**own)})

        decorated: Command = with_gathered
        for each in reversed(options):
            decorated = each(decorated)
        return decorated

    return decorate


def positive(parse: Callable[[str], float]) -> Callable[[str], float]:
    def convert(text: str) -> float:
        if (amount := parse(text)) <= 0:
            raise ValueError("it must be more than zero")
        return amount

    return convert


def _passed_variable(text: str) -> tuple[str, str]:
    name, has_value, value = text.partition("=")
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise click.BadParameter("give the name of a variable", param_hint="--env")
    if not has_value and name not in os.environ:
        raise click.BadParameter(f"{name} is not set in your environment", param_hint="--env")
    value = value if has_value else os.environ[name]
    lines = [line.strip() for line in value.splitlines()]
    # A line of mere punctuation, as in JSON, gives nothing away.
    if any(0 < len(line) < SHORTEST_SECRET and (len(lines) == 1 or re.search(r"\w", line)) for line in lines):
        what = "the value" if len(lines) == 1 else "a line"
        raise click.BadParameter(
            f"{what} of {name} is too short to mask, under {SHORTEST_SECRET} characters;"
            " pass a value that is no secret with --var, or set it in the spec's `sandbox.env`",
            param_hint="--env",
        )
    REDACTOR.add([value])
    return name, value


def _permissions(
    allow_path: tuple[Path, ...],
    allow_write: tuple[Path, ...],
    allow_loopback: tuple[int, ...],
    allow_install: bool,
    allow_host_access: bool,
    allow_open_network: bool,
    env: tuple[str, ...],
    max_timeout: float,
    max_memory: int,
) -> Permissions:
    try:
        current_folder = Path.cwd()
    except OSError as error:
        raise click.UsageError("the current folder no longer exists") from error
    return Permissions(
        current_folder=current_folder,
        paths=allow_path,
        writable=allow_write,
        loopback_ports=allow_loopback,
        install=allow_install,
        host_access=allow_host_access,
        open_network=allow_open_network,
        env=dict(map(_passed_variable, env)),
        max_timeout=max_timeout,
        max_memory=max_memory,
    )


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
        default=show_duration(Permissions.max_timeout),
        show_default=True,
        metavar="TIME",
        help="The longest that a spec may ask to wait.",
    ),
    option(
        "--max-memory",
        type=positive(parse_size),
        default=show_size(Permissions.max_memory),
        show_default=True,
        metavar="SIZE",
        help="The most memory that a spec may ask for.",
    ),
)


def _variables(var: tuple[str, ...]) -> dict[str, str]:
    if wrong := next((text for text in var if "=" not in text[1:]), None):
        raise click.BadParameter(f"write {wrong!r} as NAME=VALUE", param_hint="--var")
    return {name: value for name, _, value in (text.partition("=") for text in var)}


var_option = gathered(
    "variables",
    _variables,
    option("--var", multiple=True, metavar="NAME=VALUE", help="Override one of `vars`."),
)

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


@dataclass(frozen=True)
class BackendOptions:
    pinned: str | None
    image: str | None
    minimum: Strength


def _wishes(backend: str | None, image: str | None, min_isolation: str | None) -> BackendOptions:
    least = min_isolation or ("none" if backend == "process" else "os")
    return BackendOptions(backend, image, Strength[least.upper()])


backend_options = gathered(
    "backend_flags",
    _wishes,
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
