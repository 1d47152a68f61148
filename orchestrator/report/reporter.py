"""Takes the events of a run, and sees that each result is shown, recorded and reported."""

import shlex
import time
from collections.abc import Sequence
from typing import Self

import msgspec

from nyx_orch.orchestrator.errors import Refused, why
from nyx_orch.orchestrator.redaction import REDACTOR, Redactor
from nyx_orch.orchestrator.report import destinations
from nyx_orch.orchestrator.report.document import Invocation, Report, Shard, Stored
from nyx_orch.orchestrator.report.entries import unfinished_entry
from nyx_orch.orchestrator.report.events import Event, Finished, Note, Started, Warned
from nyx_orch.orchestrator.report.files import resolved
from nyx_orch.orchestrator.report.outputs import DEFAULT_FOLDER, Outputs
from nyx_orch.orchestrator.report.records import store
from nyx_orch.orchestrator.report.terminal.console import Terminal
from nyx_orch.orchestrator.results import Subject
from nyx_orch.orchestrator.version import VERSION


class Reporter:
    """A context manager. Leaving it unclosed reports the run as stopped.

    `subjects` is all that will run, in report order. `shard` is (I, N), with I from 1. `suite` is
    `merge.suite_digest` of the labels of all shards, by which a merge proves that none was left out.
    `selection` says how the specs were narrowed down, if they were.
    """

    def __init__(
        self,
        outputs: Outputs,
        *,
        subjects: Sequence[Subject],
        redactor: Redactor = REDACTOR,
        shard: tuple[int, int] | None = None,
        suite: str = "",
        selection: str = "",
    ) -> None:
        self._outputs = outputs
        self._redactor = redactor
        self._spec_files = {subject.path for subject in subjects}
        self._stored = [Stored.of(unfinished_entry(subject, self._redactor)) for subject in subjects]
        self._invocation = Invocation(
            id=store.new_run_id(),
            tool_version=VERSION,
            started=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
            shard=Shard(*shard) if shard else None,
            suite=suite,
            selection=redactor.text(selection),
        )
        self._began = time.monotonic()
        self._terminal = Terminal(outputs, self._stored)
        self._warnings: list[str] = []
        self._exit_code: int | None = None

    def __enter__(self) -> Self:
        self._targets = destinations.prepare(self._outputs, inputs=self._spec_files)
        self._journal = self._open_journal()
        self._terminal.begin()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.close("interrupted" if kind is KeyboardInterrupt else "it ended in an error" if kind else None)

    def handle(self, event: Event) -> None:
        match event:
            case Started(index):
                self._terminal.started(index)
            case Finished(index, entry):
                self._stored[index] = self._journal.add(entry)
                self._terminal.finished(index)
                # A run that could not start has its own error to show.
                begun = (run for run in entry.runs if all(f.reason != "setup_failed" for f in run.faults))
                for cause in sorted({run.cold_because for run in begun} - {""}):
                    self._warn(f"a harness is started anew for each run, since {cause}")
            case Note(text):
                self._terminal.note(text)
            case Warned(text):
                self._warn(text)

    def close(self, stopped: str | None) -> int:
        """Write the reports, print the summary, and return the exit code. Only the first call acts."""
        if self._exit_code is None:
            self._exit_code = 3
            try:
                self._exit_code = self._conclude(stopped)
            finally:
                self._journal.close()
        return self._exit_code

    def _warn(self, text: str) -> None:
        """Each warning is given once, and is kept in the reports."""
        if (text := self._redactor.text(text)) not in self._warnings:
            self._warnings.append(text)
            self._terminal.warn(text)

    def _open_journal(self) -> store.Journal:
        if self._outputs.keep:
            pending = [each.brief for each in self._stored]
            try:
                folder = resolved(self._outputs.out or DEFAULT_FOLDER, self._outputs.writable)
                return store.Journal.create(folder, self._invocation, pending)
            except OSError as error:
                if self._outputs.out:
                    raise Refused(self._no_record(error)) from error
                self._warn(self._no_record(error))
        return store.Journal.nameless()

    def _conclude(self, stopped: str | None) -> int:
        self._terminal.end_progress()
        invocation = msgspec.structs.replace(
            self._invocation,
            duration=round(time.monotonic() - self._began, 3),
            stopped=self._redactor.text(stopped) if stopped else None,
            warnings=tuple(self._warnings),
        )
        report = Report(invocation, self._stored)
        # On a disk that is nearly full, the reports that were asked for come before the record's copy.
        failures = destinations.deliver(report, self._targets, self._terminal.stdout)
        failures += self._seal(report)
        failures += self._terminal.conclude(report, self._hint(report))
        for failure in failures:
            self._terminal.error(failure)
        return report.summary().exit_code or (3 if failures else 0)

    def _seal(self, report: Report) -> list[str]:
        failures = []
        try:
            self._journal.seal(report)
        except OSError as error:
            if self._outputs.out:
                failures.append(self._no_record(error))
            else:
                self._warn(self._no_record(error))
        if self._journal.path:
            store.prune(self._journal.path, self._outputs.keep)
        return failures

    def _hint(self, report: Report) -> str:
        first = next((entry for entry in report.briefs() if entry.standing in ("failed", "undecided")), None)
        if first is None or self._journal.path is None or self._outputs.verbose:
            return ""
        folder = ["--out", str(self._outputs.out)] if self._outputs.out else []
        return "All the evidence: " + shlex.join(["nyx-orch", "show", *folder, first.label])

    def _no_record(self, error: OSError) -> str:
        folder = self._outputs.out or DEFAULT_FOLDER
        return f"cannot keep a whole record in {folder}: {why(error)}; --out names another folder"
