"""TCP for a child that shares the host's network, held to the run's own loopback ports.

The supervisor makes each socket, ties it to the loopback device, and keeps a copy until it is connected.
It then binds, listens and connects on that copy, with its own copy of the address. The child's
call never goes on to the kernel, so nothing can be swapped between the check and the use.
"""

import errno
import os
import select
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress

from nyx_orch.backends.birdcage.kernel import landlock, nobody
from nyx_orch.backends.birdcage.kernel.libc import list_folder
from nyx_orch.backends.birdcage.kernel.processes import ProcessTree
from nyx_orch.backends.birdcage.kernel.seccomp import AF_NETLINK
from nyx_orch.backends.birdcage.syscall_broker.accepts import Acceptor
from nyx_orch.backends.birdcage.syscall_broker.events import RunEvents
from nyx_orch.backends.birdcage.syscall_broker.notify import Call, Denied, refusal
from nyx_orch.backends.birdcage.wire import Plan

_MAX_COPIES = 256
_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_LISTENING = "0A"
_MAPPED = "::ffff:"

Address = tuple[str, int]


class Sockets:
    def __init__(self, plan: Plan, abi: int, tree: ProcessTree, events: RunEvents) -> None:
        self._tree = tree
        self._events = events
        self._joins_pid = plan.joins_pid
        self._landlock_guards_the_rest = abi >= landlock.ABI_UNIX_PATHS
        self._reachable = {("127.0.0.1", port) for port in plan.reach_ports}
        # Port 0, those that the run was given, and those that the kernel has picked for it.
        self._bindable = {0, *plan.listen_ports}
        # All by the socket's name in /proc. A listener has its port, its hosts, and where it was seen.
        self._copies: dict[str, socket.socket] = {}
        self._listeners: dict[str, tuple[int, tuple[str, ...], str]] = {}
        self._acceptors: dict[str, Acceptor] = {}
        self._connecting: dict[int, tuple[socket.socket, Call]] = {}
        # Threads that have looked up a name.
        self._resolving: set[int] = set()

    def serve(self, call: Call) -> None:
        if call.name == "socket":
            self._create(call)
            return
        name = _name(f"/proc/{call.pid}/fd/{call.integer(0)}")
        if call.name.startswith("accept"):
            self._accept(call, name)
        elif name not in self._copies:
            self._serve_other(call, name)
        elif call.name == "bind":
            self._bind(call, self._copies[name])
        elif call.name == "listen":
            self._listen(call, name)
        else:
            self._connect(call, name)

    def tend(self) -> None:
        """Let go of the listeners that the child has closed, and let signals end its waits."""
        self._forget_closed_listeners()
        for acceptor in self._acceptors.values():
            acceptor.interrupt()

    def close(self) -> None:
        for acceptor in self._acceptors.values():
            acceptor.close()
        for copy in (*self._copies.values(), *(copy for copy, _ in self._connecting.values())):
            copy.close()

    def _create(self, call: Call) -> None:
        family, kind, protocol = (call.integer(index) for index in range(3))
        flags = kind & (socket.SOCK_NONBLOCK | socket.SOCK_CLOEXEC)
        if family == AF_NETLINK:
            self._resolving.add(call.pid)
            raise refusal(errno.EACCES)
        if kind ^ flags != socket.SOCK_STREAM or protocol not in (0, socket.IPPROTO_TCP):
            # To look up even "localhost", a C library tries UDP sockets and then does without: glibc
            # after a netlink socket, musl with the protocol named, and both for DNS without blocking.
            if call.pid in self._resolving or protocol == socket.IPPROTO_UDP or flags & socket.SOCK_NONBLOCK:
                raise refusal(errno.EACCES)
            raise Denied(errno.EACCES, "a socket other than TCP")
        if len(self._copies) >= _MAX_COPIES:
            self._forget_closed()
        copy = socket.socket(family, socket.SOCK_STREAM)
        try:
            # Undoing this takes a capability.
            copy.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
            os.set_blocking(copy.fileno(), not flags & socket.SOCK_NONBLOCK)
            number = call.give(copy.fileno(), close_on_exec=bool(flags & socket.SOCK_CLOEXEC))
        except OSError:
            copy.close()
            raise
        self._copies[_name(f"/proc/self/fd/{copy.fileno()}")] = copy
        call.answer(number)

    def _accept(self, call: Call, name: str) -> None:
        if name in self._acceptors:
            self._acceptors[name].serve(call)
        else:
            # A Unix socket, or an error. Swapping a listener in would let in strangers, and no child out.
            call.proceed()

    def _serve_other(self, call: Call, name: str) -> None:
        """A Unix socket, or one of ours that is already in use."""
        if not name.startswith("socket:"):
            raise refusal(errno.ENOTSOCK if name else errno.EBADF)
        if call.name == "listen" and name in self._listeners:
            call.answer()
        elif self._landlock_guards_the_rest and self._is_unix(call):
            # If a TCP socket is swapped in now, Landlock refuses its bind or connect. Its listen
            # would open a free port on the loopback device, as the child may in any case.
            call.proceed()
        else:
            raise refusal(errno.EISCONN if call.name == "connect" else errno.EINVAL)

    def _is_unix(self, call: Call) -> bool:
        return os.getxattr(f"/proc/{call.pid}/fd/{call.integer(0)}", "system.sockprotoname")[:4] == b"UNIX"

    def _bind(self, call: Call, copy: socket.socket) -> None:
        host, port = _address(call, copy.family)
        if not (host in _LOOPBACK_FOR or _is_loopback(host)):
            raise Denied(errno.EADDRNOTAVAIL, f"bind to {host}")
        if port not in self._bindable:
            raise Denied(errno.EACCES, f"bind to port {port}")
        if port:
            # Our copy of a socket that the child has closed may still hold the port.
            self._forget_closed()
            self._forget_closed_listeners()
        copy.bind((host, port))
        self._bindable.add(copy.getsockname()[1])
        call.answer()

    def _listen(self, call: Call, name: str) -> None:
        copy = self._copies[name]
        copy.listen(call.integer(1))
        host, port = copy.getsockname()[:2]
        hosts: tuple[str, ...] = (_LOOPBACK_FOR.get(host, host).removeprefix(_MAPPED),)
        if host == "::" and not copy.getsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY):
            hosts += ("127.0.0.1",)
        self._listeners[name] = port, hosts, f"/proc/{call.pid}/fd/{call.integer(0)}"
        self._acceptors[name] = Acceptor(self._copies.pop(name), self._events)
        call.answer()

    def _connect(self, call: Call, name: str) -> None:
        copy = self._copies[name]
        host, port = _address(call, copy.family)
        host = _LOOPBACK_FOR.get(host, host)
        if not _is_loopback(host):
            raise Denied(errno.ENETUNREACH, f"connect to {host}, port {port}")
        if not self._is_ours((host.removeprefix(_MAPPED), port)):
            # With no sandbox it would be refused too, unless something else on the host listens there.
            is_runs_own = port in self._bindable or ("127.0.0.1", port) in self._reachable
            if not is_runs_own and any(port == other for other, _ in _listening()):
                raise Denied(errno.ECONNREFUSED, f"connect to the host's port {port}")
            raise refusal(errno.ECONNREFUSED)
        nobody.claim(copy)
        # The flag is shared with the child, and the supervisor must not wait.
        blocking = os.get_blocking(copy.fileno())
        os.set_blocking(copy.fileno(), False)
        error = copy.connect_ex((host, port))
        os.set_blocking(copy.fileno(), blocking)
        if error not in (0, errno.EINPROGRESS):
            raise refusal(error)
        self._copies.pop(name, None)
        if error and blocking:
            self._connecting[copy.fileno()] = copy, call
            self._events.watch(copy.fileno(), select.POLLOUT, self._connected)
        else:
            copy.close()
            call.answer(error=error)

    def _connected(self, descriptor: int) -> None:
        self._events.unwatch(descriptor)
        copy, call = self._connecting.pop(descriptor)
        with copy:
            error = copy.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        call.answer(error=error)

    def _is_ours(self, address: Address) -> bool:
        """A port that the child has given up may be anyone's by now."""
        if address in self._reachable:
            return True
        if self._joins_pid and _holds_port(self._joins_pid, address[1]):
            return True
        self._forget_closed_listeners()
        host, wanted = address
        # `shutdown` frees a listener's port, though its descriptor is still held.
        return any(
            port == wanted and host in hosts and (port, name) in _listening()
            for name, (port, hosts, _) in self._listeners.items()
        )

    def _forget_closed_listeners(self) -> None:
        for name, (port, hosts, place) in list(self._listeners.items()):
            if _name(place) == name or (place := self._held().get(name, "")):
                self._listeners[name] = port, hosts, place
            else:
                del self._listeners[name]
                self._acceptors.pop(name).close()

    def _forget_closed(self) -> None:
        for name in self._copies.keys() - self._held().keys():
            self._copies.pop(name).close()

    def _held(self) -> dict[str, str]:
        folders = [f"/proc/{pid}/fd" for pid in self._tree.members()]
        places = [f"{folder}/{number}" for folder in folders for number in list_folder(folder)]
        return {_name(place): place for place in places}


