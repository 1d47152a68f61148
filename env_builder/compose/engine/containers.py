"""What the engine says of a stack's containers: their state, their logs and their files."""

import io
import json
import os
import posixpath
import selectors
import subprocess
import tarfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import PurePosixPath

from nyx_orch.backends.contract import MIB, CapturedFile, Output
from nyx_orch.backends.docker.engine import (
    DEFAULT_DEADLINE,
    Engine,
    EngineError,
    EngineTimeout,
    kill_client,
    last_words,
)
from nyx_orch.backends.streams import Capped
from nyx_orch.env_builder.compose.model import Json, clipped

MAX_LOG_BYTES = 16 * MIB
MAX_FILE_BYTES = MIB

_SERVICE = "com.docker.compose.service"
_TAR_HEADERS = 64 * 1024
_MOST_LINKS = 40


@dataclass(frozen=True, kw_only=True)
class Container:
    id: str
    name: str
    # created, running, restarting, exited, and so on.
    status: str
    # Of its first process, on the engine's host.
    pid: int
    exit_code: int
    out_of_memory: bool
    # Why the engine could not start it.
    error: str
    restarts: int
    # Seconds since 1970, by the engine's clock.
    started: float
    # starting, healthy or unhealthy. None with no healthcheck.
    health: str | None
    health_output: str
    addresses: Mapping[str, str]
    # Where it has a tmpfs.
    in_memory: tuple[str, ...]

    def has_in_memory(self, path: PurePosixPath) -> bool:
        return any(map(path.is_relative_to, self.in_memory))

    @property
    def running(self) -> bool:
        return self.status == "running"

    @property
    def finished(self) -> bool:
        return self.status == "exited" and self.exit_code == 0

    @property
    def life(self) -> tuple[str, float]:
        """Changes with each restart."""
        return self.id, self.started

    @property
    def ending(self) -> str:
        if self.out_of_memory:
            return "ran out of memory"
        return f"could not be started: {self.error}" if self.error else f"exited with code {self.exit_code}"


def look(engine: Engine, project: str, ids: Sequence[str] = ()) -> dict[str, list[Container]]:
    """The containers of each service. Knowing their ids saves a call."""
    doing = "looking at the containers"
    if not ids:
        listing = ["ps", "--all", "--quiet", f"--filter=label=com.docker.compose.project={project}"]
        if not (ids := engine.ask(doing, *listing).split()):
            return {}
    try:
        found = json.loads(engine.ask(doing, "container", "inspect", *ids))
    except EngineError as error:
        if "no such container" not in error.stderr.lower():
            raise
        return look(engine, project)
    services: dict[str, list[Container]] = {}
    for entry in sorted(found, key=lambda entry: (len(entry["Name"]), entry["Name"])):
        services.setdefault(entry["Config"]["Labels"].get(_SERVICE, ""), []).append(_container(entry))
    return services


def read_log(engine: Engine, container: str) -> tuple[Output, Output]:
    """Its stdout and its stderr, from their start."""
    stdout, stderr, code = _call(engine, "reading a log", ["logs", container], MAX_LOG_BYTES)
    if code:
        raise EngineError(f"reading a log failed: {last_words(stderr.data.decode(errors='replace'), 1)}")
    return stdout, stderr


def last_lines(engine: Engine, container: str, count: int) -> list[str]:
    """Both streams, in the order in which they were written. Empty if they cannot be read."""
    with suppress(EngineError):
        arguments = ["logs", "--timestamps", f"--tail={count}", container]
        stdout, stderr, code = _call(engine, "reading a log", arguments, MAX_LOG_BYTES)
        lines = [line.partition(b" ") for line in (stdout.data + b"\n" + stderr.data).split(b"\n") if line]
        ordered = [] if code else sorted(lines, key=lambda line: line[0])
        return [text.decode(errors="replace").rstrip() for _, _, text in ordered]
    return []


