"""Run the baseline that a spec declares, and say whether it fired."""

from dataclasses import dataclass, field

from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.baselines.code import Code
from nyx_orch.orchestrator.baselines.edits import as_patch
from nyx_orch.orchestrator.baselines.undo import Undo
from nyx_orch.orchestrator.execute.proof.find_fix import Found, find_fix, known_fix, remember
from nyx_orch.orchestrator.execute.proof.search import run_earlier
from nyx_orch.orchestrator.execute.proof.trials import Trials
from nyx_orch.orchestrator.git import HistoryError
from nyx_orch.orchestrator.judge import proof
from nyx_orch.orchestrator.judge.proof import Claim
from nyx_orch.orchestrator.judge.verdict import Decision
from nyx_orch.orchestrator.results import Proof, Reason, Run, Verdict


@dataclass(frozen=True)
class BaselineRun:
    claim: Claim
    # None if there was nothing to run.
    code: Code | None = None
    runs: list[Run] = field(default_factory=list)
    # Why it proves nothing. None if it fired.
    failure: Decision | None = None
    # What an undo changed, as a patch.
    diff: str = ""


def run_baseline(trials: Trials) -> BaselineRun:
    case, old = trials.case, trials.baselines.old
    assert case.baseline
    if case.baseline.undo:
        claim = Claim(Proof.UNDO, is_written=True)
        try:
            return run_undo(trials, claim, trials.baselines.written_undo(), case.baseline.has_vars)
        except (HistoryError, OSError) as error:
            return BaselineRun(claim, failure=proof.undo_failed(claim, str(error)))
    if not old:
        return _run_with_vars(trials)
    claim = Claim(Proof.GIT, revision=", ".join(pin.commit[:12] for pin in old))
    needs_the_fix = not (case.baseline.is_against or case.accepts_silence)
    if needs_the_fix and (known := known_fix(trials)) and not (run := _run_found(trials, known)).failure:
        return run
    try:
        earlier = _judged(trials, claim, *run_earlier(trials, old))
    except HistoryError as error:
        return BaselineRun(claim, failure=proof.not_available(claim, str(error)))
    if earlier.failure:
        return earlier
    return _find_and_undo(trials, earlier) if needs_the_fix else _without_build_output(trials, earlier)


def likely_code(trials: Trials) -> list[Code]:
    """What `run_baseline` will probably run on. Raises `HistoryError` or `OSError`."""
    case, baselines = trials.case, trials.baselines
    assert case.baseline
    if case.baseline.undo or not baselines.old or case.baseline.is_against or case.accepts_silence:
        return [baselines.declared()]
    known = known_fix(trials)
    return [Code(edits=known.undo(baselines).edits) if known else baselines.declared()]


def run_again(trials: Trials, first: BaselineRun) -> BaselineRun:
    if first.code is None or (first.failure and first.claim.proof is not Proof.VARS):
        return replace(first, runs=[])
    return replace(_judged(trials, first.claim, first.code, trials.run(first.code)), diff=first.diff)


def run_undo(trials: Trials, claim: Claim, undo: Undo, with_vars: bool) -> BaselineRun:
    claim = replace(claim, missed=tuple(undo.missed))
    if not undo.edits:
        why = "; ".join(undo.missed) or "it changes no code under test"
        return BaselineRun(claim, failure=proof.undo_failed(claim, why))
    code = Code(edits=undo.edits, with_vars=with_vars)
    run = replace(_judged(trials, claim, code, trials.run(code)), diff=as_patch(undo.edits, undo.base))
    return run if run.failure else _without_build_output(trials, run)


def _run_with_vars(trials: Trials) -> BaselineRun:
    code = Code(with_vars=True)
    return _judged(trials, Claim(Proof.VARS, is_written=True), code, trials.run(code))


def _find_and_undo(trials: Trials, earlier: BaselineRun) -> BaselineRun:
    assert trials.case.baseline
    pin, *others = trials.baselines.old
    if not (others or trials.case.baseline.has_vars) and pin.repository.head == (
        pin.repository.commit("HEAD"),
        False,
    ):
        # Today's code was silent, and but for untracked files it is that commit's. The undo will tell.
        silent = Decision(Verdict.NOT_CONFIRMED, Reason.ORACLE_SILENT, "")
        if not (run := _search(trials, earlier, silent)).failure or not _blames(run, pin.repository.head[0]):
            return run
    return _search(trials, earlier, None)


def _blames(run: BaselineRun, commit: str) -> bool:
    return not run.claim.fixes or any(fix.commit == commit for fix in run.claim.fixes)


def _search(trials: Trials, earlier: BaselineRun, at_head: Decision | None) -> BaselineRun:
    assert trials.case.baseline
    try:
        found = find_fix(trials, trials.decide(earlier.runs), at_head)
    except (HistoryError, OSError) as error:
        return replace(earlier, code=None, failure=proof.no_fix_found(earlier.claim, str(error)))
    if found:
        run = _run_found(trials, found)
        if not run.failure:
            remember(trials, found)
        return run
    # No commit stops it while they are set, so the fix is in what the `vars` choose.
    if trials.case.baseline.has_vars:
        return _run_with_vars(trials)
    why = "no one repository stops it from firing"
    return replace(earlier, code=None, failure=proof.no_fix_found(earlier.claim, why))


def _run_found(trials: Trials, found: Found) -> BaselineRun:
    assert trials.case.baseline
    claim = Claim(Proof.UNDO, fixes=found.describe())
    try:
        undo = found.undo(trials.baselines)
    except (HistoryError, OSError) as error:
        return BaselineRun(claim, failure=proof.undo_failed(claim, str(error)))
    run = run_undo(trials, claim, undo, with_vars=False)
    if run.failure and trials.case.baseline.has_vars:
        return run if (again := run_undo(trials, claim, undo, with_vars=True)).failure else again
    return run


def _judged(trials: Trials, claim: Claim, code: Code, runs: list[Run]) -> BaselineRun:
    decision = trials.decide(runs)
    fired = decision.verdict is Verdict.CONFIRMED
    return BaselineRun(claim, code, runs, None if fired else proof.did_not_fire(claim, decision, runs))


def _without_build_output(trials: Trials, fired: BaselineRun) -> BaselineRun:
    """Other code with what was built from today's may show a bug that no version ever had."""
    assert fired.code
    if not (built := trials.baselines.build_output(fired.code)):
        return fired
    runs = trials.run(replace(fired.code, edits={**fired.code.edits, **dict.fromkeys(built)}))
    if trials.decide(runs, baseline_confirmed=True).verdict is not Verdict.NOT_CONFIRMED:
        return fired
    names = [trials.baselines.name(path) for path in built]
    return replace(fired, code=None, runs=runs, failure=proof.stale_build_output(fired.claim, names))
