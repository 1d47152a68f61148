"""The services of one pass, local and compose alike.

Each has one address, 127.0.0.1 and a port, that means the same in every sandbox and container.
So a URL still works after one service has handed it to another.
"""

import graphlib
import socket
import threading
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, suppress
from typing import Self, TypeVar

from nyx_orch.backends.contract import Backend, Outcome
from nyx_orch.backends.errors import SandboxError, SpawnError
from nyx_orch.backends.host.relay import Relay
from nyx_orch.backends.sandbox import Sandbox
from nyx_orch.env_builder.contract import EnvironmentFailed, Service
from nyx_orch.env_builder.local import LocalService, ServiceLaunch
from nyx_orch.env_builder.readiness import Timer, await_ready, wall_timer

T = TypeVar("T")


class Environment:
    def __init__(self, names: Iterable[str]) -> None:
        """Reserves the addresses, so that services can be told of each other before any starts."""
        self.services: dict[str, Service] = {}
        self.local: dict[str, LocalService] = {}
        # Of the commands that prepared it.
        self.earlier_endings: Mapping[str, Outcome] = {}
        # For `exec`, which goes on after a local service has failed to start.
        self.failure: EnvironmentFailed | None = None
        self._closing = ExitStack()
        self._reserved = {name: self._closing.enter_context(_reserve()) for name in names}
        self.ports: Mapping[str, int] = {name: held.getsockname()[1] for name, held in self._reserved.items()}

    def ports_of(self, service: str) -> dict[str, int]:
        """By the name of each address. Those of its `ports` are named by `address_of`."""
        return {address: port for address, port in self.ports.items() if address.partition(":")[0] == service}

    def adopt(self, services: Mapping[str, Service]) -> None:
        """Give running compose services their addresses."""
        for name, service in services.items():
            self.services[name] = service
            if name in self._reserved and service.port is not None:
                self._publish(name, service, service.port)

    def hold(self, needed: AbstractContextManager[T]) -> T:
        """Keep this open until the services have stopped."""
        return self._closing.enter_context(needed)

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

    def hindered(self) -> list[str]:
        """Those that have so far met a limit or a denial of their sandbox. Nothing is stopped to find out."""
        ended = [name for name, outcome in self.earlier_endings.items() if outcome.was_hindered]
        return ended + [name for name, service in self.local.items() if service.was_hindered()]

    def stop_local(self) -> dict[str, Outcome]:
        """How each local service ended, which tells of limits that it met."""
        return {**self.earlier_endings, **{name: service.stop() for name, service in self.local.items()}}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for service in self.local.values():
            with suppress(SandboxError):
                service.stop()
        self._closing.close()

    def _launch(self, launch: ServiceLaunch, backend: Backend) -> LocalService:
        own = self.ports_of(launch.name)
        sandbox = Sandbox(backend)
        options = launch.options(sandbox.layout)
        if not backend.private_network:
            for address in own:
                self._reserved[address].close()
        try:
            sandbox.run(options)
        except SpawnError as error:
            raise EnvironmentFailed(f"{launch.name} could not be started: {error}", launch.name) from error
        service = LocalService(launch, own[launch.name], sandbox)
        self.services[launch.name] = self.local[launch.name] = service
        if backend.private_network and not launch.is_job:
            for address, port in own.items():
                self._publish(address, service, port)
        return service

    def _publish(self, address: str, service: Service, port: int) -> None:
        listener = self._reserved[address]
        listener.listen(128)
        self._closing.callback(Relay(listener, lambda: service.dial(port)).close)


def _reserve() -> socket.socket:
    held = socket.socket()
    held.bind(("127.0.0.1", 0))
    return held
