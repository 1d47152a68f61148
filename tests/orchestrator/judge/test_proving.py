"""From scripted passes to a result: silence passes only with a proof that holds each time."""

from types import SimpleNamespace

import pytest

from nyx_orch.backends.contract import MIB, Output
from nyx_orch.backends.values import replace
from nyx_orch.orchestrator import observations
from nyx_orch.orchestrator.execute.passes.excerpts import excerpted
from nyx_orch.orchestrator.execute.proof import baseline
from nyx_orch.orchestrator.execute.proof.baseline import BaselineRun
from nyx_orch.orchestrator.execute.proof.trials import Trials
from nyx_orch.orchestrator.execute.proof.verify import verify
from nyx_orch.orchestrator.judge.proof import Claim
from nyx_orch.orchestrator.observations import Observation
from nyx_orch.orchestrator.results import BackendUsed, LoggedError, Proof, Role, Sighting, StepRecord, Variant
from support.runs import CONTROL, DENIED, FAILED, FIRED, REJECTED, SILENT, WITNESS, with_fault
from support.specs import harness, load

SPECS = {
    "bare": harness(expect=None),
    "accepts": harness(),
    "rejects": harness(rejected_when={"exit_code": 3}),
    "open": harness(expect="confirmed"),
    "open until 2001": harness(expect="confirmed", accepted_until="2001-01-01"),
    "open until 2999": harness(expect="confirmed", accepted_until="2999-01-01"),
    "open, witness": harness(expect="confirmed", witness="own"),
    "witness": harness(expect=None, witness="own"),
    "only witness": harness(expect=None, witness="own", control=None),
}
VARS = {"vars": {"v": "new"}, "sandbox": {"env": {"V": "{{ vars.v }}"}}, "baseline": {"vars": {"v": "old"}}}
SPECS |= {
    "vars": harness(**VARS),
    "vars, once": harness(**VARS, replay=0),
    "vars, replay": harness(**VARS, replay=1),
    "vars, witness": harness(**VARS, witness="own"),
    "vars, rejects": harness(**VARS, rejected_when={"exit_code": 3}),
}
CASES = {}
QUIET, LOUD = [CONTROL, SILENT], [CONTROL, FIRED]
MUTE = replace(WITNESS, fired=False)
SECOND = replace(FIRED, index=1)


def stray(run, where="in stderr, as written"):
    return replace(run, sightings=(Sighting(0, where),))


def erring(run, kind="a traceback"):
    return replace(run, swallowed=(LoggedError(kind, "stderr"),))


def with_tests(run, **statuses):
    tests = tuple(
        observations.TestResult(id=name, status=observations.TestStatus(status))
        for name, status in statuses.items()
    )
    return replace(
        run, steps=(StepRecord(id="harness", observations=(Observation(tests=tests),), clean=True),)
    )


def result_of(folder, spec, today=(QUIET,), then=(LOUD,), witness=([WITNESS],), **changed):
    """Each list has the passes of one trial after another. Its last entry stands for all that follow."""
    scripts = {"today": list(today), "then": list(then), "witness": list(witness)}

    class Scripted(Trials):
        def run(self, code, role=None, only=None, **_):
            script = scripts["witness" if role is Role.WITNESS else "then" if code else "today"]
            runs = script.pop(0) if len(script) > 1 else script[0]
            return [
                replace(run, variant=Variant.BASELINE if code else Variant.CURRENT)
                for run in runs
                if (role is not Role.TRIGGER or run.role is role) and only in (None, run.index)
            ]

    if spec not in CASES:
        (CASES[spec],) = load(folder, SPECS[spec]).cases
    baselines = SimpleNamespace(old=(), revisions=(), withheld=lambda folder: ())
    trials = Scripted(replace(CASES[spec], **changed), baselines, None, print)
    return verify(trials, lambda: BackendUsed(name="none", isolation="", reason=""))


def told(result):
    return " ".join(["ok" if result.ok else "FAILS", result.verdict, result.reason, *result.proofs])


