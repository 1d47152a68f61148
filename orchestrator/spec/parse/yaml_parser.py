"""YAML text to plain data, by the spec format's rules for scalars and within its limits.

The data is built from the parser's events. PyYAML's own composer recurses in C without bound,
keeps the last of two equal keys, and reads `no` as false.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml
from msgspec import Struct

from nyx_orch.backends.values import lazy_pattern
from nyx_orch.orchestrator.spec import limits
from nyx_orch.orchestrator.spec.parse import lookalikes
from nyx_orch.orchestrator.spec.parse.source import Source
from nyx_orch.orchestrator.spec.problems import Problem, SpecError, shortened

Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

_WORDS = {"true": True, "false": False, "null": None}
_NUMBER = lazy_pattern(r"-?[0-9]{1,300}(\.[0-9]+)?(e[+-][0-9]+)?")
# A value that starts so is one that `draft` left to the author.
MARK = "TODO(draft):"
_HARMLESS_TAGS = {None, *(f"tag:yaml.org,2002:{name}" for name in ("str", "map", "seq"))}
_QUOTE_A_TEMPLATE = 'a value that starts with `{{` must be quoted, as in "{{ canary }}"'
# YAML would take one for a key, or for the start of a value. Strings are matched so that they are skipped.
_JSON_COMMENT = lazy_pattern(r'"(?:\\.|[^\\"\n])*"?|#.*|(?<![^\s,\[{])(//|/\*)')
_RETYPE = "web pages and word processors write these: type a plain one, or delete it"
# Nothing is decided by what stands beneath these keys, so it may hold any character.
_PROSE = {"description", "finding"}
# JSON writes what YAML 1.1 cannot read: surrogate pairs, and raw characters that it takes for line ends.
_JSON_ONLY = lazy_pattern(r"\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|[\x7f-\x9f\u2028\u2029]")


class Parsed(Struct, frozen=True):
    data: Any
    # Which document of its file it is, and its first line, both from 0.
    number: int
    line: int


def parse(source: Source, problems: list[Problem]) -> list[Parsed]:
    """The file's documents, but for empty ones. Raises `SpecError` if it cannot be read to its end."""
    text = yaml_text(source)
    if "\x85" in text:
        message = "YAML would turn this invisible character (U+0085) into a space"
        raise SpecError(Problem(source.place_of(text.index("\x85")), message, r'write it as "\x85"'))
    if _is_json(source) and (comment := next((m for m in _JSON_COMMENT.finditer(source.text) if m[1]), None)):
        raise SpecError(Problem(source.place_of(comment.start()), "JSON has no comments", "remove it"))
    try:
        return list(_Builder(source, text, problems).documents())
    except yaml.MarkedYAMLError as error:
        raise SpecError(_syntax_problem(source, error)) from error
    except yaml.reader.ReaderError as error:
        code = error.character if isinstance(error.character, int) else ord(error.character)
        place = source.place_of(max(0, text.find(chr(code))) if code >= 0 else 0)
        hint = f'write it inside double quotes as "\\u{code:04x}"'
        raise SpecError(Problem(place, "YAML does not allow this raw control character", hint)) from error


def yaml_text(source: Source) -> str:
    return _JSON_ONLY.sub(_as_yaml_escape, source.text) if _is_json(source) else source.text


def _is_json(source: Source) -> bool:
    return source.name.lower().endswith(".json")


def _as_yaml_escape(found: re.Match[str]) -> str:
    try:
        character = json.loads(f'"{found[0]}"')
    except ValueError:
        return found[0]
    return found[0] if character == "\\" else f"\\U{ord(character):08x}"


def typed(text: str) -> Any:
    """A number, boolean or null only if JSON would write it the same way. So it can be turned back."""
    if text in _WORDS:
        return _WORDS[text]
    if _NUMBER.fullmatch(text):
        number = int(text) if text.lstrip("-").isdigit() else float(text)
        if json.dumps(number) == text:
            return number
    return text


