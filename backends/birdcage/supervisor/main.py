"""The parent of one run after another. It stays outside each run's Landlock domain, and out of reach."""

import os
import select
import signal
from contextlib import suppress

from nyx_orch.backends.birdcage.kernel import bpf, landlock, libc, seccomp, syscalls
from nyx_orch.backends.birdcage.kernel.processes import ProcessTree
from nyx_orch.backends.birdcage.supervisor import namespaces
from nyx_orch.backends.birdcage.supervisor.network import Network
from nyx_orch.backends.birdcage.supervisor.run import Dismissed, SupervisedRun, take_order
from nyx_orch.backends.birdcage.supervisor.start_throttle import StartThrottle
from nyx_orch.backends.birdcage.syscall_broker import renames
from nyx_orch.backends.birdcage.wire import Channel, Failure, Plan, Setup


def compile_filter(setup: Setup) -> bytes:
    return bpf.assemble(seccomp.rules(setup.namespaces, setup.abi), syscalls.MACHINE)


def wake_on_child_exit() -> int:
    """A descriptor that becomes readable when a child ends."""
    readable, writable = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(writable, warn_on_full_buffer=False)
    return readable


class Supervisor:
    def __init__(
        self,
        setup: Setup,
        program: bytes,
        turns: StartThrottle,
        channel: Channel,
        lifeline: int,
        has_joined: bool,
    ) -> None:
        self._setup = setup
        self._program = program
        self._turns = turns
        self._channel = channel
        self._lifeline = lifeline
        self._renames: int | None = None
        # It serves one command, in the namespaces of another's run.
        self._has_joined = has_joined
        if setup.namespaces:
            if has_joined:
                namespaces.mount_proc()
            else:
                self._base = namespaces.seal_host()
                self._network = Network()
            # This tier's filter asks nothing and leaves a supervisor all it needs, so one load serves every
            # run.
            bpf.load(program, listen=False)
            self._renames = renames.listen()
        else:
            libc.become_subreaper()
            # It acts for the child, so it must be able to do no more than the child's user.
            libc.drop_privileges()
        self._tree = ProcessTree(setup.namespaces)
        self._child_ended = wake_on_child_exit()
        self._system = _open_system_paths(setup)
        self._poll = select.poll()
        for source in (channel.fileno(), lifeline):
            self._poll.register(source, select.POLLIN)

    def serve(self) -> None:
        with suppress(Dismissed, ConnectionError):
            while True:
                run = self._prepare()
                try:
                    self._carry_out(run)
                finally:
                    run.close()

    def _prepare(self) -> SupervisedRun:
        if self._setup.namespaces and not self._has_joined:
            namespaces.renew(self._base)
            self._network.make_pristine()
        ruleset = landlock.Ruleset(self._setup.abi, deny_tcp=not self._setup.namespaces)
        for handle, rights in self._system:
            ruleset.grant_open(handle, rights)
        return SupervisedRun(self._setup, self._tree, ruleset, self._program, self._turns)

    def _carry_out(self, run: SupervisedRun) -> None:
        self._await_message()
        kind, fields, _ = self._channel.receive()
        if kind != "run":
            raise Dismissed
        plan = Plan(**fields)
        try:
            run.start(plan, self._channel)
        except Failure as failure:
            self._channel.send("failed", failure.args)
            return
        if self._renames is not None:
            run.serve_renames(self._renames, plan)
        run.supervise(plan, self._channel, self._lifeline, self._child_ended)
        self._await_message()
        while take_order(self._channel) != "release":
            self._await_message()

    def _await_message(self) -> None:
        if any(source == self._lifeline for source, _ in self._poll.poll()):
            raise Dismissed


def _open_system_paths(setup: Setup) -> list[tuple[int, int]]:
    # Every rule costs in every run, and one for a folder holds for all beneath it.
    covering = tuple(f"{path}/" for path in (*setup.readable, *(["/proc"] if setup.namespaces else [])))
    wanted = [(path, landlock.READ) for path in setup.readable if not path.startswith(covering)]
    wanted += [(path, landlock.DEVICE) for path in setup.devices]
    wanted += [("/proc", landlock.READ if setup.namespaces else landlock.LIST)]
    opened = []
    for path, rights in wanted:
        with suppress(OSError):
            handle = os.open(path, os.O_PATH)
            opened.append((handle, landlock.fitting(handle, rights)))
    return opened
