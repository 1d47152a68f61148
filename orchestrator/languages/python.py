"""Python."""

import importlib.util
import marshal
import os
import re
import sys
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.machinery import SourceFileLoader
from pathlib import Path

from nyx_orch.backends.contract import Layout
from nyx_orch.orchestrator.languages.base import DRIVERS, Command, Language, Script, ScriptRun, Span, driver
from nyx_orch.orchestrator.spec.model import to_bytes

_TOKEN = re.compile(
    r"""(?P<comment>\#[^\n]*)|(?P<prefix>(?<!\w)[a-zA-Z]{1,2})?"""
    r"""(?P<quote>'''|\"\"\"|'|")(?:\\.|(?!(?P=quote))[^\\])*(?:(?P=quote)|\\?\Z)""",
    re.DOTALL,
)
# In an f-string: a doubled brace, or an expression up to its first nested string.
_FIELD = re.compile(r"""\{\{|\{((?:[^{}'"]|(['"])(?:(?!\2|@PAYLOAD)[^{])*\2)*)""")
_MODULES = {
    "_nyx_driver": "python_driver.py",
    "_nyx_fork": "python_fork.py",
    "_nyx_pytest": "pytest_driver.py",
    "sitecustomize": "python_site.py",
}
# It is imported, since only a module can come compiled.
_START_DRIVER = (
    "import sys; sys.path[0] = sys.argv.pop(1); import _nyx_driver; sys.exit(_nyx_driver.main(*sys.argv[1:]))"
)


class Python(Language):
    takes_requirements = True
    notes_every_end = True

    @staticmethod
    def spans(code: str) -> Iterator[Span]:
        for token in _TOKEN.finditer(code):
            if token["comment"]:
                yield "comment", *token.span()
                continue
            start = token.start()
            if "f" in (token["prefix"] or "").lower():
                for field in _FIELD.finditer(code, token.start("quote"), token.end()):
                    if field[1]:
                        yield "string", start, field.start(1)
                        start = field.end(1)
            yield "string", start, token.end()

    def command(self, script: Script, run: ScriptRun) -> Command:
        layout = run.layout
        files = run.in_scratch(
            preload=script.preload, setup=script.setup, invoke=script.invoke, teardown=script.teardown
        )
        if run.exceptions:
            files[f"{layout.scratch}/exceptions"] = " ".join(run.exceptions).encode()
        # Not as arguments, which a fork shares with the runs of other harnesses.
        file = f"{layout.view}/{run.file}" if run.file else ""
        files[f"{layout.scratch}/about"] = os.fsencode(f"{run.payload_type} {file}")
        argv = (run.program, "-c", _START_DRIVER, layout.scratch, os.path.dirname(file))
        return Command(argv, files | _driver_files(layout))

    def variables(self, layout: Layout, tree: Path, given: Mapping[str, str]) -> dict[str, str]:
        """Make the view importable, and have no output wait in a buffer that a kill would lose."""
        source = _has_src_layout(tree) and f"{layout.view}/src"
        path = [layout.scratch, given.get("PYTHONPATH"), layout.view, source]
        return {
            "PYTHONPATH": ":".join(entry for entry in path if entry),
            "PYTHONUNBUFFERED": "1",
            "PYTHONDONTWRITEBYTECODE": "1",
        }

    def files(self, layout: Layout) -> dict[str, bytes]:
        return python_module(layout, "sitecustomize")


def preload_files(code: str, variables: tuple[str, ...], layout: Layout) -> dict[str, bytes]:
    """Those of a warm process. Each of its forks has these variables of its own."""
    own = {"preload.code": to_bytes(code), "warm": " ".join(variables).encode()}
    files = {f"{layout.scratch}/{name}": data for name, data in own.items()}
    return files | _driver_files(layout) | python_module(layout, "_nyx_fork")


def _driver_files(layout: Layout) -> dict[str, bytes]:
    return python_module(layout, "_nyx_driver") | {
        f"{layout.scratch}/_nyx_child.py": driver("python_child.py"),
        f"{layout.scratch}/_nyx_main.py": b"from _nyx_child import look_up as __getattr__",
    }


def python_module(layout: Layout, module: str) -> dict[str, bytes]:
    """A driver as a module in scratch. A Python of our own version is spared compiling it in every run."""
    name = _MODULES[module]
    compiled = f"{layout.scratch}/__pycache__/{module}.{sys.implementation.cache_tag}.pyc"
    return {f"{layout.scratch}/{module}.py": driver(name), compiled: _bytecode(name)}


@cache
def _bytecode(name: str) -> bytes:
    """In the form of PEP 552 that is used without a look at the source."""
    source, unchecked = driver(name), b"\1\0\0\0"
    # As for an import, so that what was compiled at installation serves.
    code = SourceFileLoader(name, str(DRIVERS / name)).get_code(name)
    return importlib.util.MAGIC_NUMBER + unchecked + importlib.util.source_hash(source) + marshal.dumps(code)


@cache
def _has_src_layout(tree: Path) -> bool:
    """A `src` that is itself a package is imported as `src.x`, and its modules must not shadow others."""
    return os.path.isdir(tree / "src") and not os.path.exists(tree / "src" / "__init__.py")
