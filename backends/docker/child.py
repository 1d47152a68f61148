"""One step's container, as the host sees it."""

import errno
import itertools
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from nyx_orch.backends.contract import (
    CapturedFile,
    Exited,
    Killed,
    Limit,
    Logs,
    Outcome,
    RunOptions,
    Signaled,
    Status,
    TimedOut,
)
from nyx_orch.backends.docker.agent.connections import LOOPBACK
from nyx_orch.backends.docker.agent.wire import CONTENT, STDERR, STDOUT, Frame
from nyx_orch.backends.docker.engine import Engine, EngineError
from nyx_orch.backends.docker.link import Link
from nyx_orch.backends.docker.pids import on_this_host
from nyx_orch.backends.errors import SandboxError, SandboxIOError, SpawnError, WorkspaceError
from nyx_orch.backends.streams import Capped

NAME = "docker"

_AGENT = ("connections", "files", "limits", "tree", "step")
_MODULES = ("view.safe_files", "os_errors", *(f"docker.agent.{name}" for name in _AGENT))
# The agent keeps the time. This is how much later the host stops waiting for it.
_GRACE = 20.0


@dataclass
class _Read:
    content: Capped
    answer: dict[str, Any] | None = None


class DockerChild:
    """`on_gone` is called once its container has been removed."""

    def __init__(
        self,
        engine: Engine,
        options: RunOptions,
        *,
        image: str,
        flags: Sequence[str],
        labels: Mapping[str, str],
        refusals: Sequence[str],
        on_gone: Callable[["DockerChild"], None],
    ) -> None:
        self._engine = engine
        self._options = options
        self._refusals = list(refusals)
        self._on_gone = on_gone
        self._stdout, self._stderr = (Capped(options.max_output_bytes) for _ in range(2))
        self._news = threading.Condition()
        # The agent's messages, by event.
        self._heard: dict[str, dict[str, Any]] = {}
        self._reads: dict[int, _Read] = {}
        self._numbers = itertools.count()
        self._killed = False
        self._began = time.monotonic()
        self._give_up_at = float("inf")
        self._link = Link(
            engine,
            image=image,
            flags=flags,
            labels=labels,
            modules=_MODULES,
            reach_ports=(*options.allow_loopback, *options.reach_ports),
            handlers={
                STDOUT: lambda _, chunk: self._stdout.feed(chunk),
                STDERR: lambda _, chunk: self._stderr.feed(chunk),
                CONTENT: self._got_content,
            },
            on_message=self._got_message,
        )

    def start(self, frames: Iterator[Frame], within: float) -> None:
        """Send the view and the order to start. `EngineError` means that the container itself failed."""
        self._link.submit(lambda: self._link.wire.feed(self._until_failure(frames)))
        try:
            self._link.await_start("starting a container", within)
        except EngineError:
            if failed := self._heard.get("failed"):
                kind = WorkspaceError if failed["fault"] == "view" else SpawnError
                raise kind(failed["reason"]) from None
            raise
        self._began = time.monotonic()
        self._give_up_at = self._began + self._options.timeout + _GRACE
        self._refusals += [
            f"the limit on {limit} was not set: the Docker engine has no cgroup for it"
            for limit in self._heard["started"]["unenforced"]
            if getattr(self._options, limit) is not None
        ]

    @cached_property
    def pid(self) -> int | None:
        with suppress(EngineError, ValueError):
            arguments = ["inspect", "--format={{.State.Pid}} {{.Id}}", self._link.name]
            pid, container_id = self._engine.run("looking at a container", arguments).stdout.decode().split()
            return on_this_host(int(pid), container_id)
        return None

    def ended(self, within: float) -> bool:
        deadline = time.monotonic() + within
        with self._news:
            while not self._is_over() and (left := min(deadline, self._give_up_at) - time.monotonic()) > 0:
                self._news.wait(min(left, threading.TIMEOUT_MAX))
            return self._is_over()

    def kill(self) -> None:
        with self._news:
            if not self._is_over():
                self._killed = True
                self._give_up_at = min(self._give_up_at, time.monotonic() + _GRACE)
                self._link.say(do="kill")
                self._news.notify_all()

    def logs(self) -> Logs:
        return Logs(self._stdout.output, self._stderr.output)

    def peek(self, path: str) -> CapturedFile | None:
        return self._read([path])[path]

    def dial(self, port: int) -> socket.socket:
        if port not in self._options.listen_ports:
            raise OSError(errno.ECONNREFUSED, f"port {port} is not one on which the child was to listen")
        return self._link.dial(LOOPBACK, port)

    def reap(self) -> Outcome:
        try:
            self.ended(float("inf"))
            end = self._heard.get("ended")
            if end is None and not self._killed:
                raise self._lost()
            captured = self._captures()
        finally:
            self.discard()
        return Outcome(
            backend=NAME,
            status=Killed() if self._killed or end is None else _status(end),
            stdout=self._stdout.output,
            stderr=self._stderr.output,
            duration=end["duration"] if end else time.monotonic() - self._began,
            refusals=tuple(self._refusals),
            limits_reached=tuple(map(Limit, end["reached"] if end else ())),
            captured=captured,
        )

    def discard(self) -> None:
        """Remove the container, whatever it is doing. Idempotent."""
        self._link.close(force="ended" not in self._heard and time.monotonic() >= self._give_up_at)
        self._on_gone(self)

    def _captures(self) -> dict[str, CapturedFile | None]:
        paths = self._options.capture_files
        if "ended" in self._heard:
            try:
                return self._read(paths)
            except SandboxIOError:
                if not self._killed:
                    raise
        # Closing the backend kills a child, and takes its view with it.
        return dict.fromkeys(paths)

    def _read(self, paths: Sequence[str]) -> dict[str, CapturedFile | None]:
        limit = self._options.max_output_bytes
        numbers = {path: next(self._numbers) for path in paths}
        for path, number in numbers.items():
            self._reads[number] = _Read(Capped(limit))
            # One byte more tells whether there was more.
            self._link.say(do="read", number=number, path=path, limit=limit + 1)
        with self._news:
            waiting = [self._reads[number] for number in numbers.values()]
            self._news.wait_for(
                lambda: "gone" in self._heard or all(read.answer for read in waiting), 3 * _GRACE
            )
        return {path: self._captured(self._reads.pop(number)) for path, number in numbers.items()}

    def _captured(self, read: _Read) -> CapturedFile | None:
        if read.answer is None:
            raise self._lost()
        if why := read.answer.get("unreadable"):
            return CapturedFile.unreadable(why)
        if "modified_ns" not in read.answer:
            return None
        return CapturedFile(read.content.output, read.answer["modified_ns"])

    def _is_over(self) -> bool:
        return "ended" in self._heard or "gone" in self._heard or time.monotonic() >= self._give_up_at

    def _lost(self) -> SandboxIOError:
        self._link.close(force=True)
        cause = self._link.last_words or "it was stopped from outside, hung, or ran out of memory"
        return SandboxIOError(f"lost contact with the step's container: {cause}")

    def _until_failure(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        try:
            yield from frames
        except SandboxError as error:
            self._heard["failed"] = {"fault": "view", "reason": str(error)}
            self._link.leave()

    def _got_content(self, number: int, chunk: bytes) -> None:
        if read := self._reads.get(number):
            read.content.feed(chunk)

    def _got_message(self, message: dict[str, Any]) -> None:
        with self._news:
            if message["event"] != "file":
                self._heard[message["event"]] = message
            elif read := self._reads.get(message["number"]):
                read.answer = message
            self._news.notify_all()


def _status(end: dict[str, Any]) -> Status:
    if end["cut_short"]:
        return TimedOut() if end["cut_short"] == "timed out" else Killed()
    return Exited(end["exit_code"]) if end["exit_code"] >= 0 else Signaled(-end["exit_code"])
