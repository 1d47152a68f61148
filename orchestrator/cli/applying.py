"""The work of `apply`: load, plan, run and report. Apart from the command, so that it loads late."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from nyx_orch.orchestrator.cli import specs
from nyx_orch.orchestrator.cli.errors import Refused
from nyx_orch.orchestrator.cli.interrupts import Interrupts
from nyx_orch.orchestrator.cli.options.cluster import Cluster
from nyx_orch.orchestrator.cli.options.common import (
    BackendOptions,
)
from nyx_orch.orchestrator.cli.options.shards import Sharding
from nyx_orch.orchestrator.cli.session import Session, open_session, tell
from nyx_orch.orchestrator.execute.schedule.caps import Caps
from nyx_orch.orchestrator.execute.schedule.lanes import run_jobs
from nyx_orch.orchestrator.permissions import Permissions
from nyx_orch.orchestrator.redaction import REDACTOR
from nyx_orch.orchestrator.report.errors import ReportError
from nyx_orch.orchestrator.report.outputs import Outputs
from nyx_orch.orchestrator.report.records.merge import suite_digest
from nyx_orch.orchestrator.report.reporter import Reporter
from nyx_orch.orchestrator.results import Result
from nyx_orch.orchestrator.spec.model import Case
from nyx_orch.orchestrator.spec.read.loader import Loaded
from nyx_orch.orchestrator.spec.selection import Selection


@dataclass(frozen=True)
class Run:
    permissions: Permissions
    backend_flags: BackendOptions
    caps: Caps
    sharding: Sharding
    cluster: Cluster | None
    outputs: Outputs
    fail_fast: bool
    keep_env: bool

    def apply(
        self,
        paths: Sequence[str],
        variables: dict[str, str],
        against: str | None,
        only: str | None,
        selection: Selection,
    ) -> int:
        """The exit code."""
        with open_session(self.permissions, self.backend_flags) as session:
            session.planner.run_context.keeps_stacks = self.keep_env
            loaded = specs.load(paths, self.permissions, variables, against, only)
            selected = specs.select(loaded.cases, selection)
            try:
                cases = self.sharding.share(selected)
                with (
                    self._prepared(session, loaded, cases) as run,
                    self._reporter(session, cases, selected, _described(selection, paths)) as reporter,
                ):
                    exit_code = reported(run, reporter, session, self.fail_fast)
            except ReportError as error:
                raise Refused(str(error)) from None
            if self.keep_env and not session.interrupts.received:
                from nyx_orch.orchestrator.cli.kept_env import keep_held

                keep_held(session.jobs)
        return exit_code

    def _prepared(
        self, session: Session, loaded: Loaded, cases: Sequence[Case]
    ) -> AbstractContextManager[Callable[["Gate"], None]]:
        """Gives the function that runs the cases."""
        if self.cluster:
            return self.cluster.prepare(session, self.backend_flags, loaded.overrides, cases, self.caps)
        jobs, cancel = session.plan(cases), session.interrupts.cancel
        return nullcontext(
            lambda gate: run_jobs(jobs, self.caps, gate, cancel, session.planner.selector.close)
        )

    def _reporter(
        self, session: Session, cases: Sequence[Case], of_all_shards: Sequence[Case], selection: str
    ) -> Reporter:
        return Reporter(
            self.outputs,
            subjects=[case.subject for case in cases],
            redactor=REDACTOR,
            shard=self.sharding.shard,
            suite=suite_digest(case.subject.label for case in of_all_shards),
            selection=selection,
        )


def reported(run: Callable[["Gate"], None], reporter: Reporter, session: Session, fail_fast: bool) -> int:
    """Run with the results going to the reporter, and give the exit code."""
    session.interrupts.stop_unwinding()
    session.send_notes_to(reporter.note)
    for warning in session.planner.warnings:
        reporter.warn(warning)
    run(gate := Gate(reporter, session.interrupts, fail_fast))
    session.send_notes_to(tell)
    return reporter.close(gate.why_stopped)


def _described(selection: Selection, paths: Sequence[str]) -> str:
    """Names a filtered run. With folders, not files, it stays the same while specs come and go."""
    if selection == Selection():
        return ""
    folders = {
        os.path.relpath(path if os.path.isdir(path) else os.path.dirname(path) or ".") for path in paths
    }
    return " ".join([*sorted(folders), str(selection)])


@dataclass(frozen=True)
class Gate:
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

    def note(self, text: str) -> None:
        self.reporter.note(text)

    def warn(self, text: str) -> None:
        self.reporter.warn(text)

    def add_secrets(self, secrets: Iterable[str]) -> None:
        REDACTOR.add(secrets)

    @property
    def why_stopped(self) -> str | None:
        if self.interrupts.received:
            return f"interrupted by {self.interrupts.received.name}"
        return "--fail-fast" if self.interrupts.cancel.is_set() else None
