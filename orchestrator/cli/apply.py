"""`nyx-orch apply`: take specs to verdicts."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import click

from nyx_orch.orchestrator.cli import specs
from nyx_orch.orchestrator.cli.clustering import Cluster, cluster_options
from nyx_orch.orchestrator.cli.errors import Refused
from nyx_orch.orchestrator.cli.interrupts import Interrupts
from nyx_orch.orchestrator.cli.options import (
    BackendWishes,
    backend_options,
    gathered,
    option,
    permission_options,
    selection_options,
    var_option,
)
from nyx_orch.orchestrator.cli.reporting import report_options
from nyx_orch.orchestrator.cli.session import Session, open_session, tell
from nyx_orch.orchestrator.cli.sharding import Sharding, shard_options
from nyx_orch.orchestrator.execute.lanes import Caps, run_jobs
from nyx_orch.orchestrator.report.errors import ReportError
from nyx_orch.orchestrator.report.merge import suite_digest
from nyx_orch.orchestrator.report.outputs import Outputs
from nyx_orch.orchestrator.report.printable import printable
from nyx_orch.orchestrator.report.reporter import Reporter
from nyx_orch.orchestrator.results import Result
from nyx_orch.orchestrator.spec.model import Case
from nyx_orch.orchestrator.spec.permissions import Permissions
from nyx_orch.orchestrator.spec.selection import Selection

_COUNT = click.IntRange(1, 256)

_cap_options = gathered(
    "caps",
    lambda jobs, fast_jobs, chain_jobs: Caps(jobs, fast_jobs, chain_jobs),
    option("--jobs", "-j", type=_COUNT, metavar="N", help="The most to run at once, in both lanes together."),
    option("--fast-jobs", type=_COUNT, metavar="N", help="The most harness runs at once.  [default: 8]"),
    option("--chain-jobs", type=_COUNT, metavar="N", help="The most chains at once.  [default: 2]"),
)


@click.command()
@click.argument("paths", nargs=-1, required=True, type=click.Path(readable=False, allow_dash=True))
@var_option
@selection_options
@option("--against", metavar="REV", help="Take this git revision as every spec's baseline.")
@option("--fail-fast", is_flag=True, help="Stop at the first verdict that was not expected.")
@option("--keep-env", is_flag=True, help="Leave each chain's compose services running: see `env`.")
@backend_options
@_cap_options
@shard_options
@cluster_options
@permission_options
@report_options
def command(
    *,
    paths: tuple[str, ...],
    variables: dict[str, str],
    selection: Selection,
    against: str | None,
    fail_fast: bool,
    keep_env: bool,
    wishes: BackendWishes,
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
    if keep_env and cluster:
        raise Refused("--keep-env works only for a run on this machine")
    with open_session(permissions, wishes) as session:
        session.planner.facilities.held_stacks = {} if keep_env else None
        loaded = specs.load(paths, permissions, variables, against)
        selected = specs.select(loaded.cases, selection)
        try:
            cases = sharding.share(selected)
            with (
                cluster.prepare(session, wishes, loaded.overrides, cases, caps)
                if cluster
                else _prepare_here(session, cases, caps) as run,
                Reporter(
                    outputs,
                    subjects=[case.subject for case in cases],
                    secrets=session.secrets,
                    shard=sharding.shard,
                    suite=suite_digest(case.subject.label for case in selected),
                ) as reporter,
            ):
                session.interrupts.stop_unwinding()
                session.send_notes_to(reporter.note)
                for warning in (*map(specs.as_warning, loaded.warnings), *session.planner.warnings):
                    reporter.warn(warning)
                gate = _Gate(reporter, session.interrupts, fail_fast)
                run(gate)
                session.send_notes_to(tell)
                exit_code = reporter.close(gate.why_stopped)
        except ReportError as error:
            raise Refused(printable(str(error))) from None
        if keep_env and not session.interrupts.received:
            from nyx_orch.orchestrator.cli.keeping import keep_held

            keep_held(session, cases)
    sys.exit(exit_code)


@contextmanager
def _prepare_here(session: Session, cases: Sequence[Case], caps: Caps) -> Iterator[Callable[["_Gate"], None]]:
    jobs = session.plan(cases)
    yield lambda gate: run_jobs(jobs, caps, gate, session.interrupts.cancel, session.planner.selector.close)


@dataclass(frozen=True)
class _Gate:
    """Hands results on, and stops the run for --fail-fast."""

    reporter: Reporter
    interrupts: Interrupts
    fail_fast: bool

    def started(self, index: int) -> None:
        self.reporter.started(index)

    def finished(self, index: int, result: Result) -> None:
        self.reporter.finished(index, result)
        if self.fail_fast and not result.ok:
            self.interrupts.cancel.set()

    def warn(self, text: str) -> None:
        self.reporter.warn(text)

    def add_secrets(self, secrets: Iterable[str]) -> None:
        self.reporter.add_secrets(secrets)

    @property
    def why_stopped(self) -> str | None:
        if self.interrupts.received:
            return f"interrupted by {self.interrupts.received.name}"
        return "--fail-fast" if self.interrupts.cancel.is_set() else None
