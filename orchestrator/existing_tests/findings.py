"""What `prove` says of a commit, where that is more than the verdict table's own words."""

import shlex
from collections.abc import Sequence
from functools import partial

from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.baselines.undo import Undo
from nyx_orch.orchestrator.conditions import named_tests
from nyx_orch.orchestrator.execute.proof.pin import Pinned
from nyx_orch.orchestrator.existing_tests.draft import Draft
from nyx_orch.orchestrator.judge.verdict import Decision
from nyx_orch.orchestrator.observations import TestStatus
from nyx_orch.orchestrator.results import Reason, Result, Role, Run, Verdict
from nyx_orch.orchestrator.spec.problems import listed

_MOST_NAMED = 5
_SLOW_SECONDS = 30
_NEAR_MISSES = (TestStatus.RAISED, TestStatus.TIMED_OUT, TestStatus.REWORDED)
_listed = partial(listed, most=_MOST_NAMED)


def proved(result: Result, draft: Draft, pinned: Pinned) -> Result:
    lines = [result.message]
    if pinned.restored:
        lines.append(f"The code has changed since, so the undo puts back the old {_listed(pinned.restored)}.")
    if not draft.controls:
        lines.append("No older test could serve as a control, so check that the undo breaks nothing else.")
    if is_slow(result) and not (draft.runner or "slower_than" in draft.oracle):
        lines.append("If the bug is that it is slow, --slower-than 5s proves it sooner.")
    return replace(result, message="\n".join(lines), fixed_by=(draft.fix,))


def is_slow(result: Result) -> bool:
    return any(run.duration > _SLOW_SECONDS for run in result.runs)


def with_left_out(result: Result, draft: Draft) -> Result:
    if not (draft.left_out and draft.tests):
        return result
    return replace(result, message=f"{result.message}\nLeft out: {_listed(draft.left_out, '; ')}")


def instead(result: Result, decision: Decision) -> Result:
    return replace(result, reason=decision.reason, message=decision.message, advice=decision.advice)


def guards_later_work(result: Result) -> Result:
    """The tests fail with the old functions put back, and just so with those of the fix itself."""
    return replace(result, verdict=Verdict.INCONCLUSIVE, reason=Reason.UNDO_FAILED, ok=False, proofs=())


def no_test(draft: Draft) -> Decision:
    message = f"{draft.fix} added or changed no test"
    if draft.left_out:
        message = f"no test of {draft.fix} is left: {_listed(draft.left_out, '; ')}"
    advice = "If another test guards this fix, name it with --test ID. If none does, write one."
    return Decision(Verdict.INCONCLUSIVE, Reason.NO_TEST, message, advice)


def none_was_run(draft: Draft, ran: Sequence[str]) -> Decision:
    message = f"{draft.fix} added or changed none of the tests that the runner ran: {_listed(ran)}"
    advice = "Have the runner run that commit's test, or name it with --test ID."
    return Decision(Verdict.INCONCLUSIVE, Reason.NO_TEST, message, advice)


def not_guarded(draft: Draft, then: Sequence[Run]) -> Decision:
    """Only for a whole undo."""
    results = [each for run in then if run.role is Role.TRIGGER for each in named_tests.results_of(run)]
    passed = [each.id for each in results if each.status is TestStatus.PASSED]
    names = list(dict.fromkeys(each.partition("[")[0] for each in passed))
    subject = "the test does" if len(names) == 1 else "the tests do"
    message = (
        f"{subject} not guard this fix: with all of {draft.fix} undone, "
        f"{_listed(names)} still pass{'es' * (len(names) == 1)}"
    )
    if skipped := [each for each in results if each.status is TestStatus.SKIPPED]:
        message += f"\nThat holds for what runs here: {named_tests.describe(skipped[0])}"
    advice = (
        "Write a test that fails without the fix, and name it with --test ID.\n"
        "If a later change stops the bug too, or it needs another platform, the fix may do nothing here."
    )
    if draft.runner and not draft.build:
        advice += "\nIf the runner used code that was compiled earlier, it never saw the undo: pass --build."
    return Decision(Verdict.INCONCLUSIVE, Reason.BASELINE_NOT_CONFIRMED, message, advice)


def nearly(draft: Draft, runs: Sequence[Run]) -> Decision | None:
    """If the controls work with this undo, and a test ends in a way that is no proof."""
    if not all(run.clean for run in runs if run.role is Role.CONTROL):
        return None
    results = [each for run in runs for each in named_tests.results_of(run) if each.status in _NEAR_MISSES]
    if not (fault := named_tests.obstacle(results, (), may_skip_some=True)):
        return None
    advice = "Only an assertion that fails is a proof, since broken code raises errors too."
    if any(each.status is not TestStatus.REWORDED for each in results):
        raised = next((each.raised for each in results if each.status is TestStatus.RAISED), None)
        flag = f"--raised {shlex.quote(raised.names[0])}" if raised else "--slower-than TIME"
        harness = "".join(f"  {line}\n" for line in draft.harness(draft.tests[:_MOST_NAMED]))
        advice += (
            f"\nTo add that oracle, pass {flag}. Or save this as a spec with it, "
            "and run `nyx-orch pin --write` on that:\n"
            f"  apiVersion: nyx-orch/v1\n  kind: Harness\n  name: {draft.name}\n"
            f'{harness}  baseline: {{undo: {{commit: "{draft.fix.commit}"}}}}'
        )
    message = f"with the fix undone {fault.message}"
    return Decision(Verdict.INCONCLUSIVE, Reason.BASELINE_NOT_CONFIRMED, message, advice)


def no_undo_fires(draft: Draft, undo: Undo, tries: int, at_first: str) -> Decision:
    if tries:
        why = f"no undo makes a test fail for want of this fix, while the controls pass ({tries} tried)"
        first = [f"With the most of it undone: {at_first}"] if at_first else []
        return cannot_undo(draft, [why, *first, *undo.missed])
    if undo.edits and not undo.missed:
        return cannot_undo(draft, ["without it the code does not compile, or uses a name that is gone"])
    return cannot_undo(draft, undo.missed or ["it changes no code, apart from tests"])


def cannot_undo(draft: Draft, reasons: Sequence[str]) -> Decision:
    message = f"{draft.fix} cannot be undone on today's code: {_listed(reasons, chr(10))}"
    advice = (
        "That says nothing against the test. Write a spec with the test as its `harness`, "
        "and take today's guard out with `undo: {file, replace, with}`."
    )
    return Decision(Verdict.INCONCLUSIVE, Reason.UNDO_FAILED, message, advice)
