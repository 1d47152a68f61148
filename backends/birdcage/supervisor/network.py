"""The namespaces tier's private network.

Making and destroying a network namespace is the most expensive part of a sandbox, and most harnesses never
touch theirs. So a supervisor replaces its own only once a run has sent a packet or left something
behind. The kernel's statistics may still tell of an earlier run: see docs/security.md.
"""

import fcntl
import os
import socket
import struct

from nyx_orch.backends.birdcage.kernel import libc
from nyx_orch.backends.birdcage.wire import close_all

_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
# A child has no capability, so it can configure nothing. It can leave a flow label, or a socket in
# another's queue. All else that a later run could run into, such as a port in TIME_WAIT, takes a packet.
_SOCKETS, _COUNTERS = "sockstat", "snmp"
_IPV6_TRACES = ("snmp6", "ip6_flowlabel")


class Network:
    def __init__(self) -> None:
        self._files: list[int] = []
        self._when_new: list[bytes] = []

    def make_pristine(self) -> None:
        """Call it when the last run's processes have all ended."""
        if not self.is_pristine():
            close_all(self._files)
            libc.call("unshare", libc.CLONE_NEWNET)
            with socket.socket() as handle:
                fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
            self._files = _open_traces()
            self.take_as_pristine()

    def take_as_pristine(self) -> None:
        self._when_new = self._traces() if self._files else []

    def is_pristine(self) -> bool:
        return bool(self._files) and self._traces() == self._when_new

    def _traces(self) -> list[bytes]:
        sockets, *others = (os.pread(file, 16384, 0) for file in self._files)
        # Only its first line, the number of sockets, is this namespace's alone.
        return [sockets.partition(b"\n")[0], *others]


def listen(port: int) -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", port))
        listener.listen(128)
        return listener.detach()


def _open_traces() -> list[int]:
    """Empty if any cannot be opened, and then every run gets a new namespace."""
    has_ipv6 = os.path.exists("/proc/self/net/if_inet6")
    files: list[int] = []
    try:
        for name in (_SOCKETS, _COUNTERS, *(_IPV6_TRACES if has_ipv6 else ())):
            files.append(os.open(f"/proc/self/net/{name}", os.O_RDONLY))
    except OSError:
        close_all(files)
        return []
    return files
