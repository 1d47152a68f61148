"""From a walked pass to its `Run`: wait for late effects, then ask the oracle."""

from collections.abc import Iterator, Sequence
from functools import partial

from nyx_orch.backends.contract import Lane, Output
from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.effects.log import since
from nyx_orch.orchestrator.execute.passes import obstacles
from nyx_orch.orchestrator.execute.passes.excerpts import excerpted, with_few_responses
from nyx_orch.orchestrator.execute.passes.lost_inputs import lost_inputs
from nyx_orch.orchestrator.execute.passes.runner import PassRunner
from nyx_orch.orchestrator.execute.passes.step import StepResult, rejection_hint
from nyx_orch.orchestrator.execute.passes.stray_evidence import logged_errors, sightings
from nyx_orch.orchestrator.execute.resources.local_service import versions_of
from nyx_orch.orchestrator.observations import Observation
from nyx_orch.orchestrator.results import Fault, Reason, Role, Run, Variant
from nyx_orch.orchestrator.spec.condition import Answer, Condition, Effects, needs_of


def assess(runner: PassRunner) -> Run:
    target, context = runner.target, runner.context
    is_control = runner.plan.role is Role.CONTROL
    seen = runner.taken[-1].record.observations if len(runner.taken) == len(target.steps) else ()
    oracle = runner.final(target.oracle)
    shows = runner.final(runner.control_shows) if runner.control_shows else None
    effects, impatience = _settled(runner, oracle, shows, seen)
    answer = oracle.evaluate(seen, effects)

    deaths = tuple(obstacles.deaths(runner))
    step_faults = (_at_step(runner, taken, fault) for taken in runner.taken for fault in taken.attempt.faults)
    doubts = _doubts(runner, oracle, answer, seen, effects)
    run = Run(
        role=runner.plan.role,
        variant=context.variant_plan.variant,
        index=runner.plan.index,
        steps=tuple(taken.record for taken in runner.taken),
        fired=bool(answer.holds),
        evidence=answer.evidence,
        clean=True,
        faults=(*step_faults, *doubts, *impatience, *lost_inputs(runner), *deaths),
        effects=runner.watch.records(effects),
        versions=dict(_versions(runner)),
        cold_because=max((taken.attempt.cold_because for taken in runner.taken), default=""),
    )
    run = obstacles.with_sandbox_errors(runner, _where_it_stopped(runner, run))
    if not run.fired or runner.plan.role is Role.WITNESS:
        logs = _new_logs(runner)
        run = replace(
            run,
            sightings=tuple(sightings(oracle, run.steps, logs)),
            swallowed=tuple(dict.fromkeys(logged_errors(run.steps, logs))),
        )
    if seen and not (is_control or run.fired or run.rejected):
        met = (each for leaf in oracle.leaves() for each in leaf.looked_at(seen[-1]))
        run = replace(run, looked_at=tuple(dict.fromkeys(met)))
    if is_control and run.clean and (failure := _control_failure(run, shows, seen, effects)):
        run = replace(run, clean=False, problem=failure)
    elif is_control and deaths:
        run = replace(run, problem=f"{run.problem}; {deaths[0].message}")
    elif shows and not is_control:
        run = _as_its_own_control(run, _control_failure(run, shows, seen, effects), oracle)
    run = with_few_responses(run, oracle)
    return excerpted(run, passes=runner.triggers + sum(len(step.controls) for step in target.steps))


def _settled(
    runner: PassRunner, oracle: Condition, shows: Condition | None, seen: Sequence[Observation]
) -> tuple[Effects | None, list[Fault]]:
    """Wait for late effects and for a service's death, unless the oracle has fired for good.

    There is a fault if the services were never given the whole of `settle`.
    """
    waits = runner.effects_count and needs_of([oracle, shows]).effects
    is_final = not (waits and oracle.needs.may_lapse)

    def effects() -> Effects | None:
        return runner.watch.since_mark() if runner.effects_count else None

    def has_fired() -> bool:
        return is_final and bool(oracle.evaluate(seen, effects()).holds)

    seconds = max(runner.target.settle if waits else 0, obstacles.time_to_die(runner))
    cancel = runner.context.variant_plan.run_context.cancel
    if not waits:
        if seconds and not has_fired():
            runner.watch.deadline(seconds).wait(cancel)
        return effects(), []
    deadline = runner.watch.deadline(seconds)
    deadline.wait(cancel, until=has_fired)
    too_busy = Fault(Reason.TIMED_OUT, "the machine was too busy to wait out `settle`: run it with less load")
    return effects(), [too_busy] if deadline.was_cut_short else []


