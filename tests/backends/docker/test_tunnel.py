import os
import secrets
import socket
import socketserver
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from nyx_orch.backends.docker.engine import EngineError
from nyx_orch.backends.docker.ownership import label_flags
from nyx_orch.backends.docker.tunnel import Tunnels
from support.images import redis_image


class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        while chunk := self.request.recv(65536):
            self.request.sendall(chunk)


@pytest.fixture
def echo_port():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


@pytest.fixture(scope="module")
def tunnels(engine):
    return Tunnels(engine)


@pytest.fixture(scope="module")
def network(docker, labels):
    return docker("network", "create", "--internal", *label_flags(labels), f"nyx-test-{secrets.token_hex(6)}")


@pytest.fixture(scope="module")
def redis(docker, labels, network):
    container = docker("run", "--detach", f"--network={network}", *label_flags(labels), redis_image())
    while "Ready to accept" not in docker("logs", container):
        time.sleep(0.05)
    return container


@pytest.fixture(scope="module")
def beside_redis(tunnels, redis, labels):
    with tunnels.beside(redis, labels) as tunnel:
        yield tunnel


def ping(connection):
    with connection:
        connection.sendall(b"PING\r\n")
        return connection.recv(100)


def store(connection, value):
    connection.sendall(b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$%d\r\n%b\r\n" % (len(value), value))
    assert connection.recv(100) == b"+OK\r\n"


def test_one_tunnel_reaches_a_container_on_an_internal_network(tunnels, docker, labels, network, redis):
    address = docker("inspect", "--format={{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}", redis)
    with tunnels.on_network(network, labels) as tunnel:
        assert ping(tunnel.dial(6379, address)) == b"+PONG\r\n"
        with pytest.raises(ValueError, match="address"):
            tunnel.dial(6379, "redis")
    assert not tunnel.is_open
    with pytest.raises(ConnectionRefusedError):
        tunnel.dial(6379, address)


def test_a_port_where_nothing_accepts_is_an_os_error(beside_redis):
    with pytest.raises(ConnectionRefusedError, match="port 6380"):
        beside_redis.dial(6380)


def test_many_connections_at_once(beside_redis):
    with ThreadPoolExecutor(16) as pool:
        assert set(pool.map(lambda _: ping(beside_redis.dial(6379)), range(400))) == {b"+PONG\r\n"}


def test_a_stalled_connection_holds_up_no_other_and_loses_nothing(beside_redis):
    value = os.urandom(8 << 20)
    with beside_redis.dial(6379) as stalled:
        store(stalled, value)
        stalled.sendall(b"GET k\r\n")
        stalled.recv(1, socket.MSG_PEEK)
        assert ping(beside_redis.dial(6379)) == b"+PONG\r\n"
        expected = b"$%d\r\n%b\r\n" % (len(value), value)
        assert stalled.recv(len(expected), socket.MSG_WAITALL) == expected


def test_a_container_with_no_network_reaches_the_given_port_and_no_other(tunnels, docker, labels, echo_port):
    container = docker("run", "--detach", "--network=none", *label_flags(labels), redis_image())
    with socket.create_server(("127.0.0.1", 0)) as other, tunnels.beside(container, labels, [echo_port]):
        script = (
            f"seq 200000 | nc 127.0.0.1 {echo_port} | wc -l; nc 127.0.0.1 {other.getsockname()[1]} || echo no"
        )
        assert docker("exec", container, "sh", "-c", script).split() == ["200000", "no"]


def test_a_port_that_the_container_uses_cannot_be_given(tunnels, redis, labels):
    with pytest.raises(EngineError, match="cannot listen on port 6379 in the container"):
        tunnels.beside(redis, labels, [6379])


def test_a_failed_opening_says_why_and_leaves_nothing(tunnels, docker, labels):
    mark = secrets.token_hex(8)
    with pytest.raises(EngineError, match=f"(?s)opening a tunnel failed.*No such container: {mark}"):
        tunnels.beside(mark, labels | {"mark": mark})
    assert docker("ps", "--all", "--quiet", f"--filter=label=mark={mark}") == ""
