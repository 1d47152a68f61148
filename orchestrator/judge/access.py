"""What an access table adds to the verdict table: how a role's pass is read, and the cells of its grid."""

from collections.abc import Sequence

from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.conditions.status_and_headers import Success, led_elsewhere
from nyx_orch.orchestrator.judge.verdict import Decision
from nyx_orch.orchestrator.results import AccessRule, Cell, Fault, Reason, Role, Run, Variant, Verdict
from nyx_orch.orchestrator.spec.case import AccessRole

# Of several passes of one role, the first of these that any has.
_WORST_FIRST = ("open", "unclear", "locked_out", "hidden", "denied", "allowed")


def as_role(run: Run, role: AccessRole) -> Run:
    """Neither a login that failed nor a server error says what the role may do."""
    run = replace(run, access_role=role.name)
    if any(step.rejected or not step.clean for step in run.steps[: len(role.login)]):
        fault = Fault(Reason.LOGIN_FAILED, f"{role.name} is not logged in: {run.problem}")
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
    # The login page that it was sent to answers 200 too.
    path = led_elsewhere(run.steps[-1].observations) if run.steps else ""
    if path and isinstance(role.shows.sample, Success) and (run.rejected or role.is_login_proof):
        return replace(run, fired=False, evidence=(), problem=f"it was sent to {path}")
    return run


def locked_out(failure: Decision) -> Decision:
    advice = "Check the rule's path and `client`, and give the role's last step a `check`."
    return replace(failure, advice=advice)


def held(silence: Decision, rule: AccessRule) -> Decision:
    """The others were silent, and every allowed role got in."""
    kept_out = ", ".join(role for role in rule.roles if role not in rule.allow) or "nobody"
    proved = f"; {silence.message}" if silence.verdict is Verdict.FIXED else ""
    let_in = ", ".join(rule.allow) or "nobody"
    return replace(silence, message=f"lets in {let_in}; keeps out {kept_out}{proved}")


def cells(rule: AccessRule, runs: Sequence[Run]) -> tuple[Cell, ...]:
    """One for each role that ran on today's code."""
    today = [run for run in runs if run.variant is Variant.CURRENT]
    witnesses = [run for run in today if run.role is Role.WITNESS]
    route_works = not rule.allow or any(run.fired for run in witnesses if run.access_role in rule.allow)
    # A witness that the rule does not allow asks at another rule, to show that its login works.
    logged_out = {run.access_role for run in witnesses if not run.fired} - set(rule.allow)
    found = []
    for name in rule.roles:
        role = Role.WITNESS if name in rule.allow else Role.TRIGGER
        is_telling = route_works and name not in logged_out
        own = [
            Cell(name, _outcome(run, is_telling), run.steps[-1].observation.http_status)
            for run in today
            if run.steps and (run.access_role, run.role) == (name, role)
        ]
        found += sorted(own, key=lambda cell: _WORST_FIRST.index(cell.outcome))[:1]
    return tuple(found)


def _outcome(run: Run, is_telling: bool) -> str:
    if run.fired:
        return "open" if run.role is Role.TRIGGER else "allowed"
    if run.faults or run.denied or not is_telling or not (run.clean or run.rejected):
        return "unclear"
    if run.role is Role.WITNESS:
        return "locked_out"
    if any(each.where for each in run.sightings):
        return "unclear"
    return "denied" if run.rejected else "hidden"
