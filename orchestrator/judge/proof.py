"""The rows of the verdict table that ask for a proof: could this silent spec still have fired?"""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.judge.named_tests import first_failure
from nyx_orch.orchestrator.judge.verdict import Decision, fired_triggers, name_of
from nyx_orch.orchestrator.observations import Observation
from nyx_orch.orchestrator.results import Fix, Proof, Reason, Role, Run, Variant, Verdict, name_fixes
from nyx_orch.orchestrator.spec.problems import listed

_SEE_IT = "`nyx-orch apply --only baseline -v` runs just the baseline."
_WRITE_THE_UNDO = "Write the undo for today's code: `nyx-orch pin`, or `undo: {file, replace, with}`."
_UNPROVEN = """\
{silence}, but nothing shows that this spec can still fire. Add one of:
  baseline: {{git: REV}}              # a revision with the bug; the fix is found for you
  baseline: {{undo: {{commit: REV}}}}   # the commit that fixed it
  witness: VALUE                    # beside `payload`: a permitted action that fires the oracle"""


class Claim(Struct, frozen=True):
    """A variant of the code that should have the bug."""

    proof: Proof
    # The spec's author said what differs, so its firing rules out more than one that was found.
    is_written: bool = False
    revision: str = ""
    # What a search took for the fix.
    fixes: tuple[Fix, ...] = ()
    # The parts of an undo that found no place.
    missed: tuple[str, ...] = ()

    @property
    def where(self) -> str:
        if self.proof is Proof.UNDO:
            return f"with {self.fix} undone"
        return f"on the baseline at {self.revision}" if self.revision else "on the baseline"

    @property
    def fix(self) -> str:
        return name_fixes(self.fixes)


def proved(
    silence: Decision, claim: Claim, today: Sequence[Run], then: Sequence[Run], is_live: bool
) -> Decision:
    where = "with that undone" if claim.fixes else claim.where
    message = f"no longer fires ({silence.message}); {where} {fired_triggers(then)} fired"
    if crash := next((seen.crash for run in then if run.fired for seen in _seen(run) if seen.crash), None):
        message += f": {replace(crash, frames=crash.frames[:1])}"
    if failure := first_failure(then):
        message = f"passes today; {where} {failure}"
    if claim.fixes:
        message = f"fixed by {claim.fix}; check that, then run `nyx-orch pin`. It {message}"
    if claim.proof is Proof.GIT:
        message += next(_changed_controls(today, then), "")
    return replace(silence, verdict=Verdict.FIXED if is_live else Verdict.NOT_CONFIRMED, message=message)


def witnessed(silence: Decision) -> Decision:
    return replace(silence, message=f"{silence.message}; the witness fired")


def fired_alone(claim: Claim, fired: Decision) -> Decision:
    return replace(fired, message=f"{claim.where} {fired.message}")


def did_not_fire(claim: Claim, then: Decision, runs: Sequence[Run]) -> Decision:
    happened = f"({then.reason}): {then.message.removeprefix(f'{then.reason}: ')}"
    if left_out := runs[0].left_out:
        happened += f"\nIt was written without {listed(left_out)}, which this checkout no longer has."
    if claim.missed:
        return undo_failed(claim, f"{listed(claim.missed, '; ')}. The rest of it does not fire {happened}")
    is_silent = then.verdict is Verdict.NOT_CONFIRMED
    message = f"{claim.where} it was not confirmed {happened}"
    if claim.proof is Proof.UNDO:
        message = f"the spec can no longer see this bug: {message}"
        advice = "Bring the payload and the oracle up to date with the code, or correct the undo."
        if then.verdict is Verdict.ERRORED:
            advice = f"The code no longer works without all of the fix. {_WRITE_THE_UNDO}"
    elif is_silent and claim.proof is Proof.GIT:
        advice = "That revision has the fix already, or the payload never worked. Try an earlier one."
    elif is_silent:
        advice = "Those `vars` do not bring the bug back, or the payload never worked."
    elif then.verdict is Verdict.ERRORED and claim.proof is Proof.GIT:
        advice = "Give old code its old dependencies with `baseline.vars`, or write `undo: {commit: FIX}`."
    else:
        advice = then.advice
    return Decision(Verdict.INCONCLUSIVE, Reason.BASELINE_NOT_CONFIRMED, message, f"{advice}\n{_SEE_IT}")


def not_available(claim: Claim, why: str) -> Decision:
    message = f"the baseline at {claim.revision} cannot be had: {why}"
    advice = "Fetch what is missing. In a full clone, `nyx-orch pin` writes an undo that needs no history."
    return Decision(Verdict.INCONCLUSIVE, Reason.BASELINE_NOT_CONFIRMED, message, advice)


