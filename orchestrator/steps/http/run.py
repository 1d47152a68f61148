"""Run an `http` step. It dials the declared service itself, so no URL or proxy can lead it elsewhere."""

import re
from dataclasses import dataclass

from nyx_orch.backends.values import replace
from nyx_orch.env_builder.readiness import secured
from nyx_orch.orchestrator.cancel import stop_if_cancelled
from nyx_orch.orchestrator.clock import FairClock, Stopwatch
from nyx_orch.orchestrator.results import Fault, Observation, Reason, Request
from nyx_orch.orchestrator.spec.model import Step
from nyx_orch.orchestrator.spec.units import show_duration
from nyx_orch.orchestrator.steps.attempt import Attempt, StepInputs
from nyx_orch.orchestrator.steps.http.cookies import OWN_HOST, CookieJar, name_of
from nyx_orch.orchestrator.steps.http.message import HttpRequest, Message, Pairs
from nyx_orch.orchestrator.steps.http.redirects import MOST_REDIRECTS, may_lead_to, redirected
from nyx_orch.orchestrator.steps.http.wire import NotHttp, Response, exchange
from nyx_orch.orchestrator.steps.kind import StepContext
from nyx_orch.orchestrator.version import VERSION

# Spent only on a service that keeps the connection open after its answer.
_LINGER_SECONDS = 0.1


