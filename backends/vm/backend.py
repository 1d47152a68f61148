"""The backend that every launcher shares: a fresh VM for each child."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress

from nyx_orch.backends.agent.child import Children
from nyx_orch.backends.contract import Child, Feature, Layout, RunOptions, Strength
from nyx_orch.backends.errors import ConfigError
from nyx_orch.backends.host.peers import open_to_strangers
from nyx_orch.backends.vm.child import VmChild
from nyx_orch.backends.vm.guest import Guest
from nyx_orch.backends.vm.job import LAYOUT
from nyx_orch.backends.vm.machine import Launcher


class VmBackend:
    strength = Strength.VM
    features = frozenset({Feature.STDIN, Feature.NOT_ROOT})
    private_network = True

    def __init__(
        self, name: str, launcher: Launcher, guest: Guest, boot_timeout: float, failures: Sequence[str] = ()
    ) -> None:
        """`failures` say why better launchers than this one are not used."""
        self.name = name
        self.isolation = "; ".join([launcher.isolation, *open_to_strangers(), *failures])
        self.emulated = launcher.emulated
        self._launcher = launcher
        self._guest = guest
        self._boot_timeout = _operators_boot_timeout() or boot_timeout
        self._children = Children[VmChild]()

    def new_layout(self) -> Layout:
        return LAYOUT

    def start(self, options: RunOptions, layout: Layout) -> Child:
        child = self._children.add(lambda: VmChild(self.name, self._guest, options))
        child.boot(self._launcher, self._boot_timeout)
        return child

    def close(self) -> None:
        for child in self._children.close():
            child.discard()


def _operators_boot_timeout() -> float | None:
    text = os.environ.get("NYX_ORCH_BOOT_TIMEOUT")
    if not text:
        return None
    with suppress(ValueError):
        if 0 < (seconds := float(text)) < math.inf:
            return seconds
    raise ConfigError(f"NYX_ORCH_BOOT_TIMEOUT is {text!r}: give a number of seconds, such as 60")
