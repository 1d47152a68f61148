"""Start a run's child: a fork of the supervisor confines itself, and becomes it.

Until it does, the two share their memory, and a page that either one writes must be copied. So all
that can be worked out is worked out before the fork, and the supervisor only waits.

Spawning from a confined thread would be cheaper still, but the child could signal that thread, and
the thread's end would send it its parent-death signal.
"""

import os
import resource
from collections.abc import Callable
from functools import partial

from nyx_orch.backends.birdcage.kernel import bpf, landlock, libc
from nyx_orch.backends.birdcage.supervisor.limits import DISK_SLACK, PIDS_SLACK
from nyx_orch.backends.birdcage.wire import Channel, Failure, Plan, Setup, close_all

Step = Callable[[], object]


def launch(
    plan: Plan, setup: Setup, ruleset: landlock.Ruleset, program: bytes, streams: dict[int, int]
) -> tuple[int, list[int]]:
    """Return once the child's program runs, with its PID and its seccomp listener if it has one."""
    ours, theirs = Channel.pair()
    pid = _fork_for(_steps(plan, setup, ruleset, program, streams, theirs), theirs)
    theirs.close()
    listeners: list[int] = []
    # Every descriptor but the standard three closes on exec, this channel included.
    while (message := ours.receive())[0] == "listener":
        listeners += message[2]
    ours.close()
    kind, reason, _ = message
    if kind != "gone":
        close_all(listeners)
        raise Failure("spawn", f"cannot start {plan.argv[0]}: {reason}")
    return pid, listeners


def _steps(
    plan: Plan,
    setup: Setup,
    ruleset: landlock.Ruleset,
    program: bytes,
    streams: dict[int, int],
    supervisor: Channel,
) -> list[Step]:
    steps: list[Step] = [
        *(partial(os.dup2, source, number) for number, source in streams.items()),
        os.setsid,
        libc.drop_privileges,
        partial(os.chdir, plan.cwd),
    ]
    # In the namespaces tier it inherits the filter from the supervisor.
    if not setup.namespaces:
        # Only the first process can be given its own folder of a /proc that the host shares.
        steps.append(partial(ruleset.grant, "/proc/self", landlock.READ))
        steps.append(lambda: supervisor.send("listener", None, [bpf.load(program, listen=True)]))
    return [
        *steps,
        ruleset.enforce,
        *(partial(resource.setrlimit, limit, (value, value)) for limit, value in _limits(plan, setup)),
        partial(os.execve, plan.argv[0], plan.argv, plan.env),
    ]


def _fork_for(steps: list[Step], supervisor: Channel) -> int:
    """The first step that fails is the last: no program runs half confined."""
    if pid := libc.fork():
        return pid
    try:
        for step in steps:
            step()
    except Exception as error:
        supervisor.send("failed", getattr(error, "strerror", None) or str(error))
    finally:
        os._exit(127)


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
