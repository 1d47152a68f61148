"""Watch a stack come up, and say why if it does not.

`up --wait` will not do: it fails when a one-shot job exits 0, and passes a crash loop that has no
healthcheck.
"""

import re
import threading
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor

from nyx_orch.backends.docker.engine import EngineTimeout
from nyx_orch.backends.values import replace
from nyx_orch.env_builder.compose.engine import containers
from nyx_orch.env_builder.compose.engine.containers import Container
from nyx_orch.env_builder.compose.model import Json, clipped
from nyx_orch.env_builder.compose.run.service import ComposeService, LiveStack
from nyx_orch.env_builder.contract import EnvironmentFailed
from nyx_orch.env_builder.readiness import await_ready

# Seconds that a service has, unless the spec or its healthcheck gives it more. A job is one that
# others wait for to finish.
SERVICE_ALLOWANCE = 60.0
JOB_ALLOWANCE = 300.0
# How long to wait for a port on which a service may never listen.
PORT_COURTESY = 3.0
# A service that gives no other sign of being ready has to stay up this long.
STEADY_AFTER = 1.0
CRASH_LOOP_RESTARTS = 4

_LOG_LINES = 15
_UNITS = {"h": 3600, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}


class Startup:
    def __init__(
        self, site: LiveStack, services: Mapping[str, ComposeService], stop: threading.Event
    ) -> None:
        """`stop` ends the probes that are still running, once the start has failed."""
        self._site = site
        self._probes = ThreadPoolExecutor(len(services), thread_name_prefix="ready")
        self._candidates = [_Candidate(site, service, self._probes, stop) for service in services.values()]
        # Services that depend on each other start one after another.
        self.deadline = 120 + sum(candidate.allowance for candidate in self._candidates)

    def watch(self, compose_up: Future[None], interval: float) -> None:
        """Return once all are ready. `interval` is between looks for as long as Compose is at work."""
        site, pause = self._site, 0.03
        ended = threading.Event()
        compose_up.add_done_callback(lambda _: ended.set())
        try:
            while True:
                if site.complete:
                    site.engine.cancel.wait(pause := min(pause * 1.3, 0.25))
                else:
                    site.complete = _await(ended, site.engine.cancel, interval)
                if self._all_ready(compose_up.exception() if site.complete else None) and site.complete:
                    break
        finally:
            self._probes.shutdown(wait=False)
        for candidate in self._candidates:
            candidate.service.mark_ready(listening=candidate.listening)

    def _all_ready(self, compose_error: BaseException | None) -> bool:
        seen = self._site.look()
        for candidate in self._candidates:
            candidate.update(seen.get(candidate.service.name, []))
        # A service may crash until its database is up, and rely on its restart policy.
        others_booting = any(candidate.booting for candidate in self._candidates)
        for candidate in self._candidates:
            if trouble := candidate.trouble(forgive_restarts=others_booting and not compose_error):
                raise candidate.failure(trouble)
        if compose_error:
            raise self._blame(compose_error)
        return all(candidate.ready for candidate in self._candidates)

    def _blame(self, error: BaseException) -> EnvironmentFailed:
        """Compose names the container or service that it stumbled over, as a rule in its last line."""
        said = [line for line in getattr(error, "stderr", "").splitlines() if line.strip()]
        cause = said[-1].strip() if said and not isinstance(error, EngineTimeout) else str(error)
        for candidate in sorted(self._candidates, key=lambda candidate: -len(candidate.service.name)):
            if candidate.service.name in cause:
                return candidate.failure(f"did not start: {cause}")
        stuck = [str(candidate.service.member) for candidate in self._candidates if not candidate.started]
        return EnvironmentFailed(f"{'; '.join(stuck[:3]) or 'the stack'}: did not start: {cause}")


