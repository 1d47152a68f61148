"""What an access table adds to the verdict table: how a role's pass is read, and the cells of its grid."""

from collections.abc import Sequence

from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.judge.verdict import Decision
from nyx_orch.orchestrator.results import AccessRule, Cell, Fault, Reason, Role, Run, Variant, Verdict

# Of several passes of one role, the first of these that any has.
_WORST_FIRST = ("open", "unclear", "locked_out", "hidden", "denied", "allowed")


def as_role(run: Run, name: str, login_steps: int) -> Run:
    """Neither a login that failed nor a server error says what the role may do."""
    run = replace(run, access_role=name)
    if any(step.rejected or not step.clean for step in run.steps[:login_steps]):
        fault = Fault(Reason.LOGIN_FAILED, f"{name} is not logged in: {run.problem}")
        return replace(run, fired=False, rejected=False, problem=fault.message, faults=(fault, *run.faults))
    if run.steps and (run.steps[-1].observation.http_status or 0) >= 500:
        return replace(
            run,
            steps=(*run.steps[:-1], replace(run.steps[-1], rejected=False)),
            fired=run.fired and run.role is Role.TRIGGER,
            rejected=False,
            rejection_hint="",
            problem=f"{run.problem}, and a server error is never a refusal",
        )
    return run


def held(silence: Decision, rule: AccessRule) -> Decision:
    """The others were silent, and every allowed role got in."""
    kept_out = ", ".join(role for role in rule.roles if role not in rule.allow) or "nobody"
    proved = f"; {silence.message}" if silence.verdict is Verdict.FIXED else ""
    return replace(silence, message=f"lets in {', '.join(rule.allow)}; keeps out {kept_out}{proved}")


def cells(rule: AccessRule, runs: Sequence[Run]) -> tuple[Cell, ...]:
    """One for each role that ran on today's code."""
    today = [run for run in runs if run.variant is Variant.CURRENT]
    route_works = any(run.fired for run in today if run.role is Role.WITNESS)
    found = sorted(
        (
            Cell(run.access_role, _outcome(run, route_works), run.steps[-1].observation.http_status)
            for run in today
            if run.steps
        ),
        key=lambda cell: -_WORST_FIRST.index(cell.outcome),
    )
    worst = {cell.role: cell for cell in found}
    return tuple(worst[role] for role in rule.roles if role in worst)


def _outcome(run: Run, route_works: bool) -> str:
    if run.fired:
        return "open" if run.role is Role.TRIGGER else "allowed"
    if run.faults or run.denied or not route_works or not (run.clean or run.rejected):
        return "unclear"
    if run.role is Role.WITNESS:
        return "locked_out"
    if any(each.where for each in run.sightings):
        return "unclear"
    return "denied" if run.rejected else "hidden"
