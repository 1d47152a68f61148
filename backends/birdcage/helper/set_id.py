"""Keep a child that may write on the host from leaving a setuid or setgid file there.

Such a file would outlast the sandbox, and hand the operator's rights to whoever ran it.
"""

import errno
import stat

from nyx_orch.backends.birdcage.helper import bpf, syscalls

_REFUSE = bpf.fail(errno.EPERM)
# O_CREAT, and the bit of O_TMPFILE. Without one of them, the mode of an `open` may be any rubbish.
_CREATING = (0o100, 0o20000000)

# For each call, the index of its mode. `mkdir` drops these bits by itself.
_MODES = {"chmod": 1, "fchmod": 1, "fchmodat": 2, "fchmodat2": 2, "creat": 1, "mknod": 1, "mknodat": 2}
# For each, the index of its flags, which its mode follows.
_OPENS = {"open": 1, "openat": 2}


def forbid() -> None:
    """For this process and all that it starts."""
    if syscalls.MACHINE not in syscalls.ARCHITECTURES:
        raise OSError(f"`allow_write` cannot be confined on {syscalls.MACHINE}")
    bpf.load(bpf.assemble(rules(), syscalls.MACHINE), listen=False)


def rules() -> dict[str, bpf.Code]:
    # A filter cannot see the mode that these are given. Libraries fall back on the older calls.
    found = {name: bpf.always(bpf.fail(errno.ENOSYS)) for name in ("openat2", "io_uring_setup")}
    found |= {name: _refuse(mode) for name, mode in _MODES.items()}
    for name, flags in _OPENS.items():
        found[name] = [step for flag in _CREATING for step in _refuse(flags + 1, bpf.has_flag(flags, flag))]
    return found


def _refuse(mode: int, *only_if: bpf.Test) -> bpf.Code:
    bits = (stat.S_ISUID, stat.S_ISGID)
    return [step for bit in bits for step in bpf.when(_REFUSE, *only_if, bpf.has_flag(mode, bit))]
