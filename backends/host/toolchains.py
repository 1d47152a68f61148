"""What each known toolchain needs beyond its program. Never list a folder that holds its credentials."""

import glob
import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from nyx_orch.backends.host import shims
from nyx_orch.backends.view.furnishing import HOME, TMP


class Cache(NamedTuple):
    readable: Sequence[Path] = ()
    env: Mapping[str, str] = {}
    withheld: Sequence[Path] = ()


class Toolchain(NamedTuple):
    # Naming one brings those of the others that the operator has.
    programs: tuple[str, ...]
    # Debian's, by program.
    packages: Mapping[str, str] = {}
    # Programs of other toolchains that it starts.
    needs: tuple[str, ...] = ()
    # Patterns, from the folder above its `bin`: what it needs there, and what shows that folder is its own.
    parts: str = ""
    marks: str = "bin"
    # Patterns, from the root and from that folder. A file that holds a credential stays closed.
    settings: str = ""
    own_settings: str = ""
    # Both are given its real path, and a folder for files of their own that children may read.
    cache: Callable[[Path, Path], Cache] = lambda program, own: Cache()
    # What to run in its place, if anything. It is also given the settings that stay closed.
    launcher: Callable[[Path, Path, list[Path]], list[str]] = lambda program, own, closed: []


def matching(folder: Path, patterns: str) -> list[Path]:
    found = (path for each in patterns.split() for path in glob.glob(each, root_dir=folder))
    return [folder / path for path in found if os.path.exists(folder / path)]


def _folder(variable: str, default: str) -> Path:
    """A relative one would let the current folder, which is often the workspace, choose."""
    chosen = os.environ.get(variable, "").split(os.pathsep)[0]
    return Path(chosen if os.path.isabs(chosen) else os.path.expanduser(default))


def _cargo(program: Path, own: Path) -> Cache:
    """A CARGO_HOME of our own leads to the operator's crates, and lacks their tokens."""
    theirs, rustup, ours = (
        _folder("CARGO_HOME", "~/.cargo"),
        _folder("RUSTUP_HOME", "~/.rustup"),
        own / "cargo",
    )
    ours.mkdir()
    for name in ("registry", "git"):
        (ours / name).symlink_to(theirs / name)
    (ours / "config.toml").write_text(_cargo_sources(theirs / "config.toml"))
    env = {"CARGO_HOME": str(ours), "CARGO_NET_OFFLINE": "true", "RUSTUP_HOME": str(rustup)}
    env |= {"RUSTUP_AUTO_INSTALL": "0"} | {k: v for k, v in os.environ.items() if k == "RUSTUP_TOOLCHAIN"}
    readable = matching(theirs, "registry git") + matching(rustup, "settings.toml toolchains")
    return Cache(readable, env, matching(theirs, "git/db/*/FETCH_HEAD git/checkouts/*/*/.git/FETCH_HEAD"))


def _cargo_sources(config: Path) -> str:
    """Crates are cached under the address of their mirror or registry, so cargo must be told of those."""
    import tomllib

    lines = []
    with suppress(OSError, ValueError, AttributeError):
        settings = tomllib.loads(config.read_text("utf-8-sig"))
        for table in ("source", "registries"):
            for name, keys in settings.get(table, {}).items():
                for key in ("replace-with", "registry", "index"):
                    if isinstance(value := keys.get(key), str) and not re.search(r"[@?]", value):
                        lines.append(f"{table}.{json.dumps(name)}.{key} = {json.dumps(value)}\n")
    return "".join(lines)


def _go(program: Path, own: Path) -> Cache:
    written = shims.head(_folder("GOENV", f"{_folder('XDG_CONFIG_HOME', '~/.config')}/go/env"))
    saved = dict(re.findall(r"^(GOPATH|GOMODCACHE)=(/[^:\r\n]*)", written, re.MULTILINE))
    usual = f"{_folder('GOPATH', saved.get('GOPATH', '~/go'))}/pkg/mod"
    modules = _folder("GOMODCACHE", saved.get("GOMODCACHE", usual))
    env = {"GOPROXY": "off", "GOTOOLCHAIN": "local"}
    if not os.path.isdir(modules / "cache/download"):
        return Cache(env=env)
    # Its clones keep the addresses that they came from, tokens and all.
    return Cache([modules], env | {"GOMODCACHE": str(modules)}, matching(modules, "cache/vcs"))


def _java(program: Path, own: Path) -> Cache:
    # The JVM reads neither TMPDIR nor HOME.
    options = f'"-Djava.io.tmpdir={{scratch}}/{TMP}" "-Duser.home={{scratch}}/{HOME}" -XX:-UsePerfData'
    home = {"JAVA_HOME": str(program.parent.parent)} if matching(program.parent.parent, "release") else {}
    return Cache(env={"JAVA_TOOL_OPTIONS": options, **home})


