"""One run, as its supervisor sees it: start the child, drain it, time it, and end all of it."""

import os
import select
import signal
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from nyx_orch.backends.birdcage.kernel import landlock, libc
from nyx_orch.backends.birdcage.kernel.processes import ProcessTree
from nyx_orch.backends.birdcage.supervisor import filesystem, namespaces, network
from nyx_orch.backends.birdcage.supervisor.launcher import launch
from nyx_orch.backends.birdcage.supervisor.limits import INTERVAL, LimitWatch
from nyx_orch.backends.birdcage.supervisor.start_throttle import LONGEST_TURN, StartThrottle
from nyx_orch.backends.birdcage.syscall_broker import renames
from nyx_orch.backends.birdcage.syscall_broker.events import RunEvents
from nyx_orch.backends.birdcage.syscall_broker.notify import next_call
from nyx_orch.backends.birdcage.wire import Channel, Plan, Record, Setup, close_all
from nyx_orch.backends.os_errors import Sieve
from nyx_orch.backends.view import safe_files

_CHUNK = 65536
# A child can enlarge its pipe to this many.
_CHUNKS_IN_A_PIPE = 16
# Asking for a socket takes longer than a quick request does, so each answer holds several.
_SOCKETS_AT_ONCE = 24


class Dismissed(Exception):
    """The orchestrator or the server has gone, so the supervisor must clean up and go too."""


class Log:
    """A stream's start, in a memfd that the orchestrator reads."""

    def __init__(self) -> None:
        # The supervisor holds the inlet too, so the stream has no end: the run is over when its child is.
        self.pipe, self.inlet = os.pipe()
        # Through /proc, a child can empty its own pipe between our poll and our read.
        os.set_blocking(self.pipe, False)
        self.file = libc.memory_file(b"log")
        self.sieve = Sieve(0)

    def pump(self) -> bool:
        """False if the pipe is empty."""
        try:
            chunk = os.read(self.pipe, _CHUNK)
        except BlockingIOError:
            return False
        self.add(chunk)
        return True

    def add(self, chunk: bytes) -> None:
        safe_files.write_all(self.file, self.sieve.feed(chunk))

    def on_readable(self, _: int) -> None:
        self.pump()

    def finish(self) -> None:
        for _ in range(_CHUNKS_IN_A_PIPE):
            if not self.pump():
                break


class SupervisorState(Record):
    """What a supervisor keeps from one run to the next."""

    setup: Setup
    tree: ProcessTree
    program: bytes
    turns: StartThrottle
    channel: Channel
    # These become readable when the fork server has gone, when a child has ended, and at a rename.
    lifeline: int
    child_ended: int
    renames: int | None


