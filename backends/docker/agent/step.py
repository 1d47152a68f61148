"""The agent of one step: it fills the view, runs the child, and tells the host how that went.

The host says "start", and then "kill" or "read" at will. The agent answers "started" or "failed", sends
the child's output, and says "ended". It stays to serve reads until its stdin closes.
"""

import json
import os
import signal
import time
from contextlib import suppress
from functools import partial

from nyx_orch.backends import os_errors
from nyx_orch.backends.docker.agent.connections import LOOPBACK, Connections
from nyx_orch.backends.docker.agent.files import CannotFurnish, Unpacker, read_file
from nyx_orch.backends.docker.agent.limits import Watch, unenforced
from nyx_orch.backends.docker.agent.tree import CannotStart, Tree, become_untouchable
from nyx_orch.backends.docker.agent.wire import (
    CHUNK,
    CONTENT,
    ENTRY,
    LAID,
    MESSAGE,
    STDERR,
    STDOUT,
    Loop,
    Wire,
)
from nyx_orch.backends.view import safe_files

VIEW = "/.nyx-orch/run/view"
SCRATCH = "/.nyx-orch/run/scratch"
HOME = "/.nyx-orch/run/home"
TMPDIR = "/.nyx-orch/run/tmp"

# How long what a child sent just before its end may take to leave.
_LAST_WORDS_DEADLINE = 1.0


class _Stream:
    """Sends the start of the child's stdout or stderr, and drains the rest."""

    def __init__(self, wire: Wire, kind: int, pipe: int, limit: int) -> None:
        self._wire, self._kind, self._pipe = wire, kind, pipe
        self._sieve = os_errors.Sieve(limit)
        self._is_open = True
        os.set_blocking(pipe, False)

    def watch(self) -> None:
        may_read = self._is_open and not (self._sieve.room and self._wire.is_backed_up)
        self._wire.loop.watch(self._pipe, self.read if may_read else None)

    def read(self) -> bool:
        try:
            data = os.read(self._pipe, CHUNK)
        except BlockingIOError:
            return False
        self._is_open = bool(data)
        if kept := self._sieve.feed(data):
            self._wire.send(self._kind, payload=kept)
        return self._is_open


class _Step:
    def __init__(self) -> None:
        self._wire = Wire(Loop(), source=0, sink=1)
        self._connections = Connections(self._wire, 2, may_dial=lambda address, _: address == LOOPBACK)
        self._unpacker = Unpacker()
        self._wire.handlers |= {
            MESSAGE: self._obey,
            ENTRY: self._unpacker.entry,
            CONTENT: self._unpacker.content,
            LAID: self._unpacker.laid,
        }
        self._killed = False
        self._supervise: partial[None] | None = None
        os.umask(0)
        for folder in (VIEW, SCRATCH, HOME, TMPDIR):
            os.makedirs(folder, 0o700, exist_ok=True)
        os.chdir(VIEW)
        # Held from the start, so that the child cannot put a link in their place.
        self._view, self._scratch = safe_files.open_root(VIEW), safe_files.open_root(SCRATCH)

    def serve(self) -> None:
        while self._wire.is_open:
            self._wire.loop.turn()
            supervise, self._supervise = self._supervise, None
            if supervise:
                supervise()

    def _obey(self, _: int, payload: bytes) -> None:
        order = json.loads(payload)
        match order.pop("do"):
            case "start":
                self._start(**order)
            case "kill":
                self._killed = True
            case "read":
                self._wire.feed(read_file(order["number"], *self._locate(order["path"]), order["limit"]))

    def _locate(self, path: str) -> tuple[int, str]:
        in_scratch, relative = safe_files.locate(path, SCRATCH)
        return self._scratch if in_scratch else self._view, relative

    def _start(
        self,
        argv: list[str],
        cwd: str,
        files: list[str],
        env: dict[str, str],
        timeout: float,
        max_output: int,
        reach_ports: list[int],
        open_files: int,
        limits: dict[str, int],
        writable: list[str],
    ) -> None:
        try:
            self._unpacker.finish(files, cwd, self._locate)
            for port in reach_ports:
                self._connections.listen(port)
            tree = Tree(argv, cwd, env, open_files)
        except (CannotFurnish, CannotStart, OSError) as error:
            self._wire.say(
                event="failed",
                fault="view" if isinstance(error, CannotFurnish) else "spawn",
                reason=str(error),
            )
            return
        self._wire.say(event="started", unenforced=unenforced(limits))
        self._supervise = partial(
            self._see_out, tree, time.monotonic(), timeout, max_output, Watch(writable, open_files)
        )

    def _see_out(self, tree: Tree, began: float, timeout: float, max_output: int, watch: Watch) -> None:
        streams = [
            _Stream(self._wire, STDOUT, tree.stdout, max_output),
            _Stream(self._wire, STDERR, tree.stderr, max_output),
        ]
        self._collect_on_death(tree)
        while self._wire.is_open and tree.exit_code is None and not self._killed:
            if (left := began + timeout - time.monotonic()) <= 0:
                break
            for stream in streams:
                stream.watch()
            self._wire.loop.turn(min(left, watch.look_if_due()))
        tree.collect()
        cut_short = None if tree.exit_code is not None else "killed" if self._killed else "timed out"
        duration = time.monotonic() - began
        tree.end()
        for stream in streams:
            while stream.read():
                pass
        for pipe in (tree.stdout, tree.stderr):
            self._wire.loop.watch(pipe)
        self._send_last_words()
        self._wire.say(
            event="ended",
            exit_code=tree.exit_code,
            cut_short=cut_short,
            duration=duration,
            reached=watch.reached(),
        )

    def _collect_on_death(self, tree: Tree) -> None:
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


def main() -> None:
    become_untouchable()
    _Step().serve()
    # The kernel ends the rest of the container. Python's own shutdown would only cost time.
    os._exit(0)
