"""Both ends of the tunnels, joined by a socket pair."""

import random
import socket
import threading
import time
from contextlib import suppress

import pytest

from nyx_orch.backends.vm.agent import wire
from nyx_orch.backends.vm.agent.tunnels import WINDOW, Tunnels


def in_background(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()


def side(channel, ports, on_host):
    link = wire.Link(channel.recv, channel.send, wire.CHUNK)
    tunnels = Tunnels(link, ports, on_host=on_host)

    def receive():
        with suppress(EOFError, OSError):
            while True:
                tunnels.take(*link.receive())
        tunnels.abandon()

    in_background(receive)
    return tunnels


class Pair:
    def __init__(self):
        self.server = socket.create_server(("127.0.0.1", 0))
        self.port = self.server.getsockname()[1]
        self.channel, other = socket.socketpair()
        self.host = side(self.channel, (), True)
        self.guest = side(other, (self.port,), False)

    def connect(self):
        tunnel = self.host.open(self.port)
        assert tunnel.accepted(30)
        ours, client = socket.socketpair()
        in_background(tunnel.carry, ours)
        served, _ = self.server.accept()
        for end in (client, served):
            end.settimeout(30)
        return client, served


@pytest.fixture
def pair():
    made = Pair()
    yield made
    made.server.close()
    with suppress(OSError):
        made.channel.shutdown(socket.SHUT_RDWR)


def read_all(connection):
    return b"".join(iter(lambda: connection.recv(65536), b""))


def test_many_windows_arrive_whole_and_a_half_close_is_passed_on(pair):
    client, served = pair.connect()
    data = random.Random(1).randbytes(5 * WINDOW * wire.CHUNK)
    in_background(lambda: (client.sendall(data), client.shutdown(socket.SHUT_WR)))
    assert read_all(served) == data
    served.sendall(b"thanks")
    served.close()
    assert read_all(client) == b"thanks"

    deadline = time.monotonic() + 30
    while pair.host.live() or pair.guest.live():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_connection_that_nobody_reads_holds_up_no_other(pair):
    stuck, _unread = pair.connect()
    stuck.settimeout(0.5)
    with pytest.raises(TimeoutError):
        for _ in range(1000):
            stuck.sendall(bytes(1 << 20))
    client, served = pair.connect()
    client.sendall(b"x")
    assert served.recv(1) == b"x"


def test_a_closed_port_is_refused(pair):
    pair.server.close()
    assert not pair.host.open(pair.port).accepted(30)


def test_a_lost_link_ends_every_connection(pair):
    client, served = pair.connect()
    pair.channel.shutdown(socket.SHUT_RDWR)
    assert (read_all(client), read_all(served)) == (b"", b"")


@pytest.mark.parametrize(
    "frame", [(wire.DATA, b"x"), (wire.CREDIT, b"\1"), (wire.END, b""), (wire.STOP, b"")]
)
def test_no_kind_of_frame_can_pile_up(frame):
    tunnel = Tunnels(wire.Link(None, len, 0), (), on_host=True).open(1)
    with pytest.raises(wire.ProtocolError):
        for _ in range(2 * WINDOW):
            tunnel.take(*frame)
