"""From the paths on the command line to the spec files among them."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from nyx_orch.backends.contract import ALWAYS_HIDDEN
from nyx_orch.orchestrator.spec import limits
from nyx_orch.orchestrator.spec.permissions import Permissions
from nyx_orch.orchestrator.spec.problems import Place, Problem, SpecError, suggest
from nyx_orch.orchestrator.spec.source import Source, encoding_of, read_head

_SUFFIXES = (".yaml", ".yml", ".json")
_NOT_THE_PROJECTS = {*ALWAYS_HIDDEN, "node_modules", "site-packages", "__pycache__"}
_MENTIONS_A_SPEC = re.compile(r"""nyx-orch/v|\bkind["']?\s*:\s*["']?(Harness|Chain)\b""")
# Our own reports and schemas mention specs too, and are often saved beside them.
_OUR_OWN_OUTPUT = re.compile(r"""\s*\{\s*"(schema_version"|\$schema":\s*"[^"]*(json-schema\.org|sarif))""")


def find_sources(paths: Sequence[str], permissions: Permissions) -> Iterator[Source | Problem]:
    """Each spec file once, in the order given and then by name."""
    seen: set[str] = set()
    for given in paths:
        for name, was_named in _candidates(given):
            if isinstance(name, Problem):
                yield name
            elif (real := name if name == "-" else os.path.realpath(name)) not in seen:
                try:
                    source = (
                        _named(name, permissions) if was_named else _found(name, Path(given), permissions)
                    )
                except SpecError as error:
                    source = error.problem
                if source:
                    seen.add(real)
                    yield source


def _candidates(given: str) -> Iterator[tuple[str | Problem, bool]]:
    if given == "-" or not os.path.isdir(given):
        yield given, True
        return
    unreadable: list[OSError] = []
    for folder, subfolders, files in os.walk(given, onerror=unreadable.append):
        subfolders[:] = sorted(set(subfolders) - _NOT_THE_PROJECTS)
        for link in (os.path.join(folder, name) for name in subfolders):
            if os.path.islink(link) and not Path(link).resolve().is_relative_to(Path(given).resolve()):
                mend = "if it holds specs, name it on the command line"
                yield Problem(Place(link), "a linked folder is not searched", mend, is_warning=True), False
        for name in sorted(files):
            if name.lower().endswith(_SUFFIXES):
                yield os.path.normpath(os.path.join(folder, name)), False
    for error in unreadable:
        yield Problem(Place(str(error.filename)), f"cannot be searched: {error.strerror}"), False


def _named(name: str, permissions: Permissions) -> Source | Problem | None:
    if name == "-":
        data = sys.stdin.buffer.read(limits.FILE_BYTES + 1) if sys.stdin else b""
        return Source.from_bytes("<stdin>", Path.cwd(), data)
    if not os.path.exists(name):
        siblings = [str(path) for path in Path(name).parent.glob("*")]
        return Problem(Place(name), "no such file or folder", suggest(name, siblings, "check the path"))
    # A shell's `*.yaml` names whatever a pull request has put there.
    is_a_stream = name.startswith(("/dev/", "/proc/"))
    escape = None if is_a_stream else _escape(name, Path(name).parent, permissions)
    return escape or Source.read(Path(name), name)


def _escape(name: str, folder: Path, permissions: Permissions) -> Problem | None:
    if not os.path.islink(name):
        return None
    target = Path(os.path.realpath(name))
    if permissions.may_read(target, folder.resolve()):
        return None
    return Problem(Place(name), "this link leads out of the project", f"pass --allow-path {target.parent}")


def _found(name: str, searched: Path, permissions: Permissions) -> Source | Problem | None:
    path = Path(name)
    if escape := _escape(name, searched, permissions):
        return escape
    # Reading a FIFO would block. A link that leads nowhere may be a lost spec, and is reported.
    if path.exists() and not path.is_file():
        return None
    data = read_head(path, name)
    roughly = data.decode(encoding_of(data), "replace")
    if not _MENTIONS_A_SPEC.search(roughly) or (
        _OUR_OWN_OUTPUT.match(roughly) and not _is_spec_json(roughly)
    ):
        return None
    return Source.from_bytes(name, path.parent.resolve(), data)


def _is_spec_json(text: str) -> bool:
    return re.search(r'(?<!\\)"apiVersion"\s*:\s*"', text) is not None
