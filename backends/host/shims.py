"""See through the shims of version managers, by the operator's global choice alone.

A project's `.python-version` or `.tool-versions` is never read: it may have come with the spec.
"""

import os
import re
from pathlib import Path

_ROOT_LINE = re.compile(r'^export (PY|NOD|RB|GO)ENV_ROOT="(/[^"\0\n]*)"$', re.MULTILINE)
_OTHER_MANAGERS = ("asdf", "mise", "volta")


def is_shim(program: Path) -> bool:
    return program.parent.name == "shims" or os.path.realpath(program).endswith("/volta-shim")


def is_compiler_cache(program: Path) -> bool:
    """Whether it is ccache or one of its kin, under a compiler's name."""
    return os.path.basename(os.path.realpath(program)) in {"ccache", "sccache", "distcc"} - {program.name}


def read_target(shim: Path) -> Path | None:
    """Where a shim of pyenv or one of its kin leads, from files alone."""
    if not is_shim(shim) or not (manager := _env_manager(shim)):
        return None
    name, root = manager
    for version in _chosen_versions(name, root):
        if version == "system":
            return None
        program = _installed(root / "versions", version) / "bin" / shim.name
        if os.access(program, os.X_OK):
            return program
    return None


def target(shim: Path) -> Path | None:
    """As `read_target`, but may ask the manager. None means that the next on PATH is meant."""
    if _env_manager(shim):
        return read_target(shim)
    clues = os.path.realpath(shim) + head(shim)
    manager = next((name for name in _OTHER_MANAGERS if name in clues), None)
    return _ask(manager, shim.name) if manager else shim


def head(path: Path) -> str:
    """The start of a regular file, or nothing."""
    try:
        if not path.is_file():
            return ""
        with path.open("rb") as file:
            return os.fsdecode(file.read(4096))
    except OSError:
        return ""


def _env_manager(shim: Path) -> tuple[str, Path] | None:
    found = _ROOT_LINE.search(head(shim))
    return (f"{found[1]}ENV", Path(found[2])) if found else None


def _chosen_versions(manager: str, root: Path) -> list[str]:
    if chosen := os.environ.get(f"{manager}_VERSION"):
        return chosen.split(":")
    lines = (line.partition("#")[0] for line in head(root / "version").splitlines())
    return [word for line in lines for word in line.split()]


def _installed(versions: Path, version: str) -> Path:
    """`3.12` stands for the latest 3.12 that is installed."""
    if os.path.isdir(versions / version) or not os.access(versions, os.R_OK):
        return versions / version
    names = [name for name in os.listdir(versions) if re.fullmatch(rf"{re.escape(version)}(\.\d+)+", name)]
    return versions / max(names, key=lambda name: [*map(int, re.findall(r"\d+", name))], default=version)


def _ask(manager: str, name: str) -> Path | None:
    import shutil
    import subprocess

    folders = filter(os.path.isabs, os.environ.get("PATH", "").split(os.pathsep))
    if not (program := shutil.which(manager, path=os.pathsep.join(folders))):
        return None
    try:
        answer = subprocess.run(
            [program, "which", name],
            cwd="/",
            env=os.environ | {"PWD": "/"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=10,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return None
    found = Path(os.fsdecode(answer.stdout.strip()))
    return found if found.is_absolute() and found.is_file() else None
