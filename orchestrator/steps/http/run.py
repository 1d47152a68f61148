"""Run an `http` step. It dials the declared service itself, so no URL or proxy can lead it elsewhere."""

import math
import re
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field

from nyx_orch.backends.values import replace
from nyx_orch.env_builder.readiness import secured
from nyx_orch.orchestrator.cancel import TICK, stop_if_cancelled
from nyx_orch.orchestrator.clock import Deadline, FairClock, Stopwatch
from nyx_orch.orchestrator.observations import Observation, Request
from nyx_orch.orchestrator.results import Fault, Reason
from nyx_orch.orchestrator.spec import limits
from nyx_orch.orchestrator.spec.model import Step
from nyx_orch.orchestrator.spec.units import show_duration
from nyx_orch.orchestrator.steps.attempt import Attempt, StepInputs
from nyx_orch.orchestrator.steps.http.cookies import OWN_HOST, CookieJar
from nyx_orch.orchestrator.steps.http.message import HttpRequest, Message
from nyx_orch.orchestrator.steps.http.race import StartingGate
from nyx_orch.orchestrator.steps.http.redirects import MOST_REDIRECTS, may_lead_to, redirected
from nyx_orch.orchestrator.steps.http.wire import NotHttp, Response, on_the_wire, receive, send
from nyx_orch.orchestrator.steps.kind import StepContext
from nyx_orch.orchestrator.version import VERSION

# Spent only on a service that keeps the connection open after its answer.
_LINGER_SECONDS = 0.1


class _OutOfTime(Exception):
    pass


class _Enough(Exception):
    """`until` ends the response."""


