"""The qemu backend: KVM or HVF where a guest boots under it, and else emulation."""

import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from nyx_orch.backends.contract import Backend, Needs
from nyx_orch.backends.errors import BackendUnavailable, ConfigError
from nyx_orch.backends.vm.guest import architecture, find_guest
from nyx_orch.backends.vm.launchers.qemu import Qemu
from nyx_orch.backends.vm.probe import first_that_boots
from nyx_orch.backends.vm.requirements import require_kvm

_PACKAGES = {"x86_64": "qemu-system-x86", "aarch64": "qemu-system-arm"}


def open_backend(needs: Needs) -> Backend:
    program = find_qemu()
    guest = find_guest()
    guest.require_kernel()
    return first_that_boots("qemu", [Qemu(program, name) for name in _accelerators()], guest)


def find_qemu() -> Path:
    if architecture() not in _PACKAGES:
        raise BackendUnavailable(f"there is no guest for {architecture()}")
    name = f"qemu-system-{architecture()}"
    found = shutil.which(name)
    if found is None:
        package = _PACKAGES[architecture()] if sys.platform == "linux" else "qemu"
        raise BackendUnavailable(f"{name} is not installed", f"install the package {package}")
    return Path(found).absolute()


def _accelerators() -> list[str]:
    hardware = "hvf" if sys.platform == "darwin" else "kvm"
    if chosen := os.environ.get("NYX_ORCH_QEMU_ACCEL"):
        if chosen not in (hardware, "tcg"):
            raise ConfigError(f"NYX_ORCH_QEMU_ACCEL is {chosen!r}: use {hardware} or tcg")
        return [chosen]
    with suppress(BackendUnavailable):
        if hardware == "kvm":
            require_kvm()
        return [hardware, "tcg"]
    return ["tcg"]
