"""A harness's Python packages, installed once into a cache that concurrent runs share.

Only wheels are installed, by our own pip, so no code of a package and no runtime that a spec
names ever runs outside the sandbox.
"""

import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from nyx_orch.backends.contract import Output
from nyx_orch.backends.host.folders import cache_folder, cache_root, remove_tree, temporary_folder
from nyx_orch.orchestrator.cancel import TICK, stop_if_cancelled
from nyx_orch.orchestrator.packages.interpreter import InstallFailed, Interpreter

_PIP_SECONDS = 900
_PIP_FLAGS = (
    "--only-binary=:all:",
    "--no-input",
    "--quiet",
    "--disable-pip-version-check",
    "--no-warn-conflicts",
    "--root-user-action=ignore",
    "--no-user",
)


def folder_for(interpreter: Interpreter, requirements: tuple[str, ...]) -> Path:
    """Their place in the cache. It is there only once they are whole."""
    key = hashlib.sha256(repr((interpreter, requirements)).lower().encode()).hexdigest()[:32]
    return cache_root() / "requirements" / key


def install(
    interpreter: Interpreter,
    requirements: tuple[str, ...],
    cancel: threading.Event,
    note: Callable[[str], None],
) -> Path:
    """Install them, unless another process does so first. Raises `InstallFailed`."""
    import filelock

    target = cache_folder("requirements").resolve() / folder_for(interpreter, requirements).name
    lock = filelock.FileLock(f"{target}.lock")
    while not lock.is_locked:
        stop_if_cancelled(cancel)
        with suppress(filelock.Timeout):
            lock.acquire(timeout=TICK)
    try:
        if not target.is_dir():
            note(f"installing {', '.join(requirements)}")
            _install(interpreter, requirements, target, cancel)
    finally:
        lock.release()
    return target


def _install(
    interpreter: Interpreter, requirements: tuple[str, ...], target: Path, cancel: threading.Event
) -> None:
    from nyx_orch.orchestrator.packages import pip_wrapper

    for left_over in target.parent.glob(f"{target.name}.*.partial"):
        remove_tree(left_over)
    # It gets its name only when it is whole. Until then it has one that no other pip ever wrote to.
    partial = target.with_suffix(f".{os.urandom(8).hex()}.partial")
    argv = [sys.executable, "-P", pip_wrapper.__file__, json.dumps(interpreter.markers), "install"]
    argv += [*_PIP_FLAGS, *interpreter.pip_flags(), "--target", str(partial), "--", *requirements]
    try:
        _run_pip(argv, requirements, cancel)
        for script in partial.glob("bin/*"):
            _run_by_any_python(script)
        partial.rename(target)
    finally:
        remove_tree(partial)


def _run_pip(argv: list[str], requirements: tuple[str, ...], cancel: threading.Event) -> None:
    from nyx_orch.orchestrator.packages import pip_wrapper

    env = os.environ | {"TMPDIR": str(temporary_folder()), "PIP_REQUIRE_VIRTUALENV": "0"}
    # The operator's constraints are for their own installs, and would forbid an affected release.
    env["PIP_CONSTRAINT"] = os.devnull
    # It would start pip anew, without the wrapper.
    env.pop("PIP_PYTHON", None)
    with tempfile.TemporaryFile(dir=temporary_folder()) as log:
        pip = subprocess.Popen(
            argv, cwd=temporary_folder(), env=env, stdin=subprocess.PIPE, stdout=log, stderr=log
        )
        try:
            for _ in range(int(_PIP_SECONDS / TICK)):
                if pip.poll() is not None or cancel.wait(TICK):
                    break
        finally:
            pip.kill()
            pip.communicate()
        stop_if_cancelled(cancel)
        if pip.returncode:
            log.seek(0)
            said = re.sub(r"//[^/@\s]+@", "//", "\n".join(Output(log.read()).last_lines(10)))
            if needed := re.search(rf"([\w.-]+)(\[\S*\])?=={re.escape(pip_wrapper.NEEDS_A_BUILD)}", said):
                said = f"{needed[1]} is required from a URL, as source code that would be built on the host"
            raise InstallFailed(f"{', '.join(requirements)} could not be installed from wheels:\n{said}")


# A folder of the cache never changes.
@lru_cache(maxsize=64)
def installed_versions(folder: Path) -> Mapping[str, str]:
    found = (entry.stem.partition("-") for entry in sorted(folder.glob("*.dist-info")))
    return {name.lower(): version for name, _, version in found}


def _run_by_any_python(script: Path) -> None:
    """pip names our own interpreter in a package's commands, and the sandbox has another."""
    text = b"" if script.is_symlink() or not script.is_file() else script.read_bytes()
    if text.startswith(b"#!") and os.fsencode(sys.executable) in text[:4096]:
        script.write_bytes(b"#!/usr/bin/env python3\n" + text.partition(b"\n")[2])
