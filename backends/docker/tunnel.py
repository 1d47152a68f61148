"""TCP between the host and sealed containers, through the engine's attach stream.

A tunnel is a small container of our own, so users' images need no tools. It publishes no port, and the
host dials no container's address, so it works alike on a local, Desktop or remote engine.

    tunnels = Tunnels(engine, allow_install)    # makes the cached image, the first time

    # To reach many containers: one tunnel on their network, which may be internal.
    with tunnels.on_network(network, labels) as tunnel:
        connection = tunnel.dial(6379, "172.20.0.3")    # an address from `inspect`, never a name

    # Inside one running container's network namespace, even with `network_mode: none`.
    with tunnels.beside(container, labels, reach_ports=[41234]) as tunnel:
        connection = tunnel.dial(6379)                  # its 127.0.0.1
        ...    # meanwhile its 127.0.0.1:41234 leads to the host's, and no other port does

`labels` are `ownership.labels()` plus any of your own. Opening costs one container start and is safe
from many threads, so open several side by side. It raises `EngineError`, for instance when the container
is not running or already uses one of `reach_ports`. Close a tunnel before removing its network; it also
ends with this process. A container that restarts gets a new namespace, and needs a new `beside`.
"""

import ipaddress
import socket
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager

from nyx_orch.backends.agent.connections import LOOPBACK
from nyx_orch.backends.agent.wire import order
from nyx_orch.backends.docker.agent_container import AgentContainer
from nyx_orch.backends.docker.engine import Engine
from nyx_orch.backends.docker.runtime import runtime_image

_FLAGS = ("--user=65534:65534", "--memory=512m", "--pids-limit=16")


class Tunnel(AgentContainer, AbstractContextManager["Tunnel"]):
    """Safe to share between threads."""

    @property
    def is_open(self) -> bool:
        """False once it is closed, or contact with its container is lost."""
        return not self.link.lost

    def dial(self, port: int, address: str = LOOPBACK) -> socket.socket:
        """Raises `OSError` if nothing accepts there. The result is one end of a socket pair, not TCP."""
        if not 0 < port < 65536:
            raise ValueError(f"{port} is not a port")
        # A name that the engine does not know would be asked of the outside world's DNS.
        return self.link.dial(str(ipaddress.ip_address(address)), port)

    def __exit__(self, *_: object) -> None:
        self.close()


class Tunnels:
    """Raises `BackendUnavailable` with no engine, and `ConfigError` if it must pull an image but may not."""

    def __init__(self, engine: Engine, allow_install: bool = False) -> None:
        self._engine = engine
        self.image = runtime_image(engine, engine.require_server(), allow_install)

    def on_network(self, network: str, labels: Mapping[str, str]) -> Tunnel:
        return self._open(network, labels, ())

    def beside(self, container: str, labels: Mapping[str, str], reach_ports: Collection[int] = ()) -> Tunnel:
        return self._open(f"container:{container}", labels, reach_ports)

    def _open(self, network: str, labels: Mapping[str, str], reach_ports: Collection[int]) -> Tunnel:
        tunnel = Tunnel(
            self._engine,
            "sidecar",
            image=self.image,
            flags=[f"--network={network}", *_FLAGS],
            labels=labels,
            modules=("agent.wire", "agent.connections", "docker.agent.sidecar"),
            opening=[order(*set(reach_ports))],
            reach_ports=reach_ports,
        )
        tunnel.await_start("opening a tunnel")
        return tunnel