def _doubts(
    runner: PassRunner,
    oracle: Condition,
    answer: Answer,
    seen: Sequence[Observation],
    effects: Effects | None,
) -> Iterator[Fault]:
    last = runner.taken[-1]
    # A refusal need not be in the form that the oracle reads, and nor need a control's answer.
    if answer.doubts and (last.record.rejected or runner.plan.role is Role.CONTROL):
        elsewhere = (leaf for leaf in oracle.leaves() if leaf.needs.files or leaf.needs.effects)
        kept = [doubt for leaf in elsewhere for doubt in leaf.evaluate(seen, effects).doubts]
        yield from (d for d in answer.doubts if d.reason is not Reason.EVIDENCE_UNREADABLE or d in kept)
    else:
        yield from answer.doubts
    if answer.holds is None and seen and last.attempt.was_stopped:
        yield Fault(
            Reason.TIMED_OUT, f"it was stopped at {last.attempt.stopped_at} before the oracle could tell"
        )


def _where_it_stopped(runner: PassRunner, run: Run) -> Run:
    """A step may be clean and yet rejected, as with a redirect to the login. The pass broke there."""
    stop = next((taken for taken in runner.taken if taken.record.rejected or not taken.record.clean), None)
    if stop is None:
        return run
    record, steps = stop.record, runner.target.steps
    position = runner.taken.index(stop)
    problem = _where(runner, stop) + (record.problem or record.observation.ending)
    # Before the first control both passes are the same, and a refusal there is no answer to the payload.
    has_controls = any(step.controls for step in steps)
    varied = [bool(step.controls if has_controls else step.witnesses) for step in steps]
    too_early = any(varied) and not any(varied[: position + 1])
    # So it is up to a race's end. One that nobody wins shows only that there was nothing left to win.
    too_early |= runner.target.has_control and not (
        has_controls or any(s.action.together for s in steps[:position])
    )
    if record.rejected and run.role is Role.CONTROL:
        problem += ", which `rejected_when` takes for a refusal"
    elif record.rejected and too_early:
        problem += (
            ", before the first step with a control"
            if any(varied)
            else ", though the control was not refused"
        )
    names_the_step = runner.context.variant_plan.lane is Lane.CHAIN and not (
        run.fired and position == len(steps) - 1
    )
    may_hint = not (record.rejected or stop.attempt.broken or too_early)
    return replace(
        run,
        clean=run.role is Role.CONTROL and all(taken.record.clean for taken in runner.taken),
        rejected=record.rejected and (run.role is Role.CONTROL or not too_early),
        problem=problem,
        rejection_hint=rejection_hint(record.observation) if may_hint else "",
        broke_at=record.id if names_the_step else None,
    )


def _as_its_own_control(run: Run, failure: str, oracle: Condition) -> Run:
    """For a chain with no payload."""
    if not failure:
        return replace(run, is_own_control=True)
    # The error page of a baseline that does not work lacks every header, and proves nothing.
    if run.variant is Variant.BASELINE and not run.clean and oracle.needs.may_lapse:
        run = replace(run, fired=False, evidence=())
    return run if run.fired else replace(run, problem="; ".join(filter(None, (run.problem, failure))))


def _control_failure(
    run: Run, shows: Condition | None, seen: Sequence[Observation], effects: Effects | None
) -> str:
    if shows and not shows.evaluate(seen, effects).holds:
        return f"`control_shows` did not hold: expected that {shows.describe()}"
    return next((fault.message for fault in run.faults if fault.reason is Reason.SERVICE_DIED), "")


def _versions(runner: PassRunner) -> Iterator[tuple[str, str]]:
    for service in runner.target.environment.services:
        key = "versions", runner.context.backend, service.name, service.runtime, service.requirements
        yield from runner.context.once(
            key, partial(versions_of, service, runner.context.variant_plan)
        ).items()
    for taken in runner.taken:
        yield from taken.attempt.versions.items()


def _new_logs(runner: PassRunner) -> dict[str, tuple[Output, ...]]:
    """What each service has logged since effects began to count."""
    services = runner.context.environment.services
    return {
        name: tuple(map(since, before, services[name].log())) for name, before in runner.logged_before.items()
    }


def _at_step(runner: PassRunner, taken: StepResult, fault: Fault) -> Fault:
    return replace(fault, message=_where(runner, taken) + fault.message)


def _where(runner: PassRunner, taken: StepResult) -> str:
    return f"at step {taken.record.id}, " if runner.context.variant_plan.lane is Lane.CHAIN else ""
