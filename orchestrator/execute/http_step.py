"""Run an `http` step. It dials the declared service itself, so no URL or proxy can lead it elsewhere."""

import http.client
import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any
from urllib.parse import urljoin, urlsplit

from nyx_orch.env_builder.environment import Environment
from nyx_orch.env_builder.readiness import secured
from nyx_orch.orchestrator.execute.attempt import Attempt, Brief, stop_if_cancelled
from nyx_orch.orchestrator.execute.clock import FairClock
from nyx_orch.orchestrator.execute.http_wire import Response, exchange
from nyx_orch.orchestrator.execute.job import Prepared
from nyx_orch.orchestrator.results import Fault, Observation, Reason, Request
from nyx_orch.orchestrator.spec.model import HttpCall, Message, Step
from nyx_orch.orchestrator.spec.units import show_duration
from nyx_orch.orchestrator.version import VERSION

if TYPE_CHECKING:
    from http.cookiejar import CookieJar

_MOST_REDIRECTS = 10


class _OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class HttpStep:
    prepared: Prepared
    step: Step
    call: HttpCall
    environment: Environment
    # The cookie jars of this pass, by `client`.
    jars: dict[str, "CookieJar"]

    def attempt(self, brief: Brief) -> Attempt:
        message = self.call.message.resolve(brief.names)
        clock = FairClock(lambda: [service.pid for service in self.environment.services.values()])
        for _ in range(_MOST_REDIRECTS):
            attempt = self._ask(message, clock, brief.stop_after)
            if not (onward := self._redirected(message, attempt)):
                return attempt
            message = onward
        return replace(attempt, broken=f"it was redirected {_MOST_REDIRECTS} times")

    def _ask(self, message: Message, clock: FairClock, stop_after: float | None) -> Attempt:
        request, response = self._request(message), Response()
        failure: Exception | None = None
        try:
            self._exchange(request, response, clock, stop_after or self.step.timeout)
        except (_OutOfTime, OSError, http.client.HTTPException, ValueError) as error:
            failure = error
        seen = Observation(
            request=request,
            output=response.body(self.prepared.target.sandbox.max_output),
            http_status=response.status,
            http_headers=response.headers,
            elapsed=clock.elapsed(),
            ending=f"HTTP {response.status}",
        )
        if failure is None:
            self._keep_cookies(request, response)
            # The refusal would be the HTTP parser's, and the code under test would never be reached.
            malformed = re.search(r"\s", request.target, re.ASCII) and response.status in (400, 505)
            hint = "the path has a space, so the request was malformed: write {{ payload | urlencode }}"
            return Attempt(seen=seen, broken=hint if malformed else "")
        return self._failed(replace(seen, output=replace(seen.output, truncated=True)), failure, stop_after)

    def _exchange(self, request: Request, response: Response, clock: FairClock, deadline: float) -> None:
        def tick() -> None:
            stop_if_cancelled(self.prepared.facilities.cancel)
            if clock.elapsed() >= deadline:
                raise _OutOfTime

        service = self.environment.services[self.call.service]
        if (port := self.call.port or service.port) is None:
            raise ConnectionError("no port of it is known; give one as `port`")
        with service.dial(port) as plain:
            plain.settimeout(min(deadline, 10))
            with secured(plain) if self._is_tls else plain as connection:
                exchange(connection, request, response, self.prepared.target.sandbox.max_output, tick)

    def _failed(self, seen: Observation, failure: Exception, stop_after: float | None) -> Attempt:
        if not isinstance(failure, _OutOfTime):
            ending = f"no whole answer from {self.call.service} ({type(failure).__name__}: {failure})"
            if "SSL" in type(failure).__name__ or isinstance(
                failure, ConnectionResetError | http.client.BadStatusLine
            ):
                ending += "; check that `tls` fits the service"
            return Attempt(seen=replace(seen, ending=ending), broken=ending)
        deadline = stop_after or self.step.timeout
        seen = replace(
            seen, elapsed=max(seen.elapsed, deadline), ending=f"still going after {show_duration(deadline)}"
        )
        if stop_after:
            return Attempt(seen=seen, was_stopped=True)
        return Attempt(
            seen=seen, faults=(Fault(Reason.TIMED_OUT, f"the request was {seen.ending}"),), broken=seen.ending
        )

    @property
    def _is_tls(self) -> bool:
        return self.call.tls or self.prepared.target.environment.speaks_tls(self.call.service)

    @property
    def _host(self) -> str:
        return f"127.0.0.1:{self.environment.ports[self.call.service]}"

    def _request(self, message: Message) -> Request:
        given = {name.lower() for name, _ in message.headers}
        has_length = (
            message.body is not None or message.method in ("POST", "PUT", "PATCH")
        ) and "transfer-encoding" not in given
        usual = {
            "Host": self._host,
            "User-Agent": f"nyx-orch/{VERSION}",
            "Accept": "*/*",
            "Connection": "close",
            "Content-Type": message.content_type,
            "Content-Length": str(len(message.body or b"")) if has_length else None,
        }
        headers = [
            *((name, value) for name, value in usual.items() if value and name.lower() not in given),
            *message.headers,
        ]
        if cookies := self._cookies(message.target):
            own = [value for name, value in headers if name.lower() == "cookie"]
            headers = [
                *(pair for pair in headers if pair[0].lower() != "cookie"),
                ("Cookie", "; ".join([*own, cookies])),
            ]
        return Request(
            service=self.call.service,
            method=message.method,
            target=message.target,
            headers=tuple(headers),
            body=message.body or b"",
        )

    def _cookies(self, target: str) -> str | None:
        if self.call.client not in self.jars:
            return None
        asked = _for_the_jar(target)
        self.jars[self.call.client].add_cookie_header(asked)
        cookies: str | None = asked.get_header("Cookie")
        return cookies and re.sub(r"[\r\n]", " ", cookies)

    def _keep_cookies(self, request: Request, response: Response) -> None:
        if self.call.client:
            from http.cookiejar import CookieJar

            jar = self.jars.setdefault(self.call.client, CookieJar())
            answered: Any = _Answered(response.message)
            jar.extract_cookies(answered, _for_the_jar(request.target))

    def _redirected(self, message: Message, attempt: Attempt) -> Message | None:
        """The request that a browser would make next, unless it would leave the service."""
        seen = attempt.seen
        location = next((value for name, value in seen.http_headers if name.lower() == "location"), None)
        if not (self.call.follow_redirects and location and seen.http_status in (301, 302, 303, 307, 308)):
            return None
        try:
            onward = urlsplit(urljoin(f"http://{self._host}{message.target}", location))
        except ValueError:
            return None
        if (
            onward.netloc
            != next((value for name, value in message.headers if name.lower() == "host"), self._host)
            and onward.netloc != self._host
        ):
            return None
        target = (onward.path or "/") + (f"?{onward.query}" if onward.query else "")
        if seen.http_status in (307, 308):
            return replace(message, target=target)
        headers = tuple(pair for pair in message.headers if not pair[0].lower().startswith("content-"))
        return Message(method="GET", target=target, headers=headers)


@dataclass(frozen=True)
class _Answered:
    message: http.client.HTTPMessage

    def info(self) -> http.client.HTTPMessage:
        return self.message


def _for_the_jar(target: str) -> Any:
    """All services share one host, as in a browser. As HTTPS, it is sent `Secure` cookies too."""
    import urllib.request

    return urllib.request.Request(f"https://127.0.0.1/{target.removeprefix('/')}")
