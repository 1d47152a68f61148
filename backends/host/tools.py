"""What a named program gets on the host: its installation, its settings and its package cache.

Only what a row of `toolchains.py` lists is granted. A spec chooses the name and nothing else.
"""

import functools
import os
import re
import shlex
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from nyx_orch.backends.errors import SpawnError
from nyx_orch.backends.host import runtimes, shims
from nyx_orch.backends.host.folders import temporary_folder
from nyx_orch.backends.host.toolchains import TOOLCHAINS, Toolchain, matching

_COMMENT = re.compile(r"<!--.*?-->|^\s*[#;].*?$", re.DOTALL | re.MULTILINE)
_SECRET = re.compile(
    r"(?:pass(?:word|wd|phrase)?|_pw|secret|token|(?<![a-z])auth|authorization|licen[cs]e|(?:api|private|access)[-_]?key)"
    r"[\"']?[ \t]*(?:[=:][ \t]*[\"']?[^\s\"']|>\s*[^\s<])|://[^/\s]+@|<httpHeaders>|PRIVATE KEY",
    re.IGNORECASE,
)


class Tools(NamedTuple):
    readable: tuple[Path, ...]
    # Files of settings that seem to hold a credential, and so stay closed.
    closed: tuple[Path, ...]
    # Paths beneath `readable` that stay closed.
    withheld: tuple[Path, ...]
    # `{scratch}` stands for the child's scratch folder.
    env: dict[str, str]
    # By name: what to start in place of a program that cannot run as it is.
    launchers: dict[str, str]


def how_to_get(name: str) -> str:
    package = _toolchain(name).packages.get(name)
    return f"install it (on Debian or Ubuntu: `apt install {package}`)" if package else "install it"


def grant(names: tuple[str, ...], workspace: Path) -> Tools:
    """Raises `SpawnError` for one that the operator lacks."""
    return _grant(names, workspace, runtimes.operator_path())


@functools.lru_cache(64)
def _grant(names: tuple[str, ...], workspace: Path, _search_path: str) -> Tools:
    def trusted(paths: Iterable[Path]) -> list[Path]:
        found = (path.resolve() for path in paths if not runtimes.is_planted(path, workspace))
        return [path for path in found if not (path.is_dir() and runtimes.is_broad(path))]

    programs = _with_companions(names)
    own = Path(tempfile.mkdtemp(prefix="tools-", dir=temporary_folder()))
    (own / "bin").mkdir()
    readable, settings, withheld = [own], list[Path](), list[Path]()
    env, siblings = dict[str, str](), list[str]()
    for name, found in programs.items():
        chain, real = _toolchain(name), Path(os.path.realpath(found.executable))
        prefix = real.parent.parent
        # Above a wrapper in `~/bin` or `~/go/bin`, `conf` and `src` are the operator's own.
        is_its_own = runtimes.is_installation(prefix) and bool(matching(prefix, chain.marks))
        parts = trusted(matching(prefix, chain.parts)) if is_its_own else []
        found = runtimes.Installation(found.executable, (*found.roots, *parts, *_node_package(real)))
        found = runtimes.without_planted_roots(found, workspace)
        readable += found.roots
        settings += trusted(matching(Path("/"), chain.settings))
        if any(map(real.is_relative_to, (*(found.roots if is_its_own else ()), *runtimes.SYSTEM_FOLDERS))):
            settings += trusted(matching(prefix, chain.own_settings))
        if any(map(real.parent.is_relative_to, (*found.roots, *runtimes.SYSTEM_FOLDERS))):
            siblings.append(str(real.parent))
        if name == chain.programs[0]:
            cache = chain.cache(real, own)
            readable += trusted(cache.readable)
            withheld += map(Path.resolve, cache.withheld)
            env |= cache.env
    files = dict.fromkeys(file for each in settings for file in _files(each))
    closed = [file for file in files if file.is_file() and _holds_secret(file)]
    launchers = {}
    for name, found in programs.items():
        if argv := _toolchain(name).launcher(found.executable.resolve(), own, closed):
            launchers[name] = f"{own}/bin/{name}"
        if argv or shutil.which(name, path=runtimes.child_path()) != str(found.executable):
            _put_on_path(own / "bin" / name, argv or [str(found.executable)])
    env["PATH"] = os.pathsep.join(dict.fromkeys([f"{own}/bin", *runtimes.child_path().split(":"), *siblings]))
    return Tools(
        tuple(dict.fromkeys((*readable, *settings))), tuple(closed), (*withheld, *closed), env, launchers
    )


def _toolchain(name: str) -> Toolchain:
    """`gcc-13` and `php8.2` go with `gcc` and `php`."""
    plain = re.sub(r"-?[\d.]+$", "", name)
    return next((each for each in TOOLCHAINS if plain in each.programs), Toolchain((name,)))


def _with_companions(names: tuple[str, ...]) -> dict[str, runtimes.Installation]:
    found: dict[str, runtimes.Installation] = {}
    pending = list(names)
    for name in pending:
        if name not in found and (program := runtimes.on_operator_path(name)):
            found[name] = program
            chain = _toolchain(name)
            pending += (*chain.programs, *chain.needs)
            pending += re.findall(r"\A#!\s*/usr/bin/env +([\w.+-]+)", shims.head(program.executable))
        elif name not in found and name in names:
            raise SpawnError(f"there is no `{name}` on PATH: {how_to_get(name)}")
    return found


def _node_package(real: Path) -> list[Path]:
    holders = (each for each in real.parents if re.search(r"/node_modules(/@[^/]+)?$", str(each.parent)))
    return [each for each in holders if (each / "package.json").is_file()][:1]


def _files(setting: Path) -> Iterator[Path]:
    return (each for each in (setting, *setting.rglob("*")) if not each.is_symlink())


def _holds_secret(file: Path) -> bool:
    """One of the system that other users may not read counts too, since root's child could."""
    try:
        if file.suffix == ".password" or ("etc" in file.parts and not file.stat().st_mode & stat.S_IROTH):
            return True
        return _SECRET.search(_COMMENT.sub("", file.read_text(errors="replace"))) is not None
    except OSError:
        return True


def _put_on_path(entry: Path, argv: list[str]) -> None:
    """Its folder would bring other programs along, and a link would change the name that it runs under."""
    entry.write_text(f'#!/bin/sh\nexec {shlex.join(argv)} "$@"\n')
    entry.chmod(0o755)
