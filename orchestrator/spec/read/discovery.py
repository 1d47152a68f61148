"""From the paths on the command line to the spec files among them."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from nyx_orch.backends.contract import ALWAYS_HIDDEN
from nyx_orch.backends.values import lazy_pattern, replace
from nyx_orch.orchestrator.permissions import Permissions, read_refusal
from nyx_orch.orchestrator.private_files import is_private
from nyx_orch.orchestrator.spec import limits
from nyx_orch.orchestrator.spec.parse.source import Source, encoding_of, read_head
from nyx_orch.orchestrator.spec.problems import Place, Problem, SpecError, suggest

_SUFFIXES = (".yaml", ".yml", ".json")
_NOT_THE_PROJECTS = {*ALWAYS_HIDDEN, "node_modules", "site-packages", "__pycache__"}
_MENTIONS_A_SPEC = lazy_pattern(r"""nyx-orch/v|\bkind["']?\s*:\s*["']?(Harness|Chain)\b""")
_COMMENT_LINE = lazy_pattern(r"(?m)^[ \t]*#[^\r\n\x85\u2028\u2029]*")
# Our own reports and schemas mention specs too, and are often saved beside them.
_OUR_OWN_OUTPUT = lazy_pattern(r"""\s*\{\s*"(schema_version"|\$schema":\s*"[^"]*(json-schema\.org|sarif))""")


def find_sources(paths: Sequence[str], permissions: Permissions) -> Iterator[Source | Problem]:
    """Each spec file once, in the order given and then by name. Every path must lead to a spec."""
    seen: set[str] = set()
    for given in paths:
        is_folder, is_empty = given != "-" and os.path.isdir(given), True
        for name in _files_beneath(given, permissions) if is_folder else [given]:
            if isinstance(name, Problem):
                is_empty = False
                yield name
            elif (real := name if name == "-" else os.path.realpath(name)) in seen:
                is_empty = False
            else:
                try:
                    source = (
                        _found(name, Path(given), permissions) if is_folder else _named(name, permissions)
                    )
                except SpecError as error:
                    source = error.problem
                if source:
                    is_empty = False
                    seen.add(real)
                    yield source
        if is_empty and is_folder:
            hint = "a spec is a YAML or JSON file with `apiVersion: nyx-orch/v1`; `nyx-orch init` writes one"
            yield Problem(Place(given), "no spec was found", hint)


def _files_beneath(given: str, permissions: Permissions) -> Iterator[str | Problem]:
    """The YAML and JSON files. Linked folders come last, so that a file goes by its own name if it can."""
    searched, tops = Path(given).resolve(), [given]
    visited: set[str] = set()
    unreadable: list[OSError] = []
    for top in tops:
        target = Path(os.path.realpath(top))
        if top == given or permissions.may_read(target, searched):
            yield from _walk(top, visited, tops.append, unreadable.append)
        # Only names are looked at out there. A link to a folder of data is no reason to refuse.
        elif any(_walk(top, visited, tops.append, unreadable.append)):
            yield _refused_link(top, target)
    for error in unreadable:
        yield Problem(Place(str(error.filename)), f"cannot be searched: {error.strerror}")


def _walk(
    top: str, visited: set[str], on_link: Callable[[str], None], on_error: Callable[[OSError], None]
) -> Iterator[str]:
    for folder, subfolders, files in os.walk(top, onerror=on_error):
        if (real := os.path.realpath(folder)) in visited:
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(set(subfolders) - _NOT_THE_PROJECTS)
        for link in filter(os.path.islink, (os.path.join(folder, name) for name in subfolders)):
            on_link(link)
        for name in sorted(files):
            if name.lower().endswith(_SUFFIXES):
                yield os.path.normpath(os.path.join(folder, name))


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
    return _refused_link(name, target)


def _refused_link(name: str, target: Path) -> Problem:
    problem = Problem(Place(name), *read_refusal(target))
    return problem if is_private(target) else replace(problem, message="this link leads out of the project")


def _found(name: str, searched: Path, permissions: Permissions) -> Source | Problem | None:
    path = Path(name)
    if escape := _escape(name, searched, permissions):
        return escape
    # Reading a FIFO would block. A link that leads nowhere may be a lost spec, and is reported.
    if path.exists() and not path.is_file():
        return None
    data = read_head(path, name)
    roughly = data.decode(encoding_of(data), "replace")
    if not _MENTIONS_A_SPEC.search(_COMMENT_LINE.sub("", roughly)) or (
        _OUR_OWN_OUTPUT.match(roughly) and not _is_spec_json(roughly)
    ):
        return None
    return Source.from_bytes(name, path.parent.resolve(), data)


def _is_spec_json(text: str) -> bool:
    return re.search(r'(?<!\\)"apiVersion"\s*:\s*"', text) is not None
