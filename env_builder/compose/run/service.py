"""A compose service, as the executor sees it."""

import errno
import posixpath
import socket
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import cast

from nyx_orch.backends.contract import Backend, CapturedFile, Output
from nyx_orch.backends.docker.engine import Engine, on_this_host
from nyx_orch.backends.errors import SandboxError
from nyx_orch.env_builder.compose.engine import containers, helper_containers
from nyx_orch.env_builder.compose.engine.containers import Container
from nyx_orch.env_builder.compose.plan.networks import network_host
from nyx_orch.env_builder.compose.plan.stack_plan import StackPlan
from nyx_orch.env_builder.compose.run.wiring import Wiring
from nyx_orch.env_builder.contract import EnvironmentFailed

# One look serves the questions that are asked of every service in a row.
_FRESH_FOR = 0.02


@dataclass
class LiveStack:
    """What the services of one started stack share."""

    engine: Engine
    plan: StackPlan
    project: str
    wiring: Wiring
    # As last seen.
    containers: Mapping[str, list[Container]] = field(default_factory=dict)
    # Set once Compose has made them all.
    complete: bool = False
    _ids: list[str] = field(default_factory=list)
    _seen_at: float = float("-inf")
    _looking: threading.Lock = field(default_factory=threading.Lock)

    def look(self) -> Mapping[str, list[Container]]:
        with self._looking:
            if time.monotonic() - self._seen_at > _FRESH_FOR or not self._ids:
                complete = self.complete
                self.containers = containers.look(self.engine, self.project, self._ids)
                self._seen_at = time.monotonic()
                if complete:
                    self._ids = [container.id for group in self.containers.values() for container in group]
            return self.containers


class ComposeService:
    """With replicas, requests go to the first, and logs, files and deaths are those of any."""

    def __init__(self, site: LiveStack, name: str, port: int | None, working_folder: str) -> None:
        self.name = name
        self.port = port
        self.pid: int | None = None
        self.member = site.plan.members[name]
        self._site = site
        self._host = network_host(site.plan.document["services"], name)
        self._working_folder = working_folder
        self._logs: dict[str, tuple[Output, Output]] = {}
        # By container and folder. Each costs several calls, and a probe is read many times.
        self._real_folders: dict[tuple[str, PurePosixPath], PurePosixPath] = {}
        self._reading = threading.Lock()
        self._when_ready: list[Container] = []
        self._listened = False

    def mark_ready(self, *, listening: bool) -> None:
        """Until now it was free to restart, as services do that wait for their database."""
        self._when_ready = self._site.containers[self.name]
        self._listened = listening
        if len(self._when_ready) == 1:
            self.pid = on_this_host(self._when_ready[0].pid, self._when_ready[0].id)

    def dial(self, port: int) -> socket.socket:
        if group := self._site.containers.get(self._host):
            return self._site.wiring.dial(group[0], port)
        raise OSError(errno.ECONNREFUSED, "the container is not running")

    def log(self) -> tuple[Output, ...]:
        with self._reading, self._in_contact():
            return tuple(stream for container in self._containers() for stream in self._log_of(container.id))

    def peek(self, path: str) -> CapturedFile | None:
        site = self._site
        inner = PurePosixPath(posixpath.normpath(posixpath.join(self._working_folder, path)))
        with self._in_contact():
            for container in self._containers():
                if (key := (container.id, inner.parent)) not in self._real_folders:
                    self._real_folders[key] = containers.real_folder(site.engine, container, inner.parent)
                real = self._real_folders[key] / inner.name
                if container.has_in_memory(real) and self._runs(container):
                    helper, limit = site.wiring.tunnels.image, containers.MAX_FILE_BYTES
                    found = helper_containers.read_in_memory(
                        site.engine, helper, container.id, str(real), limit
                    )
                else:
                    found = containers.read_file(site.engine, container.id, str(inner))
                if found:
                    return found
        return None

    def death(self) -> str | None:
        if not self._when_ready:
            return None
        with self._in_contact():
            now = {container.id: container for container in self._site.look().get(self.name, ())}
        deaths = (self._death_of(then, now.get(then.id)) for then in self._when_ready if then.running)
        return next(filter(None, deaths), None)

    def interior(self) -> Backend:
        from nyx_orch.env_builder.compose.run.interior import ContainerInterior

        if not (group := self._containers()):
            raise EnvironmentFailed(f"{self.name} has no container")
        return cast("Backend", ContainerInterior(self._site.engine, self, group[0].id, self._working_folder))

    def _death_of(self, then: Container, now: Container | None) -> str | None:
        if now is None:
            return "was removed from the engine"
        if now.life != then.life or now.status == "restarting":
            return "ended and was restarted"
        if now.running:
            return self._site.wiring.fault(now)
        if now.status == "paused":
            return "was paused"
        # A job that nothing waits for may finish at any time.
        return None if now.finished and not self._listened else now.ending

    def _runs(self, container: Container) -> bool:
        return any(now.id == container.id and now.running for now in self._site.look().get(self.name, ()))

    def _containers(self) -> list[Container]:
        return self._when_ready or self._site.containers.get(self.name, [])

    def _log_of(self, container: str) -> tuple[Output, Output]:
        before = self._logs.get(container, (Output(), Output()))
        now = containers.read_log(self._site.engine, container)
        if not all(new.data.startswith(old.data) for old, new in zip(before, now, strict=True)):
            # The engine has dropped the start of an enormous log.
            stdout, stderr = (
                Output(old.data, True, errors_after_cut=_errors_past(old, new))
                for old, new in zip(before, now, strict=True)
            )
            now = stdout, stderr
        self._logs[container] = now
        return now

    @contextmanager
    def _in_contact(self) -> Iterator[None]:
        try:
            yield
        except SandboxError as error:
            raise EnvironmentFailed(f"{self.member}: {error}") from None


def _errors_past(kept: Output, later: Output) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*kept.errors_after_cut, *later.cut_to(0).errors_after_cut)))
