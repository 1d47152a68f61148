"""Turn a run of the project's own tests into a step's attempt."""

from collections.abc import Collection, Sequence

from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.conditions import named_tests
from nyx_orch.orchestrator.conditions.named_tests import TestReport
from nyx_orch.orchestrator.observations import Observation, TestResult, TestStatus
from nyx_orch.orchestrator.results import Fault, Reason
from nyx_orch.orchestrator.spec.model import NamedTests
from nyx_orch.orchestrator.steps.attempt import Attempt, StepInputs


def named_in(inputs: StepInputs) -> list[str]:
    assert inputs.payload
    return inputs.payload.text.split("\n")


def with_tests(
    attempt: Attempt,
    report: TestReport,
    names: Sequence[str],
    tests: NamedTests,
    inputs: StepInputs,
    exceptions: Collection[str],
) -> Attempt:
    """The runner's exit code says nothing here: only what became of each test does."""
    timed_out = any(fault.reason is Reason.TIMED_OUT for fault in attempt.faults)
    faults = [each for each in attempt.faults if each.reason not in (Reason.SETUP_FAILED, Reason.TIMED_OUT)]
    if why := report.unusable:
        seen = replace(attempt.seen, elapsed=0.0, elapsed_at_most=0.0)
        return replace(attempt, seen=seen, faults=(Fault(Reason.SETUP_FAILED, why), *faults), broken=why)
    results = tuple(_cut_short(each, attempt, timed_out) for each in report.results)
    if inputs.is_control:
        return _of_controls(replace(attempt, faults=tuple(faults)), results)
    results = named_tests.counting(results, exceptions)
    fault = named_tests.obstacle(results, names, tests.may_skip_some)
    if not (fault or report.has_finished):
        reason = Reason.TIMED_OUT if timed_out else Reason.TEST_ERROR
        fault = Fault(reason, with_last_words("the runner did not finish", attempt.seen))
    worst = min(results, key=named_tests.more_telling)
    is_silent = not fault and worst.status is not TestStatus.FAILED
    ending = _passed(results) if is_silent else named_tests.describe(worst)
    seen = replace(attempt.seen, tests=results, ending=ending)
    return replace(
        attempt,
        seen=seen,
        faults=(*faults, *([fault] if fault else [])),
        broken="" if is_silent else ending,
    )


def with_last_words(message: str, seen: Observation) -> str:
    said = [line for line in (*seen.output.last_lines(5), *seen.stderr.last_lines(8)) if line.strip()]
    return "\n".join([f"{message} ({seen.ending})", *said])


def _cut_short(result: TestResult, attempt: Attempt, timed_out: bool) -> TestResult:
    """What became of the test that was running when its process ended."""
    if result.status is not TestStatus.UNFINISHED:
        return result
    if attempt.was_stopped:
        return replace(result, status=TestStatus.FAILED, message="it was stopped at `slower_than`")
    status = TestStatus.TIMED_OUT if timed_out else result.status
    return replace(result, status=status, message=attempt.seen.ending)


def _of_controls(attempt: Attempt, results: tuple[TestResult, ...]) -> Attempt:
    """Each must pass. One that fails is a broken control, and never the oracle's firing."""
    bad = [each for each in results if each.status is not TestStatus.PASSED]
    rows_that_ran = {each.id.partition("[")[0] for each in results if each.status is TestStatus.PASSED}
    bad = [
        e for e in bad if e.status is not TestStatus.SKIPPED or e.id.partition("[")[0] not in rows_that_ran
    ]
    problem = named_tests.describe(min(bad, key=named_tests.more_telling)) if bad else ""
    kept = tuple(replace(e, status=TestStatus.ERROR) if e.status is TestStatus.FAILED else e for e in results)
    seen = replace(attempt.seen, tests=kept, elapsed=0.0, ending=problem or _passed(results))
    return replace(attempt, seen=seen, broken=problem)


def _passed(results: tuple[TestResult, ...]) -> str:
    count = sum(each.status is TestStatus.PASSED for each in results)
    skipped = f", {len(results) - count} skipped" if count < len(results) else ""
    return f"{count} test{'s' * (count != 1)} passed{skipped}"
