import pytest
from hypothesis import given
from hypothesis import strategies as st

from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.judge.verdict import agree, control_stands, decide, satisfies
from nyx_orch.orchestrator.results import Fault, Reason, Role, Run, Verdict
from support.runs import CONTROL, DENIED, FAILED, FIRED, REJECTED, SILENT, with_fault, words


@pytest.mark.parametrize(
    ("runs", "wanted"),
    [
        ([replace(CONTROL, fired=True), with_fault(FIRED, "setup_failed")], "errored setup_failed"),
        ([replace(CONTROL, clean=False), replace(CONTROL, fired=True), FIRED], "inconclusive control_fired"),
        ([CONTROL, replace(CONTROL, clean=False), FIRED], "errored control_failed"),
        ([with_fault(replace(CONTROL, clean=False), "timed_out"), SILENT], "errored control_failed"),
        ([CONTROL, FAILED, with_fault(replace(FIRED, clean=False), "timed_out")], "confirmed oracle_fired"),
        ([CONTROL, FAILED, with_fault(REJECTED, "limit_reached")], "inconclusive limit_reached"),
        ([CONTROL, with_fault(SILENT, "service_died")], "inconclusive service_died"),
        ([with_fault(CONTROL, "output_truncated"), SILENT], "inconclusive output_truncated"),
        ([replace(CONTROL, rejected=True), REJECTED], "errored control_failed"),
        ([replace(CONTROL, rejected=True), FIRED], "confirmed oracle_fired"),
        ([CONTROL, DENIED], "inconclusive sandbox_denied"),
        ([CONTROL, REJECTED, FAILED], "inconclusive trigger_failed"),
        ([FIRED], "confirmed oracle_fired"),
        ([CONTROL], "inconclusive no_control"),
        ([CONTROL, with_fault(SILENT, "timed_out")], "inconclusive timed_out"),
        ([CONTROL, with_fault(SILENT, "evidence_unreadable")], "inconclusive evidence_unreadable"),
        ([REJECTED], "inconclusive no_control"),
        ([CONTROL, SILENT, REJECTED], "not_confirmed rejected"),
        ([CONTROL, SILENT], "not_confirmed oracle_silent"),
    ],
)
def test_the_first_row_that_applies_decides(runs, wanted):
    assert words(decide(runs, is_chain=False)) == wanted


def test_an_undeclared_failure_offers_what_to_paste():
    decision = decide([CONTROL, replace(FAILED, broke_at="read")], is_chain=True)
    assert (decision.reason, decision.broke_at) == ("step_failed", "read")
    assert "rejected_when: {exit_code: 3}" in decision.message


@pytest.mark.parametrize(
    ("trigger", "wanted"),
    [
        (DENIED, "not_confirmed rejected"),
        (replace(DENIED, rejected=False), "inconclusive trigger_failed"),
        (with_fault(REJECTED, "sandbox_denied"), "inconclusive sandbox_denied"),
    ],
)
def test_a_confirmed_baseline_rules_out_only_a_refusal_that_may_be_the_sandboxs(trigger, wanted):
    assert words(decide([CONTROL, trigger], is_chain=False, baseline_confirmed=True)) == wanted


def test_triggers_go_on_only_after_a_clean_and_silent_control():
    controls = (CONTROL, replace(CONTROL, fired=True), replace(CONTROL, clean=False))
    assert [control_stands(control) for control in controls] == [True, False, False]


def test_repeats_must_agree():
    fired, silent = (decide([CONTROL, trigger], is_chain=False) for trigger in (FIRED, SILENT))
    assert agree([fired]) == (fired, None)
    assert agree([silent, silent]) == (silent, True)
    decision, is_stable = agree([silent, silent, fired])
    assert (words(decision), is_stable) == ("inconclusive flaky", False)


def test_fixed_satisfies_not_confirmed_and_not_the_other_way():
    assert satisfies(Verdict.FIXED, Verdict.NOT_CONFIRMED)
    assert not satisfies(Verdict.NOT_CONFIRMED, Verdict.FIXED)


FAULTS = [
    "sandbox_failed",
    "environment_failed",
    "setup_failed",
    "timed_out",
    "limit_reached",
    "service_died",
]
RUNS = st.lists(
    st.builds(
        Run,
        role=st.sampled_from([Role.CONTROL, Role.TRIGGER]),
        fired=st.booleans(),
        clean=st.sampled_from([True, True, False]),
        rejected=st.booleans(),
        denied=st.booleans(),
        faults=st.lists(
            st.builds(Fault, st.sampled_from(FAULTS).map(Reason), st.just("why")), max_size=1
        ).map(tuple),
    ),
    max_size=4,
)


@given(RUNS, st.booleans(), st.booleans(), st.integers(0, 4))
def test_no_observations_with_a_failed_control_clear_a_bug(runs, is_shown, is_chain, position):
    runs.insert(position, replace(CONTROL, clean=False))
    assert decide(runs, is_chain=is_chain, baseline_confirmed=is_shown).verdict in ("errored", "inconclusive")


@given(RUNS, st.booleans(), st.booleans())
def test_a_bug_is_cleared_only_when_everything_worked(extra, is_shown, is_chain):
    runs = [CONTROL, SILENT, *extra]
    if decide(runs, is_chain=is_chain, baseline_confirmed=is_shown).verdict == "not_confirmed":
        assert not any(run.fired or run.faults for run in runs)
        assert all(run.clean or (run.rejected and run.role is Role.TRIGGER) for run in runs)