FLAKY, ACCEPTED = "FAILS inconclusive flaky", "ok not_confirmed oracle_silent"
FIXED, NO_BASELINE = "ok fixed oracle_silent vars", "FAILS inconclusive baseline_not_confirmed"
WITNESSED, NO_WITNESS = f"{ACCEPTED} witness", "FAILS inconclusive witness_silent"
CONFIRMED = "FAILS confirmed oracle_fired"
ELSEWHERE, SWALLOWED = "FAILS inconclusive marker_elsewhere", "FAILS inconclusive error_swallowed"
ROWS = {
    "silence alone": ("bare", {}, "FAILS inconclusive unproven"),
    "silence accepted": ("accepts", {}, ACCEPTED),
    "no control": ("accepts", {"today": [[SILENT]]}, "FAILS inconclusive no_control"),
    "an expected bug": ("open", {"today": [LOUD]}, "ok confirmed oracle_fired"),
    "an expected bug is gone": ("open", {}, "FAILS not_confirmed oracle_silent"),
    "and needs no witness": ("open, witness", {"witness": [[MUTE]]}, "FAILS not_confirmed oracle_silent"),
    "accepted no longer": ("open until 2001", {"today": [LOUD]}, "FAILS confirmed oracle_fired"),
    "still accepted": ("open until 2999", {"today": [LOUD]}, "ok confirmed oracle_fired"),
    "fixed": ("vars", {}, FIXED),
    "still open": ("vars", {"today": [LOUD]}, CONFIRMED),
    "silent baseline": ("vars", {"then": [QUIET]}, NO_BASELINE),
    "baseline fires its control": ("vars", {"then": [[replace(CONTROL, fired=True), FIRED]]}, NO_BASELINE),
    "broken today": ("vars", {"today": [[CONTROL, FAILED]]}, "FAILS inconclusive trigger_failed"),
    "a denial ruled out": ("vars", {"today": [[CONTROL, DENIED]]}, "ok fixed rejected vars"),
    "a denial on both": (
        "vars",
        {"today": [[CONTROL, DENIED]], "then": [[CONTROL, DENIED]]},
        "FAILS inconclusive sandbox_denied",
    ),
    "a denial hides a crash": (
        "vars",
        {"today": [[CONTROL, replace(FAILED, denied=True)]]},
        "FAILS inconclusive trigger_failed vars",
    ),
    "and with no repeat to notice": (
        "vars, once",
        {"today": [[CONTROL, replace(FAILED, denied=True)]]},
        "FAILS inconclusive trigger_failed vars",
    ),
    "fires in run 2": ("vars", {"today": [QUIET, LOUD, QUIET]}, CONFIRMED),
    "fires in run 3": ("vars", {"today": [QUIET, QUIET, LOUD]}, CONFIRMED),
    "times out in run 2": (
        "vars",
        {"today": [QUIET, [with_fault(SILENT, "timed_out")]]},
        "FAILS inconclusive timed_out vars",
    ),
    "baseline wavers": ("vars", {"then": [LOUD, LOUD, QUIET]}, FLAKY),
    "baseline wavers in a replay": ("vars, replay", {"then": [LOUD, QUIET]}, FLAKY),
    "the trigger that fired is repeated": (
        "vars",
        {"today": [[*QUIET, replace(SILENT, index=1)]], "then": [[*QUIET, SECOND]]},
        FIXED,
    ),
    "replays disagree": ("vars, replay", {"today": [QUIET, LOUD]}, FLAKY),
    "triggers take turns": (
        "vars, replay",
        {"then": [[*QUIET, SECOND], [*LOUD, replace(SILENT, index=1)]]},
        FLAKY,
    ),
    "only the baseline": ("vars", {"only_baseline": True, "then": [QUIET]}, NO_BASELINE),
    "only the baseline, which fires": ("vars", {"only_baseline": True}, CONFIRMED),
    "witness": ("witness", {}, WITNESSED),
    "witness for a control": ("only witness", {"today": [[SILENT]]}, WITNESSED),
    "silent witness": ("witness", {"witness": [[WITNESS, MUTE]]}, NO_WITNESS),
    "witness wavers": ("witness", {"witness": [[WITNESS], [WITNESS], [MUTE]]}, FLAKY),
    "witness, and fires in run 2": ("witness", {"today": [QUIET, LOUD]}, CONFIRMED),
    "witness, and denied in run 2": (
        "witness",
        {"today": [QUIET, [DENIED]]},
        "FAILS inconclusive sandbox_denied witness",
    ),
    "witness after a good control": ("witness", {"witness": [[CONTROL, WITNESS]]}, WITNESSED),
    "witness that fires as it fails": ("witness", {"witness": [[replace(WITNESS, clean=False)]]}, WITNESSED),
    "witness after a broken control": ("witness", {"witness": [[replace(CONTROL, clean=False)]]}, NO_WITNESS),
    "witness after a control that fired": (
        "witness",
        {"witness": [[replace(CONTROL, fired=True)]]},
        NO_WITNESS,
    ),
    "a baseline excuses no witness": ("vars, witness", {"witness": [[MUTE]]}, f"{NO_WITNESS} vars"),
    "marker elsewhere": ("accepts", {"today": [[CONTROL, stray(SILENT)]]}, ELSEWHERE),
    "marker despite a baseline": ("vars", {"today": [[CONTROL, stray(SILENT)]]}, f"{ELSEWHERE} vars"),
    "marker in the baseline's control": (
        "vars",
        {"today": [[CONTROL, stray(SILENT)]], "then": [[stray(CONTROL), FIRED]]},
        f"{ELSEWHERE} vars",
    ),
    "marker in the control too": ("accepts", {"today": [[stray(CONTROL), stray(SILENT)]]}, ACCEPTED),
    "marker that was sent": ("accepts", {"today": [[CONTROL, stray(SILENT, "")]]}, ACCEPTED),
    "guard never acted": ("rejects", {}, "FAILS inconclusive rejection_missing"),
    "guard acted": ("rejects", {"today": [[*QUIET, REJECTED]]}, "ok not_confirmed rejected"),
    "guard waived": ("vars, rejects", {}, FIXED),
    "swallowed": ("accepts", {"today": [[CONTROL, erring(SILENT)]]}, SWALLOWED),
    "swallowed another": ("accepts", {"today": [[erring(CONTROL), erring(SILENT, "EACCES")]]}, SWALLOWED),
    "swallowed as usual": ("accepts", {"today": [[erring(CONTROL), erring(SILENT)]]}, ACCEPTED),
    "logged with a refusal": (
        "rejects",
        {"today": [[CONTROL, erring(REJECTED)]]},
        "ok not_confirmed rejected",
    ),
    "swallowed, no control": ("only witness", {"today": [[erring(SILENT)]]}, f"{SWALLOWED} witness"),
    "swallowed as by the witness": (
        "only witness",
        {"today": [[erring(SILENT)]], "witness": [[erring(WITNESS)]]},
        WITNESSED,
    ),
    "a control outranks the witness": (
        "witness",
        {"today": [[CONTROL, erring(SILENT)]], "witness": [[erring(WITNESS)]]},
        f"{SWALLOWED} witness",
    ),
    "the failing test passes today": (
        "vars",
        {
            "today": [[CONTROL, with_tests(SILENT, a="passed")]],
            "then": [[CONTROL, with_tests(FIRED, a="failed")]],
        },
        FIXED,
    ),
    "the failing test is skipped today": (
        "vars",
        {
            "today": [[CONTROL, with_tests(SILENT, a="skipped", b="passed")]],
            "then": [[CONTROL, with_tests(FIRED, a="failed", b="passed")]],
        },
        "FAILS inconclusive no_test",
    ),
}


