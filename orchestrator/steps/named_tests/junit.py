"""Run any test runner that writes JUnit XML."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from nyx_orch.backends.contract import MIB, Layout, Outcome
from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.conditions.base import SCRIPT, Shows
from nyx_orch.orchestrator.conditions.named_tests import TestReport, is_named
from nyx_orch.orchestrator.languages.base import Command, driver
from nyx_orch.orchestrator.languages.notes import Notes
from nyx_orch.orchestrator.observations import TestResult, TestStatus
from nyx_orch.orchestrator.spec.condition import needs_of
from nyx_orch.orchestrator.spec.model import NamedTests, Step
from nyx_orch.orchestrator.steps.attempt import Attempt, StepInputs
from nyx_orch.orchestrator.steps.kind import StepContext
from nyx_orch.orchestrator.steps.named_tests.junit_xml import read_results
from nyx_orch.orchestrator.steps.named_tests.outcome import named_in, with_last_words, with_tests
from nyx_orch.orchestrator.steps.process.run import Process, ProcessRun

# The name that stands for every test which is no control.
ALL = "all tests"
_END_OF_FILE = b"\n--nyx-orch-end-of-file--\n"


@dataclass(frozen=True, kw_only=True)
class JunitRunner(Process):
    tests: NamedTests
    xml: str
    controls: tuple[str, ...]
    largest_report = 32 * MIB

    @property
    def shows(self) -> Shows:
        return SCRIPT

    def attempt(self, context: StepContext, step: Step, inputs: StepInputs) -> Attempt:
        # It is timed, but never stopped: a runner writes its XML last.
        return super().attempt(context, step, replace(inputs, stop_after=inputs.stop_after and math.inf))

    def is_clean(self, attempt: Attempt) -> bool:
        """Its exit code tells of other tests too."""
        return not attempt.broken

    def command(self, run: ProcessRun, layout: Layout) -> Command:
        script, gathered = f"{layout.scratch}/driver.sh", _gathered_path(layout)
        argv = ("sh", script, gathered, layout.view, self.xml, *self.tests.args)
        return Command(argv, {script: driver("junit_driver.sh")}, reports_in=(gathered,))

    def conclude(
        self, run: ProcessRun, attempt: Attempt, outcome: Outcome, notes: Notes, layout: Layout
    ) -> Attempt:
        needs, names = needs_of(each.sample for each in run.context.target.conditions), named_in(run.inputs)
        report = self._report(attempt, outcome, layout, names)
        if needs.stop_after and not run.inputs.is_control:
            waited = max(0.0, outcome.duration - attempt.seen.elapsed)
            report = replace(
                report, results=tuple(_timed(e, needs.stop_after, waited) for e in report.results)
            )
        attempt = replace(attempt, seen=replace(attempt.seen, elapsed=0.0, elapsed_at_most=0.0))
        if names == [ALL]:
            names = [each.id.partition("[")[0] for each in report.results]
        return with_tests(attempt, report, names, self.tests, run.inputs, needs.exceptions)

    def _report(self, attempt: Attempt, outcome: Outcome, layout: Layout, names: Sequence[str]) -> TestReport:
        seen, written = attempt.seen, outcome.captured.get(_gathered_path(layout))
        if seen.exit_code is None:
            return TestReport(tuple(TestResult(id=name, status=TestStatus.UNFINISHED) for name in names))
        if written is None:
            return TestReport(unusable=with_last_words(f"the runner wrote no {self.xml}", seen))
        *files, rest = written.content.data.split(_END_OF_FILE)
        if rest or written.content.truncated or written.content.unreadable:
            why = written.content.unreadable or f"it may hold {self.largest_report // MIB}MiB at most"
            return TestReport(unusable=f"{self.xml} could not be read whole: {why}")
        try:
            ran = read_results(files, layout.view)
        except ValueError as error:
            return TestReport(unusable=with_last_words(f"{self.xml} is not JUnit XML: {error}", seen))
        results: dict[str, TestResult] = {}
        for name in names:
            own = [each for each in ran if self._stands_for(name, each.id)]
            results |= {each.id: each for each in own or [TestResult(id=name, status=TestStatus.MISSING)]}
        # If it fails and blames no test, a part may not have been compiled, or run.
        has_finished = seen.exit_code == 0 or any(not each.status.is_quiet for each in ran)
        return TestReport(tuple(results.values()), has_finished=has_finished)

    def _stands_for(self, name: str, test: str) -> bool:
        if name in self.controls:
            return is_named(test, name)
        return (name == ALL or is_named(test, name)) and not any(is_named(test, c) for c in self.controls)


def _timed(result: TestResult, most: float, waited: float) -> TestResult:
    """By the runner's own clock, less all the time that its processes `waited` for a core."""
    if result.seconds < most or result.status not in (TestStatus.PASSED, TestStatus.TIMED_OUT):
        return result
    if result.seconds - waited < most:
        return replace(result, status=TestStatus.TIMED_OUT, message="but load may be the only cause")
    return replace(result, status=TestStatus.FAILED, message=f"it took {result.seconds:.1f}s")


def _gathered_path(layout: Layout) -> str:
    return f"{layout.scratch}/tests"
