"""Landlock rulesets that deny all that the kernel's ABI can deny, but for what is granted."""

import os
import stat
import struct

from nyx_orch.backends.birdcage.kernel import libc

# The ABI from which Landlock governs each of these.
ABI_REFER = 2
ABI_TRUNCATE = 3
ABI_TCP = 4
ABI_DEVICE_IOCTL = 5
ABI_SCOPES = 6
ABI_UNIX_PATHS = 9

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1 << 0, 1 << 1, 1 << 2, 1 << 3
_MAKE_DEVICES = 1 << 6 | 1 << 11
_REFER, _TRUNCATE, _IOCTL_DEV, _RESOLVE_UNIX = 1 << 13, 1 << 14, 1 << 15, 1 << 16
_SINCE = {
    1: _REFER - 1,
    ABI_REFER: _REFER,
    ABI_TRUNCATE: _TRUNCATE,
    ABI_DEVICE_IOCTL: _IOCTL_DEV,
    ABI_UNIX_PATHS: _RESOLVE_UNIX,
}
_FOR_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEV | _RESOLVE_UNIX

LIST = _READ_DIR
READ = _EXECUTE | _READ_FILE | _READ_DIR
DEVICE = _READ_FILE | _WRITE_FILE | _TRUNCATE | _IOCTL_DEV
WRITE = sum(_SINCE.values()) & ~(_MAKE_DEVICES | _IOCTL_DEV)

_TCP_BIND_AND_CONNECT = 0b11
_SCOPE_SOCKETS_AND_SIGNALS = 0b11
_RULE_PATH_BENEATH = 1
_ASK_VERSION = 1


def abi() -> int:
    return libc.call("landlock_create_ruleset", None, 0, _ASK_VERSION)


class Ruleset:
    """A rule that is added after a fork counts for both processes."""

    def __init__(self, abi: int, deny_tcp: bool) -> None:
        self._handled = sum(rights for since, rights in _SINCE.items() if abi >= since)
        network = _TCP_BIND_AND_CONNECT if deny_tcp and abi >= ABI_TCP else 0
        scopes = _SCOPE_SOCKETS_AND_SIGNALS if abi >= ABI_SCOPES else 0
        attributes = struct.pack("QQQ", self._handled, network, scopes)
        self.descriptor = libc.call("landlock_create_ruleset", attributes, len(attributes), 0)

    def grant(self, path: str, rights: int) -> None:
        handle = os.open(path, os.O_PATH)
        try:
            self.grant_open(handle, fitting(handle, rights))
        finally:
            os.close(handle)

    def grant_open(self, handle: int, rights: int) -> None:
        rule = struct.pack("=Qi", rights & self._handled, handle)
        libc.call("landlock_add_rule", self.descriptor, _RULE_PATH_BENEATH, rule, 0)

    def enforce(self) -> None:
        libc.call("landlock_restrict_self", self.descriptor, 0)


def fitting(handle: int, rights: int) -> int:
    """The kernel refuses a folder's rights on a file."""
    return rights if stat.S_ISDIR(os.fstat(handle).st_mode) else rights & _FOR_FILES
