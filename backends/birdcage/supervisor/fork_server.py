"""The fork server. It makes a supervisor for each channel that it is sent, and ends when its own closes."""

import gc
import os
import resource
import select
import signal
import time
from contextlib import suppress

from nyx_orch.backends.birdcage.kernel import landlock, libc, nobody
from nyx_orch.backends.birdcage.kernel.processes import ProcessTree
from nyx_orch.backends.birdcage.supervisor import namespaces
from nyx_orch.backends.birdcage.supervisor.main import Supervisor, compile_filter, wake_on_child_exit
from nyx_orch.backends.birdcage.supervisor.start_throttle import StartThrottle
from nyx_orch.backends.birdcage.wire import Channel, Setup, close_all


def main() -> None:
    """The channel arrives as standard input."""
    control = Channel.adopt(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    _reset_inheritance()
    _allow_many_in_flight()
    kind, fields, _ = control.receive()
    if kind != "setup":
        return
    setup = Setup(**fields)
    try:
        setup.abi = min(setup.abi, landlock.abi())
    except OSError as error:
        control.send("failed", f"Landlock is not available ({os.strerror(error.errno or 0)})")
        return
    control.send("ready", setup.abi)
    ForkServer(setup, control).serve()
    os._exit(0)


class ForkServer:
    def __init__(self, setup: Setup, control: Channel) -> None:
        self._setup = setup
        self._control = control
        self._program = compile_filter(setup)
        self._turns = StartThrottle(len(os.sched_getaffinity(0)))
        self._supervisors: set[int] = set()
        # Only this process holds the writing end, so supervisors see it close if this process dies.
        self._lifeline, self._alive = os.pipe()
        self._child_ended = wake_on_child_exit()
        libc.become_subreaper()
        if not setup.namespaces:
            # Once here, and not in every supervisor.
            __import__("nyx_orch.backends.birdcage.syscall_broker.broker")

    def serve(self) -> None:
        while True:
            ready, _, _ = select.select([self._control.fileno(), self._child_ended], [], [])
            if self._child_ended in ready:
                os.read(self._child_ended, 4096)
                self._bury_supervisors()
                continue
            kind, hide_root, descriptors = self._control.receive()
            if kind == "gone":
                break
            self._fork_supervisor(descriptors[0], hide_root, descriptors[1:])
            close_all(descriptors)
        os.close(self._alive)
        while self._bury_supervisors():
            select.select([self._child_ended], [], [])
            os.read(self._child_ended, 4096)

    def _fork_supervisor(self, descriptor: int, hide_root: bool, joined: list[int]) -> None:
        try:
            if pid := os.fork():
                self._supervisors.add(pid)
                return
        except OSError as error:
            refused = Channel.adopt(os.dup(descriptor))
            refused.send("failed", ("supervisor", f"cannot start a supervisor: {error.strerror}"))
            refused.close()
            return
        channel = Channel.adopt(descriptor)
        try:
            self._control.close()
            os.close(self._alive)
            # Only the host's /proc knows the PID by which the orchestrator can measure us.
            host_proc = os.open("/proc", os.O_PATH)
            if self._setup.namespaces:
                if joined:
                    namespaces.join(joined)
                else:
                    namespaces.enter(hide_root)
                if os.fork():
                    return
            elif hide_root:
                nobody.leave_root()
            host_pid = int(os.readlink("self", dir_fd=host_proc))
            os.close(host_proc)
            supervisor = Supervisor(
                self._setup, self._program, self._turns, channel, self._lifeline, bool(joined)
            )
            channel.send("hello", host_pid)
            supervisor.serve()
        except Exception as error:
            channel.send("failed", ("supervisor", getattr(error, "strerror", None) or repr(error)))
        finally:
            os._exit(0)

    def _bury_supervisors(self) -> bool:
        """True while supervisors remain. Without a PID namespace, a killed one leaves its run to us."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            self._supervisors.discard(pid)
            if status and not self._setup.namespaces:
                self._end_orphans()

    def _end_orphans(self) -> None:
        tree = ProcessTree(own_namespace=False)
        while tree.kill(spared=self._supervisors):
            time.sleep(0.001)
            with suppress(ChildProcessError):
                while pid := os.waitpid(-1, os.WNOHANG)[0]:
                    self._supervisors.discard(pid)


def _allow_many_in_flight() -> None:
    """All descriptors that a user has in flight, a child's too, count against each sender's limit."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def _reset_inheritance() -> None:
    """A child must not behave differently because the operator used nohup, say."""
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)
    # We must survive these. A handler does that and, unlike SIG_IGN, ends with exec.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    os.umask(0o022)
    # A collection would touch every page that a fork shares.
    gc.disable()
