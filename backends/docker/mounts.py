"""The `--mount` flags of a step's container, and which of the asked paths cannot be granted."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from nyx_orch.backends.contract import RunOptions
from nyx_orch.backends.host.folders import closed_stand_in

_CONTAINERS_OWN = tuple(map(Path, ("/proc", "/sys", "/dev", "/.nyx-orch")))


@dataclass
class Grants:
    # The flag for each place in the container.
    mounts: dict[Path, str] = field(default_factory=dict)
    refusals: list[str] = field(default_factory=list)


def mount_flag(*fields: str) -> str:
    """The value is a line of CSV, so quoted fields can hold commas, colons and quotes."""
    return "--mount=" + ",".join('"' + text.replace('"', '""') + '"' for text in fields)


def bind_flag(source: Path, target: Path | str, writable: bool = False) -> str:
    return mount_flag(
        "type=bind", f"source={source}", f"target={target}", *([] if writable else ["readonly"])
    )


def grant(options: RunOptions, *, podman: bool) -> Grants:
    grants = Grants()
    writable = [Path(os.path.realpath(path)) for path in options.allow_write]
    for option, paths in (("allow_read", options.allow_read), ("allow_write", options.allow_write)):
        for path in paths:
            source, target = Path(os.path.realpath(path)), Path(os.path.abspath(path))
            closed = [each for each in options.withheld if source in each.parents and _holds_data(each)]
            if obstacle := _obstacle(source, target, closed, podman):
                grants.refusals.append(f"{option} {path} was not granted: {obstacle}")
                continue
            # Before Docker 25, "readonly" does not reach the mounts beneath a bind.
            for inner in (source, *_mounts_beneath(source)):
                place = target / inner.relative_to(source)
                grants.mounts[place] = bind_flag(inner, place, any(map(inner.is_relative_to, writable)))
            for inner in closed:
                place = target / inner.relative_to(source)
                grants.mounts[place] = bind_flag(closed_stand_in(inner.is_dir()), place)
    return grants


def _holds_data(path: Path) -> bool:
    return os.path.exists(path) and not path.is_symlink()


def _obstacle(source: Path, target: Path, closed: Sequence[Path], podman: bool) -> str | None:
    if not os.path.exists(source):
        return "it does not exist"
    if not (source.is_dir() or source.is_file()):
        return "it is neither a file nor a folder"
    if any(path == Path("/") or any(map(path.is_relative_to, _CONTAINERS_OWN)) for path in (source, target)):
        return "the container has its own"
    if any(socket.is_relative_to(source) for socket in _engine_sockets()):
        return "it holds the Docker engine's socket, which gives the whole host"
    names = list(map(str, (source, target, *closed)))
    if any(not text.isprintable() or text != text.strip() for text in names):
        return "Docker cannot mount a path with such a name"
    # It splits a mount into its options once more, so a name could bring its own `source=`.
    if podman and any(set(text) & set(',"') for text in names):
        return "Podman cannot mount a path with a comma or a quote in its name"
    return None


def _engine_sockets() -> list[Path]:
    usual = (
        "/var/run/docker.sock",
        "/run/containerd/containerd.sock",
        os.environ.get("DOCKER_HOST", "").removeprefix("unix://"),
        f"{os.environ.get('XDG_RUNTIME_DIR', '')}/docker.sock",
        os.path.expanduser("~/.docker/run/docker.sock"),
        os.path.expanduser("~/.docker/desktop/docker.sock"),
    )
    return [Path(os.path.realpath(path)) for path in usual if os.path.exists(path)]


def _mounts_beneath(folder: Path) -> Iterator[Path]:
    with suppress(FileNotFoundError), open("/proc/self/mountinfo", "rb") as table:
        for line in table:
            escaped = line.split()[4]
            point = Path(
                os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), escaped))
            )
            if folder in point.parents and os.path.exists(point):
                yield point
