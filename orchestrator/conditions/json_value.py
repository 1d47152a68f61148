"""`json`: a value at a path of the output."""

import json
from itertools import islice
from typing import Any, Self

from nyx_orch.orchestrator.conditions import matching
from nyx_orch.orchestrator.conditions.base import ConditionSite, StepCondition
from nyx_orch.orchestrator.results import Evidence, Observation
from nyx_orch.orchestrator.spec.condition import Answer
from nyx_orch.orchestrator.spec.fields.field import Field
from nyx_orch.orchestrator.spec.fields.json_values import has_untyped_text, read_expected
from nyx_orch.orchestrator.spec.problems import shortened
from nyx_orch.orchestrator.spec.templates.rendering import as_text

# With the number of their arguments.
_JSON_FUNCTIONS = dict.fromkeys(
    ("length", "keys", "values", "type", "sort", "min", "max", "sum", "to_number"), 1
)
_JSON_FUNCTIONS |= dict.fromkeys(("contains", "starts_with", "ends_with"), 2)
_KINDS = {str: "text", int: "a number", float: "a number", list: "a list", dict: "a mapping"}
_MOST_SHOWN = 200


class JsonEquals(StepCondition, frozen=True):
    path: str
    expected: Any
    # A template gives text whatever it stood for, so text also equals the value that it spells.
    as_text: bool = False

    def __hash__(self) -> int:
        # What is expected may be a list or a mapping.
        return hash(self.path)

    @classmethod
    def read(cls, field: Field, site: ConditionSite) -> Self:
        expected = field["equals"]
        return cls(read_json_path(field["path"]), read_expected(expected), has_untyped_text(expected))

    def describe(self) -> str:
        value = self.expected
        # Text stays whole, since half of a secret could no longer be found and redacted.
        shown = f'"{value}"' if isinstance(value, str) else shortened(json.dumps(value), 2000)
        return f'the JSON at "{self.path}" is {shown}'

    def of_step(self, seen: Observation) -> Answer:
        return self.found(matching.find_json(seen, self.path, self.expected, self.as_text), "output")

    def looked_at(self, seen: Observation) -> tuple[Evidence, ...]:
        try:
            values = list(islice(matching.json_values(seen, self.path, for_ascii=True), 1))
        except matching.CannotTell:
            return ()
        if not values:
            return (Evidence(says=f'the JSON has nothing at "{self.path}"'),)
        value, says = values[0], f'the JSON at "{self.path}" is'
        if value in (None, "", [], {}) or isinstance(value, bool):
            return (Evidence(says=f"{says} {json.dumps(value)}"),)
        says, written = f"{says} {_KINDS[type(value)]}", as_text(value).encode(errors="replace")
        # Only what stands in the output as it is could be recognised as a part of a secret.
        if len(written) > _MOST_SHOWN or written not in seen.output.data:
            return (Evidence(says=says),)
        return (Evidence(says=f"{says}:", source="output", excerpt=written),)

    def is_about(self, other: Observation) -> bool:
        return matching.may_hold_json(other)


def read_json_path(field: Field) -> str:
    import jmespath

    path = field.marker()
    try:
        unsupported = _unsupported_in(jmespath.compile(path).parsed)
    except (ValueError, RecursionError):
        hint = """write it like `items[0].id`, with no `$.`; quote a key that has `-`, as in '"x-token"'"""
        raise field.error(f"`{shortened(path)}` is not a JMESPath", hint) from None
    if unsupported:
        raise field.error(
            f"a JSON path cannot use {unsupported}", f"its functions are {', '.join(_JSON_FUNCTIONS)}"
        )
    return path


def _unsupported_in(node: Any) -> str | None:
    """What builds values could build them without bound, and a wrong call would only ever find nothing."""
    if node["type"].startswith("multi_select"):
        return "`[a, b]` or `{a: b}`"
    if node["type"] == "function_expression" and _JSON_FUNCTIONS.get(node["value"]) != len(node["children"]):
        return f"`{shortened(node['value'])}` with {len(node['children'])} argument(s)"
    parts = (child for child in node["children"] if isinstance(child, dict))
    return next(filter(None, map(_unsupported_in, parts)), None)
