"""A supervisor keeps its network namespace from run to run only while no run has left anything in it."""

import pytest

from nyx_orch.backends.contract import Exited
from nyx_orch.backends.sandbox import Sandbox
from support.backends import opened, python
from support.host import lacking

# The cookie is never given to a second namespace.
SHOW_NAMESPACE = """
import socket, struct
SO_NETNS_COOKIE = 71
with socket.socket() as probe:
    print(probe.getsockopt(socket.SOL_SOCKET, SO_NETNS_COOKIE, 8).hex())
"""
LEAVINGS = {
    "a-port-in-time-wait": """
listener = socket.create_server(("127.0.0.1", 4000))
caller = socket.create_connection(("127.0.0.1", 4000))
listener.accept()[0].close()
""",
    "a-datagram": 'socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", ("127.0.0.1", 4000))',
    "an-ipv6-datagram": 'socket.socket(socket.AF_INET6, socket.SOCK_DGRAM).sendto(b"x", ("::1", 4000))',
    "a-flow-label": """
IPV6_FLOWLABEL_MGR, CREATE, SHARED_WITH_ANY = 32, 1, 255
request = socket.inet_pton(socket.AF_INET6, "::1") + struct.pack("!I", 7)
request += struct.pack("BBHHHI", 0, SHARED_WITH_ANY, CREATE, 0, 0, 0)
socket.socket(socket.AF_INET6, socket.SOCK_DGRAM).setsockopt(socket.IPPROTO_IPV6, IPV6_FLOWLABEL_MGR, request)
""",
    "a-listener-in-a-socket-that-holds-itself": """
one, other = socket.socketpair()
listener = socket.create_server(("127.0.0.1", 4000))
socket.send_fds(one, [b"x"], [listener.fileno(), one.fileno(), other.fileno()])
""",
}
# What the next run could learn, or be kept from.
SHOW_TRACES = """
socket.socket().bind(("127.0.0.1", 4000))
for name in ("tcp", "udp", "unix", "dev", "snmp", "snmp6", "ip6_flowlabel"):
    print(open("/proc/net/" + name).read())
"""


@pytest.fixture
def cage():
    with opened("namespaces") as backend:
        yield backend


def run_on(supervisor, cage, options):
    """Run it until that supervisor is the one that takes it. Gives the supervisor, the cookie and
    the rest.
    """
    for _ in range(10):
        with Sandbox(cage) as sandbox:
            sandbox.run(options)
            pid, outcome = sandbox.pid, sandbox.wait()
        if b"Protocol not available" in outcome.stderr.data or b"Address family" in outcome.stderr.data:
            lacking("Linux 5.14 with IPv6")
        assert outcome.status == Exited(0), outcome.stderr.data.decode()
        if supervisor in (None, pid):
            return pid, *outcome.stdout.data.split(b"\n", 1)
    raise AssertionError("the supervisor was never used again")


def test_an_untouched_network_serves_the_next_run(cage, tmp_path):
    supervisor, first, _ = run_on(None, cage, python(SHOW_NAMESPACE, tmp_path))
    assert run_on(supervisor, cage, python(SHOW_NAMESPACE, tmp_path))[1] == first


@pytest.mark.parametrize("leaving", LEAVINGS)
def test_nothing_that_a_run_left_in_its_network_reaches_the_next(cage, tmp_path, leaving):
    look = python(SHOW_NAMESPACE + SHOW_TRACES, tmp_path)
    _, _, when_new = run_on(None, cage, look)
    supervisor, _, _ = run_on(None, cage, python(SHOW_NAMESPACE + LEAVINGS[leaving], tmp_path))
    assert run_on(supervisor, cage, look)[2] == when_new


def test_a_multicast_group_is_left_with_its_run(cage, tmp_path):
    """The kernel announces it from a timer, so the namespace may serve again though packets are to come."""
    join = """
member = socket.socket(type=socket.SOCK_DGRAM)
group = socket.inet_aton("239.1.2.3") + socket.inet_aton("127.0.0.1")
member.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, group)
"""
    show = 'print("030201EF" in open("/proc/net/igmp").read())'
    supervisor, _, joined = run_on(None, cage, python(SHOW_NAMESPACE + join + show, tmp_path))
    _, _, inherited = run_on(supervisor, cage, python(SHOW_NAMESPACE + show, tmp_path))
    assert (joined, inherited) == (b"True\n", b"False\n")


def test_a_network_in_which_the_orchestrator_still_holds_a_socket_is_replaced(cage, tmp_path):
    from nyx_orch.backends.birdcage.wire import close_all

    with Sandbox(cage) as sandbox:
        sandbox.run(python(SHOW_NAMESPACE + "import time; time.sleep(1)", tmp_path))
        _, held = sandbox._child._ask_for("sockets")
        supervisor, first = sandbox.pid, sandbox.wait().stdout.data.strip()
    assert held
    assert run_on(supervisor, cage, python(SHOW_NAMESPACE, tmp_path))[1] != first
    close_all(held)
