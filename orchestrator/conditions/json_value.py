"""`json`: a value at a path of the output."""

import json
import re
from contextlib import suppress
from typing import Any

from nyx_orch.backends.values import lazy_pattern
from nyx_orch.orchestrator.conditions.base import ConditionSite, StepCondition
from nyx_orch.orchestrator.conditions.logic import Absent
from nyx_orch.orchestrator.conditions.search import matching
from nyx_orch.orchestrator.conditions.text import read_regex
from nyx_orch.orchestrator.observations import Observation
from nyx_orch.orchestrator.results import Evidence, Reason
from nyx_orch.orchestrator.spec.condition import NO, Answer, Condition
from nyx_orch.orchestrator.spec.fields.field import Field
from nyx_orch.orchestrator.spec.fields.json_values import has_untyped_text, read_expected
from nyx_orch.orchestrator.spec.problems import SpecError, shortened
from nyx_orch.orchestrator.spec.templates.rendering import PASS_NAMES, as_text, is_template, names_in

# With the number of their arguments.
_JSON_FUNCTIONS = dict.fromkeys(
    ("length", "keys", "values", "type", "sort", "min", "max", "sum", "to_number"), 1
)
_JSON_FUNCTIONS |= dict.fromkeys(("contains", "starts_with", "ends_with"), 2)
_KINDS = {str: "text", int: "a number", float: "a number", list: "a list", dict: "a mapping"}
_MOST_SHOWN = 200
_ASKED = ("equals", "exists", "above", "below", "matches")
_NUMBER = lazy_pattern(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,6})?", re.ASCII)


class JsonValue(StepCondition, frozen=True):
    """Something is at the path, and all that is asked of it holds."""

    path: str
    # What it equals, in a tuple since that may be null.
    expected: tuple[Any, ...] = ()
    # A template gives text whatever it stood for, so text also equals the value that it spells.
    as_text: bool = False
    above: str = ""
    below: str = ""
    pattern: str = ""

    def __hash__(self) -> int:
        # What is expected may be a list or a mapping.
        return hash(self.path)

    @classmethod
    def read(cls, field: Field, site: ConditionSite) -> Condition:
        path, asked = read_json_path(field["path"]), [key for key in _ASKED if key in field]
        if not asked:
            if field.path in field.reading.faults.suspect:
                raise SpecError
            raise field.error("this asks nothing of the value", f"add one of: {', '.join(_ASKED)}")
        if not field.get("exists", Field.flag, True):
            if others := [key for key in asked if key != "exists"]:
                raise field[others[0]].error("this could never hold beside `exists: false`", "keep one")
            return Absent(cls(path), f'the JSON has nothing at "{path}"')
        above, below = (field.get(key, _read_number, "") for key in ("above", "below"))
        if above and below and not field.scope.lookups and float(above) > float(below):
            raise field.error(f"no number is above {above} and below {below}", "put them under `any`")
        expected = (read_expected(field["equals"]),) if "equals" in field else ()
        is_untyped = bool(expected) and has_untyped_text(field["equals"])
        return cls(path, expected, is_untyped, above, below, field.get("matches", read_regex, ""))

    def describe(self) -> str:
        # Text stays whole, since half of a secret could no longer be found and redacted.
        equal = (
            f'"{each}"' if isinstance(each, str) else shortened(json.dumps(each), 2000)
            for each in self.expected
        )
        asked = (
            *(f"is {each}" for each in equal),
            self.above and f"is above {self.above}",
            self.below and f"is below {self.below}",
            self.pattern and f'matches "{self.pattern}"',
        )
        return f'the JSON at "{self.path}" {" and ".join(filter(None, asked)) or "exists"}'

    def of_step(self, seen: Observation) -> Answer:
        for_ascii = f"{self.path}{as_text(self.expected)}".isascii() and matching.is_ascii(self.pattern)
        for values in matching.json_values(seen, self.path, for_ascii):
            if fitting := list(filter(self._fits, values)):
                disputed = "" if len(fitting) == len(values) else "a key stands twice, with different values"
                return self.found(as_text(fitting[0]).encode(errors="replace"), "output", disputed)
        return NO

    def _fits(self, value: Any) -> bool:
        if value is matching.MISSING or not all(
            _same_json(value, each, self.as_text) for each in self.expected
        ):
            return False
        if self.pattern and not matching.search_value(self.pattern, as_text(value)):
            return False
        if self.above or self.below:
            from decimal import Decimal

            # Amounts of money often come as text.
            if value is not None and not _NUMBER.fullmatch(as_text(value)):
                raise matching.CannotTell(Reason.EVIDENCE_UNREADABLE, "what is there is no number")
            low, high = Decimal(self.above or "-inf"), Decimal(self.below or "inf")
            return value is not None and low < Decimal(as_text(value)) < high
        return bool(self.expected or self.pattern) or value != [] or not _selects(self.path)

    def looked_at(self, seen: Observation) -> tuple[Evidence, ...]:
        try:
            value = next(matching.json_values(seen, self.path, for_ascii=True))[0]
        except matching.CannotTell:
            return ()
        if value is matching.MISSING:
            return (Evidence(says=f'the JSON has nothing at "{self.path}"'),)
        says = f'the JSON at "{self.path}" is'
        if value in (None, "", [], {}) or isinstance(value, bool):
            return (Evidence(says=f"{says} {json.dumps(value)}"),)
        says, written = f"{says} {_KINDS[type(value)]}", as_text(value).encode(errors="replace")
        # Only what stands in the output as it is could be recognised as a part of a secret.
        if len(written) > _MOST_SHOWN or written not in seen.output.data:
            return (Evidence(says=says),)
        return (Evidence(says=f"{says}:", source="output", excerpt=written),)

    def is_about(self, other: Observation) -> bool:
        return not other.is_interim or matching.may_hold_json(other)


def _same_json(found: Any, expected: Any, as_text_too: bool) -> bool:
    """Equal as JSON, where `true` is not 1. With `as_text_too`, text also equals the value that it spells."""
    if isinstance(found, dict) and isinstance(expected, dict):
        return found.keys() == expected.keys() and all(
            _same_json(found[key], expected[key], as_text_too) for key in found
        )
    if isinstance(found, list) and isinstance(expected, list):
        return len(found) == len(expected) and all(
            _same_json(*pair, as_text_too) for pair in zip(found, expected, strict=True)
        )
    if as_text_too and isinstance(expected, str) and not isinstance(found, str):
        with suppress(ValueError, RecursionError):
            return _same_json(found, json.loads(expected), False)
    return bool(found == expected) and isinstance(found, bool) == isinstance(expected, bool)


def _selects(path: str) -> bool:
    """Whether the path picks items, as a filter does. That gives an empty list where there are none."""
    import jmespath

    def picks(node: Any) -> bool:
        is_joined = node["type"] in ("subexpression", "pipe")
        return picks(node["children"][-1]) if is_joined else node["type"].endswith("projection")

    return picks(jmespath.compile(path).parsed)


def _read_number(field: Field) -> str:
    if _NUMBER.fullmatch(text := field.marker().strip()):
        return text
    # Made-up names need not give a number.
    if field.scope.is_trial and is_template(field.as_typed()) and names_in(field.as_typed()) & PASS_NAMES:
        return "0"
    raise field.error(f"`{shortened(text)}` is not a number", "write one like 0, -5 or 19.90")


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
