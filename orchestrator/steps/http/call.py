"""An `http` step."""

from dataclasses import dataclass

from nyx_orch.orchestrator.conditions.base import HTTP, Shows
from nyx_orch.orchestrator.spec.fields.field import Field
from nyx_orch.orchestrator.spec.model import Step
from nyx_orch.orchestrator.steps.attempt import Attempt, StepInputs
from nyx_orch.orchestrator.steps.http.message import HttpRequest, read_message
from nyx_orch.orchestrator.steps.kind import StepContext, StepKind, StepScope


@dataclass(frozen=True, kw_only=True)
class HttpCall(HttpRequest, StepKind):
    @property
    def shows(self) -> Shows:
        return HTTP

    @property
    def asked_service(self) -> str | None:
        return None if self.port else self.service

    def takes_payload(self, step: Step) -> bool:
        return "payload" in self.message.uses

    def attempt(self, context: StepContext, step: Step, inputs: StepInputs) -> Attempt:
        # Its libraries are slow to import.
        from nyx_orch.orchestrator.steps.http.run import HttpStep

        return HttpStep(context, step, self, inputs.kept.setdefault("cookie jars", {})).attempt(inputs)

    def is_clean(self, attempt: Attempt) -> bool:
        status = attempt.seen.http_status
        return status is not None and status < 400 and not attempt.was_stopped


def read(step: Field, scope: StepScope) -> HttpCall:
    http = step["http"]
    call = HttpCall(
        service=http.get("service", scope.read_service, ""),
        port=http.get("port", Field.port, None),
        tls=http.get("tls", Field.flag, False),
        client=http.get("client", Field.fixed_text, None),
        follow_redirects=http.get("follow_redirects", Field.flag, False),
        message=http.deferred(read_message, scope.names, pinned=True),
    )
    if call.port and call.service in scope.local_services:
        http["port"].report(f"`{call.service}` listens on $PORT only", "remove `port`")
    step.pin(call)
    return call