def read_file(engine: Engine, container: str, path: str) -> CapturedFile | None:
    """Needs no tool in the image, and works after the container has ended."""
    doing = f"reading {path}"
    arguments, limit = ["cp", f"{container}:{path}", "-"], MAX_FILE_BYTES + _TAR_HEADERS
    stdout, stderr, code = _call(engine, doing, arguments, limit, stop_at_limit=True)
    if code:
        said = stderr.data.decode(errors="replace")
        if "too many links" in said.lower():
            return CapturedFile.unreadable("its path has too many links")
        absent = ("no such container:path", "could not find the file", "not a directory")
        if any(words in said.lower() for words in absent):
            return None
        raise EngineError(f"{doing} failed: {last_words(said, 1)}")
    try:
        with tarfile.open(fileobj=io.BytesIO(stdout.data), mode="r|") as archive:
            entry = archive.next()
    except tarfile.TarError as error:
        raise EngineError(f"{doing} failed: {error}") from None
    if entry is None or not entry.isreg():
        return None
    data = stdout.data[entry.offset_data :][: min(entry.size, MAX_FILE_BYTES)]
    return CapturedFile(Output(data, len(data) < entry.size), int(entry.mtime * 10**9))


def real_folder(engine: Engine, container: Container, folder: PurePosixPath) -> PurePosixPath:
    """With its links resolved, as far as they lie outside a tmpfs. `/var/run` is often one to `/run`."""
    real, rest, links = PurePosixPath("/"), list(folder.parts[1:]), 0
    while rest and links < _MOST_LINKS and not container.has_in_memory(real):
        step = PurePosixPath(posixpath.normpath(real / rest.pop(0)))
        if target := _link_target(engine, container.id, step):
            real, rest, links = PurePosixPath("/"), [*(real / target).parts[1:], *rest], links + 1
        else:
            real = step
    return real.joinpath(*rest)


def _link_target(engine: Engine, container: str, path: PurePosixPath) -> str | None:
    arguments = ["cp", f"{container}:{path}", "-"]
    stdout, _, _ = _call(engine, f"reading {path}", arguments, _TAR_HEADERS, stop_at_limit=True)
    with suppress(tarfile.TarError), tarfile.open(fileobj=io.BytesIO(stdout.data), mode="r|") as archive:
        entry = archive.next()
        return entry.linkname if entry and entry.issym() else None
    return None


def _container(entry: Json) -> Container:
    state, health = entry["State"], entry["State"].get("Health") or {}
    in_memory = [mount["Destination"] for mount in entry.get("Mounts") or () if mount["Type"] == "tmpfs"]
    networks = entry["NetworkSettings"].get("Networks") or {}
    return Container(
        id=entry["Id"],
        name=entry["Name"].lstrip("/"),
        status=state["Status"],
        pid=state["Pid"],
        exit_code=state["ExitCode"],
        out_of_memory=state["OOMKilled"] and not state["Running"],
        error=state["Error"],
        restarts=entry["RestartCount"],
        started=datetime.fromisoformat(state["StartedAt"]).timestamp(),
        health=health.get("Status"),
        health_output=clipped((health.get("Log") or [{}])[-1].get("Output", "").strip()),
        addresses={name: how["IPAddress"] for name, how in networks.items() if how["IPAddress"]},
        in_memory=("/dev", *in_memory, *(entry["HostConfig"].get("Tmpfs") or ())),
    )


def _call(
    engine: Engine, doing: str, arguments: Sequence[str], limit: int, *, stop_at_limit: bool = False
) -> tuple[Output, Output, int | None]:
    """A call's two streams, each cut at the limit, and its exit code. That is None if it was stopped."""
    deadline = time.monotonic() + DEFAULT_DEADLINE
    client = engine.spawn(arguments, subprocess.DEVNULL, subprocess.PIPE, subprocess.PIPE)
    assert client.stdout and client.stderr
    stdout, stderr = Capped(limit), Capped(limit)
    with client, selectors.DefaultSelector() as selector:
        selector.register(client.stdout, selectors.EVENT_READ, stdout)
        selector.register(client.stderr, selectors.EVENT_READ, stderr)
        try:
            while selector.get_map():
                if stop_at_limit and stdout.output.truncated:
                    return stdout.output, stderr.output, None
                if not (ready := selector.select(deadline - time.monotonic())):
                    raise EngineTimeout(f"{doing} took more than {DEFAULT_DEADLINE:g} s")
                for key, _ in ready:
                    if chunk := os.read(key.fd, 1 << 16):
                        key.data.feed(chunk)
                    else:
                        selector.unregister(key.fileobj)
            code = client.wait()
            return stdout.output, stderr.output, code
        finally:
            kill_client(client)
