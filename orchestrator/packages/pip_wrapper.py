"""Run pip for another interpreter, with no way to build a package. Started as a program, by its path.

The first argument holds that interpreter's marker values, as JSON. The others are pip's.
pip has no option for any of this, so it is done to the copy of `packaging` that pip brings.
"""

import importlib
import json
import os
import re
import runpy
import sys
import threading
from typing import Any

# Stands in for the version of a dependency that is to be built from a URL. No release has it.
NEEDS_A_BUILD = "0+needs.a.build"

_PARTS = re.compile(r"\s*([\w.-]+\s*(?:\[[^\]]*\])?)([^;]*)(;.*)?", re.DOTALL)
_CLAUSE = re.compile(r"""([<>=!~]=|[<>])\s*['"]?v?(\d+(?:\.\d+)*)(\.\*|\.?(?:a|b|rc|post|dev)\d*)?""")
_STARTS_A_PROGRAM = {"subprocess.Popen", "os.exec", "os.posix_spawn", "os.system", "os.fork"}


def use_markers(values: dict[str, str]) -> None:
    markers: Any = importlib.import_module("pip._vendor.packaging.markers")
    merged = markers.default_environment() | values
    markers.default_environment = merged.copy


def read_dependencies_our_way() -> None:
    """Accept the loose metadata of old releases, and never fetch source code from a URL."""
    requirements: Any = importlib.import_module("pip._vendor.packaging.requirements")
    usual = requirements.Requirement.__init__

    def read(self: Any, text: str) -> None:
        try:
            usual(self, text)
        except requirements.InvalidRequirement:
            usual(self, _tidied(text))
        if self.url and not re.fullmatch(r"(https?|file)://[^?#]*\.whl([?#].*)?", self.url):
            self.url, self.specifier = None, type(self.specifier)(f"=={NEEDS_A_BUILD}")

    requirements.Requirement.__init__ = read


def _tidied(text: str) -> str:
    """`a (>=5.1.*)`, `a>dev` and `a>=1<2` become `a>=5.1`, `a` and `a>=1,<2`."""
    if not (parts := _PARTS.fullmatch(text)):
        return text
    clauses = [
        operator + release + ("" if suffix == ".*" and operator not in ("==", "!=") else suffix)
        for operator, release, suffix in _CLAUSE.findall(parts[2])
    ]
    return parts[1] + ",".join(clauses) + (parts[3] or "")


def refuse_programs(event: str, arguments: tuple[Any, ...]) -> None:
    """pip runs a package's build, and git, as programs. It needs no other but the operator's keyring."""
    if event in _STARTS_A_PROGRAM and not (arguments and str(arguments[0]).endswith("/keyring")):
        raise PermissionError("nyx-orch lets pip start no program, since only wheels are installed")


def end_with_parent() -> None:
    """The parent holds the other end of standard input, which closes however it dies."""
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=end_with_parent, daemon=True).start()
    sys.addaudithook(refuse_programs)
    use_markers(json.loads(sys.argv.pop(1)))
    read_dependencies_our_way()
    runpy.run_module("pip", run_name="__main__", alter_sys=True)
