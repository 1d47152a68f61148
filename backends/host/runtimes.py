"""Find the program behind a name, and the folders that it must read to run."""

import functools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec import Struct

from nyx_orch.backends.host import own_environment, shims

SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin")

_PARTS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "share", "include")
# Not all of /usr: images keep their application in /usr/src, and settings in /usr/local/etc.
SYSTEM_FOLDERS = (
    *(Path(prefix, part) for prefix in ("/", "/usr", "/usr/local") for part in _PARTS),
    Path("/nix/store"),
    Path("/System/Library"),
    Path("/Library/Developer/CommandLineTools"),
)

_INTERPRETERS = ("python3", "node", "python", "sh", "bash")
# What shows that a folder holds one runtime and nothing else.
_INSTALLATION_MARKS = ("pyvenv.cfg", "conda-meta", "lib/p*y3*/os.py", "lib/python*/os.py", "include/node")
_SHARED_FOLDERS = ("/usr/local", "/opt/local", "/opt/homebrew", "/var/tmp", "/dev/shm", "/private/tmp")
# Where package managers keep an installation's own tokens.
_CREDENTIALS = """
    etc/npmrc .npmrc npmrc lib/node_modules/npm/npmrc etc/gemrc pip.conf
    .condarc condarc condarc.d conda-meta/state etc/conda pkgs/urls pkgs/urls.txt
"""
_MAX_LINKS = 40


class Installation(Struct, frozen=True):
    executable: Path
    # What it must read beyond the system folders, with links resolved. A lone program is its own root.
    roots: tuple[Path, ...]


def on_operator_path(name: str) -> Installation | None:
    """What this bare name runs for the operator, whichever folder they stand in."""
    return _find(name, operator_path())


def inspect(path: Path) -> Installation:
    """Reads files only. Whoever wrote them chose the roots, so check those before granting them."""
    path = path.absolute()
    executable = shims.read_target(path) or path
    roots = [*_roots(executable)]
    if interpreter := _interpreter(executable):
        roots += _roots(interpreter)
    return Installation(executable, _outermost(roots))


def is_operator_granted(path: Path) -> bool:
    """Whether it lies in the system folders, or in the roots of the operator's own interpreters."""
    real = Path(os.path.realpath(path))
    found = filter(None, map(on_operator_path, _INTERPRETERS))
    return _is_system(real) or any(real.is_relative_to(root) for one in found for root in one.roots)


def without_planted_roots(runtime: Installation, workspace: Path) -> Installation:
    """A project's `bin` may be on PATH. A `#!` line or link there came with the spec: it grants nothing."""
    if not (project := _project_around(runtime.executable.parent, workspace)):
        return runtime
    kept = (root for root in runtime.roots if root.is_relative_to(project) or is_operator_granted(root))
    return Installation(runtime.executable, tuple(root for root in kept if ".git" not in root.parts))


def is_planted(path: Path, workspace: Path) -> bool:
    """Whether it leads through a link in the project. CI jobs often keep their package caches there."""
    links = filter(os.path.islink, (path, *path.parents))
    return any(_project_around(link.parent, workspace) for link in links)


def _project_around(folder: Path, workspace: Path) -> Path | None:
    """The outermost folder around this one whose content may have come with the spec."""
    folder = Path(os.path.realpath(folder))
    for each in reversed((folder, *folder.parents)):
        is_checkout = workspace.is_relative_to(each) and (each / ".git").exists()
        if (is_checkout or each in (workspace, Path.cwd())) and not is_broad(each):
            return each
    return None


@functools.cache
def credentials_in(root: str) -> tuple[str, ...]:
    return tuple(path for name in _CREDENTIALS.split() if os.path.lexists(path := f"{root}/{name}"))


def standing_runtimes() -> list[Installation]:
    """Those that every child on the host may run."""
    return list(_standing(operator_path()))


def child_path() -> str:
    return _child_path(operator_path())


def operator_path() -> str:
    return own_environment.project_first(os.environ.get("PATH", os.defpath))


@functools.cache
def _standing(search_path: str) -> tuple[Installation, ...]:
    return tuple(runtime for name in ("python3", "node") if (runtime := _find(name, search_path)))


