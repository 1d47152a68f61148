"""Leave root for real, in the landlock tier, which has no user namespace in which to seem to.

The group stays root's, so that the operator's temporary folder need not be opened to other users.
"""

import os
import socket
import struct

from nyx_orch.backends.birdcage.kernel import libc

USER = 65534
_PR_SET_KEEPCAPS = 8
_CHOWN, _DAC_OVERRIDE, _FOWNER, _KILL, _SETUID = 1 << 0, 1 << 1, 1 << 3, 1 << 5, 1 << 7

has_left_root = False


def is_possible() -> bool:
    """Root must be able to hand files over and take them back, and the user must exist here."""
    needed = _CHOWN | _DAC_OVERRIDE | _FOWNER | _KILL | _SETUID
    held = int(libc.read_small("/proc/self/status").partition(b"CapEff:")[2].split()[0], 16)
    ranges = (map(int, line.split()) for line in libc.read_small("/proc/self/uid_map").splitlines())
    return held & needed == needed and any(first <= USER < first + count for first, _, count in ranges)


def leave_root() -> None:
    """For good. Only `claim` has a use for the one capability that stays, and no child inherits it."""
    global has_left_root
    libc.call("prctl", libc.PR_SET_NO_NEW_PRIVS, 1)
    libc.call("prctl", _PR_SET_KEEPCAPS, 1)
    os.setresuid(USER, USER, USER)
    _set_effective(0)
    has_left_root = True


def claim(caller: socket.socket) -> None:
    """Make a child's socket root's before it connects, since the run's listeners let in no other user."""
    if has_left_root:
        _set_effective(_CHOWN)
        try:
            os.fchown(caller.fileno(), 0, -1)
        finally:
            _set_effective(0)


def _set_effective(capabilities: int) -> None:
    libc.call("capset", libc.OWN_CAPABILITIES, struct.pack("6I", capabilities, _CHOWN, 0, 0, 0, 0))
