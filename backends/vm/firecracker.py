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
    """The jailer beside the program, if this is root. The two must be of one release.

    Behind a link, the one beside the real file is the surest match, and the one beside the link the least.
    """
    if os.geteuid() != 0:
        return []
    names = [program]
    while names[-1].is_symlink():
        names.append(names[-1].parent / names[-1].readlink())
    for name in reversed(names):
        jailer = name.with_name(name.name.replace("firecracker", "jailer"))
        if jailer != name and shutil.which(jailer):
            return [jailer]
    return []
