"""Compile the Python drivers for the host's `python3`, which need not be of our own version.

Without that, each run compiles them again, which adds a fifth to a short harness.
"""

import itertools
import re
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from nyx_orch.backends.contract import Backend, Exited, Lane, Layout, RunOptions, Strength
from nyx_orch.backends.errors import SandboxError
from nyx_orch.backends.folders import temporary_folder
from nyx_orch.backends.sandbox import Sandbox
from nyx_orch.orchestrator.execute.scripts import PYTHON_MODULES, bytecode_path, driver

# It takes a run of its own, which a handful of harnesses would not repay.
WORTHWHILE_FROM = 16

_COMPILE = """
import py_compile, sys
unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
for path in sys.argv[1:]:
    py_compile.compile(path, path + "c", doraise=True, optimize=2, invalidation_mode=unchecked)
print(sys.implementation.cache_tag, end="")
"""


class HostBytecode:
    def __init__(self) -> None:
        self._runs = itertools.count(1)
        # By module and cache tag.
        self._compiled: dict[tuple[str, str], bytes] = {}

    def laid_into(self, options: RunOptions, layout: Layout, backend: Backend) -> RunOptions:
        """Only for the operator's own `python3`: what a spec's runtime made must not reach other specs."""
        if options.argv[0] != "python3" or backend.strength > Strength.OS:
            return options
        # A chain must not be held up between two of its steps.
        if options.lane is Lane.FAST and next(self._runs) == WORTHWHILE_FROM:
            try:
                self._compiled = _compile(backend)
            except (SandboxError, OSError):
                return options
        if not (compiled := self._compiled):
            return options
        files = dict(options.files)
        for (module, tag), data in compiled.items():
            if files.pop(bytecode_path(layout, module), None):
                files[bytecode_path(layout, module, tag)] = data
        return replace(options, files=files)


def _compile(backend: Backend) -> dict[tuple[str, str], bytes]:
    """In a sandbox that holds nothing of any spec. Empty if ours will do, or that Python cannot."""
    with tempfile.TemporaryDirectory(dir=temporary_folder()) as empty, Sandbox(backend) as sandbox:
        sources = {f"{module}.py": driver(name) for module, name in PYTHON_MODULES.items()}
        sandbox.run(
            RunOptions(
                argv=("python3", "-I", "-S", "-c", _COMPILE, *sources),
                workspace=Path(empty),
                files=sources,
                capture_files=tuple(f"{module}.pyc" for module in PYTHON_MODULES),
            )
        )
        outcome = sandbox.wait()
    tag = outcome.stdout.data.decode(errors="replace")
    if outcome.status != Exited(0) or tag == sys.implementation.cache_tag or not re.fullmatch(r"[\w-]+", tag):
        return {}
    return {(Path(path).stem, tag): file.content.data for path, file in outcome.captured.items() if file}
