"""Take one case to its result. A silent spec passes only if it shows that it can still fire."""

import datetime
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec import Struct

from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.execute.passes.excerpts import excerpted
from nyx_orch.orchestrator.execute.passes.withheld import withheld_hint
from nyx_orch.orchestrator.execute.proof.trials import Trials
from nyx_orch.orchestrator.judge import access, named_tests, proof
from nyx_orch.orchestrator.judge.verdict import Decision, agree, satisfies, without_a_baseline
from nyx_orch.orchestrator.results import (
    AccessRule,
    BackendUsed,
    Proof,
    Reason,
    Result,
    Revision,
    Role,
    Run,
    Subject,
    Variant,
    Verdict,
)

if TYPE_CHECKING:
    from nyx_orch.orchestrator.execute.proof.baseline import BaselineRun

_SILENT = (Verdict.FIXED, Verdict.NOT_CONFIRMED)


def verify(trials: Trials, backend: Callable[[], BackendUsed]) -> Result:
    """`backend` is asked afterwards, since on a cluster only the worker knows it."""
    began, verifier = time.monotonic(), _Verifier(trials)
    decision = verifier.only_the_baseline() if trials.case.only_baseline else verifier.decide()
    baseline, revisions = verifier.baseline, trials.baselines.revisions
    if baseline:
        revisions += tuple(
            Revision(variant=Variant.BASELINE, repo=tree.name, commit=pin.commit)
            for pin in trials.baselines.old
            for tree in pin.trees
        )
    is_expected = satisfies(decision.verdict, trials.case.subject.expected)
    if not is_expected and decision.reason not in (Reason.ORACLE_FIRED, Reason.UNPROVEN):
        hint = withheld_hint(trials.case.current, trials.baselines.withheld)
        decision = replace(decision, advice=f"{decision.advice}\n{hint}".strip())
    rule = trials.case.subject.access
    is_undermined = decision.verdict is Verdict.CONFIRMED or decision.reason is Reason.FLAKY
    return replace(
        result_of(trials.case.subject, decision, backend()),
        proofs=() if is_undermined else verifier.proofs,
        fixed_by=baseline.claim.fixes if baseline else (),
        undone=baseline.diff if baseline else "",
        revisions=revisions,
        replay_stable=False if decision.reason is Reason.FLAKY else verifier.is_stable,
        runs=tuple(excerpted(run, len(verifier.runs)) for run in verifier.runs),
        cells=access.cells(rule, verifier.runs) if rule else (),
        duration=time.monotonic() - began,
    )


