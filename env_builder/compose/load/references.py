"""Check the files that Compose will read, before it reads them.

`include`, `extends`, `env_file` and `label_file` pull other files into the result, and `config`
leaves no trace of where they were. Compose versions differ on what a relative path is relative to,
so every place that one could mean is checked.
"""

import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml

from nyx_orch.backends.errors import MissingGrant
from nyx_orch.backends.values import replace
from nyx_orch.env_builder.compose.load import outline
from nyx_orch.env_builder.compose.model import may_read
from nyx_orch.env_builder.compose.policy import outside
from nyx_orch.env_builder.compose.withheld import is_withheld
from nyx_orch.env_builder.contract import ComposeProblem, StackRequest

# The env files of each `include` on the way to a file, outermost first.
Scope = tuple[tuple[Path, ...], ...]
# Has Compose expand the `${VARIABLES}` in some texts.
Expand = Callable[[Sequence[str], Scope], list[str]]

_MAX_FILES = 500
_MAX_BYTES = 4 * 1024 * 1024
_INCLUDE_KEYS = ("path", "project_directory", "env_file")
_REMOTE = re.compile(r"\w[\w+.-]*://|[\w.-]+@[\w.-]+:|github\.com/")


@dataclass(frozen=True)
class _Visit:
    file: Path
    # What its relative paths may start from.
    bases: frozenset[Path]
    # None if there is no telling which env files give it its variables.
    scope: Scope | None = ()
    depth: int = 0
    # Compose takes only services from a file that is extended.
    includes: bool = True


