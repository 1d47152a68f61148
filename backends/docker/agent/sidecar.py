"""The agent of a tunnel: it carries connections until its stdin closes."""

import marshal

from nyx_orch.backends.agent.connections import Connections
from nyx_orch.backends.agent.wire import Kind, greet


def main() -> None:
    wire = greet(0, 1)
    connections = Connections(wire, first_number=2, may_dial=lambda _address, _port: True)

    def start(_: int, payload: bytes) -> None:
        for port in marshal.loads(payload):
            try:
                connections.listen(port)
            except OSError as error:
                raise SystemExit(f"cannot listen on port {port} in the container: {error.strerror}") from None
        wire.send(Kind.STARTED)

    wire.handlers |= {**connections.handlers, Kind.JOB: start}
    wire.serve()
