"""`{files: GLOB}`: one payload, control or witness for each file that matches."""

import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath

from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.spec import limits
from nyx_orch.orchestrator.spec.fields.field import Field
from nyx_orch.orchestrator.spec.fields.values import read_bytes
from nyx_orch.orchestrator.spec.model import Value
from nyx_orch.orchestrator.spec.templates.deferred import Deferred
from nyx_orch.orchestrator.spec.templates.rendering import Names


def read_file_set(value: Field, names: Names) -> list[Deferred[Value]]:
    if len(value.value) > 1:
        raise value.error("`files` goes with no other key", "make each form an entry of a list")
    parts = PurePosixPath(pattern := (field := value["files"]).fixed_text()).parts
    fixed = next((at for at, part in enumerate(parts) if re.search(r"[*?[]", part)), max(len(parts) - 1, 0))
    base = PurePosixPath(*parts[:fixed])
    folder = replace(field, value=str(base)).host_folder()
    try:
        found = sorted(set(islice(_matches(folder, parts[fixed:] or ("*",)), limits.PASSES + 1)))
    except OSError as error:
        raise field.error(f"{error.filename} cannot be read: {error.strerror}", "check it") from None
    if not found:
        raise field.error(f"no file matches `{pattern}`", "it is relative to the spec, as in `crashes/*`")
    if len(found) > limits.PASSES:
        raise field.error(f"more than {limits.PASSES:,} files match", "narrow the pattern")
    reads = (partial(_read_one, path=path, name=str(base / path.relative_to(folder))) for path in found)
    return [field.deferred(read, names, pinned=True) for read in reads]


def _matches(folder: Path, parts: Sequence[str]) -> Iterator[Path]:
    """As in a shell, but no link to a folder is followed, since it could lead out of what was permitted."""
    first, *rest = parts
    if first == "**":
        while rest[:1] == ["**"]:
            del rest[0]
        yield from _matches(folder, rest or ["*"])
        first, rest = "*", [first, *rest]
    for entry in list(os.scandir(folder)):
        if fnmatchcase(entry.name, first) and (first[0] == "." or entry.name[0] != "."):
            if rest and entry.is_dir(follow_symlinks=False):
                yield from _matches(Path(entry), rest)
            elif not rest and not entry.is_dir():
                yield Path(entry)


def _read_one(field: Field, path: Path, name: str) -> Value:
    real = field.permitted(Path(os.path.realpath(field.permitted(path))))
    # To pass over it would be to pass a spec whose input is lost.
    if not os.path.isfile(real):
        raise field.error(f"{name} is not a file", "remove it, or narrow the pattern")
    field.reading.files.add(real)
    return Value(read_bytes(field, real), is_text=False, file=name)
