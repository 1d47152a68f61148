"""Hold a document to the JSON Schema, and put what fails in the user's words."""

import json
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jsonschema_rs
from msgspec import Struct

from nyx_orch import schemas
from nyx_orch.orchestrator.spec.parse.document import Document, KeyPath
from nyx_orch.orchestrator.spec.problems import Problem, closest, shortened, suggest

if TYPE_CHECKING:
    from jsonschema import ValidationError

_TYPE_NAMES = {
    "object": "a mapping of keys",
    "array": "a list",
    "string": "text",
    "integer": "a whole number",
    "boolean": "true or false",
}
_CONTAINERS: dict[type, str] = {dict: "a mapping", list: "a list"}
_MOST_PROBLEMS = 200


class SchemaFaults(Struct):
    problems: list[Problem] = []
    # Values of the wrong shape, which cannot be read any further.
    unreadable: set[KeyPath] = set()
    # Mappings with a wrong key, where whatever else seems to be missing is probably that key.
    suspect: set[KeyPath] = set()


def schema_text(name: str) -> str:
    return Path(schemas.__file__).with_name(f"{name}.schema.json").read_text(encoding="utf-8")


def check_schema(document: Document) -> SchemaFaults:
    faults = SchemaFaults()
    if _quick_validator().is_valid(document.data):
        return faults
    for error in _explaining_validator().iter_errors(document.data):
        path = tuple(error.absolute_path)
        about_keys = error.validator in ("additionalProperties", "required", "dependentRequired")
        (faults.suspect if about_keys else faults.unreadable).add(path)
        if len(faults.problems) < _MOST_PROBLEMS:
            faults.problems += _explain(document, error, path)
    if not faults.problems:
        # The two differ on whether `$` matches before a final line break.
        error = next(iter(_quick_validator().iter_errors(document.data)))
        path = tuple(error.instance_path)
        faults.unreadable.add(path)
        faults.problems.append(
            Problem(document.place(path), shortened(error.message, 200), "write it on one line")
        )
    return faults


@cache
def _quick_validator() -> Any:
    """Valid specs are the usual case, and this passes them some fifty times faster than `jsonschema`."""
    return jsonschema_rs.Draft202012Validator(json.loads(schema_text("spec")))


@cache
def _explaining_validator() -> Any:
    """Its errors carry the part of the schema that failed, which good messages are made from."""
    import jsonschema

    schema = json.loads(schema_text("spec"))
    schema["$defs"] = {
        name: _with_shared_keys(each, schema["$defs"]) for name, each in schema["$defs"].items()
    }
    return jsonschema.Draft202012Validator(schema)


def _with_shared_keys(own: Any, definitions: Any) -> Any:
    """As one mapping, so that an error knows every key that may stand there.

    The schema shares keys by `allOf` and patterns, since editors ignore `unevaluatedProperties`.
    """
    if "allOf" not in own:
        return own
    shared = definitions[own.pop("allOf")[0]["$ref"].removeprefix("#/$defs/")]
    free = {pattern: rule for pattern, rule in shared["patternProperties"].items() if rule is True}
    return (
        shared
        | own
        | {"properties": shared["properties"] | own.get("properties", {}), "patternProperties": free}
    )


def _explain(document: Document, error: "ValidationError", path: KeyPath) -> Iterator[Problem]:
    schema: Any = error.schema
    value: Any = error.instance
    if error.validator == "additionalProperties":
        for key in _unknown_keys(schema, value):
            place = document.place((*path, key), of_key=True)
            yield Problem(place, f"unknown key `{shortened(key)}`", _hint_for_key(key, schema, path))
    elif error.validator == "required":
        if list(error.schema_path)[-2:] == ["else", "required"]:
            # The keys are described beside the `if`.
            schema = _owner_of_else(error) | schema
        misspelt = [closest(key, schema["properties"]) for key in _unknown_keys(schema, value)]
        for key in schema["required"]:
            if key not in value and key not in misspelt:
                yield Problem(
                    document.place(path), f"{_name(path)} lacks `{key}`", _hint_for_lack(key, schema)
                )
    elif "propertyNames" in error.schema_path:
        place = document.place((*path, value), of_key=True)
        yield Problem(place, f"`{shortened(value)}` cannot be used as a name", f"use {schema['title']}")
    else:
        yield Problem(document.place(path), *_wrong_value(error, _name(path)))


def _owner_of_else(error: "ValidationError") -> Any:
    root = _explaining_validator().schema
    for owner in (root, *root["$defs"].values()):
        branch = owner
        while branch := branch.get("else"):
            if branch is error.schema:
                return owner
    raise AssertionError("the schema has an `else` in an unknown place")


def _wrong_value(error: "ValidationError", name: str) -> tuple[str, str]:
    schema: Any = error.schema
    rule: Any = error.validator_value
    value: object = error.instance
    shown = shortened(value if isinstance(value, str) else json.dumps(value))
    match error.validator:
        case "enum":
            return f"{name} cannot be `{shown}`", suggest(shown, rule)
        case "type" | "pattern":
            kinds = [schema["type"]] if isinstance(schema["type"], str) else schema["type"]
            wanted = schema.get("title") or " or ".join(_TYPE_NAMES[k] for k in kinds if k in _TYPE_NAMES)
            got = _CONTAINERS.get(type(value), f"`{shown}`" if shown else "nothing")
            quoting = "; quote text that starts with a bracket or holds `: `" if "null" in kinds else ""
            return f"{name} cannot be {got}", f"write {wanted}{quoting}"
        case "minItems" | "minProperties" | "minLength":
            return f"{name} is empty, so it would check nothing", "fill it in, or remove it"
        case "maxItems" | "maxProperties":
            return f"{name} has more entries than the limit of {rule:,}", "split it"
        case "minimum" | "maximum":
            return f"{name} cannot be {shown}", f"the {error.validator} is {rule}"
        case _:
            return f"{name}: {shortened(error.message, 200)}", ""


def _unknown_keys(schema: Any, value: dict[str, Any]) -> list[str]:
    free = schema.get("patternProperties", ())
    return [
        key for key in value if key not in schema["properties"] and not any(re.match(p, key) for p in free)
    ]


def _hint_for_key(key: str, schema: Any, path: KeyPath) -> str:
    if key in ("more_than", "fewer_than"):
        return "it belongs under `responses`, beside the condition that is counted"
    if not path:
        if key in ("steps", "environment", "access"):
            return "this belongs in a spec of `kind: Chain`"
        if key in ("harness", "payload", "control", "rejected_when"):
            return "in a Chain this belongs to a step"
        if key in ("timeout", "env", "backend", "image", "cwd", "allow_read", "memory"):
            return "move it under `sandbox`"
    return suggest(key, (name for name in schema["properties"] if name != "$schema"))


def _hint_for_lack(key: str, schema: Any) -> str:
    about = schema["properties"].get(key, {})
    if "enum" in about:
        return "add " + " or ".join(f"`{key}: {value}`" for value in about["enum"])
    return f"add `{key}`. {about.get('description', '')}".strip()


def _name(path: KeyPath) -> str:
    if not path:
        return "the spec"
    return f"an entry of {_name(path[:-1])}" if isinstance(path[-1], int) else f"`{shortened(path[-1])}`"
