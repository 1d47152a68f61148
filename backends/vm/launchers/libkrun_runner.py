"""`libkrun_runner.py REQUEST.json`: load libkrun, confine this process, and become the VM.

The library ends the process that starts a VM, and confines nothing itself. This script imports only
the standard library.
"""

import ctypes
import errno
import json
import os
import socket
import struct
import sys
from typing import Any

_LOG_TO_STDERR, _LOG_WARNINGS, _LOG_PLAIN = -1, 2, 2

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _READ_FILE, _IOCTL_DEV = 1 << 1, 1 << 2, 1 << 15
# How many file rights each version of Landlock knows. Later ones know at least the last.
_FILE_RIGHTS = (13, 14, 15, 15, 16)

_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS = 22, 38
# A header of version 3, for `capset`.
_THIS_PROCESS = struct.pack("Ii", 0x20080522, 0)
_AUDIT_ARCH = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
# What Landlock leaves open and a VMM has no use for: sockets, programs, other processes, files' metadata.
# The numbers on x86_64 and on aarch64.
_FORBIDDEN = {
    "socket": (41, 198),
    "socketpair": (53, 199),
    "connect": (42, 203),
    "execve": (59, 221),
    "execveat": (322, 281),
    "ptrace": (101, 117),
    "kill": (62, 129),
    "unshare": (272, 97),
    "truncate": (76, 45),
    "chmod": (90, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "setxattr": (188, 5),
    "lsetxattr": (189, 6),
    "io_uring_setup": (425, 425),
    "pidfd_open": (434, 434),
    "fchmodat2": (452, 452),
    "setxattrat": (463, 463),
}

_MACOS_PROFILE = """
(version 1)
(allow default)
(deny network* process-exec process-fork signal file-write* file-read-data)
(allow file-read-data (subpath "/System") (subpath "/usr/lib") (literal {root}) (literal {data}))
(allow file-write-data (literal {data}) (literal "/dev/stdout") (literal "/dev/fd/1"))
"""


def main() -> None:
    with open(sys.argv[1], "rb") as file:
        request = json.load(file)
    try:
        krun = ctypes.CDLL(request["library"])
        # Connected now, so that the confined process needs no way to make a socket.
        channel = socket.socket(socket.AF_UNIX)
        channel.connect(request["channel"])
        context = configure(krun, request, channel.fileno())
        confine(request["root_disk"], request["data_disk"])
        _call(krun, "krun_start_enter", context)
    except OSError as error:
        sys.exit(str(error))


def configure(krun: ctypes.CDLL, request: dict[str, Any], channel: int) -> int:
    _call(krun, "krun_init_log", _LOG_TO_STDERR, _LOG_WARNINGS, _LOG_PLAIN, 0)
    context = _call(krun, "krun_create_ctx")
    _call(krun, "krun_set_vm_config", context, ctypes.c_uint8(1), request["memory_mib"])
    # With no vsock device there is no TSI, which would give the guest the host's network.
    _call(krun, "krun_disable_implicit_vsock", context)
    for name, read_only in (("root", True), ("data", False)):
        _call(krun, "krun_add_disk", context, name, request[f"{name}_disk"], ctypes.c_bool(read_only))
    _call(krun, "krun_set_root_disk_remount", context, "/dev/vda", "ext4", "ro")
    _call(krun, "krun_set_console_output", context, "/dev/stdout")
    console = _call(krun, "krun_add_virtio_console_multiport", context)
    _call(krun, "krun_add_console_port_inout", context, console, request["port_name"], channel, channel)
    # A null environment would mean all of this process's.
    _call(krun, "krun_set_exec", context, request["init"], _strings([]), _strings(request["env"]))
    return context


def confine(root_disk: str, data_disk: str) -> None:
    """Leave this process its two disks, the hypervisor, and what it has open."""
    libc = ctypes.CDLL(None, use_errno=True)
    if sys.platform == "darwin":
        root, data = (
            json.dumps(os.path.realpath(disk), ensure_ascii=False) for disk in (root_disk, data_disk)
        )
        profile = _MACOS_PROFILE.format(root=root, data=data).encode()
        _check(libc.sandbox_init(profile, ctypes.c_uint64(0), ctypes.byref(ctypes.c_char_p())), "Seatbelt")
    else:
        _check(libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))), "no_new_privs")
        both = _READ_FILE | _WRITE_FILE
        _landlock(libc, {root_disk: _READ_FILE, data_disk: both, "/dev/kvm": both | _IOCTL_DEV})
        _check(libc.capset(_THIS_PROCESS, bytes(24)), "capset")
        _seccomp(libc)


def _landlock(libc: ctypes.CDLL, allowed: dict[str, int]) -> None:
    def call(*arguments: int | bytes) -> int:
        words = [ctypes.c_long(word) if isinstance(word, int) else word for word in arguments]
        return _check(libc.syscall(*words), "Landlock")

    version = call(_CREATE_RULESET, 0, 0, 1)
    known = (1 << _FILE_RIGHTS[min(version, len(_FILE_RIGHTS)) - 1]) - 1
    ruleset = call(_CREATE_RULESET, struct.pack("Q", known), 8, 0)
    for path, rights in allowed.items():
        if os.path.exists(path):
            file = os.open(path, os.O_PATH)
            call(_ADD_RULE, ruleset, 1, struct.pack("=Qi", rights & known, file), 0)
            os.close(file)
    call(_RESTRICT_SELF, ruleset, 0)


def _seccomp(libc: ctypes.CDLL) -> None:
    load, if_equal, if_at_least, answer = 0x20, 0x15, 0x35, 0x06
    allow, deny = (answer, 0, 0, 0x7FFF0000), (answer, 0, 0, 0x50000 | errno.EPERM)
    machine = os.uname().machine
    column = list(_AUDIT_ARCH).index(machine)
    # First deny the calls of another architecture, and of x32: their numbers mean other things.
    steps = [(load, 0, 0, 4), (if_equal, 1, 0, _AUDIT_ARCH[machine]), deny]
    steps += [(load, 0, 0, 0), (if_at_least, 0, 1, 0x40000000), deny]
    for number in filter(None, (numbers[column] for numbers in _FORBIDDEN.values())):
        steps += [(if_equal, 0, 1, number), deny]
    steps.append(allow)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    _check(libc.prctl(_PR_SET_SECCOMP, ctypes.c_ulong(2), program), "seccomp")


def _call(krun: ctypes.CDLL, name: str, *arguments: object) -> int:
    if not hasattr(krun, name):
        raise OSError(f"this libkrun lacks {name}: it must be 1.19 or a later 1.x, built with BLK=1")
    result: int = getattr(krun, name)(*(os.fsencode(it) if isinstance(it, str) else it for it in arguments))
    if result < 0:
        raise OSError(f"{name} failed: {os.strerror(-result)}")
    return result


def _strings(words: list[str]) -> "ctypes.Array[ctypes.c_char_p]":
    # The library views any such array as one of 4,096 pointers.
    return (ctypes.c_char_p * 4096)(*map(os.fsencode, words))


def _check(result: int, what: str) -> int:
    if result < 0:
        raise OSError(f"cannot confine the runner with {what}: {os.strerror(ctypes.get_errno())}")
    return result


if __name__ == "__main__":
    main()
