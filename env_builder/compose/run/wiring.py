"""The tunnels of one stack: in to its services, and out to the run's own ports."""

import errno
import socket
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from nyx_orch.backends.docker.tunnel import Tunnel, Tunnels
from nyx_orch.backends.errors import SandboxError
from nyx_orch.env_builder.compose.engine.containers import Container
from nyx_orch.env_builder.compose.model import Json
from nyx_orch.env_builder.compose.plan.networks import entrances

_AT_ONCE = 8


class Wiring:
    """Requests come in over the network, as a user's would: many services trust their own loopback."""

    def __init__(
        self, tunnels: Tunnels, document: Json, labels: Mapping[str, str], reach_ports: Sequence[int]
    ) -> None:
        self.tunnels = tunnels
        self._services = document["services"]
        self._labels = labels
        self._reach_ports = tuple(reach_ports)
        # For each service, the engine's name of the network on which it is reached.
        self.networks = {
            name: document["networks"][network]["name"] for name, network in entrances(self._services).items()
        }
        self._pool = ThreadPoolExecutor(_AT_ONCE, thread_name_prefix="tunnel")
        self._beside: dict[tuple[str, float], Future[Tunnel]] = {}
        # The ways in open in the background. The networks must be there.
        self._fronts = {
            network: self._pool.submit(tunnels.on_network, network, labels)
            for network in set(self.networks.values())
        }

    def attend(self, name: str, container: Container) -> None:
        """Give a running container the tunnel that it needs, if any. Each restart needs a new one."""
        mode = self._services[name].get("network_mode")
        needed = (mode or self._reach_ports) and not (mode or "").startswith("service:")
        if needed and container.running and container.life not in self._beside:
            ports = () if mode == "host" else self._reach_ports
            opening = self._pool.submit(self.tunnels.beside, container.id, self._labels, ports)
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
            for network, front in self._fronts.items():
                if address := container.addresses.get(network):
                    return front.result().dial(port, address)
            if not container.addresses and (beside := self._beside.get(container.life)):
                return beside.result().dial(port)
        raise OSError(errno.ECONNREFUSED, "the container is not running")

    def close(self) -> None:
        def close_one(opening: Future[Tunnel]) -> None:
            if not opening.cancel() and not opening.exception():
                opening.result().close()

        with ThreadPoolExecutor(_AT_ONCE) as closers:
            closers.map(close_one, [*self._fronts.values(), *self._beside.values()])
        self._pool.shutdown()

    def _openings(self, container: Container) -> list[Future[Tunnel]]:
        return list(filter(None, [*self._fronts.values(), self._beside.get(container.life)]))
