"""Read the one grammar of `oracle`, `control_shows`, `rejected_when`, `check` and `until`."""

from nyx_orch.backends.values import lazy_pattern, replace
from nyx_orch.orchestrator.conditions.base import ConditionSite
from nyx_orch.orchestrator.conditions.logic import AllOf, AnyOf, Not, Unknown
from nyx_orch.orchestrator.conditions.table import CONDITIONS
from nyx_orch.orchestrator.spec.condition import Condition
from nyx_orch.orchestrator.spec.fields.field import Field
from nyx_orch.orchestrator.spec.problems import SpecError
from nyx_orch.orchestrator.spec.templates.rendering import is_template

# What only scripts fill in, and our own names in another tool's syntax.
_NOT_FILLED_IN = lazy_pattern(
    r"(?:\$(?:env:)?\\?[{(]?|%)(NYX_[A-Z_]+)|@(PAYLOAD|CANARY)\b|\$\{?(canary|CANARY|PAYLOAD)\b|(?<!\{)\{(canary)\}"
)
_MEANT = {"canary": "{{ canary }}", "payload": "{{ payload }}", "service": "{{ services.NAME.url }}"}


def read_condition(field: Field, site: ConditionSite) -> Condition:
    keys = [key for key in field.value if key in CONDITIONS or key in ("any", "not")]
    if not keys:
        if field.path in field.reading.faults.suspect:
            raise SpecError
        raise field.error("this condition is empty", "add one, such as `output_contains`")
    found = [field.attempt(lambda: _read_key(field[key], key, site), None) for key in keys]  # noqa: B023
    parts = tuple(part for part in found if part is not None)
    if len(parts) < len(keys):
        raise SpecError
    if {"exit_code", "signal"} <= set(keys):
        raise field.error(
            "a process cannot end with both an `exit_code` and a `signal`", "put them under `any`"
        )
    return parts[0] if len(parts) == 1 else AllOf(parts)


def _read_key(field: Field, key: str, site: ConditionSite) -> Condition:
    if key == "any":
        return AnyOf(field.each(lambda part: read_condition(part, site)))
    if key == "not":
        return Not(read_condition(field, site))
    kind = CONDITIONS[key]
    if site.shows and kind.requires:
        site.shows.require(field, kind.requires)
    if field.scope.is_trial:
        _refuse_script_names(field)
    before = len(field.scope.missed)
    condition = kind.read(field, replace(site, read_part=read_condition))
    return Unknown(condition) if len(field.scope.missed) > before else condition


def _refuse_script_names(field: Field) -> None:
    """The text would be looked for as it stands, and so never be found."""
    if isinstance(field.value, dict):
        field.mapped(_refuse_script_names)
    elif isinstance(field.value, list):
        field.each(_refuse_script_names)
    elif isinstance(text := field.value, str):
        # It may come through a variable. One that comes with the payload is meant.
        if is_template(text) and ("vars" in text or "matrix" in text) and "payload" not in text:
            text = field.text()
        if found := _NOT_FILLED_IN.search(text):
            word = found[found.lastindex or 0].removeprefix("NYX_").partition("_")[0].lower()
            meant = _MEANT.get(word, "a template")
            hint = f"write {meant}; for that very text, start it with {{{{ '{found[0][0]}' }}}}"
            raise field.error(
                f"`{found[0]}` is not filled in here, so it would be looked for as it stands", hint
            )
