"""The agent of a tunnel: it carries connections until its stdin closes."""

import json

from nyx_orch.backends.docker.agent.connections import Connections
from nyx_orch.backends.docker.agent.wire import MESSAGE, Loop, Wire


def main() -> None:
    wire = Wire(Loop(), source=0, sink=1)
    connections = Connections(wire, first_number=2, may_dial=lambda _address, _port: True)

    def start(_: int, payload: bytes) -> None:
        for port in json.loads(payload)["reach_ports"]:
            try:
                connections.listen(port)
            except OSError as error:
                raise SystemExit(f"cannot listen on port {port} in the container: {error.strerror}") from None
        wire.say(event="started")

    wire.handlers[MESSAGE] = start
    while wire.is_open:
        wire.loop.turn()
