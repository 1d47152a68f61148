"""What the executor asks of the env-builder, and what a running service offers."""

import re
import socket
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Literal, Protocol

from msgspec import Struct

from nyx_orch.backends.contract import Backend, CapturedFile, Output
from nyx_orch.backends.errors import MissingGrant
from nyx_orch.backends.values import Keyed


class EnvironmentFailed(Exception):
    """A service did not come up, or contact was lost. Names it and the cause, with its last log lines."""

    def __init__(self, message: str, service: str | None = None) -> None:
        super().__init__(message)
        self.service = service


class ComposeProblem(Struct, frozen=True):
    """Something in a repo that is wrong or not permitted. `repo` is None for the env file."""

    repo: str | None
    message: str
    hint: str
    grant: MissingGrant | None = None


class EnvironmentRefused(Exception):
    """Nothing was started. Carries every problem, so that they can be fixed in one go."""

    def __init__(self, problems: list[ComposeProblem]) -> None:
        super().__init__("; ".join(problem.message for problem in problems))
        self.problems = problems


class Ready(Struct, frozen=True):
    """When a service counts as up. With neither `http` nor `log`: when its port accepts."""

    http: str | None = None
    log: str | None = None
    within: float = 30.0
    tls: bool = False
    # With only `log`, whether to wait for its port too. A database logs that it is ready before it
    # listens, and a worker never listens: for one that may be either, the wait is short.
    port: Literal["ignored", "optional", "required"] = "ignored"
    # Its other ports that must accept too.
    further_ports: tuple[int, ...] = ()


def address_of(service: str, port: str) -> str:
    """The name of the address of one of a local service's `ports`."""
    return f"{service}:{port}"


def port_variable(port: str) -> str:
    return f"PORT_{port.upper().replace('-', '_')}"


def url_variable(service: str) -> str:
    """The variable in which steps and services find this service."""
    return f"NYX_SERVICE_{re.sub('[^A-Z0-9]', '_', service.upper())}_URL"


class Service(Protocol):
    """A running service, be it a sandboxed process or a container."""

    @property
    def name(self) -> str: ...

    @property
    def port(self) -> int | None:
        """The port on which it listens, as it sees it. None if it has none that is known."""

    @property
    def pid(self) -> int | None:
        """The host process at the root of its tree, where there is one to measure."""

    def dial(self, port: int) -> socket.socket:
        """Connect to it. Raises `OSError` if nothing accepts there."""

    def log(self) -> tuple[Output, ...]:
        """Each of its streams so far. A stream only ever grows at its end."""

    def peek(self, path: str) -> CapturedFile | None:
        """A regular file, relative to its view or working directory."""

    def death(self) -> str | None:
        """How it ended, if it has and was not meant to."""

    def interior(self) -> Backend:
        """Its children run beside it, in its view or its container."""


class Repo(Keyed, frozen=True, kw_only=True):
    name: str
    # The tree to read: the checkout itself, or a baseline's copy of it.
    path: Path
    # Compose files, relative to `path`. Empty means: detect them.
    files: tuple[str, ...] = ()
    profiles: tuple[str, ...] = ()
    # Start only these, and what they depend on. Empty means all.
    services: tuple[str, ...] = ()
    # Values for the `${VARIABLES}` of its compose files.
    env: Mapping[str, str] = {}
    # These two are keyed by the service's name in its own compose file.
    ports: Mapping[str, int] = {}
    ready: Mapping[str, Ready] = {}


class StackRequest(Struct, frozen=True, kw_only=True):
    repos: tuple[Repo, ...]
    env_file: Path | None = None
    pull: Literal["missing", "always", "never"] = "missing"
    # Patterns for values that look like production credentials and are not.
    allowed_credentials: tuple[str, ...] = ()
    # The services that the spec expects of its repos.
    named_services: tuple[str, ...] = ()
    # Has the secrets among an env file's values masked in all output, and returns them. The second
    # argument says that every value counts as one.
    mask: Callable[[Mapping[str, str], bool], Iterable[str]] = lambda values, every: ()

    # The rest is the operator's word.
    may_read: Callable[[Path], bool]
    # The paths beneath a folder that may not be read, though the folder may.
    withheld: Callable[[Path], Collection[Path]] = lambda folder: ()
    allow_host_access: bool = False
    allow_install: bool = False
    passed_env: Mapping[str, str] = {}
