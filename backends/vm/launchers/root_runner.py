"""What a process of root's does just before it becomes a VMM. Linux only."""

import os
import sys

from nyx_orch.backends.birdcage.kernel import libc

_MS_NOSUID, _MS_REMOUNT, _MS_BIND, _MS_REC, _MS_SLAVE = 0x2, 0x20, 0x1000, 0x4000, 0x80000


def run_without_capabilities(*argv: str) -> None:
    try:
        libc.drop_privileges()
        os.execv(argv[0], argv)
    except OSError as error:
        sys.exit(f"cannot run {argv[0]} without root's capabilities: {error.strerror}")


def run_with_devices_in(jail: str, *argv: str) -> None:
    """Mount the jail on itself without `nodev` and `noexec`, where only this process sees it.

    The jailer puts a /dev/kvm and a copy of Firecracker there, and systemd mounts /tmp `nodev`.
    """
    folder = os.fsencode(jail)
    try:
        libc.call("unshare", libc.CLONE_NEWNS)
        libc.call("mount", None, b"/", None, _MS_REC | _MS_SLAVE)
        libc.call("mount", folder, folder, None, _MS_BIND)
        libc.call("mount", None, folder, None, _MS_REMOUNT | _MS_BIND | _MS_NOSUID)
    except OSError as error:
        sys.exit(f"TMPDIR is mounted nodev or noexec, and the jail cannot be remounted ({error.strerror})")
    try:
        os.execv(argv[0], argv)
    except OSError as error:
        sys.exit(f"cannot run {argv[0]}: {error.strerror}")
