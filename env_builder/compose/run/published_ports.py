"""Ports of 127.0.0.1 that lead to the services of a kept environment, for its owner only.

A port that the engine publishes would be open to every user. So a process stays behind to serve them,
for as long as its lock file in the environment's folder is there.
"""

import errno
import fcntl
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from nyx_orch.backends.docker import ownership
from nyx_orch.backends.docker.engine import find_engine
from nyx_orch.backends.docker.tunnel import Tunnels
from nyx_orch.backends.errors import SandboxError
from nyx_orch.backends.host.relay import Relay
from nyx_orch.env_builder.compose.engine import containers

_LOCK = "doors.lock"
_POLL = 0.2
_LEAVE_DEADLINE = 30.0

# The service that has the address, the network on which it has it, and the port.
Target = tuple[str, str, int]


def publish(folder: Path, project: str, targets: Mapping[str, Target]) -> dict[str, int]:
    """Start the process, and return the port for each target. Raises `SandboxError`."""
    with open(folder / _LOCK, "w") as lock:
        # The process inherits the lock, and holds it until it ends.
        fcntl.flock(lock, fcntl.LOCK_EX)
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(folder), project, json.dumps(targets)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            pass_fds=[lock.fileno()],
            start_new_session=True,
        )
    answer = json.loads(server.communicate()[0] or "{}")
    if "ports" not in answer:
        raise SandboxError(f"publishing the services failed: {answer.get('error', 'no reason was given')}")
    return dict(answer["ports"])


def are_served(folder: Path) -> bool:
    with suppress(FileNotFoundError), open(folder / _LOCK) as lock:
        return _is_held(lock.fileno())
    return False


def unpublish(folder: Path) -> None:
    """Tell the process to end, and wait for that."""
    with suppress(FileNotFoundError), open(folder / _LOCK) as lock:
        (folder / _LOCK).unlink()
        deadline = time.monotonic() + _LEAVE_DEADLINE
        while _is_held(lock.fileno()) and time.monotonic() < deadline:
            time.sleep(_POLL / 4)


def _is_held(lock: int) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


def _serve(folder: Path, project: str, targets: Mapping[str, Target]) -> None:
    with ExitStack() as closing:
        engine, labels = find_engine(), ownership.labels(folder)
        maker = Tunnels(engine)
        tunnels = {
            network: closing.enter_context(maker.on_network(network, labels))
            for network in {network for _, network, _ in targets.values()}
        }

        def dial(service: str, network: str, port: int) -> socket.socket:
            # A container that is restarted may get another address.
            for container in containers.look(engine, project).get(service, [])[:1]:
                if address := container.addresses.get(network):
                    return tunnels[network].dial(port, address)
            raise OSError(errno.ECONNREFUSED, "the container is not running")

        ports = {}
        for name, target in targets.items():
            listener = socket.create_server(("127.0.0.1", 0))
            ports[name] = listener.getsockname()[1]
            closing.callback(Relay(listener, partial(dial, *target)).close)
        print(json.dumps({"ports": ports}), flush=True)
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        os.chdir("/")
        while (folder / _LOCK).exists() and all(tunnel.is_open for tunnel in tunnels.values()):
            time.sleep(_POLL)


if __name__ == "__main__":
    # The caller waits for its own child, so the one that stays is a grandchild.
    if os.fork() == 0:
        try:
            _serve(Path(sys.argv[1]), sys.argv[2], json.loads(sys.argv[3]))
        except (SandboxError, OSError) as error:
            print(json.dumps({"error": str(error)}))
