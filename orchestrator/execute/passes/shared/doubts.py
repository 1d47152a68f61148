"""Signs that a pass on a shared environment may not have gone as it would on a fresh one."""

from collections.abc import Iterator

from nyx_orch.orchestrator.effects.log import since
from nyx_orch.orchestrator.execute.job import Job
from nyx_orch.orchestrator.execute.passes.shared.environment import SpecState
from nyx_orch.orchestrator.execute.passes.shared.running_copy import from_the_payload, only_read
from nyx_orch.orchestrator.execute.passes.stray_evidence import TRACEBACK, logged_errors
from nyx_orch.orchestrator.results import Role, Run

_LOCKED_OUT = (423, 429)


def beforehand(job: Job) -> str:
    """What only services of its own can give a spec."""
    case, target = job.case, job.case.current
    if job.current.run_context.keeps_stacks and job.current.compose_services:
        return "--keep-env could not keep its services"
    if any(effect.path for each in target.conditions for effect in each.sample.needs.effects):
        return "the file that it probes may be there already"
    has_proof = case.baseline or target.has_witness or not case.accepts_silence
    if not has_proof and "canary" in target.oracle.uses - target.given_to_services:
        return "no service has $NYX_CANARY, and no proof shows that it can do without"
    return ""


def lockout(run: Run) -> str:
    """It may hold for one account or address, which the control need not use."""
    statuses = (seen.http_status for step in run.steps for seen in step.observations)
    return next((f"a {run.role} got HTTP {each}" for each in statuses if each in _LOCKED_OUT), "")


def may_have_done_harm(run: Run) -> bool:
    """What an exploit has written could let a later spec fire, or keep it silent."""
    steps = from_the_payload(run, otherwise=-1 if run.access_role else 0)
    return run.role is Role.TRIGGER and run.fired and not only_read(steps)


def afterwards(state: SpecState) -> Iterator[str]:
    """What a pass on its own services would have met in `settle`, or learnt by stopping them."""
    copy = state.today
    if not (copy and state.logged_before):
        return
    yield from (f"{name} died" for name in copy.dead())
    yield from (f"{name} met a limit or a denial of its sandbox" for name in copy.hindered())
    logs = {name: tuple(map(since, state.logged_before[name], now)) for name, now in copy.logs().items()}
    for name, streams in logs.items():
        if any(stream.truncated or stream.unreadable for stream in streams):
            yield f"the log of {name} was cut"
    for error in logged_errors((), logs):
        if state.went_through or error.kind != TRACEBACK:
            yield f"{error.where} had {error.kind}"
