"""Make a stack's networks on the engine, and check their seal before any of its containers exists.

An engine may accept an option and ignore it, as Podman does with the one that keeps the host off a network.
"""

import hashlib
import json
import secrets
from collections.abc import Mapping

from nyx_orch.backends.docker import ownership
from nyx_orch.backends.docker.engine import Engine, EngineError, Server
from nyx_orch.backends.docker.tunnel import Tunnels
from nyx_orch.backends.errors import BackendUnavailable
from nyx_orch.backends.host.folders import cache_folder
from nyx_orch.env_builder.compose.engine import helper_containers
from nyx_orch.env_builder.compose.model import Json
from nyx_orch.env_builder.compose.plan.seal import seal_network

_REMEDY = "run compose chains on Docker Engine 20.10 or later, which may be rootless"


def create(engine: Engine, name: str, network: Json, labels: Mapping[str, str]) -> str:
    """Make a network from its sealed definition, and return its id. Raises `BackendUnavailable`."""
    options = network.get("driver_opts", {})
    flags = [f"--driver={network['driver']}", *(f"--opt={key}={value}" for key, value in options.items())]
    try:
        arguments = ["--internal", "--ipv6=false", *flags, *ownership.label_flags(labels), "--", name]
        engine.run("making a network", ["network", "create", *arguments])
    except EngineError as error:
        if "address pool" in error.stderr:
            hint = "The engine has no network left to give: `nyx-orch clean` or `docker network prune`"
            raise EngineError(f"{error}. {hint}") from None
        raise
    [made] = json.loads(engine.ask("checking a network", "network", "inspect", "--", name))
    kept = made.get("Options") or {}
    if lost := sorted(key for key, value in options.items() if kept.get(key) != str(value)):
        raise _unsealed(f"it drops the option {lost[0]}")
    if not made["Internal"] or made["EnableIPv6"]:
        raise _unsealed("it gives it IPv6" if made["Internal"] else "it does not make it internal")
    return str(made["Id"])


def require_seal(engine: Engine, server: Server, allow_install: bool) -> None:
    """Look at a trial network from the engine's host. An engine that has passed is remembered."""
    network = seal_network({})
    key = hashlib.sha256(json.dumps([server.identity, network]).encode()).hexdigest()[:32]
    passed = cache_folder("sealing-engines") / key
    if passed.exists():
        return
    name, labels = f"nyx-orch-trial-{secrets.token_hex(4)}", ownership.labels()
    try:
        bridge = f"br-{create(engine, name, network, labels)[:12]}"
        # A bridge gets its IPv6 address only once a container is on it.
        tunnels = Tunnels(engine, allow_install)
        with tunnels.on_network(name, labels):
            interfaces = helper_containers.host_interfaces(engine, tunnels.image)
    finally:
        engine.tidy("network", "rm", name)
    if bridge not in interfaces:
        raise _unsealed("its bridge cannot be seen, and so not be checked")
    if interfaces[bridge]:
        raise _unsealed("its host has an address on it")
    passed.touch()


def _unsealed(why: str) -> BackendUnavailable:
    return BackendUnavailable(f"the engine cannot seal a network: {why}", _REMEDY)
