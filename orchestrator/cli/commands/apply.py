"""`nyx-orch apply`: take specs to verdicts."""

import os
import sys
from collections.abc import Sequence

import click

from nyx_orch.backends.birdcage.server_process import start_ahead
from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.cli.memory import lasting_objects
from nyx_orch.orchestrator.cli.options.cluster import cluster_options
from nyx_orch.orchestrator.cli.options.common import (
    against_option,
    backend_options,
    gathered,
    option,
    paths_argument,
    permission_options,
    selection_options,
    var_option,
)
from nyx_orch.orchestrator.cli.options.reports import ReportingCommand, report_options
from nyx_orch.orchestrator.cli.options.shards import Sharding, shard_options
from nyx_orch.orchestrator.errors import Refused
from nyx_orch.orchestrator.execute.schedule.caps import Caps
from nyx_orch.orchestrator.options import BackendOptions, Cluster
from nyx_orch.orchestrator.permissions import Permissions
from nyx_orch.orchestrator.report import destinations
from nyx_orch.orchestrator.report.outputs import Outputs
from nyx_orch.orchestrator.spec.selection import Selection

_COUNT = click.IntRange(1, 256)

_cap_options = gathered(
    "caps",
    lambda jobs, fast_jobs, chain_jobs: Caps(jobs, fast_jobs, chain_jobs),
    option("--jobs", "-j", type=_COUNT, metavar="N", help="The most to run at once, in both lanes together."),
    option("--fast-jobs", type=_COUNT, metavar="N", help="The most harness runs at once.  [default: 8]"),
    option("--chain-jobs", type=_COUNT, metavar="N", help="The most chains at once.  [default: 2]"),
)


@click.command(cls=ReportingCommand)
@paths_argument
@var_option
@selection_options
@against_option
@option("--only", type=click.Choice(["baseline"]), help="Run just the baseline, and expect it to fire.")
@option("--fail-fast", is_flag=True, help="Stop at the first verdict that was not expected.")
@option("--keep-env", is_flag=True, help="Leave each chain's compose services running: see `env`.")
@option("--watch", is_flag=True, help="Run again on each edit, until Ctrl-C.")
@backend_options
@_cap_options
@shard_options
@cluster_options
@permission_options
@report_options
def command(
    *,
    paths: tuple[str, ...],
    variables: dict[str, object],
    selection: Selection,
    against: str | None,
    only: str | None,
    fail_fast: bool,
    keep_env: bool,
    watch: bool,
    backend_flags: BackendOptions,
    caps: Caps,
    sharding: Sharding,
    cluster: Cluster | None,
    permissions: Permissions,
    outputs: Outputs,
) -> None:
    """Run the specs in PATHS (files, folders or -) and give their verdicts.

    Exits 0 if every verdict is the expected one, 1 if one is not, 2 if nothing ran, and 3 if
    something could not be decided.
    """
    outputs = replace(outputs, writable=permissions.writable)
    destinations.prepare(outputs, inputs=paths)
    if keep_env and cluster:
        raise Refused("--keep-env works only for a run on this machine")
    if watch and (keep_env or cluster or "-" in paths):
        raise Refused("--watch runs spec files on this machine, so not with `-`, --cluster or --keep-env")
    if not cluster and backend_flags.backend in (None, "auto", "birdcage"):
        start_ahead()
    with lasting_objects():
        from nyx_orch.orchestrator import api
        from nyx_orch.orchestrator.cli.session import CommandSession, load, open_session

    overrides = api.Overrides(variables, against, only == "baseline")

    def read() -> list[api.Case]:
        return api.select(load(paths, permissions, overrides), selection)

    def run(session: CommandSession, selected: list[api.Case]) -> int:
        session.planner.run_context.keeps_stacks = keep_env
        cases = sharding.share(selected)
        if cluster:
            events = session.run_on_cluster(cluster, cases, overrides, caps, fail_fast=fail_fast)
        else:
            events = session.run(jobs := session.plan(cases), caps, fail_fast=fail_fast)
        hints: list[str] = []
        if len(cases) > 1 and not watch:
            from nyx_orch.orchestrator.cli.hints import with_hints

            events = with_hints(events, cases, hints)
        exit_code = session.report(
            events, outputs, cases, selected, sharding.shard, _described(selection, paths)
        )
        for hint in hints:
            session.tell(hint)
        if keep_env and not session.interrupts.received:
            from nyx_orch.orchestrator.api.environments import keep_held

            keep_held(session, jobs)
        return exit_code

    if watch:
        from nyx_orch.orchestrator.cli.watch import Files, run_on_each_edit

        run_on_each_edit(
            Files(paths, outputs), outputs, lambda: open_session(permissions, backend_flags), read, run
        )
    with open_session(permissions, backend_flags) as session:
        exit_code = run(session, read())
    sys.exit(exit_code)


def _described(selection: Selection, paths: Sequence[str]) -> str:
    """Names a filtered run. With folders, not files, it stays the same while specs come and go."""
    if selection == Selection():
        return ""
    folders = {
        os.path.relpath(path if os.path.isdir(path) else os.path.dirname(path) or ".") for path in paths
    }
    return " ".join([*sorted(folders), str(selection)])