class _Verifier(Struct):
    trials: Trials
    runs: list[Run] = []
    baseline: "BaselineRun | None" = None
    witness_fired: bool = False
    is_stable: bool | None = None

    @property
    def proofs(self) -> tuple[Proof, ...]:
        held = [self.baseline.claim.proof] if self.baseline and not self.baseline.failure else []
        return (*held, *([Proof.WITNESS] if self.witness_fired else []))

    def decide(self) -> Decision:
        case = self.trials.case
        rounds = (case.replay or 0) + 1
        decision, self.is_stable = agree([self._round(repeat) for repeat in range(rounds)])
        if not self._has_to_be_proved(decision):
            return decision
        for repeat in range(rounds, case.times_to_agree):
            if failure := self._repeat(repeat, decision):
                return failure
        is_waived = bool(self.baseline and self.baseline.claim.is_written)
        today = [run for run in self.runs if run.variant is Variant.CURRENT]
        if doubt := proof.doubt(today, case.current.declares_rejection, is_waived):
            return doubt
        return decision if self.proofs or case.accepts_silence else proof.unproven(decision)

    def only_the_baseline(self) -> Decision:
        self.baseline = self._run_baseline()
        self.runs = self.baseline.runs
        return self.baseline.failure or proof.fired_alone(self.baseline.claim, self.trials.decide(self.runs))

    def _has_to_be_proved(self, decision: Decision) -> bool:
        """Where the bug is expected, silence fails as it is."""
        expects_the_bug = self.trials.case.subject.expected is Verdict.CONFIRMED
        return decision.verdict is Verdict.FIXED or (decision.verdict in _SILENT and not expects_the_bug)

    def _round(self, repeat: int) -> Decision:
        """Today's code, then each proof if it can change the verdict."""
        trials, case = self.trials, self.trials.case
        today = self._keep(trials.run(None), repeat)
        decision = trials.decide(today)
        if case.current.has_one_pass and not case.baseline and decision.verdict in _SILENT:
            return without_a_baseline(decision)
        if_confirmed = trials.decide(today, baseline_confirmed=True)
        if case.baseline and (if_confirmed.verdict in _SILENT or if_confirmed != decision):
            self.baseline = self._run_baseline()
            then = self._keep(self.baseline.runs, repeat)
            if not self.baseline.failure and (why := named_tests.failed_unseen(today, then)):
                self.baseline = replace(self.baseline, failure=why)
            if self.baseline.failure:
                is_silent = decision.verdict in _SILENT
                return replace(self.baseline.failure, broke_at=decision.broke_at) if is_silent else decision
            decision = if_confirmed
            if decision.verdict in _SILENT:
                # Old code shows that the spec once fired. Only the operator can say that the fix lies since.
                is_live = self.baseline.claim.proof is not Proof.GIT or case.baseline.is_against
                decision = proof.proved(decision, self.baseline.claim, today, then, is_live)
        if rule := case.subject.access:
            return self._with_allowed_roles(repeat, decision, rule)
        if case.current.has_witness and self._has_to_be_proved(decision):
            return self._witness(repeat) or proof.witnessed(decision)
        return decision

    def _with_allowed_roles(self, repeat: int, decision: Decision, rule: AccessRule) -> Decision:
        """They run whatever the others did, so that the grid is whole."""
        if decision.verdict is Verdict.ERRORED and decision.reason is not Reason.LOGIN_FAILED:
            return decision
        before = len(self.runs)
        failure = self._witness(repeat)
        if (theirs := self.trials.decide(self.runs[before:])).verdict is Verdict.ERRORED:
            return theirs
        if decision.verdict not in _SILENT:
            return decision
        return access.locked_out(failure) if failure else access.held(decision, rule)

    def _run_baseline(self) -> "BaselineRun":
        from nyx_orch.orchestrator.execute.proof.baseline import run_again, run_baseline

        return run_again(self.trials, self.baseline) if self.baseline else run_baseline(self.trials)

    def _witness(self, repeat: int) -> Decision | None:
        failure = proof.witness_silent(self._keep(self.trials.run(None, Role.WITNESS), repeat))
        self.witness_fired = failure is None and self.trials.case.current.has_witness
        return failure

    def _repeat(self, repeat: int, decision: Decision) -> Decision | None:
        """One more run on each side, since a bug that fires only sometimes may have been silent by chance."""
        baseline = self.baseline if decision.verdict is Verdict.FIXED else None
        if not (baseline or self.witness_fired):
            return None
        index = proof.steady_trigger(self.runs) if baseline else None
        if baseline and index is None:
            return proof.wavers("no one trigger fired on the baseline in every repeat")
        today = self._keep(self.trials.run(None, Role.TRIGGER, index, is_repeat=True), repeat)
        controls = [
            r for r in self.runs if (r.role, r.variant, r.repeat) == (Role.CONTROL, Variant.CURRENT, 0)
        ]
        now = self.trials.decide([*controls, *today], baseline_confirmed=self.baseline is not None)
        if now.verdict not in _SILENT:
            return replace(now, message=f"in run {repeat + 1}, {now.message}")
        if baseline is None:
            return self._witness(repeat) and proof.wavers(f"the witness did not fire in run {repeat + 1}")
        then = self._keep(self.trials.run(baseline.code, Role.TRIGGER, index), repeat)
        if self.trials.decide(then).verdict is not Verdict.CONFIRMED:
            why = self.trials.decide([*controls, *then], baseline_confirmed=True).message
            return proof.wavers(f"the baseline fired at first, but not in run {repeat + 1} ({why})")
        return None

    def _keep(self, runs: list[Run], repeat: int) -> list[Run]:
        """Each repeat gets its share at once, so that memory does not grow with `replay`."""
        if replays := self.trials.case.replay:
            runs = [excerpted(run, len(runs) * (replays + 1)) for run in runs]
        self.runs += (kept := [replace(run, repeat=repeat) if repeat else run for run in runs])
        return kept


def result_of(subject: Subject, decision: Decision, backend: BackendUsed) -> Result:
    is_ok, message, advice = satisfies(decision.verdict, subject.expected), decision.message, decision.advice
    today = datetime.datetime.now(datetime.UTC).date().isoformat()
    if is_ok and subject.accepted_until and subject.accepted_until < today:
        is_ok, message = False, f"{message}; it was accepted only until {subject.accepted_until}"
        advice = "Fix the bug, or move `accepted_until`."
    elif not is_ok and decision.verdict in _SILENT:
        advice = (
            f"It no longer fires. If it has been fixed, replace `expect` by a `baseline`.\n{advice}".strip()
        )
    return Result(
        subject=subject,
        verdict=decision.verdict,
        reason=decision.reason,
        message=message,
        advice="" if is_ok else advice,
        ok=is_ok,
        broke_at=decision.broke_at,
        backend=backend,
    )