class SupervisedRun:
    _WAIT_FLAGS = os.WNOHANG

    def __init__(self, supervisor: SupervisorState, ruleset: landlock.Ruleset) -> None:
        self._supervisor = supervisor
        self._ruleset = ruleset
        self._logs = Log(), Log()
        self._held = [ruleset.descriptor]
        for log in self._logs:
            self._held += log.file, log.pipe, log.inlet
        self._pid = 0
        self._events = RunEvents()
        self._events.watch(supervisor.channel.fileno(), select.POLLIN, lambda _: self._obey())
        self._events.watch(supervisor.lifeline, select.POLLIN, _dismiss)
        self._events.watch(supervisor.child_ended, select.POLLIN, lambda _: self._collect())
        self._closers: list[Callable[[], None]] = []
        self._status: int | None = None
        self._peak_kib = 0
        self._cut_short = ""
        self._is_shutting_down = False

    def start(self, plan: Plan) -> None:
        in_namespaces = self._supervisor.setup.namespaces
        shared: list[int] = []
        for log in self._logs:
            log.sieve = Sieve(plan.max_output)
            self._events.watch(log.pipe, select.POLLIN, log.on_readable)
        try:
            refusals = filesystem.build(plan, self._ruleset, in_namespaces, shared)
            if in_namespaces and not plan.joins_pid:
                refusals += _listen(plan.reach_ports, shared)
            if plan.takes_turns:
                self._supervisor.turns.take()
            self._watch = LimitWatch(plan, self._supervisor.tree)
            streams = {number: log.inlet for number, log in enumerate(self._logs, start=1)}
            if plan.stdin:
                streams[0] = self._input_file(plan.stdin)
            if (listener := self._supervisor.renames) is not None:
                self._events.watch(listener, select.POLLIN, lambda _: self._serve_rename(listener, plan))
            self._launch(plan, streams)
            self._began = time.monotonic()
            self._supervisor.channel.send("started", refusals, [*(log.file for log in self._logs), *shared])
        finally:
            # Unmounting takes long, and falls to whoever closes the view last: let that be us.
            self._held += shared[:2]
            close_all(shared[2:])

    def supervise(self, plan: Plan) -> None:
        self._wait(plan.timeout)
        self._supervisor.turns.end()
        self._supervisor.channel.send("ended", self._conclude(time.monotonic() - self._began))

    def _launch(self, plan: Plan, streams: dict[int, int]) -> None:
        self._pid, listeners = launch(
            plan, self._supervisor.setup, self._ruleset, self._supervisor.program, streams
        )
        for listener in listeners:
            self._broker(listener, plan)

    def _wait(self, timeout: float) -> None:
        began = time.monotonic()
        deadline, next_sample = began + timeout, began + INTERVAL
        while self._goes_on() and not self._cut_short and not self._watch.reached:
            self._events.handle(min(deadline, next_sample) - time.monotonic())
            now = time.monotonic()
            if now >= deadline and self._status is None:
                self._cut_short = self._cut_short or "timed_out"
            elif now >= next_sample:
                self._watch.sample()
                if self._events.at_each_sample:
                    self._events.at_each_sample()
                next_sample = time.monotonic() + INTERVAL
                if not self._watch.is_busy or now - began >= LONGEST_TURN:
                    self._supervisor.turns.end()

    def _goes_on(self) -> bool:
        """A shell ends at SIGTERM at once, while the database that it started is still writing."""
        return self._status is None or (self._is_shutting_down and self._reap())

    def _serve_rename(self, listener: int, plan: Plan) -> None:
        if call := next_call(listener):
            if fixed := renames.prepare(call, plan, self._supervisor.tree):
                self._events.note_denial(f"rename of the folder {fixed}")
            call.proceed()

    def close(self) -> None:
        self._supervisor.turns.end()
        self._end_tree()
        close_all(self._held)
        for close in self._closers:
            close()
        # They refer back to this run, and the supervisor collects no cycles.
        self._closers.clear()
        self._events.close()

    def _input_file(self, data: bytes) -> int:
        self._held.append(file := libc.memory_file(b"stdin"))
        safe_files.write_all(file, data)
        os.lseek(file, 0, os.SEEK_SET)
        return file

    def _broker(self, listener: int, plan: Plan) -> None:
        from nyx_orch.backends.birdcage.syscall_broker.broker import Broker

        self._closers.append(
            Broker(listener, plan, self._supervisor.setup.abi, self._supervisor.tree, self._events).close
        )

    def _conclude(self, duration: float) -> tuple[str, int, float, list[str], list[str]]:
        if self._status is not None and self._reap():
            self._watch.sample()
        self._end_tree()
        for log in self._logs:
            log.finish()
        self._watch.note_peak(self._peak_kib)
        self._watch.finish()
        assert self._status is not None
        code = os.waitstatus_to_exitcode(self._status)
        if code == -signal.SIGXFSZ:
            self._watch.reached.add("disk")
        return self._cut_short, code, duration, sorted(self._watch.reached), list(self._events.denials)

    def _obey(self) -> None:
        order = take_order(self._supervisor.channel, was_denied=bool(self._events.denials))
        if order == "kill" and self._reap() and self._goes_on():
            self._cut_short = "killed"
        elif order == "terminate" and self._status is None:
            self._is_shutting_down = True
            with suppress(OSError):
                os.killpg(self._pid, signal.SIGTERM)

    def _collect(self) -> None:
        os.read(self._supervisor.child_ended, _CHUNK)
        self._reap()

    def _reap(self) -> bool:
        """Collect those that have ended. True if others still run."""
        while True:
            try:
                pid, status, usage = os.wait4(-1, self._WAIT_FLAGS)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            self._peak_kib = max(self._peak_kib, usage.ru_maxrss)
            self._note_status(pid, status)

    def _note_status(self, pid: int, status: int) -> None:
        if pid == self._pid and self._status is None:
            self._status = status

    def _end_tree(self) -> None:
        while self._reap():
            self._supervisor.tree.kill()
            time.sleep(0.0005)


def take_order(channel: Channel, was_denied: bool = True) -> str:
    kind, _, descriptors = channel.receive()
    if kind == "gone":
        raise Dismissed
    if kind in ("sockets", "namespaces", "denied"):
        reply = Channel.adopt(descriptors[0])
        with suppress(OSError), ExitStack() as made:
            wanted = []
            if kind == "sockets":
                # A socket stays in the network namespace in which it was made, whoever connects it.
                wanted = [made.enter_context(socket.socket()).fileno() for _ in range(_SOCKETS_AT_ONCE)]
            elif kind == "namespaces":
                made.callback(close_all, wanted := namespaces.open_own())
            reply.send(kind, was_denied, wanted)
        reply.close()
    return kind


def _dismiss(_: int) -> None:
    raise Dismissed


def _listen(ports: list[int], shared: list[int]) -> list[str]:
    refusals = []
    for port in ports:
        try:
            shared.append(network.listen(port))
        except (OSError, OverflowError) as error:
            refusals.append(f"port {port} was not granted: {error}")
    return refusals
