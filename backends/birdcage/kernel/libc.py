"""Thin wrappers for the system calls that Python lacks."""

import ctypes
import os
import signal
import struct

from nyx_orch.backends.birdcage.kernel.syscalls import NUMBERS

CLONE_NEWNS = 0x00020000
CLONE_NEWIPC = 0x08000000
CLONE_NEWUSER = 0x10000000
CLONE_NEWPID = 0x20000000
CLONE_NEWNET = 0x40000000

_PR_SET_CHILD_SUBREAPER = 36
PR_SET_NO_NEW_PRIVS = 38
_CAPABILITY_VERSION_3 = 0x20080522
OWN_CAPABILITIES, _NO_CAPABILITIES = struct.pack("Ii", _CAPABILITY_VERSION_3, 0), bytes(24)
_MFD_CLOEXEC = 1

_syscall = ctypes.CDLL(None, use_errno=True).syscall
_syscall.restype = ctypes.c_long
# Every argument is a whole register, which this type fills from an int or from bytes alike.
_syscall.argtypes = [ctypes.c_void_p] * 7
_ZEROS = (0,) * 6


def call(name: str, *arguments: int | bytes | None) -> int:
    result: int = _syscall(NUMBERS[name], *arguments, *_ZEROS[len(arguments) :])
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{name}: {os.strerror(code)}")
    return result


def address_of(data: bytes) -> int:
    """Valid for as long as the caller keeps `data`."""
    return ctypes.cast(ctypes.c_char_p(data), ctypes.c_void_p).value or 0


def memory_file(name: bytes) -> int:
    """A Python that was built for an old C library, as conda's is, has no `os.memfd_create`."""
    return call("memfd_create", name, _MFD_CLOEXEC)


def fork() -> int:
    """For a child that soon execs. `os.fork` would first reset locks and threads, which a helper lacks."""
    return call("clone", signal.SIGCHLD)


def become_subreaper() -> None:
    call("prctl", _PR_SET_CHILD_SUBREAPER, 1)


def drop_privileges() -> None:
    """For good: with no_new_privs, not even root regains a capability by running a program."""
    call("prctl", PR_SET_NO_NEW_PRIVS, 1)
    call("capset", OWN_CAPABILITIES, _NO_CAPABILITIES)


def read_small(path: str) -> bytes:
    """A file of /proc. Empty if its process has gone, or hides it."""
    try:
        file = os.open(path, os.O_RDONLY)
        try:
            return os.read(file, 16384)
        finally:
            os.close(file)
    except OSError:
        return b""


def list_folder(path: str) -> list[str]:
    try:
        return os.listdir(path)
    except OSError:
        return []
