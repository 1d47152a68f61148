"""The few system calls that Python's own modules lack."""

from __future__ import annotations

import ctypes
import os

READ_ONLY = 1
NO_SETUID = 2
NO_DEVICES = 4
REMOUNT = 32
NO_ATIME = 1024
BIND = 4096

_PR_SET_CHILD_SUBREAPER = 36
_PR_SET_NO_NEW_PRIVS = 38
_SIOCSIFFLAGS = 0x8914
_SIGINT, _SIGPIPE, _SIGXFSZ = 2, 13, 25

_libc = ctypes.CDLL(None, use_errno=True)


def mount(source: str, target: str, kind: str = "", flags: int = 0, data: str = "") -> None:
    paths = (os.fsencode(source), os.fsencode(target))
    _check(_libc.mount(*paths, kind.encode(), ctypes.c_ulong(flags), data.encode()), f"mount {target}")


def bind(source: str, target: str) -> None:
    mount(source, target, flags=BIND)


def seal(target: str) -> None:
    mount("", target, flags=REMOUNT | BIND | READ_ONLY | NO_SETUID | NO_DEVICES)


def raise_loopback(any_socket: int) -> None:
    request = ctypes.create_string_buffer(b"lo".ljust(16, b"\0") + b"\1", 40)
    _check(_libc.ioctl(any_socket, ctypes.c_ulong(_SIOCSIFFLAGS), request), "bring up lo")


def adopt_orphans() -> None:
    _switch_on(_PR_SET_CHILD_SUBREAPER)


def forbid_new_privileges() -> None:
    _switch_on(_PR_SET_NO_NEW_PRIVS)


def restore_signals() -> None:
    """Python ignores these, and `exec` would pass that on."""
    for number in (_SIGINT, _SIGPIPE, _SIGXFSZ):
        _libc.signal(number, None)


def write(path: str, text: str) -> None:
    with open(path, "ab", buffering=0) as file:
        file.write(text.encode())


def _switch_on(option: int) -> None:
    _check(_libc.prctl(option, *map(ctypes.c_ulong, (1, 0, 0, 0))), "prctl")


def _check(result: int, what: str) -> None:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number), what)
