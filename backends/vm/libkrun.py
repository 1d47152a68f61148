"""The libkrun backend. Every chain tries it, so the rest is imported only once the library is found."""

import os
import sys
from pathlib import Path

from nyx_orch.backends.contract import Backend, Needs
from nyx_orch.backends.errors import BackendUnavailable
from nyx_orch.backends.vm.requirements import named_program, require_kvm

_INSTALL = "install libkrun 1.19 or a later 1.x, with libkrunfw, and run `nyx-orch vm build`"


def open_backend(needs: Needs) -> Backend:
    runner = named_program("NYX_LIBKRUN_RUNNER")
    library = _library(1)
    if runner is None:
        if library is None:
            why = (
                "libkrun 2 is installed, whose API is not supported"
                if _library(2)
                else "libkrun is not installed"
            )
            raise BackendUnavailable(why, _INSTALL)
        if sys.platform == "linux":
            require_kvm()

    from nyx_orch.backends.vm.guest import find_guest

    guest = find_guest()

    from nyx_orch.backends.vm.launchers.libkrun import Libkrun
    from nyx_orch.backends.vm.probe import first_that_boots

    return first_that_boots("libkrun", [Libkrun(library, runner)], guest)


def _library(major: int) -> Path | None:
    """Looked for by hand: `ctypes.util.find_library` starts programs, and would slow every chain."""
    if sys.platform == "darwin":
        name, usual = f"libkrun.{major}.dylib", ["/opt/homebrew/lib", "/usr/local/lib"]
    else:
        name = f"libkrun.so.{major}"
        endings = ("lib64", "lib", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu")
        usual = [f"{prefix}/{ending}" for prefix in ("/usr/local", "/usr") for ending in endings]
    for folder in (*os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep), *usual):
        if os.path.isabs(folder) and os.path.isfile(f"{folder}/{name}"):
            return Path(folder, name)
    return None