class References:
    """One walk over a repo's compose files."""

    def __init__(self, repo: str, request: StackRequest, expand: Expand) -> None:
        self._repo = repo
        self._request = request
        self._expand = expand
        self.problems: list[ComposeProblem] = []
        # Every path that has a say in the result, or would have if it existed.
        self.consulted: set[Path] = set()
        # Those of them that exist and hold variables.
        self.env_files: list[Path] = []

    def check(self, files: Sequence[Path]) -> None:
        folder = files[0].parent
        if not is_withheld(self._request, folder / ".env"):
            self.env_files += self._admit("the compose file's variables come from", [folder / ".env"])
        admitted = self._admit("the compose file is", files)
        pending = [_Visit(file, frozenset({folder, file.parent})) for file in admitted]
        if self.problems:
            return
        seen = set(pending)
        while pending:
            for visit in self._follow(pending.pop()):
                if visit not in seen:
                    seen.add(visit)
                    pending.append(visit)
            if len(seen) > _MAX_FILES or any(visit.depth > 16 for visit in pending):
                self._object("its compose files include each other without end", "break the cycle")
                return

    def _follow(self, visit: _Visit) -> Iterator[_Visit]:
        for document in self._parse(visit.file):
            services = [service for section in document.at("services") for _, service in section.items()]
            for key in ("env_file", "label_file"):
                named = [text for service in services for node in service.at(key) for text in _paths(node)]
                self.env_files += self._find(visit, key, named)
            extended = [
                node for service in services for how in service.at("extends") for node in how.at("file")
            ]
            for file in self._find(visit, "extends", [node.text for node in extended if node.text]):
                yield replace(visit, file=file, bases=frozenset({file.parent}), includes=False)
            if visit.includes:
                for section in document.at("include"):
                    for entry in section.as_list():
                        yield from self._include(visit, entry)

    def _include(self, visit: _Visit, entry: outline.Node) -> Iterator[_Visit]:
        if entry.holds_oddity() or any(len(entry.at(key)) > 1 for key in _INCLUDE_KEYS):
            self._object(
                f"{visit.file.name}: an include has a tag, a null, a number or a key that is set twice",
                "give each of its keys once, with its paths in quotes",
            )
            return
        objected = len(self.problems)
        groups = [self._find(visit, "include", [text]) for text in _paths(entry)]
        if not any(groups) or len(self.problems) > objected:
            return
        if not groups[0]:
            # Its folder would be where the others' paths start.
            self._object(f"{visit.file.name}: the first `path` of an include is not a file", "name another")
            return
        # Some versions of Compose take the entry's other paths from their working folder.
        visit = replace(visit, bases=visit.bases | {Path.cwd()})
        named = self._expanded(visit, [node.text for node in entry.at("project_directory") if node.text])
        folders = {place for text in named if text for place in _places(text, visit.bases)}
        folders = folders or {place for file in groups[0] for place in _places(str(file.parent), visit.bases)}
        env_files = self._env_files(visit, entry, folders)
        if len(self.problems) > objected:
            return
        scope = None if visit.scope is None or env_files is None else (*visit.scope, env_files)
        # Within an included file, they may start from there as if it were the project's folder.
        astray = {Path(os.path.abspath(os.path.relpath(f, base))) for f in folders for base in visit.bases}
        for file in itertools.chain(*groups):
            yield _Visit(file, frozenset({*folders, *astray, file.parent}), scope, visit.depth + 1)

    def _env_files(self, visit: _Visit, entry: outline.Node, folders: set[Path]) -> tuple[Path, ...] | None:
        """Those of one `include`, in order. None if it is open which of several Compose will read."""
        what = f"{visit.file.name}: include reads"
        defaults = [self._admit(what, [folder / ".env"]) for folder in sorted(folders)]
        texts = [text for node in entry.at("env_file") for text in _paths(node)]
        named = [self._find(visit, "include", [text]) for text in texts]
        self.env_files += itertools.chain(*defaults, *named)
        if named:
            is_known = all(len({file.resolve() for file in files}) <= 1 for files in named)
            return tuple(files[0] for files in named if files) or (Path(os.devnull),) if is_known else None
        is_known = len({files[0].resolve() if files else None for files in defaults}) == 1
        return tuple(defaults[0]) if is_known else None

    def _find(self, visit: _Visit, key: str, named: Sequence[str]) -> list[Path]:
        """The permitted files that these texts may mean."""
        places = []
        for text in self._expanded(visit, named):
            if key in ("include", "extends") and _REMOTE.match(text):
                self._object(
                    f"{visit.file.name}: {key} fetches a compose file from the network",
                    "check a copy of it into the repo",
                )
            else:
                places += _places(text, visit.bases)
        return self._admit(f"{visit.file.name}: {key} reads", places)

    def _expanded(self, visit: _Visit, named: Sequence[str]) -> Sequence[str]:
        if not any("$" in text for text in named):
            return named
        if visit.scope is None:
            self._object(
                f"{visit.file.name}: a path holds a variable, and more than one env file may set it",
                "write the path out, or give its include an `env_file` that starts with ${PWD}",
            )
            return []
        expanded = self._expand(named, visit.scope)
        # Such characters do not survive the way to Compose and back, so another file would be checked.
        if any(not text.isprintable() or "\ufffd" in text for text in (*named, *expanded)):
            self._object(f"{visit.file.name}: a path holds a character that is not printable", "rename it")
            return []
        return expanded

    def _admit(self, what: str, places: Iterable[Path]) -> list[Path]:
        admitted = []
        for place in dict.fromkeys(places):
            self.consulted.add(place)
            if not os.path.exists(place) or os.path.isdir(place) or place == Path(os.devnull):
                continue
            if not may_read(self._request, place):
                self._object(*outside(self._request, what, place))
            elif not os.path.isfile(place) or os.path.getsize(place) > _MAX_BYTES:
                self._object(f"{what} {place}, which is not a regular file of a few MiB", "name another")
            else:
                admitted.append(place)
        return admitted

    def _parse(self, file: Path) -> list[outline.Node]:
        try:
            return outline.parse(file.read_bytes())
        except OSError as error:
            self._object(f"cannot read {file}: {error.strerror}", "check its permissions")
        except yaml.MarkedYAMLError as error:
            mark = error.problem_mark
            place = f"{file}:{mark.line + 1}:{mark.column + 1}" if mark else file
            self._object(f"{place}: {error.problem}", "correct the YAML")
        except yaml.YAMLError as error:
            self._object(f"{file}: {str(error).splitlines()[0]}", "correct the YAML")
        return []

    def _object(self, message: str, hint: str, grant: MissingGrant | None = None) -> None:
        if (objection := ComposeProblem(self._repo, message, hint, grant)) not in self.problems:
            self.problems.append(objection)


def _paths(node: outline.Node) -> list[str]:
    """From a text, a `{path: ...}`, or a list of either."""
    values = [value for item in node.as_list() for value in (item.at("path") if item.is_mapping else [item])]
    return [leaf.text for value in values for leaf in value.as_list() if leaf.text]


def _places(text: str, bases: Iterable[Path]) -> list[Path]:
    joined = [os.path.join(base, text) for base in sorted(bases)]
    if text.startswith("~"):
        joined.append(os.path.join(os.path.expanduser("~"), text[1:].lstrip("/")))
    # A `..` is taken before a link in relative paths, and after it in absolute ones.
    return [Path(os.path.normpath(path)) for path in joined] + ([Path(text)] if os.path.isabs(text) else [])