def _maven(program: Path, own: Path) -> Cache:
    found = matching(Path(os.path.expanduser("~/.m2")), "repository")
    # Without the operator's settings, it would pass over all that came from their mirror.
    any_source = "-Daether.enhancedLocalRepository.trackingFilename=none"
    return Cache(found, {"MAVEN_OPTS": f"-Dmaven.repo.local={found[0]} {any_source}"} if found else {})


def _maven_launcher(program: Path, own: Path, closed: list[Path]) -> list[str]:
    """It gives up on settings that it cannot read."""
    (own / "settings.xml").write_text("<settings/>")
    is_closed = any(file.name == "settings.xml" for file in closed)
    return [str(program), "--global-settings", f"{own}/settings.xml"] if is_closed else []


def _chromium_launcher(program: Path, own: Path, closed: list[Path]) -> list[str]:
    """Debian's script gives up unless it can read all of /etc/chromium.d, which holds API keys."""
    is_script = "/etc/chromium.d" in shims.head(program)
    return [str(each) for each in matching(program.parent.parent, "lib/chromium/chromium") if is_script]


def _gems(program: Path, own: Path) -> Cache:
    homes = [
        *matching(_folder("GEM_HOME", "/var/lib/gems"), "specifications"),
        *matching(
            Path(os.path.expanduser("~")), ".gem/ruby/*/specifications .local/share/gem/ruby/*/specifications"
        ),
    ]
    readable = [
        part for each in homes for part in matching(each.parent, "specifications gems extensions bin")
    ]
    # The empty entry at its end stands for Ruby's own folders.
    path = "".join(f"{each.parent}:" for each in homes)
    return Cache(readable + matching(Path("/"), "var/lib/gems"), {"GEM_PATH": path} if path else {})


_COMPILER = "bin include *-linux-* share/clang"

TOOLCHAINS = (
    Toolchain(("cc", "c++"), {"cc": "gcc", "c++": "g++"}, parts=_COMPILER),
    Toolchain(("gcc", "g++"), {"gcc": "gcc", "g++": "g++"}, parts=_COMPILER),
    Toolchain(
        ("clang", "clang++", "llvm-symbolizer"),
        {"clang": "clang", "clang++": "clang"},
        parts=_COMPILER,
        settings="etc/clang",
    ),
    Toolchain(("make",), {"make": "make"}, needs=("cc",)),
    Toolchain(
        ("cmake", "ctest"),
        {"cmake": "cmake", "ctest": "cmake"},
        needs=("make", "ninja"),
        parts="bin share/cmake*",
    ),
    Toolchain(
        ("rustc", "cargo", "rustdoc"), {"cargo": "cargo", "rustc": "rustc"}, needs=("cc",), cache=_cargo
    ),
    Toolchain(
        ("go", "gofmt"), {"go": "golang-go"}, parts="bin pkg src go.env VERSION", marks="pkg/tool", cache=_go
    ),
    Toolchain(
        ("java", "javac", "jar"),
        dict.fromkeys(("java", "javac", "jar"), "default-jdk-headless"),
        parts="bin include jmods release",
        marks="release lib/rt.jar",
        settings="etc/java-*/management",
        own_settings="conf",
        cache=_java,
    ),
    Toolchain(
        ("mvn",),
        {"mvn": "maven"},
        needs=("java",),
        parts="bin boot",
        marks="bin/m2.conf",
        settings="etc/maven",
        own_settings="conf",
        cache=_maven,
        launcher=_maven_launcher,
    ),
    Toolchain(
        ("php", "composer", "phpunit"),
        {"php": "php-cli", "composer": "composer", "phpunit": "phpunit"},
        settings="etc/php/*/cli etc/php/*/mods-available etc/php.ini etc/php.d "
        "etc/php*/php.ini etc/php*/conf.d",
        own_settings="etc/php/php.ini etc/php/conf.d etc/php.ini etc/conf.d",
    ),
    Toolchain(
        ("ruby", "gem", "bundle", "rake"),
        {"ruby": "ruby", "gem": "ruby", "bundle": "ruby-bundler", "rake": "rake"},
        parts="bin include",
        cache=_gems,
    ),
    Toolchain(("node",), {"node": "nodejs"}),
    Toolchain(("tsc",), {"tsc": "node-typescript"}, needs=("node",)),
    Toolchain(("chromium",), {"chromium": "chromium"}, launcher=_chromium_launcher),
)
