"""Notice when a harness imported nyx-orch's version of a package, and the project pins another.

That happens where the two share an environment: installing nyx-orch upgrades an old Jinja, bug and all.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from nyx_orch.backends.host.own_environment import canonical, is_own, own_packages
from nyx_orch.backends.values import lazy_pattern

_LOCK_FILES = ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml")
_PIN = lazy_pattern(r"^\s*([\w.-]+)\s*(?:\[[^\]]*\])?\s*==\s*(\d[\w.!+]*)(?![\w.*])", re.MULTILINE)


def wrong_version(versions: Mapping[str, str], workspace: Path) -> str:
    """Says which package it is, or nothing. `versions` is what the Python driver noted."""
    if not is_own(Path(versions.get("python interpreter", "")).parent.parent):
        return ""
    for name, version in versions.items():
        pinned = _pins(workspace).get(canonical(name))
        if pinned and _short(version) not in map(_short, pinned) and canonical(name) in own_packages():
            return (
                f"the harness imported {name} {version}, which nyx-orch itself uses, "
                f"but the project pins {name}=={min(pinned)}\n"
                "Install nyx-orch on its own, with pipx or uvx, or list the pin in `requirements`."
            )
    return ""


def _short(version: str) -> str:
    return re.sub(r"(\.0)+$", "", version)


@functools.cache
def _pins(workspace: Path) -> dict[str, set[str]]:
    pins = defaultdict(set)
    for pattern in ("requirements*.txt", "requirements/*.txt", "pyproject.toml", *_LOCK_FILES):
        for file in workspace.glob(pattern):
            # A link could lead to a file that the spec may not read.
            with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
                if file.is_file() and file.resolve().is_relative_to(workspace):
                    for name, version in _pins_in(file):
                        pins[canonical(name)].add(version)
    return pins


def _pins_in(file: Path) -> Iterator[tuple[str, str]]:
    import tomllib

    text = file.read_text(encoding="utf-8-sig")
    if file.suffix == ".txt":
        yield from _PIN.findall(text)
        return
    table: Any = tomllib.loads(text)
    yield from _PIN.findall("\n".join(table.get("project", {}).get("dependencies", ())))
    for package in table.get("package") or table.get("packages") or ():
        if "version" in package:
            yield package["name"], str(package["version"])
