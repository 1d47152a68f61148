"""The tunnels of one stack: in to its services, and out to the run's own ports."""

import errno
import socket
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from nyx_orch.backends.docker.engine import Engine, EngineError
from nyx_orch.backends.docker.tunnel import Tunnel, Tunnels
from nyx_orch.backends.errors import SandboxError
from nyx_orch.env_builder.compose.containers import Container
from nyx_orch.env_builder.compose.model import Json
from nyx_orch.env_builder.compose.networks import SHARED_NETWORK

_AT_ONCE = 8


class Wiring:
    """Requests come in over the network, as a user's would: many services trust their own loopback."""

    def __init__(
        self, tunnels: Tunnels, document: Json, labels: Mapping[str, str], reach_ports: Sequence[int]
    ) -> None:
        self._tunnels = tunnels
        self._services = document["services"]
        self._labels = labels
        self._reach_ports = tuple(reach_ports)
        networks = document.get("networks", {})
        common: Json = networks.get(SHARED_NETWORK) or next(iter(networks.values()), {})
        # The one that every service is on. None if they all have a `network_mode`.
        self.network: str | None = common.get("name")
        self._pool = ThreadPoolExecutor(_AT_ONCE, thread_name_prefix="tunnel")
        self._closed = threading.Event()
        self._front: Future[Tunnel] | None = None
        self._beside: dict[tuple[str, float], Future[Tunnel]] = {}

    def open_front(self, engine: Engine) -> None:
        """In the background, as soon as Compose has made the network."""

        def open_on(network: str) -> Tunnel:
            while not self._closed.wait(0.2):
                with suppress(EngineError):
                    engine.run("looking for the network", ["network", "inspect", "--format=ok", network])
                    break
            else:
                raise EngineError("the stack was taken down")
            return self._tunnels.on_network(network, self._labels)

        if self.network:
            self._front = self._pool.submit(open_on, self.network)

    def attend(self, name: str, container: Container) -> None:
        """Give a running container the tunnel that it needs, if any. Each restart needs a new one."""
        mode = self._services[name].get("network_mode")
        needed = (mode or self._reach_ports) and not (mode or "").startswith("service:")
        if needed and container.running and container.life not in self._beside:
            ports = () if mode == "host" else self._reach_ports
            opening = self._pool.submit(self._tunnels.beside, container.id, self._labels, ports)
            self._beside[container.life] = opening

    def is_settled(self, container: Container) -> bool:
        return all(opening.done() for opening in self._openings(container))

    def fault(self, container: Container) -> str | None:
        """Why it is cut off, if it is."""
        for opening in filter(Future.done, self._openings(container)):
            if error := opening.exception():
                return f"cannot be connected to the run: {error}"
            if not opening.result().is_open:
                return "lost its connection to the run"
        return None

    def dial(self, container: Container, port: int) -> socket.socket:
        with suppress(SandboxError):
            if self._front and (address := container.addresses.get(self.network or "")):
                return self._front.result().dial(port, address)
            if not container.addresses and (beside := self._beside.get(container.life)):
                return beside.result().dial(port)
        raise OSError(errno.ECONNREFUSED, "the container is not running")

    def close(self) -> None:
        def close_one(opening: Future[Tunnel]) -> None:
            if not opening.cancel() and not opening.exception():
                opening.result().close()

        self._closed.set()
        with ThreadPoolExecutor(_AT_ONCE) as closers:
            closers.map(close_one, filter(None, [self._front, *self._beside.values()]))
        self._pool.shutdown()

    def _openings(self, container: Container) -> list[Future[Tunnel]]:
        return list(filter(None, [self._front, self._beside.get(container.life)]))