@pytest.mark.parametrize("name", ROWS)
def test_result(tmp_path, name):
    spec, scripts, wanted = ROWS[name]
    assert told(result_of(tmp_path, spec, **scripts)) == wanted


@pytest.mark.parametrize(
    ("today", "wanted"),
    [
        ([CONTROL, REJECTED], "FAILS not_confirmed rejected git"),
        (QUIET, "FAILS inconclusive rejection_missing git"),
    ],
)
def test_old_code_that_fires_shows_no_fix_and_waives_nothing(tmp_path, monkeypatch, today, wanted):
    monkeypatch.setattr(baseline, "run_baseline", lambda _: BaselineRun(Claim(Proof.GIT), runs=LOUD))
    assert told(result_of(tmp_path, "vars, rejects", today=[today])) == wanted


def test_replays_share_the_size_of_a_result_while_they_run(tmp_path, monkeypatch):
    step = StepRecord(id="harness", observations=(Observation(output=Output(b"x" * 60_000)),), clean=True)
    loud = [CONTROL, *(replace(FIRED, index=index, steps=(step,)) for index in range(20))]
    held = []

    def measuring(run, passes):
        held.append(sum(len(each.observation.output.data) for each in run.steps))
        return excerpted(run, passes)

    monkeypatch.setattr("nyx_orch.orchestrator.execute.proof.verify.excerpted", measuring)
    result = result_of(tmp_path, "open", today=[loud], replay=30)
    # The last calls get the runs as they were held.
    assert sum(held[-len(result.runs) :]) <= 8 * MIB
