"""The firecracker backend. Every chain tries it, so the rest is imported only once the program is found."""

import os
import shutil
import sys
from pathlib import Path

from nyx_orch.backends.contract import Backend, Needs
from nyx_orch.backends.errors import BackendUnavailable
from nyx_orch.backends.vm.requirements import named_program, require_kvm


def open_backend(needs: Needs) -> Backend:
    program = named_program("NYX_FC_RUNNER") or _installed()

    from nyx_orch.backends.vm.guest import find_guest

    guest = find_guest()
    guest.require_kernel()

    from nyx_orch.backends.vm.launchers.firecracker import Firecracker
    from nyx_orch.backends.vm.probe import first_that_boots

    launchers = [Firecracker(program, jailer) for jailer in (*_usable_jailer(program), None)]
    return first_that_boots("firecracker", launchers, guest)


def _installed() -> Path:
    if sys.platform != "linux":
        raise BackendUnavailable("Firecracker runs only on Linux")
    found = shutil.which("firecracker")
    if found is None:
        raise BackendUnavailable(
            "firecracker is not installed",
            "put a release of Firecracker on PATH, and run `nyx-orch vm build`",
        )
    require_kvm()
    return Path(found).absolute()


def _usable_jailer(program: Path) -> list[Path]:
    """It needs root, and must be of the same release as the program, so it is looked for beside it."""
    jailer = program.with_name(program.name.replace("firecracker", "jailer"))
    return [jailer] if os.geteuid() == 0 and jailer != program and os.access(jailer, os.X_OK) else []
