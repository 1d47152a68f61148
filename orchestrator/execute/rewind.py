"""Run a variant on the commits that it is pinned to."""

from dataclasses import replace

from nyx_orch.env_builder.contract import EnvironmentFailed, EnvironmentRefused
from nyx_orch.orchestrator.execute.attempt import stop_if_cancelled
from nyx_orch.orchestrator.execute.job import Prepared
from nyx_orch.orchestrator.execute.passes import MapPasses, run_passes
from nyx_orch.orchestrator.execute.stage import stack_request
from nyx_orch.orchestrator.git import HistoryError
from nyx_orch.orchestrator.results import Fault, Reason, Role, Run


def run_pinned(prepared: Prepared, map_passes: MapPasses) -> list[Run]:
    """A revision that cannot be had is a pass that did not start, so it can prove nothing."""
    try:
        prepared = rewound(prepared)
    except (HistoryError, OSError) as error:
        stop_if_cancelled(prepared.facilities.cancel)
        fault = Fault(Reason.SETUP_FAILED, str(error))
        return [Run(role=Role.CONTROL, variant=prepared.variant, faults=(fault,), problem=fault.message)]
    return run_passes(prepared, map_passes)


def rewound(prepared: Prepared) -> Prepared:
    """With earlier trees standing in for the pinned ones. This is when they are first written."""
    if prepared.history_failure:
        raise HistoryError(prepared.history_failure)
    if tops := {pin: prepared.facilities.archive.write(pin, prepared.may_read) for pin in prepared.pins}:
        prepared = replace(
            prepared,
            stand_ins={pin.tree.path: top / pin.part for pin, top in tops.items()},
            stand_in_tops=tuple(tops.values()),
        )
    is_composed = any(each.repo.path in prepared.stand_ins for each in prepared.target.environment.repos)
    return _with_stack_of_then(prepared) if is_composed else prepared


def _with_stack_of_then(prepared: Prepared) -> Prepared:
    """The earlier compose files are held to the same rules as today's."""
    from nyx_orch.env_builder.compose.plan import plan_stack

    try:
        plan = plan_stack(stack_request(prepared))
        prepared.facilities.images.check(plan)
    except EnvironmentRefused as refusal:
        reasons = "; ".join(f"{each.message} ({each.mend})" for each in refusal.objections)
        raise HistoryError(f"the compose files of that revision are refused: {reasons}") from None
    except EnvironmentFailed as failure:
        raise HistoryError(str(failure)) from None
    target = prepared.target
    if missing := [name for name in target.named_services if name not in plan.services]:
        raise HistoryError(f"at that revision no repo has a service `{missing[0]}`")
    if clashing := [each.name for each in target.environment.services if each.name in plan.services]:
        raise HistoryError(f"at that revision a compose service is called `{clashing[0]}` too")
    return replace(prepared, compose_services=tuple(plan.services))
