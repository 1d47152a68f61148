"""The agent of one step: it runs the child, tells the host how that went, and stays to serve reads."""

from __future__ import annotations

import marshal
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from nyx_orch.backends import os_errors
from nyx_orch.backends.agent.connections import LOOPBACK, Connections
from nyx_orch.backends.agent.limits import CgroupWatch
from nyx_orch.backends.agent.tree import CannotStart, ChildTree
from nyx_orch.backends.agent.wire import CHUNK, ENDING, FILE_TIME, LIMITS, Frame, Kind, Wire
from nyx_orch.backends.view import safe_files
from nyx_orch.backends.view.furnishing import CannotFurnish

TYPE_CHECKING = False
if TYPE_CHECKING:
    from nyx_orch.backends.agent.job import AgentJob

# How long what a child sent just before its end may take to leave.
_LAST_WORDS_DEADLINE = 5.0


class Confinement:
    """What a container and a guest each prepare for the child. `root` is where its `/` is, for the agent."""

    no_such_program = "No such file or directory"

    def __init__(self, root: str, view: str, scratch: str, watch: CgroupWatch, refusals: list[str]) -> None:
        self.watch, self.refusals = watch, refusals
        self._scratch_path = scratch
        # Held from the start, so that the child cannot put a link in their place.
        self.view, self.scratch = safe_files.open_root(root + view), safe_files.open_root(root + scratch)

    def locate(self, path: str) -> tuple[int, str]:
        in_scratch, relative = safe_files.locate(path, self._scratch_path)
        return self.scratch if in_scratch else self.view, relative

    def enter(self) -> None:
        """Called in the child's own process, before it becomes the command."""
        raise NotImplementedError


class _Stream:
    """Sends the start of the child's stdout or stderr, and drains the rest."""

    def __init__(self, wire: Wire, number: int, pipe: int, limit: int) -> None:
        self._wire, self._number, self._pipe = wire, number, pipe
        self._sieve = os_errors.Sieve(limit)
        self._is_open = True
        os.set_blocking(pipe, False)

    def watch(self) -> None:
        may_read = self._is_open and not (self._sieve.room and self._wire.is_backed_up)
        self._wire.loop.watch(self._pipe, self.read if may_read else None)

    def read(self) -> bool:
        try:
            data = os.read(self._pipe, CHUNK - os_errors.MOST_AFTER_CUT)
        except BlockingIOError:
            return False
        self._is_open = bool(data)
        if kept := self._sieve.feed(data):
            self._wire.send(Kind.OUTPUT, self._number, kept)
        return self._is_open

    def finish(self) -> None:
        while self.read():
            pass
        self._wire.loop.watch(self._pipe)


class _Step:
    def __init__(self, wire: Wire, job: AgentJob, confinement: Confinement) -> None:
        self._wire, self._job, self._confinement = wire, job, confinement
        self._connections = Connections(wire, 2, may_dial=lambda address, _: address == LOOPBACK)
        self._killed = False
        wire.handlers |= {
            **self._connections.handlers,
            Kind.KILL: self._kill,
            Kind.LIMITED: lambda *_: wire.send(Kind.LIMITED, int(bool(confinement.watch.reached()))),
            Kind.READ: lambda _, path: wire.feed(self._file_frames(os.fsdecode(path))),
        }

    def run(self) -> None:
        for port in self._job["reach_ports"]:
            self._connections.listen(port)
        tree = ChildTree(
            self._job, self._open_stdin(), self._confinement.enter, self._confinement.no_such_program
        )
        began = time.monotonic()
        self._wire.say(Kind.STARTED, 0, "\0".join(self._confinement.refusals))
        limit, watch = self._job["max_output"], self._confinement.watch
        streams = [_Stream(self._wire, 1, tree.stdout, limit), _Stream(self._wire, 2, tree.stderr, limit)]
        self._collect_on_death(tree)
        while self._wire.is_open and tree.exit_code is None and not self._killed:
            if (left := began + self._job["timeout"] - time.monotonic()) <= 0:
                break
            for stream in streams:
                stream.watch()
            self._wire.loop.turn(min(left, watch.look_if_due()))
        tree.collect()
        timed_out = tree.exit_code is None and not self._killed
        nanoseconds = int(1e9 * (time.monotonic() - began))
        tree.end()
        for stream in streams:
            stream.finish()
        self._send_last_words()
        reached = watch.reached()
        ending = ENDING.pack(tree.exit_code, timed_out, nanoseconds, *(name in reached for name in LIMITS))
        self._wire.send(Kind.ENDED, 0, ending)

    def _open_stdin(self) -> int:
        if not self._job["stdin"]:
            return os.open(os.devnull, os.O_RDONLY)
        file = os.open(".", os.O_TMPFILE | os.O_RDWR, 0o644, dir_fd=self._confinement.scratch)
        safe_files.write_all(file, self._job["stdin"])
        os.lseek(file, 0, os.SEEK_SET)
        return file

    def _kill(self, _: int, __: bytes) -> None:
        self._killed = True

    def _collect_on_death(self, tree: ChildTree) -> None:
        woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)

        def collect() -> None:
            with suppress(BlockingIOError):
                os.read(woken, CHUNK)
            tree.collect()

        self._wire.loop.watch(woken, collect)
        tree.collect()

    def _send_last_words(self) -> None:
        deadline = time.monotonic() + _LAST_WORDS_DEADLINE
        self._connections.accept_waiting()
        while self._connections.have_unsent and (left := deadline - time.monotonic()) > 0:
            self._wire.loop.turn(left)

    def _file_frames(self, path: str) -> Iterator[Frame]:
        try:
            file = safe_files.open_file(*self._confinement.locate(path))
        except safe_files.Unreadable as why:
            yield Kind.FILE_END, True, os.fsencode(str(why))[:CHUNK]
            return
        if file is None:
            yield Kind.FILE_END, False, b""
            return
        modified_ns = max(-(2**63), min(os.fstat(file).st_mtime_ns, 2**63 - 1))
        # One byte more tells whether there was more.
        room = self._job["max_output"] + 1
        while chunk := os.read(file, min(CHUNK, room)):
            room -= len(chunk)
            yield Kind.FILE_DATA, 0, chunk
        os.close(file)
        yield Kind.FILE_END, False, FILE_TIME.pack(modified_ns)


def serve_step(wire: Wire, confine: Callable[..., Confinement]) -> None:
    """Run the host's job in `confine(job, **setup)`, and answer the host until it hangs up."""
    orders: list[bytes] = []
    wire.handlers[Kind.JOB] = lambda _, payload: orders.append(payload)
    wire.serve(until=lambda: orders)
    if orders:
        job, setup = marshal.loads(orders.pop())
        try:
            _Step(wire, job, confine(job, **setup)).run()
        except (CannotFurnish, CannotStart, OSError) as error:
            wire.say(Kind.FAILED, isinstance(error, CannotFurnish), str(error))
    wire.serve()
    # The kernel ends the rest. Python's own shutdown would only cost time.
    os._exit(0)
