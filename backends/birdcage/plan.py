"""From the options of a run to the plan that its supervisor is sent."""

import os
import resource

from nyx_orch.backends.birdcage import policy
from nyx_orch.backends.birdcage.wire import Plan
from nyx_orch.backends.contract import (
    DEFAULT_DISK,
    DEFAULT_MEMORY,
    DEFAULT_OPEN_FILES,
    DEFAULT_PIDS,
    Lane,
    Layout,
    RunOptions,
)
from nyx_orch.backends.host_command import HostCommand


def plan_of(options: RunOptions, layout: Layout, launch: HostCommand) -> tuple[Plan, list[str]]:
    """With what it cannot be given. The view is staged later."""
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    refusals = []
    if options.open_files and options.open_files > most_files:
        refusals.append(f"the limit on open_files is {most_files}, the most that this host allows")
    # `marshal` takes exact types only, so subclasses of str become plain ones here.
    plan = Plan(
        argv=tuple(map(str.__str__, launch.argv)),
        env={str.__str__(name): str.__str__(value) for name, value in launch.env.items()},
        cwd=launch.cwd,
        stdin=bytes(launch.stdin),
        timeout=float(options.timeout),
        max_output=options.max_output_bytes,
        # The gaps between a chain's steps may matter to its verdict.
        takes_turns=options.lane is Lane.FAST,
        view=layout.view,
        scratch=layout.scratch,
        box=os.path.dirname(layout.view),
        is_forked=False,
        hide=tuple(options.hide),
        files=dict(options.files),
        links=dict(options.links),
        inner_cwd=options.cwd,
        home=str(options.home.resolve()) if options.home else None,
        joins_pid=options.inside.pid if options.inside else None,
        readable=launch.readable,
        writable=launch.writable,
        withheld=launch.withheld,
        reach_ports=policy.reachable_ports(options),
        listen_ports=tuple(options.listen_ports),
        memory=options.memory or DEFAULT_MEMORY,
        pids=options.pids or DEFAULT_PIDS,
        open_files=min(options.open_files or DEFAULT_OPEN_FILES, most_files),
        disk=options.disk or DEFAULT_DISK,
    )
    return plan, refusals
