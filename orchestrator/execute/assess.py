"""From a walked pass to its `Run`: wait for late effects, then ask the oracle."""

import time
from collections.abc import Iterator
from dataclasses import replace

from nyx_orch.backends.contract import Lane, Output
from nyx_orch.env_builder.contract import Service
from nyx_orch.env_builder.readiness import last_lines
from nyx_orch.orchestrator.execute.attempt import TICK, stop_if_cancelled
from nyx_orch.orchestrator.execute.endings import names_a_denial, tells_of_denial
from nyx_orch.orchestrator.execute.launch import packages_of
from nyx_orch.orchestrator.execute.process_step import as_variable
from nyx_orch.orchestrator.execute.requirements import installed_versions
from nyx_orch.orchestrator.execute.steps import Taken, rejection_hint
from nyx_orch.orchestrator.execute.walk import Walk
from nyx_orch.orchestrator.judge.conditions import CANNOT_TELL, Answer, Effects, describe, evaluate
from nyx_orch.orchestrator.results import Fault, Observation, Reason, Role, Run
from nyx_orch.orchestrator.spec.conditions import Condition, Not, found_in, reads_effects
from nyx_orch.orchestrator.spec.late import UNKNOWN_YET

_KEPT_LOG_BYTES = 64 * 1024
# A service that dies of a request may take a moment to be gone.
_DYING_SECONDS = 0.03


def assess(walk: Walk) -> Run:
    target, stage = walk.target, walk.stage
    is_control = walk.plan.role is Role.CONTROL
    seen = walk.taken[-1].record.observation if len(walk.taken) == len(target.steps) else None
    oracle = walk.final(target.oracle)
    shows = walk.final(target.control_shows) if is_control and target.control_shows else None
    effects = _settled(walk, oracle, shows, seen)
    answer = _ask(oracle, seen, effects)
    if answer.holds is None and seen and walk.taken[-1].attempt.was_stopped:
        stopped = Fault(Reason.TIMED_OUT, "it was stopped at `slower_than` before the oracle could tell")
        answer = replace(answer, doubts=(*answer.doubts, stopped))

    deaths = tuple(_deaths(walk, wait=not answer.holds))
    step_faults = (_at_step(walk, taken, fault) for taken in walk.taken for fault in taken.attempt.faults)
    run = Run(
        role=walk.plan.role,
        variant=stage.prepared.variant,
        index=walk.plan.index,
        steps=tuple(taken.record for taken in walk.taken),
        fired=bool(answer.holds),
        evidence=answer.evidence,
        clean=True,
        denied=_was_denied(walk),
        faults=(*step_faults, *answer.doubts, *_cut_inputs(walk), *deaths),
        service_logs={name: _kept_log(service) for name, service in stage.environment.services.items()},
        callbacks=effects.callbacks[:20] if effects else (),
        versions=dict(_versions(walk)),
    )
    run = _where_it_stopped(walk, run)
    if is_control and run.clean and (failure := _control_failure(run, shows, seen, effects)):
        return replace(run, clean=False, problem=failure)
    if is_control and deaths:
        return replace(run, problem=f"{run.problem}; {deaths[0].message}")
    return run


def _ask(oracle: Condition, seen: Observation | None, effects: Effects | None) -> Answer:
    # Nothing matches the stand-in for an output that never came, and `not` must not make a finding of that.
    if found_in([oracle], Not) and UNKNOWN_YET in repr(oracle):
        return CANNOT_TELL
    return evaluate(oracle, seen, effects)


def _settled(
    walk: Walk, oracle: Condition, shows: Condition | None, seen: Observation | None
) -> Effects | None:
    if not walk.effects_count:
        return None
    waits = reads_effects(oracle) or (shows is not None and reads_effects(shows))
    deadline = time.monotonic() + (walk.target.settle if waits else 0)
    cancel = walk.stage.prepared.facilities.cancel
    # Effects only add up, so without `not` an oracle that has fired stays so.
    is_final = not found_in([oracle], Not)
    while True:
        is_over = time.monotonic() >= deadline
        effects = walk.watch.since_mark()
        if is_over or (is_final and evaluate(oracle, seen, effects).holds):
            return effects
        cancel.wait(max(0, min(TICK, deadline - time.monotonic())))
        stop_if_cancelled(cancel)


