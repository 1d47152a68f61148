"""A trial: some passes of one case, on today's code or on a baseline. It is the unit that a worker runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum, auto

import msgspec
from msgspec import Struct

from nyx_orch.backends.log import log
from nyx_orch.backends.values import replace
from nyx_orch.env_builder.contract import EnvironmentFailed, EnvironmentRefused
from nyx_orch.orchestrator.baselines.stand_ins import StandIns
from nyx_orch.orchestrator.execute.job import Job
from nyx_orch.orchestrator.execute.passes.run import MapPasses, plan_passes, run_passes
from nyx_orch.orchestrator.execute.resources.compose_stack import stack_request
from nyx_orch.orchestrator.execute.resources.variant_plan import VariantPlan
from nyx_orch.orchestrator.results import Fault, Reason, Role, Run, Variant


class Sharing(Enum):
    """What a trial does on a shared environment. Only the first runs passes."""

    RUN = auto()
    # Start the services of a baseline that will probably be needed.
    START = auto()
    # The spec has had its last pass, and its result is the expected one, or is not.
    HAND_OVER = auto()
    GIVE_UP = auto()
    # It answers with a run whose `problem` is why the result is in doubt, or with none.
    LEAVE = auto()


class Trial(Struct, frozen=True):
    variant: Variant = Variant.CURRENT
    roles: tuple[Role, ...] = (Role.CONTROL, Role.TRIGGER)
    # One pass of those roles, by its index. None for all.
    only: int | None = None
    # These passes have been run before, and what they do to a service has been waited for.
    is_repeat: bool = False
    with_vars: bool = False
    stand_ins: StandIns = msgspec.field(default_factory=StandIns)
    sharing: Sharing | None = None


RunTrial = Callable[[Trial], list[Run]]


def run_trial(job: Job, trial: Trial, map_passes: MapPasses = map) -> list[Run]:
    if trial.sharing:
        from nyx_orch.orchestrator.execute.passes.shared import trials as shared
    if trial.sharing in (Sharing.HAND_OVER, Sharing.GIVE_UP):
        shared.hand_over(job, gives_up=trial.sharing is Sharing.GIVE_UP)
        return []
    if trial.sharing is Sharing.LEAVE:
        return not_started(trial, doubt) if (doubt := shared.leave(job)) else []
    try:
        variant_plan = _variant_plan_of(job, trial)
    except EnvironmentFailed as failure:
        return not_started(trial, str(failure))
    if trial.sharing is Sharing.START:
        shared.start_ahead(job, variant_plan)
        return []
    plans = [plan for role in trial.roles for plan in plan_passes(variant_plan.target, role)]
    wanted = [
        replace(plan, awaits_death=not trial.is_repeat) for plan in plans if trial.only in (None, plan.index)
    ]
    name = f"{job.case.subject.label}, {trial.variant} code"
    log.debug("%s: a trial starts on %s, passes=%d", name, variant_plan.backend.name, len(wanted))
    if trial.sharing:
        runs = shared.run_shared(job, variant_plan, wanted)
    else:
        runs = run_passes(variant_plan, wanted, job.case.attempts, map_passes)
    for run in runs:
        # Nothing that the pass printed: its credentials are masked only in its result.
        facts = f"fired={run.fired} clean={run.clean} rejected={run.rejected} tries={run.tries}"
        log.debug("%s: %s %d took %.3fs, %s", name, run.role, run.index, run.duration, facts)
    return runs


@contextmanager
def open_baseline(job: Job) -> Iterator[VariantPlan]:
    """The baseline as the spec writes it. Raises `HistoryError` or `EnvironmentFailed`."""
    code = job.baselines.declared()
    with job.baselines.open(code) as stand_ins:
        yield _variant_plan_of(job, Trial(Variant.BASELINE, with_vars=code.with_vars, stand_ins=stand_ins))


def _variant_plan_of(job: Job, trial: Trial) -> VariantPlan:
    """Raises `EnvironmentFailed`."""
    if trial.variant is Variant.CURRENT:
        return job.current
    variant_plan = job.with_vars if trial.with_vars else job.current
    variant_plan = replace(variant_plan, variant=trial.variant, stand_ins=trial.stand_ins)
    is_composed = any(
        each.repo.path in trial.stand_ins.folders for each in variant_plan.target.environment.repos
    )
    return _with_its_own_stack(variant_plan) if is_composed else variant_plan


def not_started(trial: Trial, why: str) -> list[Run]:
    """A baseline that cannot be had is a pass that did not start, so it can prove nothing."""
    fault = Fault(Reason.SETUP_FAILED, why)
    return [Run(role=trial.roles[0], variant=trial.variant, faults=(fault,), problem=why)]


def _with_its_own_stack(variant_plan: VariantPlan) -> VariantPlan:
    """A baseline's compose files are held to the same rules as today's."""
    from nyx_orch.env_builder.compose.plan.stack_plan import plan_stack

    try:
        plan = plan_stack(stack_request(variant_plan))
        variant_plan.run_context.images.check(plan)
    except EnvironmentRefused as refusal:
        reasons = "; ".join(f"{each.message} ({each.hint})" for each in refusal.problems)
        raise EnvironmentFailed(f"its compose files are refused: {reasons}") from None
    target = variant_plan.target
    if missing := [name for name in target.named_services if name not in plan.services]:
        raise EnvironmentFailed(f"there no repo has a service `{missing[0]}`")
    if clashing := [each.name for each in target.environment.services if each.name in plan.services]:
        raise EnvironmentFailed(f"there a compose service is called `{clashing[0]}` too")
    return replace(variant_plan, compose_services=tuple(plan.services))
