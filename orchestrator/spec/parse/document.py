"""One spec as plain data, which can say where any of its parts stands in the file."""

import re
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from nyx_orch.backends.values import Keyed
from nyx_orch.orchestrator.spec.parse.source import Source
from nyx_orch.orchestrator.spec.parse.yaml_parser import Loader, parse, yaml_text
from nyx_orch.orchestrator.spec.problems import Place, Problem

# Keys and list positions, from the top of a document.
KeyPath = tuple[str | int, ...]

_TAGGED = re.compile(r"(&\S+ +)?!")


class Document(Keyed, frozen=True):
    """Readers ask it about a part by that part's path, and never assume which file the part is from."""

    source: Source
    data: Any
    number: int
    line: int
    # If it `extends` a Base: that, the file's own data, and the parts of `data` that only the Base has.
    base: "Document | None" = None
    written: Any = None
    inherited: frozenset[KeyPath] = frozenset()

    aside = ("data", "base", "written", "inherited")

    @property
    def kind(self) -> object:
        return self.data.get("kind") if isinstance(self.data, dict) else None

    def as_written(self) -> "Document":
        return Document(self.source, self.written, self.number, self.line) if self.base else self

    def writer_of(self, path: KeyPath) -> "Document":
        """The document whose file holds this part. Of a merged mapping, the last that adds to it."""
        if self.base and any(path[: end + 1] in self.inherited for end in range(len(path))):
            return self.base.writer_of(path)
        return self

    def folder_of(self, path: KeyPath) -> Path:
        """What a relative path that is written here starts from."""
        return self.writer_of(path).source.folder

    def place(self, path: KeyPath, of_key: bool = False) -> Place:
        """Where the value at this path starts, or its key. A block is shown by its key."""
        if (writer := self.writer_of(path)) is not self:
            return writer.place(path, of_key)
        key, node = self._nodes(path)[-1]
        if node is None:
            return self.source.place(self.line - 1, 0)
        shown = key if key and (of_key or key.start_mark.line != node.start_mark.line) else node
        return self.source.place(shown.start_mark.line, shown.start_mark.column)

    def is_unquoted(self, path: KeyPath) -> bool:
        """Whether the scalar at this path has no quotes and is no block. The first call parses again."""
        if (writer := self.writer_of(path)) is not self:
            return writer.is_unquoted(path)
        *above, (_, node) = self._nodes(path)
        if len(above) < len(path) or not isinstance(node, yaml.ScalarNode) or node.style:
            return False
        # A tag such as `!!str` means text, as quotes do.
        start = self.source.place(node.start_mark.line, node.start_mark.column)
        return not _TAGGED.match(start.source_line, start.column - 1)

    def _nodes(self, path: KeyPath) -> list[tuple[Any, Any]]:
        """Each key and value from the top down, as far as the path leads."""
        nodes = [(None, _tree_of(self))]
        for part in path:
            if (found := _child(nodes[-1][1], part)) is None:
                break
            nodes.append(found)
        return nodes


class Origin(Keyed, frozen=True):
    """Where a part was written. Its `Place` takes another parse, so that is found only when needed."""

    document: Document
    path: KeyPath

    aside = ("document",)

    @property
    def place(self) -> Place:
        return self.document.place(self.path)


@lru_cache(maxsize=64)
def _tree_of(document: Document) -> Any:
    # Places are seldom needed, so most specs never pay for them. By now the nesting is known
    # to be within bounds.
    own = document.source.from_line(document.line) if document.number else document.source
    try:
        return next(yaml.compose_all(yaml_text(own), Loader))
    except yaml.YAMLError:
        return None


def documents_of(source: Source, problems: list[Problem]) -> list[Document]:
    return [Document(source, found.data, found.number, found.line + 1) for found in parse(source, problems)]


def _child(node: Any, part: str | int) -> tuple[Any, Any] | None:
    if isinstance(node, yaml.SequenceNode) and isinstance(part, int):
        return None, node.value[part]
    if not isinstance(node, yaml.MappingNode):
        return None
    for key, value in reversed(node.value):
        if key.value == part:
            return key, value
    for value in (value for key, value in node.value if key.value == "<<"):
        for merged in value.value if isinstance(value, yaml.SequenceNode) else [value]:
            if found := _child(merged, part):
                return found
    return None
