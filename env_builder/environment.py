"""The services of one pass, local and compose alike.

Each has one address, 127.0.0.1 and a port, that means the same in every sandbox and container.
So a URL still works after one service has handed it to another.
"""

import graphlib
import socket
import threading
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import Self

from nyx_orch.backends.contract import Backend, Outcome
from nyx_orch.backends.errors import SandboxError, SpawnError
from nyx_orch.backends.host.relay import Relay
from nyx_orch.backends.sandbox import Sandbox
from nyx_orch.env_builder.contract import EnvironmentFailed, Service
from nyx_orch.env_builder.local import LocalService, ServiceLaunch
from nyx_orch.env_builder.readiness import Timer, await_ready, wall_timer


class Environment:
    def __init__(self, names: Iterable[str]) -> None:
        """Reserves the addresses, so that services can be told of each other before any starts."""
        self.services: dict[str, Service] = {}
        self._local: list[LocalService] = []
        self._closing = ExitStack()
        self._reserved = {name: self._closing.enter_context(_reserve()) for name in names}
        self.ports: Mapping[str, int] = {name: held.getsockname()[1] for name, held in self._reserved.items()}

    def adopt(self, services: Mapping[str, Service]) -> None:
        """Give running compose services their addresses."""
        for name, service in services.items():
            self.services[name] = service
            if name in self._reserved and service.port is not None:
                self._publish(service, service.port)

    def start(
        self,
        launches: Sequence[ServiceLaunch],
        backend: Backend,
        cancel: threading.Event,
        timer: Timer = wall_timer,
    ) -> None:
        """Start local services, side by side as far as `depends_on` allows, and wait until they are up."""
        by_name = {launch.name: launch for launch in launches}
        order = graphlib.TopologicalSorter({launch.name: launch.depends_on for launch in launches})
        order.prepare()
        while names := order.get_ready():
            wave = [by_name[name] for name in names if name in by_name]
            with ThreadPoolExecutor(len(wave) or 1) as pool:
                starting = [pool.submit(self._launch, launch, backend) for launch in wave]
            await_ready(
                [(started.result(), launch.ready) for started, launch in zip(starting, wave, strict=True)],
                cancel,
                timer,
            )
            order.done(*names)

    def stop_local(self) -> dict[str, Outcome]:
        """How each local service ended, which tells of limits that it met."""
        return {service.name: service.stop() for service in self._local}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for service in self._local:
            with suppress(SandboxError):
                service.stop()
        self._closing.close()

    def _launch(self, launch: ServiceLaunch, backend: Backend) -> LocalService:
        port = self.ports[launch.name]
        sandbox = Sandbox(backend)
        options = launch.options(sandbox.layout)
        if not backend.private_network:
            self._reserved[launch.name].close()
        try:
            sandbox.run(options)
        except SpawnError as error:
            raise EnvironmentFailed(f"{launch.name} could not be started: {error}") from error
        service = LocalService(launch.name, port, sandbox)
        self._local.append(service)
        self.services[launch.name] = service
        if backend.private_network:
            self._publish(service, port)
        return service

    def _publish(self, service: Service, port: int) -> None:
        listener = self._reserved[service.name]
        listener.listen(128)
        self._closing.callback(Relay(listener, lambda: service.dial(port)).close)


def _reserve() -> socket.socket:
    held = socket.socket()
    held.bind(("127.0.0.1", 0))
    return held