def _name(place: str) -> str:
    with suppress(OSError):
        return os.readlink(place)
    return ""


def _listening() -> Iterator[tuple[int, str]]:
    """The port and the name of every listener on the host."""
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        with suppress(OSError), open(table) as rows:
            next(rows)
            for columns in map(str.split, rows):
                # The kernel lists every listener before the first connection.
                if columns[3] != _LISTENING:
                    break
                yield int(columns[1][-4:], 16), f"socket:[{columns[9]}]"


def _holds_port(supervisor: int, wanted: int) -> bool:
    """Whether that run alone listens on this port. A supervisor has a copy of each of its run's listeners."""
    folder = f"/proc/{supervisor}/fd"
    held = {_name(f"{folder}/{number}") for number in list_folder(folder)}
    listeners = {name for port, name in _listening() if port == wanted}
    return bool(listeners) and listeners <= held


def _is_loopback(host: str) -> bool:
    return host == "::1" or host.removeprefix(_MAPPED).startswith("127.")


def _address(call: Call, family: int) -> Address:
    start, end = (4, 8) if family == socket.AF_INET else (8, 24)
    if call.integer(2) < end:
        raise refusal(errno.EINVAL)
    raw = call.read(1, end)
    if struct.unpack_from("H", raw)[0] != family:
        raise refusal(errno.EAFNOSUPPORT)
    return socket.inet_ntop(family, raw[start:end]), int.from_bytes(raw[2:4], "big")
