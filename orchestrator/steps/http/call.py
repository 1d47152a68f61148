"""An `http` step."""

from dataclasses import dataclass

from nyx_orch.orchestrator.conditions.base import HTTP, Shows
from nyx_orch.orchestrator.spec import limits
from nyx_orch.orchestrator.spec.fields.field import Field
from nyx_orch.orchestrator.spec.model import Step
from nyx_orch.orchestrator.spec.problems import shortened, suggest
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
        return self.address if self.port is None or isinstance(self.port, str) else None

    @property
    def cookie_jar(self) -> str | None:
        return self.client

    def takes_payload(self, step: Step) -> bool:
        return "payload" in self.message.uses

    def attempt(self, context: StepContext, step: Step, inputs: StepInputs) -> Attempt:
        # Its libraries are slow to import.
        from nyx_orch.orchestrator.steps.http.cookies import CookieJar
        from nyx_orch.orchestrator.steps.http.run import HttpStep

        jar = inputs.jars.setdefault(self.client, CookieJar()) if self.client else None
        return HttpStep(context, step, self, jar).attempt(inputs)

    def is_clean(self, attempt: Attempt) -> bool:
        status = attempt.seen.http_status
        return status is not None and status < 400 and not attempt.was_stopped


def read(step: Field, scope: StepScope) -> HttpCall:
    http = step["http"]
    service = http.get("service", scope.read_service, "")
    together = http.get("together", Field.flag, False)
    most = limits.TIMES_TOGETHER if together else limits.TIMES
    times = http.get("times", lambda count: count.integer(1, most), None) if "times" in http else 1
    call = HttpCall(
        service=service,
        port=http.get("port", lambda port: _read_port(port, service, scope), None) if service else None,
        tls=http.get("tls", Field.flag, False),
        client=http.get("client", Field.fixed_text, None),
        follow_redirects=http.get("follow_redirects", Field.flag, False),
        times=times or 1,
        together=together,
        message=http.deferred(read_message, scope.names, pinned=True),
    )
    if together and times == 1:
        http["together"].report("one request cannot race", "add `times: 8`")
    step.pin(call)
    return call


def _read_port(field: Field, service: str, scope: StepScope) -> int | str:
    if (named := scope.local_services.get(service)) is None:
        return field.port()
    if not named:
        raise field.error(f"`{service}` listens on $PORT only", "remove `port`, or give the service `ports`")
    if (name := field.fixed_text()) not in named:
        raise field.error(f"`{service}` has no port `{shortened(name)}`", suggest(name, named))
    return name