class _Candidate:
    """One service on its way to being ready."""

    def __init__(
        self, site: LiveStack, service: ComposeService, probes: ThreadPoolExecutor, stop: threading.Event
    ) -> None:
        self.service = service
        self.ready = False
        self._site = site
        self._probes = probes
        self._stop = stop
        all_services = site.plan.document["services"]
        self._definition = all_services[service.name]
        self._is_job = _is_awaited_to_finish(service.name, all_services.values())
        asked = self._asked = service.member.ready
        self._has_own_probe = bool(asked and (asked.http or asked.log))
        self._port_is_named = service.member.own_name in service.member.repo.ports or bool(
            asked and asked.http
        )
        default = JOB_ALLOWANCE if self._is_job else SERVICE_ALLOWANCE
        self.allowance = asked.within if asked else default + _healthcheck_span(self._definition)

        self._group: list[Container] = []
        self._began: float | None = None
        self._first_seen: dict[object, float] = {}
        self._forgiven = 0
        self._probe: Future[None] | None = None
        self._probed_life: object = None
        self._accepted_life: object = None
        self._waiting_for = "to be started"

    @property
    def started(self) -> bool:
        return any(container.status != "created" for container in self._group)

    @property
    def booting(self) -> bool:
        return not self.ready and any(c.running and not c.restarts for c in self._group)

    @property
    def listening(self) -> bool:
        return self._accepted_life is not None or self._port_is_named

    def update(self, group: list[Container]) -> None:
        self._group = group
        for container in group:
            self._first_seen.setdefault(container.life, time.monotonic())
            self._site.wiring.attend(self.service.name, container)
        # The time that our own tunnels take is not the service's.
        is_due = (self.started or self._site.complete) and all(map(self._site.wiring.is_settled, group))
        if self._began is None and is_due:
            self._began = time.monotonic()
        self._waiting_for = (
            next(filter(None, map(self._lack, group)), "") if self.started else "to be started"
        )
        self.ready = not self._waiting_for

    def trouble(self, *, forgive_restarts: bool) -> str | None:
        restarts = sum(container.restarts for container in self._group)
        if forgive_restarts:
            self._forgiven = restarts
        if trouble := next(filter(None, map(self._fault, self._group)), None):
            return trouble
        overdue = self._began is not None and time.monotonic() - self._began > self.allowance
        if self.ready:
            return None
        if restarts - self._forgiven >= CRASH_LOOP_RESTARTS * len(self._group) > 0 or (
            overdue and restarts > 1
        ):
            code = next((f", last with code {c.exit_code}" for c in self._group if not c.running), "")
            return f"is in a crash loop: it has ended {restarts} times{code}"
        if overdue:
            return f"was not ready within {self.allowance:g} s: still waiting for it {self._waiting_for}"
        return None

    def failure(self, trouble: str) -> EnvironmentFailed:
        message = f"{self.service.member}: {trouble}"
        if self._group:
            culprit = min(self._group, key=lambda container: container.running or container.finished)
            lines = list(map(clipped, containers.last_lines(self._site.engine, culprit.id, _LOG_LINES)))
            message += ". Its last lines:\n  " + "\n  ".join(lines) if lines else ". It logged nothing."
        return EnvironmentFailed(message)

    def _fault(self, container: Container) -> str | None:
        if container.finished:
            must_listen = self._port_is_named or (self.service.member.port and not self._is_job)
            return (
                f"exited with code 0, but should listen on port {self.service.port}" if must_listen else None
            )
        if container.status in ("exited", "dead") or (container.error and not container.running):
            return container.ending
        if container.running and container.health == "unhealthy":
            return f"is unhealthy: its healthcheck said {container.health_output!r}"
        if self._asked and self._asked.http and self.service.port is None:
            return "has no known port for `ready.http`: name one in the repo's `ports`"
        # A tunnel also fails to open if the container has just ended, which the next look will show.
        if container.running and self._uptime(container) > 5 * STEADY_AFTER:
            return self._site.wiring.fault(container)
        return None

    def _lack(self, container: Container) -> str:
        """What it has yet to do, if anything."""
        if container.finished:
            return self._lack_of_own_probe()
        if self._is_job or not container.running:
            return "to finish" if self._is_job else "to run"
        if not self._site.wiring.is_settled(container) or self._site.wiring.fault(container):
            return "to be connected to the run"
        if container.health not in (None, "healthy"):
            return f"to pass its healthcheck, which last said {container.health_output!r}"
        if lack := self._lack_of_own_probe() or self._lack_of_port(container):
            return lack
        has_shown = container.health or self._has_own_probe or self._accepted_life is not None
        steady = self._uptime(container) >= STEADY_AFTER * (2 if container.restarts else 1)
        return "" if steady or (has_shown and not container.restarts) else "to stay up"

    def _lack_of_own_probe(self) -> str:
        asked, first = self._asked, self._group[0]
        if asked is None or not self._has_own_probe:
            return ""
        if self._probe is None or (self._probe.done() and self._probed_life != first.life):
            # The time limit is kept here, where the message can name the repo.
            patient = replace(asked, within=self.allowance + SERVICE_ALLOWANCE)
            self._probe = self._probes.submit(await_ready, [(self.service, patient)], self._stop)
            self._probed_life = first.life
        if self._probe.done():
            self._probe.result()
            return ""
        wants = [f"answer GET {asked.http} on port {self.service.port}"] if asked.http else []
        return "to " + " and ".join(wants + ([f"log {asked.log!r}"] if asked.log else []))

    def _lack_of_port(self, container: Container) -> str:
        port, first = self.service.port, self._group[0]
        if port is None or self._accepted_life == first.life:
            return ""
        try:
            self.service.dial(port).close()
        except OSError:
            if not self._must_listen(container) and self._uptime(container) > PORT_COURTESY:
                return ""
            return (
                f"to accept on port {port} (it must listen on 0.0.0.0; "
                "the repo's `ports` and `ready` can name another port or sign)"
            )
        self._accepted_life = first.life
        return ""

    def _must_listen(self, container: Container) -> bool:
        """A worker often shares the image of its web service, and with it an EXPOSE that it never uses."""
        runs_as_built = not {"command", "entrypoint"} & self._definition.keys()
        expected = self.service.member.port is not None or (runs_as_built and not self._has_own_probe)
        return self._port_is_named or (expected and container.health is None)

    def _uptime(self, container: Container) -> float:
        """The engine's clock may be another machine's, so it counts only if it agrees with ours."""
        watched = time.monotonic() - self._first_seen[container.life]
        by_engine = time.time() - container.started
        return by_engine if watched <= by_engine <= watched + 2 else watched


def _await(event: threading.Event, cancel: threading.Event, within: float) -> bool:
    deadline = time.monotonic() + within
    while not event.wait(0.05):
        if cancel.is_set() or time.monotonic() > deadline:
            return False
    return True


def _is_awaited_to_finish(name: str, services: Iterable[Json]) -> bool:
    conditions = (service.get("depends_on", {}).get(name, {}).get("condition") for service in services)
    return "service_completed_successfully" in conditions


def _healthcheck_span(service: Json) -> float:
    """The longest that the engine may take to call it unhealthy."""
    check = service.get("healthcheck")
    if not check or check.get("disable"):
        return 0
    one_try = _seconds(check.get("interval", "30s")) + _seconds(check.get("timeout", "30s"))
    return _seconds(check.get("start_period", "0s")) + one_try * int(check.get("retries", 3))


def _seconds(duration: str) -> float:
    """From Go's form, such as 1m30s."""
    return sum(
        float(amount) * _UNITS[unit] for amount, unit in re.findall(r"([\d.]+)([nuµm]?s|m|h)", duration)
    )
