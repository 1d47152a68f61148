"""A harness's Python packages, installed once into a cache that concurrent runs share.

Only wheels are installed, by our own pip, so no code of a package and no runtime that a spec
names ever runs outside the sandbox.
"""

import hashlib
import os
import platform
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nyx_orch.backends.contract import Backend, Output, RunOptions
from nyx_orch.backends.folders import cache_folder, cache_root, remove_tree, temporary_folder
from nyx_orch.backends.sandbox import Sandbox
from nyx_orch.orchestrator.execute.attempt import TICK, stop_if_cancelled
from nyx_orch.orchestrator.spec.model import Runtime

_QUESTION = (
    "import platform as p, sys; print(sys.implementation.name, '%d.%d' % sys.version_info[:2],"
    " sys.platform, p.machine(), p.libc_ver()[1] or 0)"
)
# The answer goes onto pip's command line, and may come from a program of the spec's.
_ANSWER = re.compile(r"([a-z]+) (3\.[0-9]{1,2}) ([a-z0-9]+) (\w+) (0|2\.[0-9]{1,2})\S*", re.ASCII)
_PIP_SECONDS = 900


class InstallFailed(Exception):
    pass


@dataclass(frozen=True)
class Interpreter:
    implementation: str
    version: str
    system: str
    machine: str
    # "0" where the C library is not glibc.
    glibc: str


class PackageCache:
    def __init__(self, may_install: bool, cancel: threading.Event, note: Callable[[str], None]) -> None:
        self._may_install = may_install
        self._cancel = cancel
        self._note = note
        self._interpreters: dict[tuple[Backend, Runtime], Interpreter] = {}
        self._failures: dict[str, InstallFailed] = {}
        self._asking = threading.Lock()

    def is_cached(self, backend: Backend, runtime: Runtime, requirements: tuple[str, ...]) -> bool:
        return (cache_root() / "requirements" / _key(self._ask(backend, runtime), requirements)).is_dir()

    def folder(self, backend: Backend, runtime: Runtime, requirements: tuple[str, ...]) -> Path:
        interpreter = self._ask(backend, runtime)
        key = _key(interpreter, requirements)
        if (cached := cache_root() / "requirements" / key).is_dir():
            return cached.resolve()
        if not self._may_install:
            raise InstallFailed("its `requirements` are not in the cache: pass --allow-install")
        import filelock

        target = cache_folder("requirements").resolve() / key
        lock = filelock.FileLock(f"{target}.lock")
        while not lock.is_locked:
            stop_if_cancelled(self._cancel)
            with suppress(filelock.Timeout):
                lock.acquire(timeout=TICK)
        try:
            if key in self._failures:
                raise self._failures[key]
            if not target.is_dir():
                self._install(interpreter, requirements, target)
        except InstallFailed as failure:
            self._failures[key] = failure
            raise
        finally:
            lock.release()
        return target

    def _ask(self, backend: Backend, runtime: Runtime) -> Interpreter:
        with self._asking:
            if (backend, runtime) not in self._interpreters:
                self._interpreters[backend, runtime] = _ask_in_sandbox(backend, runtime)
            return self._interpreters[backend, runtime]

    def _install(self, interpreter: Interpreter, requirements: tuple[str, ...], target: Path) -> None:
        self._note(f"installing {', '.join(requirements)}")
        # It gets its name only when it is whole, so no run ever sees half of it.
        partial = target.with_suffix(".partial")
        remove_tree(partial)
        argv = [sys.executable, "-P", "-m", "pip", "install", "--only-binary=:all:", "--no-input", "--quiet"]
        argv += [
            "--disable-pip-version-check",
            "--no-warn-conflicts",
            "--root-user-action=ignore",
            "--no-user",
        ]
        argv += ["--target", str(partial), *_platform_flags(interpreter), "--", *requirements]
        try:
            self._run_pip(argv, requirements)
            for script in partial.glob("bin/*"):
                _run_by_any_python(script)
            partial.rename(target)
        finally:
            remove_tree(partial)

    def _run_pip(self, argv: list[str], requirements: tuple[str, ...]) -> None:
        env = os.environ | {"TMPDIR": str(temporary_folder()), "PIP_REQUIRE_VIRTUALENV": "0"}
        # The operator's constraints are for their own installs, and would forbid an affected release.
        env.pop("PIP_CONSTRAINT", None)
        with tempfile.TemporaryFile(dir=temporary_folder()) as log:
            pip = subprocess.Popen(
                argv, cwd=temporary_folder(), env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
            try:
                for _ in range(int(_PIP_SECONDS / TICK)):
                    if pip.poll() is not None or self._cancel.wait(TICK):
                        break
            finally:
                pip.kill()
                pip.wait()
            stop_if_cancelled(self._cancel)
            if pip.returncode:
                log.seek(0)
                said = re.sub(r"//[^/@\s]+@", "//", "\n".join(Output(log.read()).last_lines(10)))
                raise InstallFailed(f"{', '.join(requirements)} could not be installed from wheels:\n{said}")


def installed_versions(folder: Path) -> dict[str, str]:
    found = (entry.stem.partition("-") for entry in sorted(folder.glob("*.dist-info")))
    return {name.lower(): version for name, _, version in found}


def _run_by_any_python(script: Path) -> None:
    """pip names our own interpreter in a package's commands, and the sandbox has another."""
    text = b"" if script.is_symlink() or not script.is_file() else script.read_bytes()
    if text.startswith(b"#!") and os.fsencode(sys.executable) in text[:4096]:
        script.write_bytes(b"#!/usr/bin/env python3\n" + text.partition(b"\n")[2])


def _key(interpreter: Interpreter, requirements: tuple[str, ...]) -> str:
    return hashlib.sha256(repr((interpreter, requirements)).lower().encode()).hexdigest()[:32]


def _ask_in_sandbox(backend: Backend, runtime: Runtime) -> Interpreter:
    empty = temporary_folder() / "empty"
    empty.mkdir(exist_ok=True)
    with Sandbox(backend) as sandbox:
        sandbox.run(
            RunOptions(argv=(runtime.program, "-c", _QUESTION), workspace=empty, allow_read=runtime.roots)
        )
        outcome = sandbox.wait()
    if not (answer := _ANSWER.fullmatch(outcome.stdout.data.decode(errors="replace").strip())):
        said = "\n".join(outcome.stderr.last_lines(5))
        raise InstallFailed(f"{runtime.program} did not tell its version: {said or 'it said nothing'}")
    return Interpreter(*answer.groups())


def _platform_flags(wanted: Interpreter) -> list[str]:
    """What makes pip choose wheels for that interpreter and not for our own."""
    flags = []
    if (wanted.implementation, wanted.version) != (
        sys.implementation.name,
        "{}.{}".format(*sys.version_info),
    ):
        flags += [
            f"--python-version={wanted.version}",
            f"--implementation={'pp' if wanted.implementation == 'pypy' else 'cp'}",
        ]
    ours = (sys.platform, platform.machine(), platform.libc_ver()[1] or "0")
    if wanted.system == "linux" and (wanted.system, wanted.machine, wanted.glibc) != ours:
        if wanted.glibc == "0":
            tags = ["musllinux_1_2", "musllinux_1_1"]
        else:
            tags = [
                *(f"manylinux_2_{minor}" for minor in range(int(wanted.glibc[2:]), 4, -1)),
                "manylinux2014",
            ]
        flags += [f"--platform={tag}_{wanted.machine}" for tag in tags]
    return flags
