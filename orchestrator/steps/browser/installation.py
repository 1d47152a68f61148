"""Find Playwright and the operator's Chromium, and what a sandbox must read to run them."""

import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from nyx_orch.backends.host import runtimes

# The headless shell starts sooner, and needs no Unix socket, which birdcage refuses on older kernels.
_PROGRAMS = (
    "chromium-headless-shell",
    "chrome-headless-shell",
    "chromium",
    "chromium-browser",
    "google-chrome",
)
# Playwright, and what its releases import.
_MODULES = ("playwright", "greenlet", "pyee", "typing_extensions")

GET_CHROMIUM = (
    "on Debian run `apt install chromium-headless-shell`; elsewhere run "
    "`playwright install --only-shell chromium`, and put the folder of `chrome-headless-shell` on PATH"
)


def missing() -> Iterator[tuple[str, str]]:
    if not find_spec("playwright"):
        yield "a `browser` step needs Playwright", "run `pip install 'nyx-orch[browser]'`"
    if not chromium():
        yield "a `browser` step needs Chromium, and there is none on PATH", GET_CHROMIUM


def chromium() -> str | None:
    return next(filter(runtimes.on_operator_path, _PROGRAMS), None)


def module_folders() -> list[Path]:
    """For the driver's `sys.path`."""
    found = (spec for name in _MODULES if (spec := find_spec(name)) and spec.origin)
    return list({Path(str(s.origin)).parents[bool(s.submodule_search_locations)].resolve(): 0 for s in found})


def readable(program: str) -> tuple[Path, ...]:
    found = runtimes.on_operator_path(program)
    # A Chromium that is unpacked outside the system's folders has its data beside it.
    own = [each.parent for each in found.executable.resolve().parent.glob("icudtl.dat")] if found else []
    roots = runtimes.inspect(Path(sys.executable)).roots
    return tuple(path for path in (*roots, *module_folders(), *own) if not runtimes.is_broad(path))
