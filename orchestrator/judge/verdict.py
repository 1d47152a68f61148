"""The verdict table. Above all: a spec that is broken must never look like a bug that is fixed."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from nyx_orch.orchestrator.results import Reason, Role, Run, Verdict

_DID_NOT_START = (
    Reason.SANDBOX_FAILED,
    Reason.ENVIRONMENT_FAILED,
    Reason.SETUP_FAILED,
    Reason.LOGIN_FAILED,
    Reason.BUILD_FAILED,
)
_OBSTACLES = (
    Reason.TIMED_OUT,
    Reason.LIMIT_REACHED,
    Reason.OUTPUT_TRUNCATED,
    Reason.EVIDENCE_UNREADABLE,
    Reason.SANDBOX_DENIED,
    Reason.SERVICE_DIED,
    Reason.TEST_ERROR,
    Reason.NO_TEST,
)

_ADVICE = {
    Reason.SANDBOX_FAILED: "Nothing was tested. `nyx-orch doctor` says what works on this host.",
    Reason.ENVIRONMENT_FAILED: "Nothing was tested. Get the service to start, then run again.",
    Reason.SETUP_FAILED: "Nothing was tested. Look into its sandbox with `nyx-orch exec --spec FILE -- ls`.",
    Reason.LOGIN_FAILED: "Correct that role's steps: one who is logged out is refused everywhere.",
    Reason.BUILD_FAILED: "Nothing was tested. Try it with `nyx-orch exec --spec FILE --no-build -- COMMAND`.",
    Reason.CONTROL_FIRED: "Have the oracle look for what only the bug can cause, such as {{ canary }}.",
    Reason.CONTROL_FAILED: "Correct the control: until a harmless input works, a refusal means nothing.",
    Reason.ORACLE_FIRED: "Fix the bug. To accept it for now, write `expect: confirmed`.",
    Reason.TIMED_OUT: "Raise the `timeout`. If slowness is the bug, use `slower_than` as the oracle.",
    Reason.LIMIT_REACHED: "Raise that limit under `sandbox`, or make the trigger smaller.",
    Reason.OUTPUT_TRUNCATED: "Raise `sandbox.max_output`, or print less.",
    Reason.EVIDENCE_UNREADABLE: "Point the oracle at what can be read, or declare the refusal.",
    Reason.SANDBOX_DENIED: "Aim the payload at a canary in `files`, or grant the path in `allow_read`.",
    Reason.SERVICE_DIED: "Read the service's log. A crash may be a bug of its own, but it is no fix.",
    Reason.TEST_ERROR: (
        "Get the test to pass in the sandbox, which has no `.git`, no network and none of your variables. "
        "An error shows the bug only if the oracle names it."
    ),
    Reason.NO_TEST: "Name a test that exists, and that runs here.",
    Reason.NO_CONTROL: (
        "Give the step that has the payload a harmless `control` too. "
        "With no payload, it takes a `control_shows` that holds, and a `baseline`."
    ),
    Reason.FLAKY: "Look for what differs between runs. If the bug fires only sometimes, add `attempts`.",
}


class Decision(Struct, frozen=True):
    verdict: Verdict
    reason: Reason
    message: str
    advice: str = ""
    broke_at: str | None = None


def decide(
    runs: Sequence[Run], *, is_chain: bool, has_witness: bool = False, baseline_confirmed: bool = False
) -> Decision:
    """For the passes of one variant: the first row that applies. `proof.py` has the rows that follow."""
    return next(_rows(runs, is_chain, has_witness, baseline_confirmed))


def agree(repeats: Sequence[Decision]) -> tuple[Decision, bool | None]:
    """The decision over all repeats, and whether they were stable. That is None for a single one."""
    if len({repeat.verdict for repeat in repeats}) > 1:
        message = f"the repeats disagree: {', '.join(repeat.verdict for repeat in repeats)}"
        return _decision(Verdict.INCONCLUSIVE, Reason.FLAKY, message), False
    return repeats[0], True if len(repeats) > 1 else None


def without_a_baseline(silence: Decision) -> Decision:
    """Row 7 for a chain with no payload, whose `control_shows` held."""
    message = f"{silence.message}, but with no payload only a baseline can show that it could have fired"
    return _decision(Verdict.INCONCLUSIVE, Reason.NO_CONTROL, message, silence.broke_at)


def satisfies(verdict: Verdict, expected: Verdict) -> bool:
    return verdict is expected or (verdict, expected) == (Verdict.FIXED, Verdict.NOT_CONFIRMED)


def control_stands(control: Run) -> bool:
    """Whether triggers can still decide anything after this control."""
    return control.clean and not control.fired


def _rows(
    runs: Sequence[Run], is_chain: bool, has_witness: bool, baseline_confirmed: bool
) -> Iterator[Decision]:
    controls = [run for run in runs if run.role is Role.CONTROL]
    triggers = [run for run in runs if run.role is Role.TRIGGER]

    # 1: it did not start.
    yield from _faults(runs, _DID_NOT_START, Verdict.ERRORED)
    # 2: a control fired.
    for run in (run for run in controls if run.fired):
        message = f"{name_of(run, runs)} fired the oracle too: {_evidence(run)}"
        yield _decision(Verdict.INCONCLUSIVE, Reason.CONTROL_FIRED, message, run.broke_at)
    # 3: a control did not work.
    for run in (run for run in controls if not run.clean):
        yield _control_failed(run, runs)
    # 4: a trigger fired.
    for run in (run for run in triggers if run.fired):
        yield _decision(
            Verdict.CONFIRMED,
            Reason.ORACLE_FIRED,
            f"{fired_triggers(runs)} fired: {_evidence(run)}",
            run.broke_at,
        )
    # 3 again: with nothing fired, code that refuses the control as well is broken, not fixed.
    for run in (run for run in controls if run.rejected):
        yield _control_failed(run, runs)
    # 5: something was in the way.
    yield from _faults([*triggers, *controls], _OBSTACLES, Verdict.INCONCLUSIVE)
    for run in (run for run in triggers if run.denied and not baseline_confirmed):
        message = (
            f"{name_of(run, runs)} met a refusal that may be the sandbox's and not the code's: {run.problem}"
        )
        yield _decision(Verdict.INCONCLUSIVE, Reason.SANDBOX_DENIED, message, run.broke_at)
    # 6: a failure that the spec does not declare.
    for run in (run for run in triggers if not run.clean and not run.rejected):
        yield _undeclared_failure(run, runs, is_chain)
    # 7: nothing shows that the way to the bug is open.
    if not triggers or not (controls or has_witness or all(run.is_own_control for run in triggers)):
        message = "the oracle did not fire, but with no control nothing shows that the chain works at all"
        message += next((f": {run.problem}" for run in triggers if run.problem), "")
        yield _decision(
            Verdict.INCONCLUSIVE, Reason.NO_CONTROL, message, triggers[0].broke_at if triggers else None
        )
    # 8
    for run in (run for run in triggers if run.rejected):
        yield Decision(
            Verdict.NOT_CONFIRMED, Reason.REJECTED, f"rejected: {run.problem}", broke_at=run.broke_at
        )
    yield Decision(Verdict.NOT_CONFIRMED, Reason.ORACLE_SILENT, "the code ran, and the oracle stayed silent")


def _faults(runs: Sequence[Run], reasons: Sequence[Reason], verdict: Verdict) -> Iterator[Decision]:
    for reason in reasons:
        for run in runs:
            for fault in (fault for fault in run.faults if fault.reason is reason):
                yield _decision(verdict, reason, fault.message, run.broke_at)


def _control_failed(run: Run, runs: Sequence[Run]) -> Decision:
    return _decision(
        Verdict.ERRORED, Reason.CONTROL_FAILED, f"{name_of(run, runs)} failed: {run.problem}", run.broke_at
    )


def _undeclared_failure(run: Run, runs: Sequence[Run], is_chain: bool) -> Decision:
    reason = Reason.STEP_FAILED if is_chain else Reason.TRIGGER_FAILED
    message = f"{name_of(run, runs)} failed: {run.problem}"
    if run.rejection_hint:
        message += (
            f". If that is no crash but how fixed code refuses it, add `rejected_when: {run.rejection_hint}`"
        )
    advice = "An undeclared failure decides nothing: correct the payload, or declare the refusal."
    return Decision(Verdict.INCONCLUSIVE, reason, message, advice, run.broke_at)


def _decision(verdict: Verdict, reason: Reason, message: str, broke_at: str | None = None) -> Decision:
    return Decision(verdict, reason, message, _ADVICE[reason], broke_at)


def name_of(run: Run, runs: Sequence[Run]) -> str:
    if run.access_role:
        return f"the role {run.access_role}"
    is_alone = all(other.index == 0 for other in runs if other.role is run.role)
    return f"the {run.role}" if is_alone else f"{run.role} {_number(run)}"


def _number(run: Run) -> str:
    return f"{run.index + 1}" + "".join(f" ({step.payload_file})" for step in run.steps if step.payload_file)


def fired_triggers(runs: Sequence[Run]) -> str:
    triggers = [run for run in runs if run.role is Role.TRIGGER]
    if roles := [run.access_role for run in triggers if run.fired and run.access_role]:
        return f"the role{'s' * (len(roles) > 1)} {', '.join(roles)}"
    if len(triggers) == 1:
        return name_of(triggers[0], triggers)
    numbers = [_number(run) for run in triggers if run.fired]
    most = 10 if all(map(str.isdigit, numbers)) else 3
    listed = ", ".join(numbers[:most]) + (", ..." if len(numbers) > most else "")
    return f"trigger{'s' * (len(numbers) > 1)} {listed} of {len(triggers)}"


def _evidence(run: Run) -> str:
    return "; ".join(evidence.says for evidence in run.evidence)
