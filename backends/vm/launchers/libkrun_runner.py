"""libkrun's runner: load the library, confine this process, and become the VM.

The library ends the process that starts a VM, and confines nothing itself.
"""

import ctypes
import errno
import json
import os
import socket
import sys
from typing import Any

from nyx_orch.backends.birdcage.kernel import bpf, landlock, libc, seccomp, syscalls

_LOG_TO_STDERR, _LOG_WARNINGS, _LOG_PLAIN = -1, 2, 2

_MACOS_PROFILE = """
(version 1)
(allow default)
(deny network* process-exec process-fork signal file-write* file-read-data)
(allow file-read-data (subpath "/System") (subpath "/usr/lib") (literal {root}) (literal {data}))
(allow file-write-data (literal {data}) (literal "/dev/stdout") (literal "/dev/fd/1"))
"""


def main(request_file: str) -> None:
    with open(request_file, "rb") as file:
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
    try:
        (_confine_on_macos if sys.platform == "darwin" else _confine_on_linux)(root_disk, data_disk)
    except OSError as error:
        raise OSError(f"the runner cannot be confined: {error.strerror}") from error


def _confine_on_linux(root_disk: str, data_disk: str) -> None:
    abi = landlock.abi()
    ruleset = landlock.Ruleset(abi, deny_tcp=True)
    ruleset.grant(root_disk, landlock.READ)
    for path in filter(os.path.exists, (data_disk, "/dev/kvm")):
        ruleset.grant(path, landlock.DEVICE)
    libc.drop_privileges()
    ruleset.enforce()
    # There is no supervisor to ask, so the calls that birdcage would put to one fail.
    rules = seccomp.rules(namespaces=False, abi=abi)
    rules |= dict.fromkeys(("socket", "socketpair"), bpf.always(bpf.fail(errno.EACCES)))
    # A VMM wakes its processors' threads with signals.
    rules.pop("tgkill", None)
    bpf.load(bpf.assemble(rules, syscalls.MACHINE), listen=False)


def _confine_on_macos(*disks: str) -> None:
    root, data = (json.dumps(os.path.realpath(disk), ensure_ascii=False) for disk in disks)
    profile = _MACOS_PROFILE.format(root=root, data=data).encode()
    why = ctypes.c_char_p()
    if ctypes.CDLL(None).sandbox_init(profile, ctypes.c_uint64(0), ctypes.byref(why)):
        raise OSError(errno.EPERM, os.fsdecode(why.value or b""))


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
