"""JSON that a spec writes as YAML: the body of a request, or what `equals` expects."""

import json
import re
from typing import Any

from nyx_orch.backends.values import lazy_pattern, replace
from nyx_orch.orchestrator.spec.fields.field import Field
from nyx_orch.orchestrator.spec.templates.rendering import is_template

_NUMBER = lazy_pattern(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_MISSPELT = {
    **dict.fromkeys(("True", "TRUE"), "true"),
    **dict.fromkeys(("False", "FALSE"), "false"),
    **dict.fromkeys(("None", "Null", "NULL", "~"), "null"),
}
_ONE_EXPRESSION = lazy_pattern(r"\{\{[-+]?((?:(?!\{[{%#]).)*?)-?\}\}", re.DOTALL)
_LOOKUP = r"""\s*[A-Za-z_][\w-]*+(?:\.[\w-]++|\[[^][]*+\])*+\s*"""
_PARSED_LOOKUP = lazy_pattern(rf"({_LOOKUP})\|\s*fromjson\s*")


def read_json_text(field: Field) -> str:
    """As it goes on the wire. Numbers keep the digits that were written."""
    if isinstance(field.value, dict):
        pairs = zip(field.rendered_keys(), field.mapped(read_json_text).values(), strict=True)
        return "{" + ", ".join(f"{_dumped(key)}: {value}" for key, value in pairs) + "}"
    if isinstance(field.value, list):
        return "[" + ", ".join(field.each(read_json_text)) + "]"
    if not isinstance(field.value, str):
        return _dumped(field.value)
    _refuse_misspelt(field)
    if _is_numeral(field):
        return field.value
    # First as written, so that an error speaks of the user's own template.
    text = field.text()
    if not (expression := _computed(field.value)):
        return _dumped(text)
    if parsed := _PARSED_LOOKUP.fullmatch(expression):
        # Parsing and writing it again would lose a repeated key, or the digits of a number.
        return replace(field, value="{{ " + parsed[1] + " }}").text()
    return replace(field, value="{{ (" + expression + ") | _as_json }}").text()


def read_expected(field: Field) -> Any:
    """Any data, with each string in it rendered."""
    if isinstance(field.value, dict):
        return dict(zip(field.rendered_keys(), field.mapped(read_expected).values(), strict=True))
    if isinstance(field.value, list):
        return list(field.each(read_expected))
    if not isinstance(field.value, str):
        return field.value
    _refuse_misspelt(field)
    return field.text()


def has_untyped_text(field: Field) -> bool:
    """Whether some text in it may stand for another type, as a template or an unquoted `19.90` may."""
    if isinstance(field.value, dict):
        return any(field.mapped(has_untyped_text).values())
    if isinstance(field.value, list):
        return any(field.each(has_untyped_text))
    return isinstance(field.value, str) and (is_template(field.value) or _is_numeral(field))


def _computed(template: str) -> str | None:
    """The expression, if the template is just one and does more than look a name up."""
    found = _ONE_EXPRESSION.fullmatch(template)
    if not found or found[1].count("{") < found[1].count("}") or re.fullmatch(_LOOKUP, found[1]):
        return None
    return found[1]


def _is_numeral(field: Field) -> bool:
    return bool(_NUMBER.fullmatch(field.value)) and _is_unquoted(field)


def _is_unquoted(field: Field) -> bool:
    field.spend(len(field.value))  # Looking it up in the file takes time.
    return field.reading.document.is_unquoted(field.path)


def _refuse_misspelt(field: Field) -> None:
    if (meant := _MISSPELT.get(field.value)) and _is_unquoted(field):
        hint = f'write {meant}, or "{field.value}" in quotes for the text'
        raise field.error(f"`{field.value}` would be text here, not JSON's {meant}", hint)


def _dumped(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
