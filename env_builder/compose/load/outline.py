"""A compose file's YAML before Compose has read it: every scalar is text, and nothing is dropped."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import yaml

# Null, and whatever may be a number or a date. Compose would spell those anew: 0x10 as 16.
_NO_TEXT = re.compile(r"|~|(?i:null)|[-+.]*[0-9][0-9a-fA-FoOxXtTzZ_.: +-]*")


@dataclass(eq=False)
class Node:
    text: str | None = None
    is_mapping: bool = False
    # Compose may take it for other than it reads: it has a tag, such as `!reset`, or is no text.
    is_odd: bool = False
    # For a mapping: key, value, key, value...
    children: list["Node"] = field(default_factory=list)

    def items(self) -> Iterator[tuple[str, "Node"]]:
        """Its own entries and all that `<<` brings in, the overridden ones too."""
        pending, seen = [self], {self}
        while pending:
            node = pending.pop()
            merged = [] if node.is_mapping or node is self else node.children
            if node.is_mapping:
                for key, value in zip(node.children[::2], node.children[1::2], strict=True):
                    if key.text == "<<":
                        merged.append(value)
                    elif key.text is not None:
                        yield key.text, value
            pending += [other for other in merged if other not in seen]
            seen.update(merged)

    def at(self, key: str) -> list["Node"]:
        """Compose takes some keys in any case."""
        return [value for name, value in self.items() if name.casefold() == key]

    def holds_oddity(self) -> bool:
        pending, seen = [self], {self}
        while pending and not pending[-1].is_odd:
            fresh = [child for child in pending.pop().children if child not in seen]
            pending += fresh
            seen.update(fresh)
        return bool(pending)

    def as_list(self) -> list["Node"]:
        return [self] if self.is_mapping or self.text is not None else self.children


def parse(source: bytes) -> list[Node]:
    """Each document. Raises `yaml.YAMLError`.

    PyYAML's own composer would refuse what Compose accepts: `!reset`, or an anchor that is used twice.
    """
    open_nodes = [Node()]
    anchors: dict[str | None, Node] = {}
    for event in yaml.parse(source, getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise yaml.YAMLError(f"there is no anchor &{event.anchor}")
            open_nodes[-1].children.append(anchors[event.anchor])
        elif isinstance(event, yaml.ScalarEvent):
            if (event.tag or "").endswith("binary"):
                raise yaml.YAMLError("a !!binary value hides its text; write it out")
            # In quotes, `<<` merges nothing.
            is_odd = event.value == "<<" if event.style else bool(_NO_TEXT.fullmatch(event.value))
            anchors[event.anchor] = Node(event.value, is_odd=is_odd or bool(event.tag))
            open_nodes[-1].children.append(anchors[event.anchor])
        elif isinstance(event, yaml.CollectionStartEvent):
            is_mapping = isinstance(event, yaml.MappingStartEvent)
            anchors[event.anchor] = Node(is_mapping=is_mapping, is_odd=bool(event.tag))
            open_nodes[-1].children.append(anchors[event.anchor])
            open_nodes.append(anchors[event.anchor])
        elif isinstance(event, yaml.CollectionEndEvent):
            open_nodes.pop()
    return open_nodes[0].children
