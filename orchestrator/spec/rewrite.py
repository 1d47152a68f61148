"""Change the `baseline` of a spec file, and leave its comments, layout and encoding as they are."""

import codecs
import json
import re
from collections.abc import Callable, Mapping
from itertools import islice
from typing import Any

import yaml

from nyx_orch.orchestrator.spec.parse.document import Document, documents_of
from nyx_orch.orchestrator.spec.parse.source import Source, encoding_of
from nyx_orch.orchestrator.spec.problems import SpecError

_PLAIN = re.compile(r"[A-Za-z_][\w./-]*")


def in_one_line(value: Any) -> str:
    """As YAML's flow style has it."""
    if isinstance(value, Mapping):
        return (
            "{" + ", ".join(f"{in_one_line(key)}: {in_one_line(each)}" for key, each in value.items()) + "}"
        )
    if isinstance(value, list):
        return f"[{', '.join(map(in_one_line, value))}]"
    is_plain = isinstance(value, str) and _PLAIN.fullmatch(value) and value not in ("true", "false", "null")
    return value if is_plain else json.dumps(value, ensure_ascii=False)


def with_baseline(data: bytes, document: Document, baseline: Mapping[str, Any]) -> bytes | None:
    """The file's bytes with this baseline in the document. None if that would change anything else."""
    encoding = encoding_of(data)
    if encoding in ("utf-16", "utf-32"):
        # Without this they would be written in the byte order of the machine.
        encoding += "-le" if data.startswith(codecs.BOM_UTF16_LE) else "-be"
    source = document.source
    try:
        text = data.decode(encoding)
        # This loader counts characters, where the faster one would count bytes.
        spec = next(islice(yaml.compose_all(text, yaml.SafeLoader), document.number, None))
        changed = _replaced(text, spec, baseline, source.name.lower().endswith(".json")).encode(encoding)
        before, after = (
            documents_of(Source.from_bytes(source.name, source.folder, each), []) for each in (data, changed)
        )
    except (yaml.YAMLError, SpecError, UnicodeError, StopIteration):
        return None
    wanted = [
        each.data | {"baseline": baseline} if each.number == document.number else each.data for each in before
    ]
    return changed if [each.data for each in after] == wanted else None


def _replaced(text: str, spec: yaml.Node, baseline: Mapping[str, Any], is_json: bool) -> str:
    assert isinstance(spec, yaml.MappingNode)
    written: Callable[[Any], str] = json.dumps if is_json else in_one_line
    line_end = "\r\n" if "\r\n" in text else "\n"
    pairs = {key.value: (key, value) for key, value in spec.value}
    if "baseline" not in pairs:
        # Before `oracle`, which every spec has, and at its indentation.
        key = pairs.get("oracle", spec.value[0])[0]
        at, margin = int(key.start_mark.index), " " * int(key.start_mark.column)
        line = f"{written('baseline')}: {written(baseline)}" + "," * bool(spec.flow_style)
        return text[:at] + line + line_end + margin + text[at:]
    node = pairs["baseline"][1]
    if node.flow_style:
        return text[: node.start_mark.index] + written(baseline) + text[node.end_mark.index :]
    # In a block each key is changed alone, since comments may stand between them.
    for key, value in reversed(node.value):
        start, end = key.start_mark.index, _end_of(value)
        if key.value != "vars":
            text = f"{text[:start]}undo: {written(baseline['undo'])}{text[end:]}"
        elif "vars" not in baseline:
            text = text[: start - key.start_mark.column] + text[end:].partition("\n")[2]
    return text


def _end_of(node: yaml.Node) -> int:
    """A block's own mark lies beyond the comments and blank lines that follow it."""
    if isinstance(node, yaml.CollectionNode) and not node.flow_style:
        last = node.value[-1]
        return _end_of(last[1] if isinstance(node, yaml.MappingNode) else last)
    mark = node.end_mark
    is_block_text = isinstance(node, yaml.ScalarNode) and node.style in ("|", ">")
    return len(mark.buffer[: mark.pointer].rstrip()) if is_block_text and mark.buffer else int(mark.index)
