"""Whose is it? Labels on all that a run creates, so that what a dead run left can be told apart.

Put `labels()` on every container, network, volume and per-run image. An owner is a folder that
`folders.owner_is_alive` can judge: this process's `temporary_folder()` unless another is given. For
something that must outlive its process, give a folder with no lock in it: it lives until that goes.
"""

import hashlib
import json
import os
import socket
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from nyx_orch.backends.docker.engine import Engine, EngineCancelled, EngineError, EngineTimeout
from nyx_orch.backends.host.folders import owner_is_alive, temporary_folder

HOST = "nyx-orch.host"
USER = "nyx-orch.user"
OWNER = "nyx-orch.owner"

_ATTEMPTS = 5

# With the flags that remove each, and in the order in which they can go.
_KINDS = {"container": ["--force", "--volumes"], "network": [], "volume": [], "image": ["--force"]}


def labels(owner: Path | None = None) -> dict[str, str]:
    return _this_user() | {OWNER: str(owner or temporary_folder())}


def label_flags(chosen: Mapping[str, str]) -> list[str]:
    return [f"--label={name}={value}" for name, value in chosen.items()]


def sweep_dead(engine: Engine) -> list[str]:
    """Remove what this user's dead runs on this host left, and name it: "network shop-default"."""
    return _remove(engine, _this_user(), lambda owner: owner.is_absolute() and not owner_is_alive(owner))


def remove_labelled(engine: Engine, chosen: Mapping[str, str]) -> list[str]:
    """Remove all of this user's that carries each of these labels, running or not, and name it."""
    return _remove(engine, {**chosen, **_this_user()}, lambda _: True)


def _this_user() -> dict[str, str]:
    return {HOST: _host(), USER: str(os.getuid())}


def _host() -> str:
    """The same only for processes that see the same folders, since a missing folder means a dead owner.

    CI jobs in containers may share one engine, host name and machine id, but not a /tmp.
    """
    marks = [socket.gethostname()]
    with suppress(OSError):
        marks.append(Path("/etc/machine-id").read_text())
    with suppress(OSError):
        shared = os.stat("/tmp")
        marks.append(f"{shared.st_dev}:{shared.st_ino}")
    return hashlib.sha256(json.dumps(marks).encode()).hexdigest()[:16]


def _remove(engine: Engine, chosen: Mapping[str, str], doomed: Callable[[Path], bool]) -> list[str]:
    removed: list[str] = []
    failures = []
    for kind in _KINDS:
        try:
            removed += _remove_kind(engine, kind, chosen, doomed)
        except (EngineCancelled, EngineTimeout):
            raise
        except EngineError as error:
            failures.append(error)
    if failures:
        raise failures[0]
    return removed


def _remove_kind(
    engine: Engine, kind: str, chosen: Mapping[str, str], doomed: Callable[[Path], bool]
) -> list[str]:
    """The engine may be half way through making or removing the same thing, so look again and retry."""
    removed: dict[str, str] = {}
    for attempt in range(1, _ATTEMPTS + 1):
        try:
            found = _find(engine, kind, chosen, doomed)
            removed |= found
            if found:
                engine.run(f"removing {kind}s", [kind, "rm", *_KINDS[kind], "--", *found])
            break
        except EngineError as error:
            if attempt == _ATTEMPTS or isinstance(error, EngineCancelled | EngineTimeout):
                raise
            time.sleep(0.1 * attempt**2)
    return [f"{kind} {name}" for name in removed.values()]


def _find(
    engine: Engine, kind: str, chosen: Mapping[str, str], doomed: Callable[[Path], bool]
) -> dict[str, str]:
    """Names for people, by the ids that the engine takes."""
    doing = f"listing {kind}s"
    filters = [f"--filter=label={name}={value}" for name, value in chosen.items()]
    if not (listed := engine.ask(doing, kind, "ls", "--quiet", *["--all"] * (kind == "container"), *filters)):
        return {}
    found = {}
    for thing in json.loads(engine.ask(doing, kind, "inspect", "--", *dict.fromkeys(listed.split()))):
        its_labels = thing.get("Labels") or (thing.get("Config") or {}).get("Labels") or {}
        if OWNER in its_labels and doomed(Path(its_labels[OWNER])):
            key = thing.get("Id") or thing["Name"]
            found[key] = thing.get("Name", "").lstrip("/") or next(iter(thing.get("RepoTags") or ()), key)
    return found