class _OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class HttpStep:
    context: StepContext
    step: Step
    call: HttpRequest
    # The cookie jars of this pass, by `client`.
    jars: dict[str, CookieJar]

    def attempt(self, inputs: StepInputs) -> Attempt:
        message = self.call.message.resolve(inputs.names)
        pids = [service.pid for service in self.context.environment.services.values()]
        clock = (Stopwatch if inputs.stop_after else FairClock)(lambda: pids)
        attempt = self._follow(message, clock, inputs.stop_after)
        if isinstance(clock, Stopwatch) and inputs.stop_after and not attempt.was_stopped:
            elapsed, at_most = clock.stop(inputs.stop_after)
        else:
            elapsed = at_most = max(attempt.seen.elapsed, clock.elapsed())
        return replace(attempt, seen=replace(attempt.seen, elapsed=elapsed, elapsed_at_most=at_most))

    def _follow(self, message: Message, clock: FairClock, stop_after: float | None) -> Attempt:
        """Ask, and follow redirects if the step says so. Every answer on the way is kept."""
        earlier: list[Observation] = []
        for _ in range(1 + MOST_REDIRECTS):
            response = Response()
            attempt = self._ask(self._request(message), response, clock, stop_after)
            earlier += response.other_answers(self.context.target.sandbox.max_output)
            attempt = replace(attempt, earlier=tuple(earlier))
            message = self._keep_cookies(message, response)
            onward = redirected(message, response.status, response.values("location"), self._address)
            if not self.call.follow_redirects or attempt.broken or attempt.was_stopped:
                return attempt
            if not onward:
                return self._at_the_last_answer(attempt, response)
            message = onward
            earlier.append(replace(attempt.seen, is_interim=True))
        return replace(attempt, broken=f"it was redirected more than {MOST_REDIRECTS} times")

    def _at_the_last_answer(self, attempt: Attempt, response: Response) -> Attempt:
        """If it redirects to a page of the environment that cannot be asked for, that page is unread."""
        environment, seen = self.context.environment, attempt.seen
        ports = [*environment.ports.values(), *(each.port for each in environment.services.values())]
        for location in response.values("location"):
            if may_lead_to(response.status, location, environment.services, [*ports, self._port]):
                why = f"the redirect to {location} names another address and was not followed"
                output = replace(seen.output, unreadable=f"{why}; ask for that page in a step of its own")
                return replace(attempt, seen=replace(seen, output=output))
        return attempt

    def _ask(
        self, request: Request, response: Response, clock: FairClock, stop_after: float | None
    ) -> Attempt:
        failure: Exception | None = None
        try:
            self._exchange(request, response, clock, stop_after)
        except (_OutOfTime, OSError, ValueError) as error:
            failure = error
        seen = replace(response.observation(self.context.target.sandbox.max_output), request=request)
        if failure:
            return self._failed(seen, failure, stop_after)
        # The refusal would be the HTTP parser's, and the code under test would never be reached.
        malformed = re.search(r"\s", request.target, re.ASCII) and response.status in (400, 505)
        hint = "the path has a space, so the request was malformed: write {{ payload | urlencode }}"
        return Attempt(seen=seen, broken=hint if malformed else "")

    def _exchange(
        self, request: Request, response: Response, clock: FairClock, stop_after: float | None
    ) -> None:
        deadline = stop_after or self.step.timeout

        def tick() -> None:
            stop_if_cancelled(self.context.cancel)
            if clock.elapsed() >= deadline:
                raise _OutOfTime

        service = self.context.environment.services[self.call.service]
        if (port := self._port or service.port) is None:
            raise ConnectionError("no port of it is known; give one as `port`")
        most = self.context.target.sandbox.max_output
        with service.dial(port) as plain:
            plain.settimeout(min(deadline, 10))
            with secured(plain) if self._is_tls else plain as connection:
                # Lingering would count towards `slower_than`.
                exchange(connection, request, response, most, tick, 0 if stop_after else _LINGER_SECONDS)

    def _failed(self, seen: Observation, failure: Exception, stop_after: float | None) -> Attempt:
        if not isinstance(failure, _OutOfTime):
            ending = f"no whole answer from {self.call.service} ({failure})"
            if "SSL" in type(failure).__name__ or isinstance(failure, ConnectionResetError | NotHttp):
                ending += "; check that `tls` fits the service"
            return Attempt(seen=replace(seen, ending=ending), broken=ending)
        deadline = stop_after or self.step.timeout
        seen = replace(seen, elapsed=deadline, ending=f"still going after {show_duration(deadline)}")
        if stop_after:
            return Attempt(seen=seen, was_stopped=True)
        return Attempt(
            seen=seen, faults=(Fault(Reason.TIMED_OUT, f"the request was {seen.ending}"),), broken=seen.ending
        )

    @property
    def _port(self) -> int | None:
        port = self.call.port
        return self.context.environment.ports[self.call.address] if isinstance(port, str) else port

    @property
    def _is_tls(self) -> bool:
        return self.call.tls or self.context.target.environment.speaks_tls(self.call.service)

    @property
    def _address(self) -> str:
        return f"{OWN_HOST}:{self.context.environment.ports[self.call.address]}"

    def _request(self, message: Message) -> Request:
        has_body = message.body is not None or message.method.upper() in ("POST", "PUT", "PATCH")
        has_length = has_body and message.header("transfer-encoding") is None
        usual = {
            "Host": self._address,
            "User-Agent": f"nyx-orch/{VERSION}",
            "Accept": "*/*",
            "Connection": "close",
            "Content-Type": message.content_type,
            "Content-Length": str(len(message.body or b"")) if has_length else None,
        }
        added = ((name, value) for name, value in usual.items() if value and message.header(name) is None)
        return Request(
            service=self.call.service,
            method=message.method,
            target=message.target,
            headers=(*added, *self._with_cookies(message)),
            body=message.body or b"",
        )

    def _with_cookies(self, message: Message) -> Pairs:
        """The step's headers and the jar's cookies. A cookie of the step replaces the jar's of that name."""
        if self.call.client not in self.jars:
            return message.headers
        # A forged Host must not lose the session that the control keeps, or the bug would look refused.
        host = None if message.host_is_payload else _host_name(message)
        own = [value for name, value in message.headers if name.lower() == "cookie"]
        given = {name_of(cookie) for value in own for cookie in value.split(";")}
        kept = self.jars[self.call.client].cookies_for(host, message.target)
        if not (added := [cookie for cookie in kept if name_of(cookie) not in given]):
            return message.headers
        others = (pair for pair in message.headers if pair[0].lower() != "cookie")
        return *others, ("Cookie", "; ".join(filter(None, [*own, *added])))

    def _keep_cookies(self, message: Message, response: Response) -> Message:
        """Fill the jar. Gives the message without those of its own cookies that have now been set anew."""
        if not self.call.client:
            return message
        jar = self.jars.setdefault(self.call.client, CookieJar())
        renewed = {
            jar.keep(each, _host_name(message), message.target) for each in response.values("set-cookie")
        }
        headers = []
        for name, value in message.headers:
            if name.lower() != "cookie":
                headers.append((name, value))
            elif left := [cookie for cookie in value.split(";") if name_of(cookie) not in renewed]:
                headers.append((name, ";".join(left).lstrip()))
        return replace(message, headers=tuple(headers))


def _host_name(message: Message) -> str:
    return re.sub(r":\d*$", "", (message.header("host") or OWN_HOST).strip().lower())
