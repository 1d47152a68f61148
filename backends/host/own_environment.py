"""Keep nyx-orch's own packages from standing in for the project's.

`uvx` and pre-commit put the environment that they made for nyx-orch first on PATH. A harness on its
Python would test our Jinja or PyYAML, and not the project's.
"""

import functools
import os
import re
import sys
from pathlib import Path

# What an installer may add to any environment.
_INSTALLER_PACKAGES = {"setuptools", "wheel"}


def project_first(search_path: str) -> str:
    """This PATH, without our own virtual environment unless that is the project's too."""
    is_conda_chosen = os.environ.get("CONDA_DEFAULT_ENV") != "base"
    activated = os.environ.get("VIRTUAL_ENV") or (is_conda_chosen and os.environ.get("CONDA_PREFIX")) or ""
    return _project_first(search_path, activated)


@functools.cache
def _project_first(search_path: str, activated: str) -> str:
    entries = search_path.split(os.pathsep)
    others = [entry for entry in entries if not is_own(Path(entry).parent) or Path(entry).name != "bin"]
    if others == entries or sys.prefix == sys.base_prefix or _is_the_projects(others, activated):
        return search_path
    # The Python that ours was made from serves where the operator has no other.
    return os.pathsep.join([*others, f"{sys.base_prefix}/bin"])


@functools.cache
def is_own(prefix: Path) -> bool:
    """Whether nyx-orch runs from this environment."""
    return prefix.is_absolute() and os.path.realpath(prefix) == os.path.realpath(sys.prefix)


def _is_the_projects(other_entries: list[str], activated: str) -> bool:
    if Path(sys.prefix).name.startswith("py_env-"):
        # pre-commit activates it for us, and adds a hook's `additional_dependencies` to it.
        return _holds_other_packages()
    if activated and is_own(Path(activated)):
        return True
    prefixes = [Path(entry).parent for entry in other_entries if os.path.isabs(entry)]
    if any(prefix == Path(activated) or _is_venv_here(prefix) for prefix in prefixes):
        return False
    return _is_venv_here(Path(sys.prefix)) or _holds_other_packages()


def _is_venv_here(prefix: Path) -> bool:
    return os.path.realpath(prefix.parent) == os.path.realpath(".") and os.path.isfile(prefix / "pyvenv.cfg")


def _holds_other_packages() -> bool:
    from importlib.metadata import distributions

    installed = {canonical(each.name or "") for each in distributions()}
    return bool(installed - own_packages() - _INSTALLER_PACKAGES)


@functools.cache
def own_packages() -> frozenset[str]:
    """The names of nyx-orch and of all that installing it may bring."""
    from importlib.metadata import PackageNotFoundError, requires

    found, pending = set(), ["nyx-orch"]
    while pending:
        if (name := canonical(pending.pop())) in found:
            continue
        found.add(name)
        try:
            lines = requires(name) or []
        except PackageNotFoundError:
            continue
        wanted = (line for line in lines if "extra" not in line.partition(";")[2] or '"cluster"' in line)
        pending += (re.split(r"[^\w.-]", line)[0] for line in wanted)
    return frozenset(found)


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
