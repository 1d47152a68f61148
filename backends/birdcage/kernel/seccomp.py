"""Which system calls a child may make. It closes what namespaces and Landlock leave open."""

import errno
import os
import socket

from nyx_orch.backends.birdcage.kernel import landlock
from nyx_orch.backends.birdcage.kernel.bpf import (
    ALLOW,
    ASK_SUPERVISOR,
    Code,
    always,
    equals,
    fail,
    has_flag,
    when,
)
from nyx_orch.backends.birdcage.kernel.libc import CLONE_NEWNS, CLONE_NEWUSER

_REFUSE = fail(errno.EPERM)
_DENY = fail(errno.EACCES)
# Makes a library fall back on an older call, whose arguments a filter can see.
_ABSENT = fail(errno.ENOSYS)

AF_NETLINK, _NETLINK_ROUTE = 16, 0
_SOCKET_TYPE = 0xF
_MSG_FASTOPEN = 0x20000000
_IP_OPTIONS, _IPV6_RTHDR = 4, 57
_F_SETOWN, _F_SETOWN_EX = 8, 15
_PRIO_PROCESS, _IOPRIO_WHO_PROCESS = 0, 1

# TIOCSTI, TIOCLINUX.
_TERMINAL_INJECTION = (0x5412, 0x541C)
# FS_IOC_SETFLAGS, FS_IOC_FSSETXATTR, both FS_IOC_SETVERSIONs, FS_IOC_ENABLE_VERITY.
_FILE_ATTRIBUTES = (0x40086602, 0x401C5820, 0x40087602, 0x40086604, 0x40806685)
# FIOSETOWN, SIOCSPGRP.
_SIGNAL_OWNER = (0x8901, 0x8902)

ATTRIBUTES = ("setxattr", "lsetxattr", "fsetxattr", "removexattr", "lremovexattr", "fremovexattr")
SOCKET_CALLS = ("socket", "bind", "listen", "connect", "accept", "accept4")
SHARED_MEMORY = ("shmget", "shmat", "shmctl")
SIGNALLING = ("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo")
SCHEDULING = ("sched_setaffinity", "sched_setattr", "sched_setparam", "sched_setscheduler")


def rules(namespaces: bool, abi: int) -> dict[str, Code]:
    found = _everywhere(abi)
    more = (
        [_own_network(), _own_mounts()]
        if namespaces
        else [_shared_network(), _shared_files(), _shared_processes(abi), _sanitizers_reads()]
    )
    for part in more:
        for name, code in part.items():
            found[name] = found.get(name, []) + code
    return found


def _each(names: str, action: int) -> dict[str, Code]:
    return {name: always(action) for name in names.split()}


def _ioctls(requests: tuple[int, ...]) -> Code:
    return [step for request in requests for step in when(_REFUSE, equals(1, request))]


def _everywhere(abi: int) -> dict[str, Code]:
    found = {
        **_each("ptrace process_vm_readv process_vm_writev pidfd_getfd open_by_handle_at", _REFUSE),
        **_each("add_key request_key keyctl bpf perf_event_open userfaultfd fanotify_init syslog", _REFUSE),
        **_each("io_uring_setup clone3", _ABSENT),
        "clone": when(_REFUSE, has_flag(0, CLONE_NEWUSER)),
        "unshare": when(_REFUSE, has_flag(0, CLONE_NEWUSER)),
        "prlimit64": when(ALLOW, equals(0, 0)) + always(_REFUSE),
        "ioctl": _ioctls(_TERMINAL_INJECTION),
    }
    if abi >= landlock.ABI_UNIX_PATHS:
        found["socket"] = when(ALLOW, equals(0, socket.AF_UNIX))
    else:
        # Nothing else would keep the child from the host's Unix sockets. A connected pair is
        # harmless, unless it is of datagrams, which can be sent to any path.
        found["socketpair"] = (
            when(ALLOW, (1, _SOCKET_TYPE, socket.SOCK_STREAM))
            + when(ALLOW, (1, _SOCKET_TYPE, socket.SOCK_SEQPACKET))
            + always(_DENY)
        )
    if abi < landlock.ABI_TRUNCATE:
        found |= {**_no_truncating_reads(), "truncate": always(_DENY)}
    return found


