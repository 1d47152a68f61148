"""The rows of the verdict table that only a project's own tests have."""

from collections.abc import Sequence

from nyx_orch.orchestrator.conditions.named_tests import describe, results_of
from nyx_orch.orchestrator.judge.verdict import Decision
from nyx_orch.orchestrator.observations import TestStatus
from nyx_orch.orchestrator.results import Reason, Run, Verdict


def first_failure(runs: Sequence[Run]) -> str:
    """Names the first test that failed, and how. Empty if none did."""
    results = (each for run in runs for each in results_of(run))
    return next((describe(each) for each in results if each.status is TestStatus.FAILED), "")


def failed_unseen(today: Sequence[Run], then: Sequence[Run]) -> Decision | None:
    """Says so if no test that fails on the baseline has passed today: only such a one is a proof."""
    passed = {each.id for run in today for each in results_of(run) if each.status is TestStatus.PASSED}
    failed = [each.id for run in then for each in results_of(run) if each.status is TestStatus.FAILED]
    if failed and passed.isdisjoint(failed):
        message = f"{failed[0]} fails on the baseline, but on today's code it is skipped or is not there"
        return Decision(Verdict.INCONCLUSIVE, Reason.NO_TEST, message, "Have that test run on today's code.")
    return None
