"""What the outcome of a project's own test counts as, whichever runner ran it."""

from collections.abc import Collection, Sequence

from msgspec import Struct

from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.conditions.logic import AnyOf
from nyx_orch.orchestrator.observations import Observation, TestResult, TestStatus
from nyx_orch.orchestrator.results import Evidence, Fault, Reason, Run
from nyx_orch.orchestrator.spec.condition import CANNOT_TELL, Answer, Condition, Effects

_MOST_NAMED = 3
_CLAUSES = {
    TestStatus.FAILED: "failed",
    TestStatus.RAISED: "raised {exception}",
    TestStatus.REWORDED: "got the exception that it expects, but in other words",
    TestStatus.TIMED_OUT: "ran out of time",
    TestStatus.ERROR: "failed outside its own body, as in a fixture{with_exception}",
    TestStatus.UNFINISHED: "never ended",
    TestStatus.NOT_RUN: "did not run",
    TestStatus.MISSING: "was not found",
    TestStatus.SKIPPED: "was skipped",
    TestStatus.PASSED: "passed",
}
_REASONS = {
    TestStatus.TIMED_OUT: Reason.TIMED_OUT,
    TestStatus.MISSING: Reason.NO_TEST,
    TestStatus.SKIPPED: Reason.NO_TEST,
}


class TestReport(Struct, frozen=True):
    """What a runner tells of one run."""

    results: tuple[TestResult, ...] = ()
    # Why none of them can be trusted.
    unusable: str = ""
    has_started: bool = True
    has_finished: bool = False


class TestFails(Condition, frozen=True):
    """No spec writes this: it is the oracle of those that name tests."""

    def describe(self) -> str:
        return "a named test fails"

    def evaluate(self, seen: Sequence[Observation], effects: Effects | None) -> Answer:
        if not seen:
            return CANNOT_TELL
        says = [describe(each) for each in seen[-1].tests if each.status is TestStatus.FAILED]
        more = [f"and so did {len(says) - _MOST_NAMED} more"] if says[_MOST_NAMED:] else []
        return Answer(bool(says), tuple(Evidence(says=each) for each in (*says[:_MOST_NAMED], *more)))


def tests_oracle(written: Condition) -> Condition:
    """A failed assertion always counts. Each condition that the spec writes counts too."""
    return AnyOf((TestFails(), *written.leaves()))


def more_telling(result: TestResult) -> int:
    """A key to sort by."""
    return list(TestStatus).index(result.status)


def describe(result: TestResult) -> str:
    name = result.raised and result.raised.names[0]
    clause = _CLAUSES[result.status].format(exception=name, with_exception=f", with {name}" if name else "")
    return f"{result.id} {clause}" + (f": {result.message}" if result.message else "")


def counting(results: Sequence[TestResult], exceptions: Collection[str]) -> tuple[TestResult, ...]:
    """A test that raised one of the oracle's exceptions has failed."""
    return tuple(
        replace(each, status=TestStatus.FAILED, message=f"raised {each.raised.names[0]}: {each.message}")
        if each.status is TestStatus.RAISED and each.raised and set(each.raised.names) & set(exceptions)
        else each
        for each in results
    )


def obstacle(results: Sequence[TestResult], names: Sequence[str], may_skip_some: bool) -> Fault | None:
    """What keeps these tests from counting as silent. Those that failed fire the oracle instead."""
    passed = [each.id for each in results if each.status is TestStatus.PASSED]
    for each in sorted(results, key=more_telling):
        if each.status is TestStatus.SKIPPED and passed:
            own = [name for name in names if is_named(each.id, name)]
            if may_skip_some or all(any(is_named(test, name) for test in passed) for name in own):
                continue
        if each.status not in (TestStatus.PASSED, TestStatus.FAILED):
            return Fault(_REASONS.get(each.status, Reason.TEST_ERROR), describe(each) + _offer(each))
    return None


def is_named(test: str, name: str) -> bool:
    """A name, even without its class, stands for its rows; a class, file or folder for the tests in it."""
    return name in test and any(f"::{name}{after}" in f"::{test}::" for after in ("::", "[", "/"))


def results_of(run: Run) -> tuple[TestResult, ...]:
    return tuple(result for step in run.steps for result in step.observation.tests)


def _offer(result: TestResult) -> str:
    if result.status is TestStatus.RAISED and result.raised:
        return f". If that is the bug, add `oracle: {{raised: {result.raised.names[0]}}}`"
    if result.status is TestStatus.TIMED_OUT:
        return ". If that is the bug, add `oracle: {slower_than: 5s}`"
    return ""
