"""The few system calls that Python's built-in modules lack."""

from __future__ import annotations

import _ctypes
import os

from .wire import Struct

READ_ONLY = 1
NO_SETUID = 2
NO_DEVICES = 4
REMOUNT = 32
NO_ATIME = 1024
BIND = 4096

_PR_SET_CHILD_SUBREAPER = 36
_PR_SET_NO_NEW_PRIVS = 38
_RLIMIT_NOFILE = 7
_SIOCSIFFLAGS = 0x8914
_SIGINT, _SIGPIPE, _SIGXFSZ = 2, 13, 25


# What `ctypes.CDLL(None, use_errno=True)` comes down to.
class _Int(_ctypes._SimpleCData):  # type: ignore[type-arg]
    _type_ = "i"


class _Long(_ctypes._SimpleCData):  # type: ignore[type-arg]
    _type_ = "l"


class _Function(_ctypes.CFuncPtr):
    _flags_ = _ctypes.FUNCFLAG_CDECL | _ctypes.FUNCFLAG_USE_ERRNO
    _restype_ = _Int


class _Libc:
    _handle = _ctypes.dlopen(None)  # type: ignore[arg-type]


def mount(source: str, target: str, kind: str = "", flags: int = 0, data: str = "") -> None:
    _call("mount", os.fsencode(source), os.fsencode(target), kind.encode(), flags, data.encode())


def bind(source: str, target: str) -> None:
    mount(source, target, flags=BIND)


def seal(target: str) -> None:
    mount("", target, flags=REMOUNT | BIND | READ_ONLY | NO_SETUID | NO_DEVICES)


def raise_loopback(any_socket: int) -> None:
    _call("ioctl", any_socket, _SIOCSIFFLAGS, Struct("16sH22x").pack(b"lo", 1))


def limit_open_files(count: int) -> None:
    _call("setrlimit", _RLIMIT_NOFILE, Struct("QQ").pack(count, count))


def adopt_orphans() -> None:
    _call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def forbid_new_privileges() -> None:
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)


def restore_signals() -> None:
    """Python ignores these, and `exec` would pass that on."""
    for number in (_SIGINT, _SIGPIPE, _SIGXFSZ):
        _call("signal", number, 0)


def write(path: str, text: str) -> None:
    with open(path, "ab", buffering=0) as file:
        file.write(text.encode())


def _call(name: str, *arguments: int | bytes) -> None:
    function = _Function((name, _Libc))  # type: ignore[arg-type]
    if function(*(_Long(word) if isinstance(word, int) else word for word in arguments)) == -1:
        number = _ctypes.get_errno()
        raise OSError(number, os.strerror(number), f"{name}{arguments}")