class _Size(Struct):
    nodes: int = 0
    text: int = 0
    depth: int = 0


@dataclass
class _Builder:
    source: Source
    text: str
    problems: list[Problem]
    anchors: dict[str, tuple[Any, _Size]] = field(default_factory=dict)
    size: _Size = field(default_factory=_Size)
    # The last value that was left out: YAML may have taken it for a comment or an anchor.
    blank: Any = None
    in_prose: bool = False
    marks: list[Problem] = field(default_factory=list)

    def documents(self) -> Iterator[Parsed]:
        self.next_event = Loader(self.text).get_event
        number = 0
        while not isinstance(event := self.next_event(), yaml.StreamEndEvent):
            if isinstance(event, yaml.DocumentStartEvent):
                self.anchors, self.size = {}, _Size()
                first = self.next_event()
                if (data := self.node(first, 0)) != "":
                    yield Parsed(data, number, first.start_mark.line)
                number += 1
        if self.marks:
            # Reading on would only say that each of them has the wrong shape.
            self.problems += self.marks[:-1]
            raise SpecError(self.marks[-1])

    def node(self, event: Any, depth: int) -> Any:
        if type(event) is yaml.AliasEvent:
            return self.alias(event, depth)
        if event.tag not in _HARMLESS_TAGS:
            raise self.error(event, f"the YAML tag `{event.tag}` is not supported", "if it is text, quote it")
        if event.anchor is None:
            return self.content(event, depth)
        before = _Size(self.size.nodes, self.size.text, self.size.depth)
        self.size.depth = depth
        value = self.content(event, depth)
        own = _Size(self.size.nodes - before.nodes, self.size.text - before.text, self.size.depth - depth)
        self.anchors[event.anchor] = value, own
        self.size.depth = max(self.size.depth, before.depth)
        return value

    def content(self, event: Any, depth: int) -> Any:
        if type(event) is yaml.ScalarEvent:
            self.grow(event, 1, len(event.value), depth)
            if not event.value and not event.style:
                self.blank = event
            self.check_characters(event, is_key=False)
            if event.value.startswith(MARK):
                self.note_mark(event)
            return event.value if event.style or event.tag else typed(event.value)
        self.grow(event, 1, 0, depth)
        if type(event) is yaml.MappingStartEvent:
            return self.mapping(depth + 1)
        items = []
        while type(event := self.next_event()) is not yaml.SequenceEndEvent:
            items.append(self.node(event, depth + 1))
        return items

    def mapping(self, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while type(key := self.next_event()) is not yaml.MappingEndEvent:
            if type(key) is not yaml.ScalarEvent:
                raise self.error(key, "a key must be plain text", _QUOTE_A_TEMPLATE)
            self.check_characters(key, is_key=True)
            self.node(key, depth)
            self.blank = None
            around, self.in_prose = self.in_prose, self.in_prose or key.value in _PROSE
            value = self.node(self.next_event(), depth)
            self.in_prose = around
            if key.value == "<<" and not key.style:
                merged = self.merge(key, value) | merged
                continue
            if key.value in own:
                self.report(key, f"the key `{key.value}` stands twice", "remove one of them")
            if self.blank and key.value in ("payload", "control"):
                hint = 'quote a value that starts with `#` or `&`, and write "" for empty text'
                self.report(self.blank, f"`{key.value}` has no value here", hint)
            own[key.value] = value
        return merged | own if merged else own

    def note_mark(self, event: Any) -> None:
        place = self.source.place(event.start_mark.line, event.start_mark.column)
        hint = shortened(event.value.removeprefix(MARK).strip(), 300)
        self.marks.append(Problem(place, "this mark of a draft is not filled in", hint))

    def check_characters(self, event: Any, is_key: bool) -> None:
        if event.style or (self.in_prose and not is_key):
            return
        if odd := lookalikes.in_unquoted(event.value, is_key):
            message = f"this has {lookalikes.describe(odd)}, which YAML takes for part of the text"
            raise self.error(event, message, f"{_RETYPE}; if it is meant, put the text in straight quotes")

    def merge(self, key: Any, value: Any) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        for part in value if isinstance(value, list) else [value]:
            if not isinstance(part, dict):
                raise self.error(key, "`<<` can only merge mappings", "give it an alias such as *defaults")
            merged = part | merged
        return merged

    def alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self.anchors:
            hint = f"define `&{event.anchor}` earlier in this document; if it is text, quote it"
            raise self.error(event, f"the alias `*{event.anchor}` has no finished anchor", hint)
        value, size = self.anchors[event.anchor]
        self.grow(event, size.nodes, size.text, depth + size.depth)
        return value

    def grow(self, event: Any, nodes: int, text: int, depth: int) -> None:
        size = self.size
        size.nodes += nodes
        size.text += text
        if depth > size.depth:
            size.depth = depth
            if depth > limits.NESTING:
                raise self.error(event, f"nested deeper than the limit of {limits.NESTING}", "flatten it")
        if size.nodes > limits.EXPANDED_NODES or size.text > limits.EXPANDED_TEXT:
            most = f"{limits.EXPANDED_NODES:,} values or {limits.EXPANDED_TEXT >> 20} MiB"
            raise self.error(
                event, f"with its aliases expanded, the spec is past the limit of {most}", "split it"
            )

    def report(self, event: Any, message: str, hint: str) -> None:
        self.problems.append(self.problem(event, message, hint))

    def error(self, event: Any, message: str, hint: str) -> SpecError:
        return SpecError(self.problem(event, message, hint))

    def problem(self, event: Any, message: str, hint: str) -> Problem:
        return Problem(self.source.place(event.start_mark.line, event.start_mark.column), message, hint)


def _syntax_problem(source: Source, error: yaml.MarkedYAMLError) -> Problem:
    marks = [mark for mark in (error.problem_mark, error.context_mark) if mark]
    places = [source.place(mark.line, mark.column) for mark in marks] or [source.place(0, 0)]
    message = f"not valid YAML: {error.problem}" + (f" ({error.context})" if error.context else "")
    above = source.place(max(0, min(places).line - 2), 0)
    suspects = [(place, lookalikes.in_line(place.source_line)) for place in places]
    for place, odd in ((above, lookalikes.after_key(above.source_line)), *suspects):
        if odd:
            exact = source.place(place.line - 1, place.source_line.index(odd))
            return Problem(exact, message, f"this line has {lookalikes.describe(odd)}; {_RETYPE}")
    # An unclosed quote or bracket is noticed at the end of the file, far from its cause.
    place = next((place for place in places if place.source_line.strip()), places[0])
    return Problem(place, message, _syntax_hint(place.source_line, place.column, str(error.problem)))


def _syntax_hint(line: str, column: int, problem: str) -> str:
    rest = line[column - 1 :]
    if "\t" in line[: len(line) - len(line.lstrip())] or rest.startswith("\t"):
        return "indent with spaces: YAML does not allow tabs there"
    if line.startswith("```"):
        return "remove this Markdown fence"
    if "{{" in line and not re.search(r"""["'].*\{\{""", line):
        return 'quote a value that holds `{{`, as in "{{ canary }}"'
    if rest.startswith(("@", "`", "%")):
        return f"a value that starts with `{rest.split()[0][:8]}` must be quoted, or be a block after `|`"
    if "nesting" in problem:
        return f"flatten it: the limit is {limits.NESTING} levels"
    if "escape" in problem:
        return "use single quotes around text that has backslashes"
    if "mapping values" in problem:
        return "quote text that holds `: `, or write it as a block after `|`; else check the indentation"
    return "check the indentation, quotes and brackets at and above this line"