def no_fix_found(claim: Claim, why: str) -> Decision:
    message = f"it fires {claim.where}, but the fix was not found: {why}"
    advice = (
        "Name it, as in `undo: {commit: REV}`. "
        "In a full clone, `nyx-orch pin` writes an undo that needs no history."
    )
    return Decision(Verdict.INCONCLUSIVE, Reason.UNDO_FAILED, message, advice)


def undo_failed(claim: Claim, why: str) -> Decision:
    message = f"{claim.fix} cannot be undone: {why}"
    return Decision(Verdict.INCONCLUSIVE, Reason.UNDO_FAILED, message, _WRITE_THE_UNDO)


def stale_build_output(claim: Claim, names: Sequence[str]) -> Decision:
    message = f"{claim.where} it fires only beside ignored files of today's checkout: {listed(names)}"
    advice = "Remove them, and make them in the spec's `build`."
    return Decision(Verdict.INCONCLUSIVE, Reason.STALE_BUILD_OUTPUT, message, advice)


def witness_silent(runs: Sequence[Run]) -> Decision | None:
    """None if every witness fired. With `reuse`, the controls that went before are among the runs."""
    for run in runs:
        if run.fired != (run.role is Role.WITNESS) or (run.role is Role.CONTROL and not run.clean):
            why = run.problem or next((fault.message for fault in run.faults), "the oracle stayed silent")
            message = f"the witness did not fire, so silence means nothing: in {name_of(run, runs)}, {why}"
            advice = "Bring the witness and the oracle up to date with the code."
            return Decision(Verdict.INCONCLUSIVE, Reason.WITNESS_SILENT, message, advice, run.broke_at)
    return None


def steady_trigger(runs: Sequence[Run]) -> int | None:
    """The first trigger that has fired on the baseline each time that it ran there."""
    then = [run for run in runs if (run.role, run.variant) == (Role.TRIGGER, Variant.BASELINE)]
    return min({run.index for run in then} - {run.index for run in then if not run.fired}, default=None)


def wavers(why: str) -> Decision:
    message = f"{why}. If the bug fires only sometimes, add `attempts: 10`"
    return Decision(Verdict.INCONCLUSIVE, Reason.FLAKY, message, "Silence by chance would look like a fix.")


def doubt(today: Sequence[Run], declares_rejection: bool, is_waived: bool) -> Decision | None:
    """What keeps a silent result from passing. A written baseline that fired waives most of it."""
    triggers = [run for run in today if run.role is Role.TRIGGER]
    controls = [run for run in today if run.role is Role.CONTROL]
    explained = {
        each.marker for run in today for each in run.sightings if run.role is Role.CONTROL or not each.where
    }
    for run in triggers:
        for each in (each for each in run.sightings if each.marker not in explained):
            message = f"the oracle stayed silent, but in {name_of(run, today)} its marker is {each.where}"
            advice = "That is probably the bug. Point the oracle at it."
            return Decision(Verdict.INCONCLUSIVE, Reason.MARKER_ELSEWHERE, message, advice)
    if is_waived:
        return None
    if declares_rejection and not any(
        run.rejected or any(s.is_refusal for s in _seen(run)) for run in triggers
    ):
        message = "the oracle stayed silent, but no trigger met `rejected_when`, so that guard never acted"
        advice = (
            "Check that the payload still reaches it. If the code refuses nothing, remove `rejected_when`."
        )
        return Decision(Verdict.INCONCLUSIVE, Reason.REJECTION_MISSING, message, advice)
    harmless = controls or [run for run in today if run.role is Role.WITNESS]
    usual = {each.kind for run in harmless for each in run.swallowed}
    for run in (run for run in triggers if run.clean):
        for error in (error for error in run.swallowed if error.kind not in usual):
            message = f"{name_of(run, today)} had {error.kind} in {error.where}, and the control had none"
            advice = (
                "The error may be what kept the bug quiet. If it is the fix, prove that with `baseline.undo`."
            )
            return Decision(Verdict.INCONCLUSIVE, Reason.ERROR_SWALLOWED, message, advice)
    return None


def _seen(run: Run) -> Iterator[Observation]:
    return (seen for step in run.steps for seen in step.observations)


def unproven(silence: Decision) -> Decision:
    advice = "To accept silence without a proof, write `expect: not_confirmed`."
    message = _UNPROVEN.format(silence=silence.message)
    return Decision(Verdict.INCONCLUSIVE, Reason.UNPROVEN, message, advice, silence.broke_at)


def _changed_controls(today: Sequence[Run], then: Sequence[Run]) -> Iterator[str]:
    """A failed login often answers 200 or 302, which is clean, and after it nothing would fire."""
    steps = (
        [step for run in runs if run.role is Role.CONTROL for step in run.steps] for runs in (today, then)
    )
    for now, before in zip(*steps, strict=False):
        if now.observation.http_status != before.observation.http_status:
            yield (
                f". Caution: the control's step {now.id} gave {now.observation.ending} here and "
                f"{before.observation.ending} there; pin it with `check` or `control_shows`"
            )
