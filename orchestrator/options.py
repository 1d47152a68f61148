"""What the operator chooses for a run, checked alike for the command and the API."""

import ipaddress
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Self

from msgspec import Struct

from nyx_orch.backends.contract import Needs, Strength
from nyx_orch.backends.selection import BACKENDS
from nyx_orch.orchestrator.errors import BadOption
from nyx_orch.orchestrator.permissions import MAX_MEMORY, MAX_TIMEOUT, Permissions
from nyx_orch.orchestrator.redaction import REDACTOR, SHORTEST_SECRET

StrPath = str | os.PathLike[str]

_ADDRESS = re.compile(r"(?:(tcp|tls)://)?([\w.-]+|\[[0-9a-fA-F:.]+\]):([0-9]{1,5})/?", re.ASCII)


def grant(
    *,
    allow_path: StrPath | Iterable[StrPath] = (),
    allow_write: StrPath | Iterable[StrPath] = (),
    allow_loopback: Iterable[int] = (),
    allow_install: bool = False,
    allow_host_access: bool = False,
    allow_open_network: bool = False,
    env: Mapping[str, str] | None = None,
    max_timeout: float = MAX_TIMEOUT,
    max_memory: int = MAX_MEMORY,
) -> Permissions:
    """The permissions that the flags of these names give. From now on the values of `env` are masked."""
    for name, value in (env or {}).items():
        _mask(name, value)
    return Permissions(
        current_folder=Path.cwd(),
        paths=tuple(Path(path).resolve() for path in each_path(allow_path)),
        writable=tuple(Path(path).resolve() for path in each_path(allow_write)),
        loopback_ports=tuple(allow_loopback),
        install=allow_install,
        host_access=allow_host_access,
        open_network=allow_open_network,
        env=dict(env or {}),
        max_timeout=max_timeout,
        max_memory=max_memory,
    )


def each_path(paths: StrPath | Iterable[StrPath]) -> list[str]:
    """One path, or several. Taken letter by letter, a path would name `/`."""
    return [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def _mask(name: str, value: str) -> None:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise BadOption("--env", "give the name of a variable")
    lines = [line.strip() for line in value.splitlines()]
    # A line of mere punctuation, as in JSON, gives nothing away.
    if any(0 < len(line) < SHORTEST_SECRET and (len(lines) == 1 or re.search(r"\w", line)) for line in lines):
        what = "the value" if len(lines) == 1 else "a line"
        raise BadOption(
            "--env",
            f"{what} of {name} is too short to mask, under {SHORTEST_SECRET} characters;"
            " pass a value that is no secret with --var, or set it in the spec's `sandbox.env`",
        )
    REDACTOR.add([value])


class BackendOptions(Struct, frozen=True):
    """`--backend`, `--image` and `--min-isolation`."""

    backend: str | None = None
    image: str | None = None
    min_isolation: str | None = None

    def __post_init__(self) -> None:
        if self.backend not in (None, "auto", *BACKENDS):
            raise BadOption("--backend", f"the backend is one of auto, {', '.join(BACKENDS)}")
        if self.min_isolation and self.min_isolation.upper() not in Strength.__members__:
            raise BadOption("--min-isolation", "the least isolation is one of none, os, container, vm")

    @property
    def minimum(self) -> Strength:
        return Strength[(self.min_isolation or ("none" if self.backend == "process" else "os")).upper()]

    def needs(self, permissions: Permissions) -> Needs:
        return Needs(
            image=self.image, allow_install=permissions.install, allow_open_network=permissions.open_network
        )


class Cluster(Struct, frozen=True):
    address: str
    # The authority, the certificate and its key.
    tls_files: tuple[Path | None, ...]
    # How long a case waits for a worker to come, or to come back.
    patience: float

    @classmethod
    def at(cls, address: str, tls_files: tuple[Path | None, ...], patience: float) -> Self:
        found = _ADDRESS.fullmatch(address)
        if not found or not 0 < int(found[3]) < 65536:
            raise BadOption("--cluster", "write tls://HOST:PORT or tcp://HOST:PORT")
        scheme = found[1] or ("tls" if any(tls_files) else "tcp")
        if scheme == "tcp" and any(tls_files):
            raise BadOption("--cluster", "with TLS files, the address must start with tls://")
        place = f"{found[2]}:{found[3]}"
        if scheme == "tcp" and not found[1] and not _is_loopback(found[2]):
            raise BadOption(
                "--cluster",
                f"your code and --env values would go to {place} unencrypted. Pass --tls-ca-file, --tls-cert "
                f"and --tls-key, or, to permit it, write tcp://{place}",
            )
        return cls(f"{scheme}://{place}", tls_files, patience)


def _is_loopback(host: str) -> bool:
    """By its spelling alone: what a name resolves to can change before it is dialled."""
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"
