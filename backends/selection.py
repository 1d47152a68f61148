"""Which backend runs a lane: the fallback orders, the probes, and the reason for the choice."""

import importlib
import sys
import threading
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Self

from msgspec import Struct

from nyx_orch.backends.contract import Backend, Feature, Lane, Needs, Strength
from nyx_orch.backends.errors import BackendUnavailable, ConfigError, MissingGrant, raise_if_shortage
from nyx_orch.backends.log import log
from nyx_orch.backends.values import replace

if TYPE_CHECKING:
    from nyx_orch.backends.view.setuid import SetuidSweeper

# Each module offers `open_backend`, and is imported only when it is tried.
BACKENDS = {
    "firecracker": "nyx_orch.backends.vm.firecracker",
    "libkrun": "nyx_orch.backends.vm.libkrun",
    "qemu": "nyx_orch.backends.vm.qemu",
    "docker": "nyx_orch.backends.docker.backend",
    "birdcage": "nyx_orch.backends.birdcage.backend",
    "process": "nyx_orch.backends.process",
}

LANE_CAPS = {Lane.FAST: 8, Lane.CHAIN: 2}

_LADDERS = {
    "linux": {Lane.FAST: ("birdcage",), Lane.CHAIN: ("firecracker", "libkrun", "docker", "birdcage")},
    "darwin": {Lane.FAST: ("birdcage",), Lane.CHAIN: ("libkrun", "docker", "birdcage")},
}
_LADDER_ELSEWHERE = {Lane.FAST: (), Lane.CHAIN: ("docker",)}


def fallback_order(lane: Lane, platform: str = sys.platform) -> tuple[str, ...]:
    return _LADDERS.get(platform, _LADDER_ELSEWHERE)[lane]


class Choice(Struct, frozen=True):
    backend: Backend
    reason: str


class Selector:
    """Probes each backend once, keeps those that work, and closes them at the end."""

    def __init__(self, needs: Needs, minimum: Strength = Strength.OS) -> None:
        self._needs = needs
        self._minimum = minimum
        self._probed: dict[tuple[str, Needs], Backend | BackendUnavailable] = {}
        self._sweeper: SetuidSweeper | None = None
        self._lock = threading.Lock()

    def probe(self, name: str, image: str | None = None) -> Backend | BackendUnavailable:
        """Raises `Shortage`, which is not remembered."""
        # Only docker runs an image; the others are shared by all specs, whatever image they name.
        needs = replace(self._needs, image=(self._needs.image or image) if name == "docker" else None)
        with self._lock:
            if (name, needs) not in self._probed:
                self._probed[name, needs] = _open(name, needs)
            return self._probed[name, needs]

    def choose(
        self,
        lane: Lane,
        pinned: str | None = None,
        image: str | None = None,
        features: Collection[Feature] = (),
    ) -> Choice:
        """The pinned backend, else docker for an image, else the first that works and has the features."""
        if pinned:
            choice = Choice(self.require(pinned, image), "pinned")
        elif named := self._needs.image or image:
            choice = Choice(self.require("docker", image), f"it runs the image {named}")
        else:
            choice = self._first_that_works(lane, features)
        if choice.backend.strength < self._minimum:
            raise ConfigError(
                f"--min-isolation {self._minimum.name.lower()} rules out {choice.backend.name} "
                f"({choice.reason}). `nyx-orch doctor` says how to get a stronger backend"
            )
        return choice

    def require(self, name: str, image: str | None = None) -> Backend:
        found = self.probe(name, image)
        if isinstance(found, BackendUnavailable):
            hint = f". To get it, {found.hint}" if found.hint else ""
            raise BackendUnavailable(f"{name} cannot run here: {found.reason}{hint}")
        return found

    def expect_writes(self, paths: tuple[Path, ...]) -> None:
        """Children will write to these host paths. `close` clears the setuid bits that they leave."""
        if paths:
            from nyx_orch.backends.view.setuid import SetuidSweeper

            with self._lock:
                self._sweeper = self._sweeper or SetuidSweeper()
            self._sweeper.watch(paths)

    def close(self) -> None:
        for found in list(self._probed.values()):
            if not isinstance(found, BackendUnavailable):
                found.close()
        if self._sweeper:
            self._sweeper.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _first_that_works(self, lane: Lane, features: Collection[Feature]) -> Choice:
        skipped: list[str] = []
        unfit = None
        for name in fallback_order(lane):
            found = self.probe(name)
            if isinstance(found, BackendUnavailable):
                skipped.append(f"{name} ({found.reason})")
            elif lacking := [each for each in features if each not in found.features]:
                skipped.append(f"{name} (it cannot {lacking[0]})")
                unfit = found
            else:
                first = f"the first that works on the {lane} lane"
                return Choice(found, f"{first}; unavailable: {', '.join(skipped)}" if skipped else first)
        if unfit:
            # The caller can say better what asks for the feature.
            return Choice(unfit, "the last that works")
        reason = f"no sandbox works on the {lane} lane: {', '.join(skipped) or 'this system has none'}"
        if self._minimum is Strength.NONE:
            return Choice(self.require("process"), reason)
        raise BackendUnavailable(
            f"{reason}. `nyx-orch doctor` says how to get one. "
            "To run specs that you trust with no sandbox, pass --min-isolation none",
            grant=MissingGrant("--min-isolation", "none"),
        )


def _open(name: str, needs: Needs) -> Backend | BackendUnavailable:
    try:
        backend: Backend = importlib.import_module(BACKENDS[name]).open_backend(needs)
    except BackendUnavailable as unavailable:
        log.debug("the backend %s cannot run here: %s", name, unavailable.reason)
        raise_if_shortage(unavailable.reason)
        return unavailable
    log.debug("the backend %s works: %s", name, backend.isolation)
    return backend
