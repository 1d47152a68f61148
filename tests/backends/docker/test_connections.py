"""Both ends of a wire in one loop, for what a well-behaved agent in a container never does."""

import errno
import os
import socket

import pytest

from nyx_orch.backends.docker.agent.connections import LOOPBACK, MAX_ACCEPTED, Connections
from nyx_orch.backends.docker.agent.wire import CHUNK, DATA, OPEN, Loop, Wire


@pytest.fixture
def wires():
    loop = Loop()
    there, back = os.pipe(), os.pipe()
    yield Wire(loop, back[0], there[1]), Wire(loop, there[0], back[1])
    for end in (*there, *back):
        os.close(end)


@pytest.fixture
def server():
    with socket.create_server((LOOPBACK, 0)) as listener:
        listener.setblocking(False)
        yield listener


def settle(wire):
    for _ in range(100):
        wire.loop.turn(0.001)


def test_a_port_that_was_not_granted_is_never_dialled(wires, server):
    agent = Connections(wires[0], 2, may_dial=lambda *_: False)
    Connections(wires[1], 1, may_dial=lambda *_: False)
    answers = []
    near, far = socket.socketpair()
    with near:
        agent.carry(far, *server.getsockname(), answers.append)
        settle(wires[0])
    assert answers == [errno.EACCES]
    with pytest.raises(BlockingIOError):
        server.accept()


def test_a_sender_that_ignores_its_window_cannot_fill_the_hosts_memory(wires, server):
    agent, host = wires
    connections = Connections(host, 1, may_dial=lambda *_: True)
    agent.send(OPEN, 2, b"%b %d" % (LOOPBACK.encode(), server.getsockname()[1]))
    agent.send(DATA, 2, bytes(5 * CHUNK))
    agent.handlers = dict.fromkeys(host.handlers, lambda *_: None)
    with pytest.raises(ValueError, match="more than its window"):
        settle(host)
    connections.close()


def test_connections_beyond_the_cap_wait_their_turn(wires):
    with socket.create_server((LOOPBACK, 0)) as spare:
        port = spare.getsockname()[1]
    agent = Connections(wires[0], 2, may_dial=lambda *_: False)
    opened = []
    wires[1].handlers[OPEN] = lambda number, _: opened.append(number)
    agent.listen(port)
    clients = [socket.create_connection((LOOPBACK, port)) for _ in range(MAX_ACCEPTED + 5)]
    settle(wires[0])
    assert len(opened) == MAX_ACCEPTED
    agent.close()
    settle(wires[0])
    assert len(opened) == MAX_ACCEPTED + 5
    agent.close()
    for client in clients:
        client.close()
