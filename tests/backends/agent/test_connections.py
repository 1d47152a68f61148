"""Both ends of a wire in one loop, for what a well-behaved agent never does."""

import errno
import os
import socket

import pytest

from nyx_orch.backends.agent import wire as wire_module
from nyx_orch.backends.agent.connections import LOOPBACK, MAX_ACCEPTED, Connections
from nyx_orch.backends.agent.wire import CHUNK, COUNT, Kind, Loop, ProtocolError, Wire


@pytest.fixture
def wires():
    loop = Loop()
    there, back = os.pipe(), os.pipe()
    yield Wire(loop, back[0], there[1], 8 * CHUNK), Wire(loop, there[0], back[1], 8 * CHUNK)
    for end in (*there, *back):
        os.close(end)


def connections_on(wire, first_number, may_dial):
    connections = Connections(wire, first_number, may_dial)
    wire.handlers |= connections.handlers
    return connections


@pytest.fixture
def server():
    with socket.create_server((LOOPBACK, 0)) as listener:
        listener.setblocking(False)
        yield listener


def settle(wire):
    for _ in range(100):
        wire.loop.turn(0.001)


def test_a_port_that_was_not_granted_is_never_dialled(wires, server):
    agent = connections_on(wires[0], 2, may_dial=lambda *_: False)
    connections_on(wires[1], 1, may_dial=lambda *_: False)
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
    connections = connections_on(host, 1, may_dial=lambda *_: True)
    agent.send(Kind.OPEN, 2, COUNT.pack(server.getsockname()[1]) + LOOPBACK.encode())
    agent.send(Kind.DATA, 2, bytes(5 * CHUNK))
    agent.handlers = dict.fromkeys(host.handlers, lambda *_: None)
    with pytest.raises(ProtocolError, match="overran its window"):
        settle(host)
    connections.close()


def test_connections_beyond_the_cap_wait_their_turn(wires):
    with socket.create_server((LOOPBACK, 0)) as spare:
        port = spare.getsockname()[1]
    agent = connections_on(wires[0], 2, may_dial=lambda *_: False)
    opened = []
    wires[1].handlers[Kind.OPEN] = lambda number, _: opened.append(number)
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


def test_answers_that_are_never_read_cannot_fill_the_hosts_memory(wires, monkeypatch):
    agent, host = wires
    connections_on(host, 1, may_dial=lambda *_: False)
    host.send(Kind.DATA, 1, bytes(7 * CHUNK))
    monkeypatch.setattr(wire_module, "_MOST_UNSENT", CHUNK)
    agent.handlers = dict.fromkeys(host.handlers, lambda *_: None)
    agent.send(Kind.DATA, 2)
    with pytest.raises(ProtocolError, match="does not read"):
        settle(host)


def test_a_connection_that_nobody_reads_holds_up_no_other(wires, server):
    near = connections_on(wires[0], 2, may_dial=lambda *_: False)
    far = connections_on(wires[1], 1, may_dial=lambda *_: True)

    def connect():
        client, carried = socket.socketpair()
        client.setblocking(False)
        near.carry(carried, *server.getsockname())
        settle(wires[0])
        return client, server.accept()[0]

    stuck, unread = connect()
    with pytest.raises(BlockingIOError):
        for _ in range(10_000):
            stuck.send(bytes(CHUNK))
            for _ in range(10):
                wires[0].loop.turn(0)
    client, served = connect()
    with stuck, unread, client, served:
        client.send(b"x")
        client.shutdown(socket.SHUT_WR)
        settle(wires[0])
        assert (served.recv(2), served.recv(1)) == (b"x", b"")
    near.close()
    far.close()