def _where_it_stopped(walk: Walk, run: Run) -> Run:
    """A step may be clean and yet rejected, as with a redirect to the login. The pass broke there."""
    stop = next((taken for taken in walk.taken if taken.record.rejected or not taken.record.clean), None)
    if stop is None:
        return run
    record, steps = stop.record, walk.target.steps
    position = walk.taken.index(stop)
    problem = _where(walk, stop) + (record.problem or record.observation.ending)
    # Before the first control both passes are the same, and a refusal there is no answer to the payload.
    too_early = walk.target.has_control and not any(step.controls for step in steps[: position + 1])
    if record.rejected and run.role is Role.CONTROL:
        problem += ", which `rejected_when` takes for a refusal"
    elif record.rejected and too_early:
        problem += ", before the first step with a control"
    names_the_step = walk.stage.prepared.lane is Lane.CHAIN and not (run.fired and position == len(steps) - 1)
    may_hint = not (record.rejected or stop.attempt.broken or too_early)
    return replace(
        run,
        clean=run.role is Role.CONTROL and all(taken.record.clean for taken in walk.taken),
        rejected=record.rejected and (run.role is Role.CONTROL or not too_early),
        problem=problem,
        rejection_hint=rejection_hint(record.observation) if may_hint else "",
        broke_at=record.id if names_the_step else None,
    )


def _control_failure(
    run: Run, shows: Condition | None, seen: Observation | None, effects: Effects | None
) -> str:
    if shows and not evaluate(shows, seen, effects).holds:
        return f"`control_shows` did not hold: expected that {describe(shows)}"
    return next((fault.message for fault in run.faults if fault.reason is Reason.SERVICE_DIED), "")


def _cut_inputs(walk: Walk) -> Iterator[Fault]:
    """The oracle's evidence may have been lost on the way, in an output that a later step read."""
    read = {step_id for step in walk.target.steps[: len(walk.taken)] for step_id in step.reads_output_of}
    for earlier, step in zip(walk.taken[:-1], walk.target.steps[1:], strict=False):
        output = earlier.record.observation.output.data
        if step.reads_previous_variable and as_variable(output) != output:
            message = f"$NYX_PREV_OUTPUT was cut for step {step.id}: read $NYX_PREV_OUTPUT_PATH"
            yield Fault(Reason.OUTPUT_TRUNCATED, message)
    for taken in walk.taken:
        if taken.record.id in read and taken.record.observation.output.truncated:
            yield Fault(
                Reason.OUTPUT_TRUNCATED,
                f"the output of step {taken.record.id} was cut, and a later step read it",
            )


def _deaths(walk: Walk, wait: bool) -> Iterator[Fault]:
    services = walk.stage.environment.services
    if services and wait:
        lost_contact = walk.taken[-1].attempt.broken
        walk.stage.prepared.facilities.cancel.wait(
            max(walk.target.settle, 0.5) if lost_contact else _DYING_SECONDS
        )
    for service in services.values():
        if ending := service.death():
            yield Fault(
                Reason.SERVICE_DIED, f"{service.name} died during the pass ({ending}){last_lines(service)}"
            )


def _versions(walk: Walk) -> Iterator[tuple[str, str]]:
    for service in walk.target.environment.services:
        if packages := packages_of(service, walk.stage.prepared):
            yield from installed_versions(packages).items()
    for taken in walk.taken:
        yield from taken.attempt.versions.items()


def _was_denied(walk: Walk) -> bool:
    """A service that the sandbox refuses something passes that on as an answer of its own, and logs why."""
    last, services = walk.taken[-1].record, walk.stage.environment.services
    seen = last.observation
    if (
        seen.request
        and (seen.http_status or 0) >= 500
        and any(map(tells_of_denial, services[seen.request.service].log()))
    ):
        return True
    new_logs = (
        stream.data[len(before.data) :]
        for name, logged in walk.logged_before.items()
        for stream, before in zip(services[name].log(), logged, strict=True)
    )
    was_refused = last.rejected or not last.clean
    return any(taken.attempt.denied for taken in walk.taken) or (
        was_refused and any(map(names_a_denial, new_logs))
    )


def _kept_log(service: Service) -> Output:
    streams = service.log()
    data = b"".join(stream.data for stream in streams)
    kept = data if len(data) <= _KEPT_LOG_BYTES else data[-_KEPT_LOG_BYTES:].partition(b"\n")[2]
    return Output(kept, len(kept) < len(data) or any(stream.truncated for stream in streams))


def _at_step(walk: Walk, taken: Taken, fault: Fault) -> Fault:
    return replace(fault, message=_where(walk, taken) + fault.message)


def _where(walk: Walk, taken: Taken) -> str:
    return f"at step {taken.record.id}, " if walk.stage.prepared.lane is Lane.CHAIN else ""
