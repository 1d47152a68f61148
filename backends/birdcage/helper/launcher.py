"""A fork of the keeper that confines itself and becomes the child.

It is forked before its run is known, so that a start waits only for what depends on the run.
"""

import os
import resource
from contextlib import suppress

from nyx_orch.backends.birdcage.helper import bpf, kernel, landlock
from nyx_orch.backends.birdcage.helper.watch import DISK_SLACK, PIDS_SLACK
from nyx_orch.backends.birdcage.helper.wire import Channel, Failure, Plan, Setup, close_all


class Launcher:
    """The keeper's handle on it. `stdout` and `stderr` are the pipes' reading ends."""

    def __init__(self, setup: Setup, ruleset: landlock.Ruleset, program: bytes) -> None:
        self._setup = setup
        self._channel, theirs = Channel.pair()
        self.stdout, stdout = os.pipe()
        self.stderr, stderr = os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            try:
                self._channel.close()
                os.dup2(stdout, 1)
                os.dup2(stderr, 2)
                _become_child(theirs, ruleset, program, listen=not setup.namespaces)
            except Exception as error:
                theirs.send("failed", getattr(error, "strerror", None) or str(error))
            finally:
                os._exit(127)
        theirs.close()
        close_all((stdout, stderr))

    def launch(self, plan: Plan) -> list[int]:
        """Return once the child's program runs, with its seccomp listener if it has one."""
        with suppress(OSError):
            self._channel.send("run", (plan.argv, plan.env, plan.cwd, _limits(plan, self._setup)))
        kind, reason, listeners = self._channel.receive()
        if kind == "ready":
            # Every descriptor but the standard three closes on exec, this channel included.
            kind, reason, _ = self._channel.receive()
            if kind == "gone":
                return listeners
        close_all(listeners)
        raise Failure("spawn", f"cannot start {plan.argv[0]}: {reason or 'its launcher died'}")

    def close(self) -> None:
        self._channel.close()
        close_all((self.stdout, self.stderr))


def _become_child(channel: Channel, ruleset: landlock.Ruleset, program: bytes, listen: bool) -> None:
    os.setsid()
    kernel.drop_privileges()
    listener = bpf.load(program, listen)
    channel.send("ready", None, [listener] if listen else [])
    kind, body, _ = channel.receive()
    if kind == "run":
        argv, env, cwd, limits = body
        os.chdir(cwd)
        ruleset.enforce()
        for limit, value in limits:
            resource.setrlimit(limit, (value, value))
        os.execve(argv[0], argv, env)


def _limits(plan: Plan, setup: Setup) -> list[tuple[int, int]]:
    # A core limit of 1 is the one value that also keeps the host's crash handler from running.
    wanted = {resource.RLIMIT_CORE: 1, resource.RLIMIT_NOFILE: plan.open_files}
    if plan.stage:
        wanted[resource.RLIMIT_FSIZE] = plan.disk + DISK_SLACK
    if setup.namespaces and _COUNTS_BY_NAMESPACE:
        wanted[resource.RLIMIT_NPROC] = plan.pids + PIDS_SLACK
    limits = []
    for limit, value in wanted.items():
        hard = resource.getrlimit(limit)[1]
        limits.append((limit, value if hard == resource.RLIM_INFINITY else min(value, hard)))
    return limits


# Landlock came with Linux 5.13, the last in which RLIMIT_NPROC counted all of a user's processes.
_COUNTS_BY_NAMESPACE = not os.uname().release.startswith("5.13.")