@functools.cache
def _child_path(search_path: str) -> str:
    own = [str(runtime.executable.parent) for runtime in _standing(search_path)]
    # A system folder goes last, or its python3 would shadow the one in a later folder.
    own.sort(key=lambda folder: folder in SYSTEM_PATH)
    return os.pathsep.join(dict.fromkeys([*own, *SYSTEM_PATH]))


@functools.cache
def _find(name: str, search_path: str) -> Installation | None:
    if not name or "/" in name:
        return None
    # A relative entry would let the current folder, which is often the workspace, choose the program.
    for folder in filter(os.path.isabs, search_path.split(os.pathsep)):
        candidate = Path(folder, name)
        if not (os.path.isfile(candidate) and os.access(candidate, os.X_OK)):
            continue
        # It would start the next of this name on the child's PATH, which is itself.
        if shims.is_compiler_cache(candidate):
            continue
        if not shims.is_shim(candidate):
            return inspect(candidate)
        if target := shims.target(candidate):
            return inspect(target)
    return None


def _roots(executable: Path) -> Iterator[Path]:
    for hop in _link_chain(executable):
        prefix = Path(os.path.realpath(hop.parent)).parent
        if hop.parent.name == "bin" and os.path.isfile(prefix / "pyvenv.cfg"):
            yield from _installation(prefix)
            if home := _venv_home(prefix):
                yield from _installation(home.parent)
    real = Path(os.path.realpath(executable))
    yield real
    if real.parent.name == "bin":
        yield from _installation(real.parent.parent)
    if "Cellar" in real.parts:
        # Homebrew's programs load libraries from one another's kegs.
        brew = Path(*real.parts[: real.parts.index("Cellar")])
        yield from (brew / part for part in ("Cellar", "opt", "lib") if not is_broad(brew / part))


def _installation(prefix: Path) -> Iterator[Path]:
    if _is_system(prefix / "bin") or not os.access(prefix, os.R_OK | os.X_OK):
        return
    if not is_installation(prefix):
        yield from prefix.glob("lib*/python[23]*")
        yield from prefix.glob("lib*/libpython*")
        yield from prefix.glob("pyvenv.cfg")
    elif any(any(prefix.glob(mark)) for mark in _INSTALLATION_MARKS):
        yield prefix
    else:
        yield from (prefix / part for part in ("lib", "lib64", "libexec"))


def is_installation(prefix: Path) -> bool:
    """Whether the folder above a `bin` may be taken for the program's own."""
    return not (is_broad(prefix) or os.path.lexists(prefix / ".git"))


def is_broad(folder: Path) -> bool:
    """Whether it may well hold more than a runtime."""
    home = Path(os.path.realpath(os.path.expanduser("~")))
    return (
        (len(folder.parts) <= 2 and not os.path.lexists(folder / "pyvenv.cfg"))
        or home.is_relative_to(folder)
        or folder.name in (".local", ".config", ".cache")
        or folder == home / ".local" / "share"
        or str(folder.parent) in ("/home", "/Users")
        or str(folder) in _SHARED_FOLDERS
    )


def _is_system(path: Path) -> bool:
    return any(path.is_relative_to(folder) for folder in SYSTEM_FOLDERS)


def _link_chain(path: Path) -> Iterator[Path]:
    for _ in range(_MAX_LINKS):
        yield path
        if not os.path.islink(path):
            return
        path = Path(os.path.realpath(path.parent), os.readlink(path))


def _venv_home(venv: Path) -> Path | None:
    found = re.search(r"^home\s*=\s*(/[^\0\n]*?)\s*$", shims.head(venv / "pyvenv.cfg"), re.MULTILINE)
    return Path(os.path.realpath(found[1])) if found else None


def _interpreter(script: Path) -> Path | None:
    found = re.match(r"#!\s*(/[^\s\0]+)", shims.head(script))
    return Path(found[1]) if found else None


def _outermost(paths: Iterable[Path]) -> tuple[Path, ...]:
    real = dict.fromkeys(Path(os.path.realpath(path)) for path in paths if os.path.exists(path))
    # A link may have led from a harmless name to a broad folder.
    kept = [path for path in real if not _is_system(path) and not (path.is_dir() and is_broad(path))]
    return tuple(path for path in kept if not any(other in path.parents for other in kept))
