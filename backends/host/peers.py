"""Whether a loopback connection comes from another user of this machine. Only Linux tells.

It imports little, since birdcage's helpers use it too.
"""

import errno
import os
import socket
import struct
import sys

_AF_NETLINK, _NETLINK_SOCK_DIAG = 16, 4
_SOCK_DIAG_BY_FAMILY, _REQUEST, _ERROR = 20, 1, 2
_LOOPBACK_DEVICE, _LISTENING = 1, 10
_ANY_STATE, _NO_COOKIE = 0xFFFFFFFF, b"\xff" * 8
_HEADER = struct.Struct("IHHII")
# Of struct inet_diag_msg: the state, the owner and the inode.
_ANSWER = struct.Struct("xB62xII")

# Read now, since a helper may later become another user.
_OPERATOR = os.geteuid()

_kernel_tells: list[bool] = []


def is_stranger(connection: socket.socket) -> bool:
    """Whether the other end of this accepted connection is another user's.

    The kernel forgets who owned an end that is closed. Such a caller can read no answer, and may be a
    step that sent its payload and left, so it is let in.
    """
    try:
        if not can_tell():
            return False
        found = _look_up(connection.family, connection.getpeername(), connection.getsockname())
        if found is None:
            # This raises if the caller has reset the connection meanwhile.
            connection.getpeername()
            return True
    except OSError as error:
        return error.errno != errno.ENOTCONN
    owner, is_open = found
    return owner != _OPERATOR and (is_open or owner != 0)


def open_to_strangers() -> list[str]:
    """What a backend's `isolation` must admit on this host."""
    return [] if can_tell() else ["other users can reach the run's services"]


def can_tell() -> bool:
    """Found by asking about a connection of our own. Raises `OSError` if the host is short of sockets."""
    if not _kernel_tells:
        _kernel_tells.append(sys.platform == "linux" and _knows_our_own())
    return _kernel_tells[0]


def _knows_our_own() -> bool:
    try:
        with socket.socket() as listener, socket.socket() as caller:
            listener.bind(("127.0.0.1", 0))
            listener.listen()
            caller.connect(listener.getsockname())
            found = _look_up(socket.AF_INET, caller.getsockname(), listener.getsockname())
    except OSError as error:
        if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS):
            raise
        return False
    return found == (os.geteuid(), True)


def _look_up(family: int, own: tuple[str, int], other: tuple[str, int]) -> tuple[int, bool] | None:
    """The owner of the TCP socket with these two addresses, and whether a process still holds it."""
    request = b"".join(
        (
            struct.pack("BBxxI", family, socket.IPPROTO_TCP, _ANY_STATE),
            struct.pack("!HH", own[1], other[1]),
            *(socket.inet_pton(family, address[0]).ljust(16, b"\0") for address in (own, other)),
            struct.pack("I", _LOOPBACK_DEVICE),
            _NO_COOKIE,
        )
    )
    with socket.socket(_AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(_HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _REQUEST, 0, 0) + request)
        answer = kernel.recv(4096)
    if _HEADER.unpack_from(answer)[1] == _ERROR:
        return None
    state, owner, inode = _ANSWER.unpack_from(answer, _HEADER.size)
    return None if state == _LISTENING else (owner, inode != 0)
