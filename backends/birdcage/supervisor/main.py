"""The parent of one run after another. It stays outside each run's Landlock domain, and out of reach."""

import os
import select
import signal
from contextlib import closing, suppress

from nyx_orch.backends.birdcage.kernel import bpf, landlock, libc, nobody, seccomp, syscalls
from nyx_orch.backends.birdcage.kernel.processes import ProcessTree
from nyx_orch.backends.birdcage.supervisor import namespaces
from nyx_orch.backends.birdcage.supervisor.network import Network
from nyx_orch.backends.birdcage.supervisor.run import Dismissed, SupervisedRun, SupervisorState, take_order
from nyx_orch.backends.birdcage.supervisor.start_throttle import StartThrottle
from nyx_orch.backends.birdcage.syscall_broker import renames
from nyx_orch.backends.birdcage.wire import Channel, Failure, Plan, Setup
from nyx_orch.backends.view.furnishing import CannotFurnish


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
        self._channel = channel
        self._lifeline = lifeline
        renames_listener = None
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
            renames_listener = renames.listen()
        else:
            libc.become_subreaper()
            # It acts for the child, so it must be able to do no more than the child's user.
            if not nobody.has_left_root:
                libc.drop_privileges()
        self._state = SupervisorState(
            setup=setup,
            tree=ProcessTree(setup.namespaces),
            program=program,
            turns=turns,
            channel=channel,
            lifeline=lifeline,
            child_ended=wake_on_child_exit(),
            renames=renames_listener,
        )
        self._system = _open_system_paths(setup)
        self._poll = select.poll()
        for source in (channel.fileno(), lifeline):
            self._poll.register(source, select.POLLIN)

    def serve(self) -> None:
        with suppress(Dismissed, ConnectionError):
            while True:
                if self._setup.namespaces and not self._has_joined:
                    namespaces.renew(self._base)
                    self._network.make_pristine()
                with closing(SupervisedRun(self._state, self._new_ruleset())) as run:
                    kind, plan = self._next_plan()
                    if kind == "preload":
                        self._serve_forks(plan)
                        return
                    self._carry_out(run, plan)

    def _serve_forks(self, plan: Plan) -> None:
        """We end with the warm process, and take it with us."""
        from nyx_orch.backends.birdcage.supervisor.warm import WarmProcess
        from nyx_orch.backends.birdcage.supervisor.warm_runs import ForkedRun, PreloadRun

        ruleset = self._new_ruleset()
        try:
            warm = WarmProcess(plan, self._network, ruleset)
            with closing(PreloadRun(self._state, ruleset, warm)) as loading:
                why, followed = loading.load(plan)
        except (Failure, CannotFurnish, OSError) as failure:
            why, followed = f"could not be started: {failure.args[-1]}", []
        self._channel.send("loaded", (why, followed))
        self._poll.register(self._state.child_ended, select.POLLIN)
        while not why and not followed and warm.is_as_it_was():
            with closing(ForkedRun(self._state, self._new_ruleset(), warm)) as run:
                _, plan = self._next_plan()
                plan.lower = warm.layers
                self._carry_out(run, plan)

    def _new_ruleset(self) -> landlock.Ruleset:
        ruleset = landlock.Ruleset(self._setup.abi, deny_tcp=not self._setup.namespaces)
        for handle, rights in self._system:
            ruleset.grant_open(handle, rights)
        return ruleset

    def _next_plan(self) -> tuple[str, Plan]:
        self._await_message()
        kind, fields, _ = self._channel.receive()
        if kind not in ("run", "preload"):
            raise Dismissed
        return kind, Plan(**fields)

    def _carry_out(self, run: SupervisedRun, plan: Plan) -> None:
        try:
            run.start(plan)
        except Failure as failure:
            self._channel.send("failed", failure.args)
            return
        run.supervise(plan)
        self._await_message()
        while take_order(self._channel) != "release":
            self._await_message()

    def _await_message(self) -> None:
        while (ready := dict(self._poll.poll())).keys() != {self._channel.fileno()}:
            if self._lifeline in ready:
                raise Dismissed
            os.read(self._state.child_ended, 4096)
            # Nothing measures a warm process between runs, so it may not so much as wake.
            with suppress(ChildProcessError):
                if os.waitpid(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)[0]:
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
