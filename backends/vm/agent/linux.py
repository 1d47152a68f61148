"""The few system calls that Python's built-in modules lack."""

from __future__ import annotations

import ctypes
import os
import socket
import struct

READ_ONLY = 1
NO_SETUID = 2
NO_DEVICES = 4
REMOUNT = 32
NO_ATIME = 1024
BIND = 4096

_PR_SET_CHILD_SUBREAPER = 36
_PR_SET_NO_NEW_PRIVS = 38
_SIOCSIFFLAGS = 0x8914
_libc = ctypes.CDLL(None, use_errno=True)


def mount(source: str, target: str, kind: str = "", flags: int = 0, data: str = "") -> None:
    _call("mount", os.fsencode(source), os.fsencode(target), kind.encode(), flags, data.encode())


def bind(source: str, target: str) -> None:
    mount(source, target, flags=BIND)


def seal(target: str) -> None:
    mount("", target, flags=REMOUNT | BIND | READ_ONLY | NO_SETUID | NO_DEVICES)


def raise_loopback() -> None:
    with socket.socket() as any_socket:
        _call("ioctl", any_socket.fileno(), _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", 1))


def adopt_orphans() -> None:
    _call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def forbid_new_privileges() -> None:
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)


def write(path: str, text: str) -> None:
    with open(path, "ab", buffering=0) as file:
        file.write(text.encode())


def _call(name: str, *arguments: int | bytes) -> None:
    words = (ctypes.c_long(word) if isinstance(word, int) else word for word in arguments)
    if _libc[name](*words) == -1:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number), f"{name}{arguments}")
