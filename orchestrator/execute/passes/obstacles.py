"""What may have stood in a pass's way without its steps saying so: the sandbox, or a service's death."""

from collections.abc import Collection, Iterator, Mapping

from nyx_orch.backends.contract import Outcome, Output
from nyx_orch.backends.os_errors import DENIALS, SHORTAGES
from nyx_orch.backends.values import replace
from nyx_orch.env_builder.readiness import last_lines
from nyx_orch.orchestrator.effects.log import since
from nyx_orch.orchestrator.execute.passes.runner import PassRunner
from nyx_orch.orchestrator.results import Fault, Reason, Role, Run
from nyx_orch.orchestrator.spec.model import to_bytes
from nyx_orch.orchestrator.steps.process.denials import sandbox_error_in
from nyx_orch.orchestrator.steps.process.endings import outcome_faults

# The least that a service is given to be gone: after an answer, and after it broke one off.
_DYING_SECONDS = 0.03
_DYING_SECONDS_WITHOUT_ANSWER = 0.5


def deaths(runner: PassRunner) -> Iterator[Fault]:
    for service in runner.context.environment.services.values():
        if ending := service.death():
            message = f"{service.name} died during the pass ({ending}){last_lines(service)}"
            yield Fault(Reason.SERVICE_DIED, message)


def time_to_die(runner: PassRunner) -> float:
    """How long to wait for a death after a silent pass. Like any effect, it counts until `settle`."""
    target, plan = runner.target, runner.plan
    if not runner.context.environment.services:
        return 0.0
    if runner.taken[-1].attempt.broken:
        return max(target.settle, _DYING_SECONDS_WITHOUT_ANSWER)
    if runner.context.variant_plan.is_shared:
        return 0.0  # The services stay, so the spec waits once, at its end.
    return max(target.settle if plan.role is Role.TRIGGER and plan.awaits_death else 0, _DYING_SECONDS)


def with_sandbox_errors(runner: PassRunner, run: Run) -> Run:
    """Code that the sandbox refuses something passes that on as a refusal of its own, and logs why."""
    causes = [taken.attempt.denial for taken in runner.taken if taken.attempt.denial]
    faults = run.faults
    if any(taken.record.rejected or not taken.record.clean for taken in runner.taken):
        logs = list(_logs(runner))
        causes += _errors(logs, DENIALS)
        faults += tuple(
            Fault(Reason.LIMIT_REACHED, f"{error}: it ran out of something that the sandbox limits")
            for error in _errors(logs, SHORTAGES)[:1]
        )
    return _denied(replace(run, faults=faults), causes)


def with_service_endings(run: Run, endings: Mapping[str, Outcome]) -> Run:
    """Add the limits and denials that the sandboxes of stopped services tell of."""
    faults = [fault for name, outcome in endings.items() for fault in outcome_faults(outcome, name)]
    causes = [f"{name} was denied: {', '.join(end.denials)}" for name, end in endings.items() if end.denials]
    return _denied(replace(run, faults=(*run.faults, *faults)), causes)


def _denied(run: Run, causes: list[str]) -> Run:
    if not causes:
        return run
    return replace(run, denied=True, problem=f"{run.problem} ({causes[0]})" if run.problem else causes[0])


def _logs(runner: PassRunner) -> Iterator[tuple[str, Output, bool]]:
    """Each stream of the pass: whose it is, and whether to read it strictly: not after a server error."""
    services = runner.context.environment.services
    for seen in (each for taken in runner.taken for each in taken.record.observations):
        # An exception's message may be the payload's words, and its errno has been judged already.
        told = to_bytes(f"{seen.raised.names[0]}: {seen.raised.message}") if seen.raised else b""
        yield "the code", replace(seen.stderr, data=seen.stderr.data.replace(told, b"")), True
    last = runner.taken[-1].record.observation
    failed = last.request.service if last.request and (last.http_status or 0) >= 500 else None
    for name, before in runner.logged_before.items():
        now = services[name].log()
        yield from (
            (name, log, name != failed) for log in (now if name == failed else map(since, before, now))
        )


def _errors(logs: list[tuple[str, Output, bool]], among: Collection[str]) -> list[str]:
    found = ((who, sandbox_error_in(log, among, strictly=strictly)) for who, log, strictly in logs)
    return [f"{who} logged {error}" for who, error in found if error]
