"""Which backend runs a lane: the ladders, the probes, and the reason for the choice."""

import importlib
import sys
import threading
from dataclasses import dataclass, replace
from typing import Self

from nyx_orch.backends.contract import Backend, Lane, Needs, Strength
from nyx_orch.backends.errors import BackendUnavailable, ConfigError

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
    "linux": {
        Lane.FAST: ("birdcage", "process"),
        Lane.CHAIN: ("firecracker", "libkrun", "docker", "birdcage", "process"),
    },
    "darwin": {
        Lane.FAST: ("birdcage", "process"),
        Lane.CHAIN: ("libkrun", "docker", "birdcage", "process"),
    },
}
_LADDER_ELSEWHERE = {Lane.FAST: ("process",), Lane.CHAIN: ("docker", "process")}


def ladder(lane: Lane, platform: str = sys.platform) -> tuple[str, ...]:
    return _LADDERS.get(platform, _LADDER_ELSEWHERE)[lane]


@dataclass(frozen=True)
class Choice:
    backend: Backend
    reason: str


class Selector:
    """Probes each backend once, keeps those that work, and closes them at the end."""

    def __init__(self, needs: Needs, minimum: Strength = Strength.NONE) -> None:
        self._needs = needs
        self._minimum = minimum
        self._probed: dict[tuple[str, Needs], Backend | BackendUnavailable] = {}
        self._lock = threading.Lock()

    def probe(self, name: str, image: str | None = None) -> Backend | BackendUnavailable:
        # Only docker runs an image; the others are shared by all specs, whatever image they name.
        needs = replace(self._needs, image=(self._needs.image or image) if name == "docker" else None)
        with self._lock:
            if (name, needs) not in self._probed:
                self._probed[name, needs] = _open(name, needs)
            return self._probed[name, needs]

    def choose(self, lane: Lane, pinned: str | None = None, image: str | None = None) -> Choice:
        """The pinned backend if it can run, else the first on the lane's ladder that can."""
        passed_over: dict[str, str] = {}
        for name in (*([pinned] if pinned else []), *ladder(lane)):
            found = self.probe(name, image)
            if isinstance(found, BackendUnavailable):
                passed_over[name] = found.reason
            else:
                return self._strong_enough(Choice(found, _reason(name, lane, pinned, passed_over)))
        raise BackendUnavailable(f"no backend can run the {lane} lane: {_listed(passed_over)}")

    def close(self) -> None:
        for found in list(self._probed.values()):
            if not isinstance(found, BackendUnavailable):
                found.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _strong_enough(self, choice: Choice) -> Choice:
        if choice.backend.strength < self._minimum:
            raise ConfigError(
                f"--min-isolation {self._minimum.name.lower()} rules out {choice.backend.name} "
                f"({choice.reason}). `nyx-orch doctor` says how to get a stronger backend"
            )
        return choice


def _open(name: str, needs: Needs) -> Backend | BackendUnavailable:
    try:
        backend: Backend = importlib.import_module(BACKENDS[name]).open_backend(needs)
    except BackendUnavailable as unavailable:
        return unavailable
    return backend


def _reason(name: str, lane: Lane, pinned: str | None, passed_over: dict[str, str]) -> str:
    if name == pinned:
        return "pinned"
    if pinned:
        return f"{pinned} is unavailable ({passed_over[pinned]}), so it fell back to {name}"
    first = f"the first that works on the {lane} lane"
    return f"{first}; unavailable: {_listed(passed_over)}" if passed_over else first


def _listed(passed_over: dict[str, str]) -> str:
    return ", ".join(f"{name} ({why})" for name, why in passed_over.items())
