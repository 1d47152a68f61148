"""Run a command as on a host with no sandbox: `python hobbled.py landlock,namespaces COMMAND...`."""

import errno
import os
import sys

from nyx_orch.backends.birdcage.kernel import bpf, libc, syscalls

_NO_NEW_USER = bpf.when(bpf.fail(errno.EPERM), bpf.has_flag(0, libc.CLONE_NEWUSER))
_RULES = {
    "landlock": {"landlock_create_ruleset": bpf.always(bpf.fail(errno.ENOSYS))},
    "namespaces": {"unshare": _NO_NEW_USER, "clone": _NO_NEW_USER},
}
_PR_SET_NO_NEW_PRIVS = 38


def without(features):
    """The words to put before a command."""
    return [sys.executable, "-I", __file__, features]


if __name__ == "__main__":
    rules = {name: code for feature in sys.argv[1].split(",") for name, code in _RULES[feature].items()}
    libc.call("prctl", _PR_SET_NO_NEW_PRIVS, 1)
    bpf.load(bpf.assemble(rules, syscalls.MACHINE), listen=False)
    os.execvp(sys.argv[2], sys.argv[2:])
