"""Ask a runtime, inside a sandbox, what pip must know to choose packages for it."""

import sys
from pathlib import Path
from typing import Annotated

import msgspec

from nyx_orch.backends.contract import Backend, RunOptions, Strength
from nyx_orch.backends.host import runtimes
from nyx_orch.backends.host.folders import temporary_folder
from nyx_orch.backends.sandbox import Sandbox
from nyx_orch.orchestrator.spec.model import Runtime

# The answer goes onto pip's command line, and may come from a program of the spec's.
_Word = Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z0-9_]{1,40}\Z")]
_Part = Annotated[int, msgspec.Meta(ge=0, le=999)]
_OLD_MANYLINUX = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}


class InstallFailed(Exception):
    pass


class Interpreter(msgspec.Struct, frozen=True):
    implementation: _Word
    version: tuple[_Part, _Part, _Part]
    abis: tuple[_Word, ...]
    system: _Word
    machine: _Word
    # The version of glibc or of macOS. None for musl, and on other systems.
    system_version: tuple[_Part, _Part] | None
    # The values of PEP 508's environment markers.
    markers: dict[str, str]

    def pip_flags(self) -> list[str]:
        """What makes pip choose wheels for this interpreter and not for our own."""
        is_like_ours = (self.implementation, self.version[:2]) == (
            sys.implementation.name,
            sys.version_info[:2],
        )
        short_name = {"cpython": "cp", "pypy": "pp"}.get(self.implementation, self.implementation)
        return [
            "--python-version={}.{}.{}".format(*self.version),
            f"--implementation={short_name}",
            *(f"--abi={abi}" for abi in self.abis),
            *(f"--platform={platform}_{self.machine}" for platform in self._platforms()),
            "--compile" if is_like_ours else "--no-compile",
        ]

    def _platforms(self) -> list[str]:
        if self.system == "darwin" and self.system_version:
            # pip adds the earlier versions.
            return ["macosx_{}_{}".format(*self.system_version)]
        if self.system != "linux":
            return []
        if not self.system_version:
            return ["musllinux_1_2", "musllinux_1_1", "linux"]
        minors = range(self.system_version[1], 4, -1)
        names = (name for minor in minors for name in (f"manylinux_2_{minor}", _OLD_MANYLINUX.get(minor)))
        return [*filter(None, names), "linux"]


def ask(backend: Backend, runtime: Runtime) -> Interpreter:
    empty = temporary_folder() / "empty"
    empty.mkdir(exist_ok=True)
    argv = (runtime.program, "-c", Path(__file__).with_name("python_facts.py").read_text(encoding="utf-8"))
    with Sandbox(backend) as sandbox:
        sandbox.run(RunOptions(argv=argv, workspace=empty, allow_read=runtime.roots))
        outcome = sandbox.wait()
    try:
        # The last line, since the environment's start-up files may print too.
        return msgspec.json.decode(outcome.stdout.data.rstrip().rpartition(b"\n")[2], type=Interpreter)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        said = "\n".join(outcome.stderr.last_lines(5))
        raise InstallFailed(f"{runtime.program} did not tell its version: {said or error}") from None


def interpreter_of(runtime: Runtime, backend: Backend, label: str) -> dict[str, str]:
    """Names the host's program behind a runtime, for `Run.versions`. An image or a guest has its own."""
    if "/" in runtime.program:
        return {label: runtime.program}
    found = backend.strength <= Strength.OS and runtimes.on_operator_path(runtime.program)
    return {label: str(found.executable)} if found else {}
