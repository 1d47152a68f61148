"""Run named tests under pytest."""

from dataclasses import dataclass

from nyx_orch.backends.contract import Layout, Outcome
from nyx_orch.backends.sandbox import Sandbox
from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.languages.base import Command, Language
from nyx_orch.orchestrator.languages.notes import Notes
from nyx_orch.orchestrator.languages.python import python_module
from nyx_orch.orchestrator.languages.table import LANGUAGES
from nyx_orch.orchestrator.observations import TestStatus
from nyx_orch.orchestrator.spec.model import NamedTests, Step
from nyx_orch.orchestrator.steps.attempt import Attempt, StepInputs
from nyx_orch.orchestrator.steps.kind import StepContext
from nyx_orch.orchestrator.steps.named_tests.outcome import named_in, with_last_words, with_tests
from nyx_orch.orchestrator.steps.named_tests.pytest_records import read_report
from nyx_orch.orchestrator.steps.process.run import Process, ProcessRun

_START = "import sys; sys.path[0] = sys.argv.pop(1); import _nyx_pytest; _nyx_pytest.main(*sys.argv[1:])"


@dataclass(frozen=True, kw_only=True)
class Pytest(Process):
    tests: NamedTests

    @property
    def language(self) -> Language:
        return LANGUAGES["python"]

    def attempt(self, context: StepContext, step: Step, inputs: StepInputs) -> Attempt:
        # Controls are other tests, and their time says nothing of the bug.
        return super().attempt(
            context, step, replace(inputs, stop_after=None) if inputs.is_control else inputs
        )

    def command(self, run: ProcessRun, layout: Layout) -> Command:
        files = python_module(layout, "_nyx_driver") | python_module(layout, "_nyx_pytest")
        files[f"{layout.scratch}/exceptions"] = " ".join(run.invocation(layout).exceptions).encode()
        argv = (self.runtime.program, "-c", _START, layout.scratch, *self.tests.args)
        return Command(argv, files, reports_in=(_records_path(layout),))

    def is_decided(self, run: ProcessRun, sandbox: Sandbox) -> bool:
        """One failed test fires the oracle, and without the fix the others may take minutes each."""
        written = None if run.inputs.is_control else sandbox.peek(_records_path(sandbox.layout))
        report = read_report(written.content.data if written else b"", named_in(run.inputs))
        return any(each.status is TestStatus.FAILED for each in report.results)

    def conclude(
        self, run: ProcessRun, attempt: Attempt, outcome: Outcome, notes: Notes, layout: Layout
    ) -> Attempt:
        written = outcome.captured.get(_records_path(layout))
        records = written.content.data if written else b""
        report = read_report(records, names := named_in(run.inputs))
        if not (report.has_started or report.unusable):
            report = replace(
                report, unusable=with_last_words("pytest could not collect the tests", attempt.seen)
            )
        return with_tests(attempt, report, names, self.tests, run.inputs, run.invocation(layout).exceptions)


def _records_path(layout: Layout) -> str:
    return f"{layout.scratch}/tests"
