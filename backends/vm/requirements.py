"""What the launchers need of the host. Every chain asks, so this imports nothing of weight."""

import os
import shutil
from pathlib import Path

from nyx_orch.backends.errors import BackendUnavailable

_KVM = "/dev/kvm"


def named_program(variable: str) -> Path | None:
    """The program that the operator chose, if any. There is no falling back to the usual one."""
    name = os.environ.get(variable)
    if not name:
        return None
    found = shutil.which(name)
    if found is None:
        raise BackendUnavailable(
            f"{variable} names {name}, which is not a program", f"correct or unset {variable}"
        )
    return Path(found).absolute()


def require_kvm() -> None:
    if not os.path.exists(_KVM):
        raise BackendUnavailable(f"there is no {_KVM}", "turn on virtualisation, nested if this is a VM")
    if not os.access(_KVM, os.R_OK | os.W_OK):
        raise BackendUnavailable(f"this user may not open {_KVM}", "join the group kvm, and log in again")
