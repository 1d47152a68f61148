"""Plan and run cases. A session holds the backends and all else that its runs share."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Self

from nyx_orch.backends.errors import SandboxError
from nyx_orch.backends.log import log
from nyx_orch.backends.selection import Selector
from nyx_orch.backends.values import replace
from nyx_orch.orchestrator import private_files
from nyx_orch.orchestrator.api.event_stream import EventStream
from nyx_orch.orchestrator.api.sandbox import CommandSandbox, plain_case
from nyx_orch.orchestrator.credentials import add_credentials
from nyx_orch.orchestrator.errors import Refused
from nyx_orch.orchestrator.execute.job import Job
from nyx_orch.orchestrator.execute.passes.trial import Trial, run_trial
from nyx_orch.orchestrator.execute.plan.planner import Planner
from nyx_orch.orchestrator.execute.proof.trials import Trials
from nyx_orch.orchestrator.execute.resources.run_context import RunContext
from nyx_orch.orchestrator.execute.schedule.caps import Caps
from nyx_orch.orchestrator.execute.schedule.lanes import Judge, run_jobs, verified
from nyx_orch.orchestrator.options import BackendOptions, Cluster, StrPath, grant
from nyx_orch.orchestrator.permissions import Permissions
from nyx_orch.orchestrator.redaction import REDACTOR
from nyx_orch.orchestrator.report.document import Entry
from nyx_orch.orchestrator.report.entries import unfinished_entry
from nyx_orch.orchestrator.report.events import Event, Finished, Note, Warned
from nyx_orch.orchestrator.results import Run
from nyx_orch.orchestrator.spec.case import Case
from nyx_orch.orchestrator.spec.read.cases import Overrides


class Session:
    """A context manager. Leaving it stops what still runs, and removes all that was made.

    It does one run at a time. Setting `cancel`, from any thread, stops that run and ends the session's use.
    """

    def __init__(self, permissions: Permissions | None = None, backend: BackendOptions | None = None) -> None:
        self.permissions = permissions = permissions or grant()
        self.backend = backend = backend or BackendOptions()
        self.cancel = threading.Event()
        private_files.forget()
        REDACTOR.add(permissions.env.values())
        self._closing = ExitStack()
        run_context = RunContext(self.cancel, self.note)
        self._closing.callback(run_context.close)
        selector = self._closing.enter_context(Selector(backend.needs(permissions), backend.minimum))
        self.planner = Planner(selector, run_context, permissions, backend.backend)
        self._planning = threading.Lock()
        self._stream: EventStream | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._closing:
            if stream := self._stream:
                stream.stop()
        self.cancel.set()

    def plan(self, cases: Sequence[Case]) -> list[Job]:
        """Give each case its backend. Nothing of a spec runs. Raises `Refused`."""
        self._refuse_if_stopped()
        with self._planning:
            self.planner.problems.clear()
            try:
                return self.planner.plan(cases)
            except (SandboxError, OSError) as error:
                raise Refused(f"the run could not be prepared: {error}") from None

    def run(
        self,
        jobs: Sequence[Job],
        caps: Caps | None = None,
        *,
        fail_fast: bool = False,
        judge: Judge = verified,
    ) -> Iterator[Event]:
        """Run the jobs side by side, from the first event that is asked for. Stopping early cancels."""
        work = partial(
            run_jobs,
            jobs,
            caps or Caps(),
            cancel=self.cancel,
            kill_all=self.planner.selector.close,
            judge=judge,
        )
        return self._events(work, fail_fast)

    def results(self, cases: Sequence[Case], caps: Caps | None = None) -> list[Entry]:
        """Plan and run the cases. Each has a result, in order; one that was cancelled is not `ok`."""
        results = [unfinished_entry(case.subject, REDACTOR) for case in cases]
        for event in self.run(self.plan(cases), caps):
            match event:
                case Finished(index, result):
                    results[index] = result
                case Note(text):
                    log.info(text)
                case Warned(text):
                    log.warning(text)
        return results

    def sandbox(self, workspace: StrPath = ".") -> CommandSandbox:
        """The sandbox that a Harness in this folder would get. Raises `Refused`."""
        private_files.forget()
        [job] = self.plan([plain_case(Path(workspace).resolve(), self.permissions)])
        for warning in self.planner.warnings:
            log.warning(warning)
        return CommandSandbox(job)

    def run_on_cluster(
        self, cluster: Cluster, cases: Sequence[Case], overrides: Overrides, caps: Caps, *, fail_fast: bool
    ) -> Iterator[Event]:
        """As `run`, on workers, which read each spec again with `overrides`. Connects at once."""
        from nyx_orch.orchestrator.cluster.client import run
        from nyx_orch.orchestrator.cluster.messages import Terms

        terms = Terms(
            permissions=self.permissions,
            overrides=overrides,
            needs=self.backend.needs(self.permissions),
            minimum=self.backend.minimum,
            pinned=self.backend.backend,
        )
        try:
            work = self._closing.enter_context(run.prepare(cluster, terms, cases, caps, self.cancel))
        except OSError as error:
            raise Refused(str(error)) from None
        return self._events(work, fail_fast)

    def trials(self, job: Job) -> Trials:
        """For a command that prints its decisions itself, which may quote a credential of a pass."""
        if not self._stream:
            self.planner.run_context.forget_builds()

        def masked(trial: Trial) -> list[Run]:
            add_credentials(REDACTOR, runs := run_trial(job, trial))
            return runs

        return replace(Trials.here(job), run_trial=masked)

    def note(self, text: str) -> None:
        """Tell of progress: by an event during a run, and else by `tell`."""
        (self._stream.note if self._stream else self.tell)(text)

    def warn(self, text: str) -> None:
        if self._stream:
            self._stream.warn(text)
        else:
            self.tell(f"warning: {text}")

    def tell_warnings(self) -> None:
        for warning in self.planner.warnings:
            self.warn(warning)

    def tell(self, text: str) -> None:
        log.info(text)

    def _refuse_if_stopped(self) -> None:
        if self.cancel.is_set():
            raise Refused("this session was stopped; open a new one")

    def _events(self, work: Callable[[EventStream], None], fail_fast: bool) -> Iterator[Event]:
        self._refuse_if_stopped()
        if self._stream:
            raise Refused("this session is busy with another run; open a second one")
        self.planner.run_context.forget_builds()
        self._stream = stream = EventStream(self.cancel, fail_fast)
        try:
            for warning in self.planner.warnings:
                stream.warn(warning)
            yield from stream.of(work)
        finally:
            self._stream = None