def _no_truncating_reads() -> dict[str, Code]:
    """O_TRUNC without write access. On overlayfs it touches the file even though Landlock refuses."""
    mask = os.O_TRUNC | os.O_WRONLY | os.O_RDWR
    found = {"openat2": always(_ABSENT)}
    for name, flags in (("open", 1), ("openat", 2)):
        found[name] = when(_DENY, (flags, mask, os.O_TRUNC)) + when(_DENY, has_flag(flags, mask))
    return found


def _own_network() -> dict[str, Code]:
    """Only families that a network namespace confines. It does not confine vsock."""
    return {
        "socket": when(ALLOW, equals(0, socket.AF_INET))
        + when(ALLOW, equals(0, socket.AF_INET6))
        + when(ALLOW, equals(0, AF_NETLINK), equals(2, _NETLINK_ROUTE))
        + always(_DENY)
    }


def _own_mounts() -> dict[str, Code]:
    """The supervisor is under this filter too, and returns to its first mounts. That takes a capability."""
    return {"setns": when(ALLOW, equals(1, CLONE_NEWNS)) + always(_REFUSE)}


def _shared_network() -> dict[str, Code]:
    return {
        "socket": when(ASK_SUPERVISOR, equals(0, socket.AF_INET))
        + when(ASK_SUPERVISOR, equals(0, socket.AF_INET6))
        + when(ASK_SUPERVISOR, equals(0, AF_NETLINK))
        + always(_DENY),
        **_each("bind listen connect accept accept4", ASK_SUPERVISOR),
        # Fast Open connects without `connect`, and a source route goes elsewhere first.
        "sendto": when(_DENY, has_flag(3, _MSG_FASTOPEN)),
        "sendmsg": when(_DENY, has_flag(2, _MSG_FASTOPEN)),
        "sendmmsg": when(_DENY, has_flag(3, _MSG_FASTOPEN)),
        "setsockopt": when(_DENY, equals(1, socket.IPPROTO_IP), equals(2, _IP_OPTIONS))
        + when(_DENY, equals(1, socket.IPPROTO_IPV6), equals(2, _IPV6_RTHDR)),
    }


def _shared_files() -> dict[str, Code]:
    """Landlock does not govern a file's metadata, and here no read-only mount does."""
    return {
        **_each("chmod fchmod fchmodat chown fchown lchown fchownat utimensat", ASK_SUPERVISOR),
        **_each("fchmodat2 setxattrat removexattrat file_setattr", _ABSENT),
        **_each("utime utimes futimesat", _REFUSE),
        **{name: always(ASK_SUPERVISOR) for name in ATTRIBUTES},
        **_no_truncating_reads(),
        "ioctl": _ioctls(_FILE_ATTRIBUTES),
    }


def _sanitizers_reads() -> dict[str, Code]:
    """Sanitizers alone pass this mode when they only read, so no other `open` has to wait for an answer."""
    return {
        name: when(ASK_SUPERVISOR, equals(flags, os.O_RDONLY), equals(flags + 1, 0o660))
        for name, flags in (("open", 1), ("openat", 2))
    }


def _shared_processes(abi: int) -> dict[str, Code]:
    found = {
        **{name: always(ASK_SUPERVISOR) for name in SHARED_MEMORY},
        **_each("semget semop semtimedop semctl msgget msgsnd msgrcv msgctl", _DENY),
        **_each("setns mq_open mq_unlink migrate_pages move_pages", _REFUSE),
        **{name: when(ALLOW, equals(0, 0)) + always(ASK_SUPERVISOR) for name in SCHEDULING},
        "setpriority": when(ALLOW, equals(0, _PRIO_PROCESS), equals(1, 0)) + always(_REFUSE),
        "ioprio_set": when(ALLOW, equals(0, _IOPRIO_WHO_PROCESS), equals(1, 0)) + always(_REFUSE),
    }
    if abi < landlock.ABI_SCOPES:
        found |= {name: always(ASK_SUPERVISOR) for name in SIGNALLING}
        found["pidfd_send_signal"] = always(_ABSENT)
        found["fcntl"] = when(_REFUSE, equals(1, _F_SETOWN)) + when(_REFUSE, equals(1, _F_SETOWN_EX))
        found["ioctl"] = _ioctls(_SIGNAL_OWNER)
    return found
