"""Find the compose files of a repo."""

import os
from pathlib import Path

# Both in Compose's own order of preference.
NAMES = ("compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml")
OVERRIDES = (
    "compose.override.yml",
    "compose.override.yaml",
    "docker-compose.override.yml",
    "docker-compose.override.yaml",
)
MAX_DEPTH = 3

_VENDORED_OR_BUILT = frozenset(
    {
        "__pycache__",
        "bower_components",
        "build",
        "dist",
        "node_modules",
        "out",
        "site-packages",
        "target",
        "third_party",
        "vendor",
        "venv",
    }
)


def candidates(root: Path) -> list[Path]:
    """The compose file of each folder on the shallowest level that has any, in name order."""
    level = [root]
    for _ in range(MAX_DEPTH + 1):
        if found := [file for folder in level if (file := _first_in(folder, NAMES))]:
            return found
        level = [subfolder for folder in level for subfolder in _subfolders(folder)]
    return []


def variants(root: Path) -> list[Path]:
    """Files such as `docker-compose.dev.yml`, which Compose reads only when they are named."""
    found, level = [], [root]
    for _ in range(MAX_DEPTH + 1):
        found += [file for folder in level for file in sorted(folder.glob("*compose*.y*ml"))]
        level = [subfolder for folder in level for subfolder in _subfolders(folder)]
    return found


def with_override(file: Path) -> list[Path]:
    """Compose adds the override file only when it finds the main one by itself."""
    override = _first_in(file.parent, OVERRIDES)
    return [file, override] if override else [file]


def _first_in(folder: Path, names: tuple[str, ...]) -> Path | None:
    return next((folder / name for name in names if os.path.isfile(folder / name)), None)


def _subfolders(folder: Path) -> list[Path]:
    try:
        with os.scandir(folder) as entries:
            names = [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
    except OSError:
        return []
    return [folder / name for name in sorted(names) if name[0] != "." and name not in _VENDORED_OR_BUILT]