@dataclass(frozen=True)
class HttpStep:
    context: StepContext
    step: Step
    call: HttpRequest
    # That of its `client`.
    jar: CookieJar | None
    # Of a race.
    gate: StartingGate | None = None
    # Its requests share the jar and the clock.
    lock: threading.RLock = field(default_factory=threading.RLock)

    def attempt(self, inputs: StepInputs) -> Attempt:
        message, action = self.call.message.resolve(inputs.names), self.step.action
        if action.times == 1:
            return self._once(message, inputs, self._clock(inputs.stop_after))
        send_all = self._together if action.together and not inputs.is_control else self._in_turn
        return Attempt.of_all(send_all(message, inputs))

    def _in_turn(self, message: Message, inputs: StepInputs) -> list[Attempt]:
        done: list[Attempt] = []
        whole, size = self._clock(None), 0
        while (left := self.step.action.times - len(done)) and not (done and done[-1].broken):
            if whole.elapsed() >= self.step.timeout:
                why = f"only {len(done)} requests were answered within {show_duration(self.step.timeout)}"
                return done + [_not_sent(Fault(Reason.TIMED_OUT, why))] * left
            if size > limits.OUTPUT_BYTES:
                why = f"the responses together pass the limit of {limits.OUTPUT_BYTES >> 20} MiB"
                return done + [_not_sent(Fault(Reason.LIMIT_REACHED, why))] * left
            done.append(self._once(message, inputs, self._clock(inputs.stop_after)))
            size += sum(map(_size, done[-1].observations))
        return done + [_not_sent()] * left

    def _together(self, message: Message, inputs: StepInputs) -> list[Attempt]:
        times, clock = self.step.action.times, self._clock(None)
        gate = StartingGate(times, lambda seconds: Deadline(seconds, self._pids).wait(self.context.cancel))
        racer = replace(self, gate=gate)
        with ThreadPoolExecutor(times, "race") as pool:
            done = list(pool.map(lambda _: racer._once(message, inputs, clock), range(times)))
        # A connection that was refused or reset has a better explanation of its own.
        if gate.has_failed and all("timed out" in each.broken for each in done if each.broken):
            why = f"the server did not take {times} requests at once, so they did not race: lower `times`"
            done[0] = replace(done[0], faults=(*done[0].faults, Fault(Reason.LIMIT_REACHED, why)))
        return done

    def _clock(self, stop_after: float | None) -> FairClock:
        return (Stopwatch if stop_after else FairClock)(self._pids)

    def _pids(self) -> list[int | None]:
        return [service.pid for service in self.context.environment.services.values()]

    def _once(self, message: Message, inputs: StepInputs, clock: FairClock) -> Attempt:
        attempt = self._follow(message, clock, inputs)
        if isinstance(clock, Stopwatch) and inputs.stop_after and not attempt.was_stopped:
            elapsed, at_most = clock.stop(inputs.stop_after)
        else:
            elapsed = at_most = max(attempt.seen.elapsed, self._elapsed(clock))
        return replace(attempt, seen=replace(attempt.seen, elapsed=elapsed, elapsed_at_most=at_most))

    def _elapsed(self, clock: FairClock) -> float:
        with self.lock:
            return clock.elapsed() - (self.gate.paused if self.gate else 0)

    def _follow(self, message: Message, clock: FairClock, inputs: StepInputs) -> Attempt:
        """Ask, and follow redirects if the step says so. Every answer on the way is kept."""
        earlier: list[Observation] = []
        for hop in range(1 + MOST_REDIRECTS):
            response = Response()
            attempt = self._ask(message, response, clock, inputs, None if hop else self.gate)
            earlier += response.other_answers(self._most)
            attempt = replace(attempt, earlier=tuple(earlier))
            if self.jar:
                with self.lock:
                    message = self.jar.keep_all(response.values("set-cookie"), message)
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
        self,
        message: Message,
        response: Response,
        clock: FairClock,
        inputs: StepInputs,
        gate: StartingGate | None,
    ) -> Attempt:
        with self.lock:
            request = self._request(message)
        failure: Exception | None = None
        tick = self._ticker(response, clock, inputs)
        try:
            with self._connected() as connection:
                parts = on_the_wire(request) if message.raw is None else (message.raw,)
                if gate:
                    gate.send(connection, parts, tick)
                for part in () if gate else parts:
                    send(connection, memoryview(part), tick)
                # Lingering would count towards `slower_than`. Raw bytes may hold a second request.
                linger = max(_LINGER_SECONDS, self.context.target.settle * request.is_raw)
                receive(
                    connection, request.method, response, self._most, tick, 0 if inputs.stop_after else linger
                )
        except _Enough:
            response.is_unfinished, response.is_whole = True, response.is_streaming
        except (_OutOfTime, OSError, ValueError) as error:
            failure = error
        seen = replace(response.observation(self._most), request=request)
        if failure:
            return self._failed(seen, failure, inputs.stop_after)
        # The refusal would be the HTTP parser's, and the code under test would never be reached.
        malformed = re.search(r"\s", request.target, re.ASCII) and response.status in (400, 505)
        hint = "the path has a space, so the request was malformed: write {{ payload | urlencode }}"
        return Attempt(seen=seen, broken=hint if malformed and not request.is_raw else "")

    def _ticker(self, response: Response, clock: FairClock, inputs: StepInputs) -> Callable[[], None]:
        """What is called while waiting. A stream is read on for `settle` after `until` holds."""
        deadline = inputs.stop_after or self.step.timeout
        settle = 0 if inputs.stop_after else max(_LINGER_SECONDS, self.context.target.settle)
        looked, held = -math.inf, math.inf

        def tick() -> None:
            nonlocal looked, held
            stop_if_cancelled(self.context.cancel)
            now = self._elapsed(clock)
            if inputs.until and response.status and held > now >= min(looked + TICK / 2, deadline):
                looked, held = now, now if inputs.until(response.observation(self._most)) else held
            if now >= held + settle and response.is_streaming:
                raise _Enough
            if now >= deadline:
                raise _Enough if held <= now and not inputs.stop_after else _OutOfTime

        return tick

    @contextmanager
    def _connected(self) -> Iterator[socket.socket]:
        service = self.context.environment.services[self.call.service]
        if (port := self._port or service.port) is None:
            raise ConnectionError("no port of it is known; give one as `port`")
        with service.dial(port) as plain:
            plain.settimeout(min(self.step.timeout, 10))
            with secured(plain) if self._is_tls else plain as connection:
                yield connection

    @property
    def _most(self) -> int:
        """Of one response. Those of a race are all in memory before any could be counted."""
        share = limits.OUTPUT_BYTES // (self.step.action.times if self.step.action.together else 1)
        return min(self.context.target.sandbox.max_output, share)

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
        written = Request(
            service=self.call.service,
            method=message.method,
            target=message.target,
            headers=message.headers,
            body=message.body or b"",
            is_raw=message.raw is not None,
        )
        if written.is_raw:
            return written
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
        own = self.jar.headers_for(message) if self.jar else message.headers
        return replace(written, headers=(*added, *own))


def _not_sent(*faults: Fault) -> Attempt:
    broken = faults[0].message if faults else "not sent"
    return Attempt(seen=Observation(ending="not sent"), faults=faults, broken=broken)


def _size(seen: Observation) -> int:
    """Roughly, in memory."""
    headers = sum(len(name) + len(value) + 150 for name, value in seen.http_headers)
    return len(seen.output.data) + len(seen.framing.data) + headers
